"""Numbers worked out from a row's inputs, which terms then read as they read a column. NumPy and SQL agree exactly.

Each has `inputs` and `outputs`, which are names; `values` by [output, row]; and `sql` for each output.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from cwc_spark.fitted.arrays import UNIT, unpack
from cwc_spark.fitted.forest import Forest
from cwc_spark.fitted.inputs import Batch, Input, SqlBatch
from cwc_spark.fitted.network import Network
from cwc_spark.values.calendar import DAY
from cwc_spark.values.numbers import double, steps_sql

Part = Literal["hour", "weekday", "month"]
Ranges = dict[str, tuple[int, int]]  # of the numbers whose whole values serve as levels: the least and the most


@dataclass(frozen=True)
class Cycle:
    """The hour, from 0; the weekday, from 0 for Monday; or the month, from 1."""

    input: str
    part: Part
    kind: Literal["cycle"] = "cycle"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (f"<{self.part} of {self.input}>",)

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        seconds = batch.values[self.input]
        if self.part == "month":
            return [(seconds // DAY).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1.0]
        return [seconds // 3600 % 24 if self.part == "hour" else (seconds // DAY + 3) % 7]

    def sql(self, batch: SqlBatch) -> list[str]:
        seconds = batch.values[self.input]
        day = f"FLOOR({seconds} / {double(DAY)})"
        if self.part == "month":
            return [f"MONTH(DATE_ADD(CAST('1970-01-01' AS DATE), CAST({day} AS INT)))"]
        if self.part == "hour":
            return [f"FLOOR({seconds} / {double(3600)}) - 24 * {day}"]
        return [f"{day} + 3 - 7 * FLOOR(({day} + 3) / {double(7)})"]


@dataclass(frozen=True)
class Distance:
    """The days from one date to another, or `fill` if either is missing."""

    inputs: tuple[str, str]
    fill: float = 0.0
    kind: Literal["distance"] = "distance"

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("<days from {} to {}>".format(*self.inputs),)

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        start, end = self.inputs
        days = (batch.values[end] - batch.values[start]) / DAY
        return [np.where(batch.missing[start] | batch.missing[end], self.fill, days)]

    def sql(self, batch: SqlBatch) -> list[str]:
        start, end = self.inputs
        days = f"({batch.values[end]} - {batch.values[start]}) / {double(DAY)}"
        return [f"CASE WHEN {batch.missing[start]} OR {batch.missing[end]} THEN {double(self.fill)} ELSE {days} END"]


@dataclass(frozen=True)
class Scaled:
    """A number less its centre and over its spread, kept within the range that training saw."""

    input: str
    low: float
    high: float
    centre: float
    spread: float
    kind: Literal["scaled"] = "scaled"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return (f"<scaled {self.input}>",)

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        scaled = np.minimum(np.maximum(batch.values[self.input], self.low), self.high)
        scaled -= self.centre
        scaled *= 1 / self.spread
        return [scaled]

    def sql(self, batch: SqlBatch) -> list[str]:
        kept = f"LEAST(GREATEST({batch.values[self.input]}, {double(self.low)}), {double(self.high)})"
        return [f"({kept} - {double(self.centre)}) * {double(1 / self.spread)}"]


@dataclass(frozen=True)
class Rates:
    """For the level of a category, or of two together: its smoothed log-odds of each class, and the log of its rows."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    keys: str  # packed, rising; as `level_keys` gives them
    table: str  # packed units by [output, key]; a last column of zeros serves every other key
    kind: Literal["rates"] = "rates"
    ranges: Ranges = field(default_factory=dict)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return unpack(self.keys), unpack(self.table)

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        keys, table = self._arrays
        return list(table.take(key_places(keys, level_keys(batch, self.inputs, self.ranges)), axis=1) * UNIT)

    def sql(self, batch: SqlBatch) -> list[str]:
        key, (keys, table) = "CAST(0 AS BIGINT)", self._arrays
        for name in self.inputs:
            if name in self.ranges:
                low, high = self.ranges[name]
                whole = f"CAST(FLOOR(LEAST(GREATEST({batch.values[name]}, {low}), {high})) AS BIGINT)"
                key = f"({key}) * {high - low + 1} + ({whole} - ({low}))"
            else:
                key = f"({key}) * {len(batch.inputs[name].levels) + 1} + {batch.code(name)}"
        starts = np.unique(np.concatenate([[-1], keys, keys + 1]))
        key, by_start = batch.staged(key), table[:, key_places(keys, starts)].tolist()
        return [f"{batch.staged(steps_sql(key, starts.tolist(), values))} * {double(UNIT)}" for values in by_start]


def level_keys(batch: Batch, names: Sequence[str], ranges: Ranges) -> np.ndarray:
    keys = np.zeros(batch.size, np.int64)
    for name in names:
        if name in ranges:
            low, high = ranges[name]
            keys = keys * (high - low + 1) + (np.floor(batch.values[name].clip(low, high)).astype(np.int64) - low)
        else:
            keys = keys * (len(batch.inputs[name].levels) + 1) + batch.values[name]
    return keys


def key_places(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each one's place among the rising `keys`, or the place after the last."""
    if len(keys) and keys[-1] == len(keys) - 1:
        return np.where(wanted < 0, len(keys), np.minimum(wanted, len(keys)))
    places = np.searchsorted(keys, wanted)
    return np.where(keys.take(places, mode="clip") == wanted, places, len(keys)) if len(keys) else places


Derived = Cycle | Distance | Scaled | Rates | Forest | Network


@lru_cache(4096)
def _as_input(name: str) -> Input:
    return Input(name, "number", "number")


def with_values(batch: Batch, made_by: Sequence[Derived], values: Iterable[Iterable[np.ndarray]]) -> Batch:
    never = np.zeros(batch.size, bool)
    columns = {
        name: column
        for each, own in zip(made_by, values, strict=True)
        for name, column in zip(each.outputs, own, strict=True)
    }
    return Batch(
        batch.size,
        {**batch.inputs, **{name: _as_input(name) for name in columns}},
        {**batch.values, **columns},
        {**batch.missing, **dict.fromkeys(columns, never)},
        (*batch.derived, *made_by),
    )


def derive(batch: Batch, derived: Sequence[Derived]) -> Batch:
    """The batch with each of these, unless it has them."""
    waiting: list[Derived] = []
    for each in derived:
        if each.outputs[0] not in batch.values:
            if not all(name in batch.values for name in each.inputs):
                batch, waiting = with_values(batch, waiting, [ready.values(batch) for ready in waiting]), []
            waiting.append(each)
    return with_values(batch, waiting, [ready.values(batch) for ready in waiting]) if waiting else batch


def derive_sql(batch: SqlBatch, derived: Sequence[Derived]) -> SqlBatch:
    for each in derived:
        if each.outputs[0] not in batch.values:
            named = dict(zip(each.outputs, map(batch.staged, each.sql(batch)), strict=True))
            batch = replace(batch, values={**batch.values, **named})
    return batch


def needed(
    inputs: Iterable[Input], derived: Sequence[Derived], names: Iterable[str]
) -> tuple[tuple[Input, ...], tuple[Derived, ...]]:
    """The columns and the derived numbers that it takes to have `names`."""
    wanted, kept = set(names), []
    for each in reversed(derived):
        if wanted.intersection(each.outputs):
            wanted = wanted.difference(each.outputs).union(each.inputs)
            kept.append(each)
    return tuple(source for source in inputs if source.name in wanted), tuple(reversed(kept))
