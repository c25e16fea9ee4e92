"""A small neural network as plain arrays, for NumPy and SQL.

Its cells, weights and neurons are whole numbers of UNIT, so every sum is exact, in any order and any engine.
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

_ROWS_AT_ONCE = 256  # the neurons then stay in the processor's cache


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
        return [(layer[:, :-1] * UNIT, layer[:, -1:] * 1.0) for layer in map(unpack, self.layers)]

    @property
    def neurons(self) -> int:
        return sum(len(weights) for weights, _ in self._arrays)

    def cells(self, batch: Batch, kind: type = float) -> np.ndarray:
        return np.array([column.values(batch) for column in self.columns], kind).reshape(len(self.columns), batch.size)

    def _steps(self, cells: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """What each layer reads, and its sums; in units by [neuron, row]."""
        steps: list[tuple[np.ndarray, np.ndarray]] = []
        for weights, intercepts in self._arrays:
            read = np.floor(np.maximum(steps[-1][1], 0) if steps else cells / UNIT)
            steps.append((read, weights @ read + intercepts))
        return steps

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        parts = np.split(self.cells(batch), range(_ROWS_AT_ONCE, batch.size, _ROWS_AT_ONCE), axis=1)
        return list(np.hstack([self._steps(part)[-1][1] for part in parts]) * UNIT)

    def effects(self, batch: Batch, typical: Batch, weights: np.ndarray) -> np.ndarray:
        """By [column, row], on the outputs times `weights`, which are by [output, row].

        Each neuron is taken as straight between the typical row and this one, so the effects add up (DeepLIFT's rule).
        """
        steps = zip(self._steps(self.cells(batch)), self._steps(self.cells(typical)), strict=True)
        rises, moves = zip(*((now[0] - usual[0], now[1] - usual[1]) for now, usual in steps), strict=True)
        for depth in reversed(range(1, len(self.layers))):
            slopes = rises[depth] / np.where(moves[depth - 1] == 0, 1, moves[depth - 1])
            weights = self._arrays[depth][0].T @ weights * slopes
        return self._arrays[0][0].T @ weights * rises[0] * UNIT

    def sql(self, batch: SqlBatch) -> list[str]:
        sums = [f"{batch.staged(column.sql(batch))} * {double(1 / UNIT)}" for column in self.columns]
        for depth, layer in enumerate(map(unpack, self.layers)):
            floors = (f"FLOOR(GREATEST({own}, 0))" if depth else f"FLOOR({own})" for own in sums)
            read = [*map(batch.staged, floors), str(round(1 / UNIT))]
            products = ([f"{name} * {n}" for name, n in zip(read, own, strict=True) if n] for own in layer.tolist())
            sums = [f"{batch.staged(added_sql(own or ['0']))} * {double(UNIT)}" for own in products]
        return [f"{own} * {double(UNIT)}" for own in sums]
