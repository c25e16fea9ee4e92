"""A small neural network as plain arrays, for NumPy and SQL.

Only models of more than two classes have one, since engines add its products in different orders.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cwc_spark.fitted.arrays import UNIT, unpack
from cwc_spark.fitted.forest import Column
from cwc_spark.fitted.inputs import Batch, SqlBatch
from cwc_spark.fitted.terms import added_sql
from cwc_spark.values.numbers import double

_SAME_SUM = 1e-9


@dataclass(frozen=True)
class Network:
    """A neuron is a weighted sum of the layer before, or 0 if that is less. The outputs are the last layer's sums."""

    outputs: tuple[str, ...]
    columns: tuple[Column, ...]
    layers: tuple[str, ...]  # each packed units by [neuron, what it reads], with the intercept last
    kind: Literal["network"] = "network"

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.input for column in self.columns))

    @cached_property
    def _arrays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(layer[:, :-1] * UNIT, layer[:, -1:] * UNIT) for layer in map(unpack, self.layers)]

    def cells(self, batch: Batch, kind: type = float) -> np.ndarray:
        return np.array([column.values(batch) for column in self.columns], kind).reshape(len(self.columns), batch.size)

    @property
    def neurons(self) -> int:
        return sum(len(weights) for weights, _ in self._arrays)

    def _sums(self, batch: Batch) -> list[np.ndarray]:
        """The columns, and then each layer's sums; by [neuron, row]."""
        sums = [self.cells(batch)]
        for depth, (weights, intercepts) in enumerate(self._arrays):
            sums.append(weights @ (np.maximum(sums[-1], 0) if depth else sums[-1]) + intercepts)
        return sums

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        return list(self._sums(batch)[-1])

    def effects(self, batch: Batch, typical: Batch, weights: np.ndarray) -> np.ndarray:
        """By [column, row], on the outputs times `weights`, which are by [output, row].

        Each neuron is taken as straight between the typical row and this one, so the effects add up (DeepLIFT's rule).
        """
        now, usual = self._sums(batch), self._sums(typical)
        for depth in reversed(range(1, len(self.layers))):
            moved = now[depth] - usual[depth]
            rise, slopes = np.maximum(now[depth], 0) - np.maximum(usual[depth], 0), np.zeros(moved.shape)
            weights = (
                self._arrays[depth][0].T @ weights * np.divide(rise, moved, slopes, where=np.abs(moved) > _SAME_SUM)
            )
        return self._arrays[0][0].T @ weights * (now[0] - usual[0])

    def sql(self, batch: SqlBatch) -> list[str]:
        sums = [column.sql(batch) for column in self.columns]
        for depth, layer in enumerate(map(unpack, self.layers)):
            read = [*(batch.staged(f"GREATEST({own}, 0)" if depth else own) for own in sums), "1"]
            products = ([f"{name} * {n}" for name, n in zip(read, own, strict=True) if n] for own in layer.tolist())
            sums = [f"{batch.staged(added_sql(own or ['0']))} * {double(UNIT)}" for own in products]
        return sums
