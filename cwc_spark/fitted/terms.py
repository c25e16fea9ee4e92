"""The addends of the margin. Training, scoring and SQL export all derive from these definitions.

A term has one or more weighted columns. Training reads the columns; scoring reads their weighted sum.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal, TypeVar

import numpy as np

from cwc_spark.errors import InputError
from cwc_spark.fitted.factors import Factor
from cwc_spark.fitted.inputs import Batch, Entries, SqlBatch
from cwc_spark.values.numbers import double

_BRANCHES = 50  # of a CASE that is set aside


@dataclass(frozen=True)
class Product:
    """A weight times a product of factors: a linear term, a bend, an interaction or a rule."""

    factors: tuple[Factor, ...]
    weight: float = 0.0
    kind: Literal["product"] = "product"

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(factor.input for factor in self.factors)

    @property
    def weights(self) -> tuple[float, ...]:
        return (self.weight,)

    def select(self, kept: np.ndarray, weights: np.ndarray) -> "Product":
        return replace(self, weight=float(weights[0]))

    def column(self, batch: Batch) -> np.ndarray:
        return reduce(np.multiply, (factor.values(batch) for factor in self.factors))

    def values(self, batch: Batch) -> np.ndarray:
        return self.column(batch) * self.weight

    def sql(self, batch: SqlBatch) -> str:
        return " * ".join([*(factor.sql(batch) for factor in self.factors), double(self.weight)])

    def describe(self) -> list[str]:
        return [" and ".join(factor.describe() for factor in self.factors)]


@dataclass(frozen=True)
class Lookup:
    """A weight for each listed level of a category. The level None pools the rare and unseen ones."""

    input: str
    levels: tuple[str | None, ...]
    weights: tuple[float, ...]
    kind: Literal["lookup"] = "lookup"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,)

    def select(self, kept: np.ndarray, weights: np.ndarray) -> "Lookup":
        return replace(self, levels=tuple(self.levels[i] for i in kept), weights=tuple(weights.tolist()))

    @cached_property
    def _memo(self) -> dict[str, Any]:
        return {}

    def _positions(self, batch: Batch) -> np.ndarray:
        """Each row's place in `levels`, or -1. The table is kept, since a category may have 200,000 levels."""
        source = batch.inputs[self.input]
        if self._memo.get("source") is not source:
            codes = [len(source.levels) if level is None else source.vocabulary.codes[level] for level in self.levels]
            places = np.full(len(source.levels) + 1, -1)
            places[codes] = np.arange(len(codes))
            self._memo.update(source=source, places=places, weights=np.array([*self.weights, 0.0]))
        return self._memo["places"][batch.values[self.input]]

    def entries(self, batch: Batch) -> Entries:
        positions = self._positions(batch)
        rows = np.flatnonzero(positions >= 0)
        return Entries(rows, positions[rows], np.ones(len(rows)))

    def values(self, batch: Batch) -> np.ndarray:
        positions = self._positions(batch)
        return self._memo["weights"][positions]

    def sql(self, batch: SqlBatch) -> str:
        weights = dict(zip(self.levels, self.weights, strict=True))
        pooled = weights.pop(None, 0.0)
        cases = [(batch.one_of(self.input, [level]), weight) for level, weight in weights.items() if level is not None]
        unweighted = [level for level in batch.inputs[self.input].levels if level not in weights]
        if pooled and unweighted:
            cases.append((batch.one_of(self.input, unweighted), 0.0))
        branches = [f"WHEN {condition} THEN {double(weight)}" for condition, weight in cases]
        if batch.set_aside is None:
            return f"CASE {' '.join(branches)} ELSE {double(pooled)} END"
        parts = (" ".join(branches[start : start + _BRANCHES]) for start in range(0, len(branches), _BRANCHES))
        return f"COALESCE({', '.join(batch.set_aside(f'CASE {part} END') for part in parts)}, {double(pooled)})"

    def describe(self) -> list[str]:
        special = {None: "rare or unseen", "": "missing"}
        return [f"{self.input} is {special.get(level, repr(level))}" for level in self.levels]


@dataclass(frozen=True)
class Slots:
    """A weight for each listed slot of a long sparse vector, or each listed phrase of free text."""

    input: str
    slots: tuple[int, ...]
    weights: tuple[float, ...]
    kind: Literal["slots"] = "slots"
    names: tuple[str, ...] = ()  # of these slots, if they have any
    are_words: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.slots), np.array(self.weights)

    def select(self, kept: np.ndarray, weights: np.ndarray) -> "Slots":
        names = tuple(self.names[place] for place in kept) if self.names else ()
        # On a grid, so that the weights of words add up to the same in any order.
        weights = np.round(weights * 2**32) / 2**32 if self.are_words else weights
        return replace(self, slots=tuple(self._arrays[0][kept].tolist()), weights=tuple(weights.tolist()), names=names)

    def entries(self, batch: Batch) -> Entries:
        rows, slots, values = batch.values[self.input]
        places = np.full(batch.inputs[self.input].size or 0, -1)
        places[self._arrays[0]] = np.arange(len(self.slots))
        kept = places[slots] >= 0
        return Entries(rows[kept], places[slots[kept]], values[kept])

    def values(self, batch: Batch) -> np.ndarray:
        rows, places, values = self.entries(batch)
        return np.bincount(rows, values * self._arrays[1][places], batch.size)

    def sql(self, batch: SqlBatch) -> str:
        if not self.are_words:
            raise InputError(f"SQL cannot read the vector column {self.input!r}. Fit on plain columns to export.")
        text = batch.values[self.input]
        found = [
            f"CASE WHEN INSTR({text}, {batch.literal(f' {phrase} ')}) > 0 THEN {double(weight)} ELSE 0 END"
            for phrase, weight in zip(self.names, self.weights, strict=True)
        ]
        parts = (added_sql(part) for part in pairwise_parts(found, _BRANCHES))
        return added_sql(list(map(batch.set_aside or str, parts)))

    def describe(self) -> list[str]:
        if self.are_words:
            return [f"{self.input} has {phrase!r}" for phrase in self.names]
        return [f"{self.input}[{slot}]" for slot in self.names or self.slots]


Term = Product | Lookup | Slots
Addend = TypeVar("Addend")


def pairwise(terms: Sequence[Any], value: Callable[[Any], Addend], add: Callable[[Addend, Addend], Addend]) -> Addend:
    """The model's one order of summation. A balanced tree, since SQL parsers overflow on a long chain."""
    if len(terms) == 1:
        return value(terms[0])
    half = len(terms) // 2
    return add(pairwise(terms[:half], value, add), pairwise(terms[half:], value, add))


def added_sql(parts: Sequence[str], operator: str = "+") -> str:
    return pairwise(parts, str, lambda left, right: f"({left} {operator} {right})")


def pairwise_parts(terms: Sequence[Any], most: int) -> list[Sequence[Any]]:
    """Equally deep branches of that tree. Adding their sums pairwise is adding the terms pairwise."""
    parts = [terms]
    while len(parts[-1]) > most:
        parts = [half for part in parts for half in (part[: len(part) // 2], part[len(part) // 2 :])]
    return parts


def width(terms: Sequence[Term]) -> int:
    return sum(len(term.weights) for term in terms)


def spans(terms: Sequence[Term]) -> Iterator[tuple[Term, slice]]:
    """Each term, with its place in a vector of all the terms' weights."""
    start = 0
    for term in terms:
        yield term, slice(start, start + len(term.weights))
        start += len(term.weights)


def select(terms: Sequence[Term], kept: np.ndarray, weights: np.ndarray | None = None) -> list[Term]:
    """The terms cut down to the kept columns, and carrying `weights`."""
    weights = np.zeros(len(kept)) if weights is None else weights
    return [
        term.select(np.flatnonzero(kept[span]), weights[span][kept[span]])
        for term, span in spans(terms)
        if kept[span].any()
    ]


def sparse_entries(terms: Sequence[Term], batch: Batch) -> Entries:
    """The cells of all the terms that are not products, term by term."""
    parts = [Entries(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for term, span in spans(terms):
        if not isinstance(term, Product):
            rows, columns, values = term.entries(batch)
            parts.append(Entries(rows, columns + span.start, values))
    return Entries(*map(np.concatenate, zip(*parts, strict=True)))
