"""The columns that a model reads, and how each becomes a value: in NumPy and in SQL, alike."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from cwc_spark.errors import InputError
from cwc_spark.values.calendar import Calendar
from cwc_spark.values.columns import each_value, typed_numbers
from cwc_spark.values.keys import printed
from cwc_spark.values.numbers import Notation, double
from cwc_spark.values.vocabulary import Vocabulary
from cwc_spark.values.words import phrases_of

# Larger magnitudes count as missing. One comparison thus covers null, NaN and infinity in every SQL engine.
LARGEST = 1e100
NOT_A_NUMBER = "holds numbers, but also"
MEND_NUMBERS = "Correct or empty such cells or, if the column is a category, fit with --categorical."
Storage = Literal["number", "boolean", "text", "vector"]


class Entries(NamedTuple):
    """The stored cells of a sparse matrix, ordered by row and then by column."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Input:
    column: str
    kind: Literal["number", "category", "sparse", "time", "words"]
    stored: Storage  # the column's type when the model was made
    slot: int | None = None  # of a vector column
    size: int | None = None
    # Stands in for a missing number. None is for a ready-made score: it stays missing, and infinities keep their order.
    fill: float | None = 0.0
    notation: Notation = field(default_factory=Notation)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)  # a category's levels; or the names of phrases or slots
    calendar: Calendar = field(default_factory=Calendar)
    usual_range: tuple[float, float] | None = None  # if training also held wild values, far outside it
    slot_name: str | None = None  # from Spark's metadata

    @cached_property
    def name(self) -> str:
        return self.column if self.slot is None else f"{self.column}[{self.slot_name or self.slot}]"

    @property
    def is_sparse(self) -> bool:
        """Whether its values are `Entries`."""
        return self.kind in ("sparse", "words")

    @property
    def levels(self) -> tuple[str, ...]:
        return self.vocabulary.levels

    @property
    def missing_keys(self) -> list[str]:
        return sorted({"", "NaN", *self.vocabulary.aliases_of("")})

    def decode(self, cells: Any) -> tuple[Any, np.ndarray | None]:
        """The values of a column of cells and, for numbers, which were missing."""
        if self.kind == "category":
            try:
                return self.vocabulary.look_up(cells), None
            except TypeError:
                raise InputError(f"Column {self.column!r} should hold text or numbers, not lists or dicts.") from None
        if self.kind == "sparse":
            return _vector_entries(cells), None
        if self.kind == "words":
            return self._phrase_entries(cells), None
        numbers = self._seconds(cells) if self.kind == "time" else self.numbers(cells)
        if self.fill is None:
            return numbers.clip(-sys.float_info.max, sys.float_info.max), np.isnan(numbers)
        return filled(numbers, self.fill)

    def numbers(self, cells: Any) -> np.ndarray:
        typed = typed_numbers(cells)
        try:
            return each_value(cells, self.notation.number, np.float64) if typed is None else typed
        except (ValueError, TypeError) as error:
            advice = self.notation.advice or MEND_NUMBERS
            raise InputError(f"Column {self.column!r} {NOT_A_NUMBER} {str(error)[:80]!r}. {advice}") from None

    def _seconds(self, cells: Any) -> np.ndarray:
        try:
            return each_value(cells, self.calendar.seconds, np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Column {self.column!r} holds dates, but also {str(error)[:80]!r}. Write them as in training or "
                "like 2024-01-31 09:30:00, or fit with --exclude."
            ) from None

    @cached_property
    def _phrase_slots(self) -> dict[str, int]:
        return {phrase: slot for slot, phrase in enumerate(self.levels)}

    def _phrase_entries(self, cells: Any) -> Entries:
        known, texts = self._phrase_slots, each_value(cells, printed, object).tolist()
        slots = [sorted(map(known.__getitem__, phrases_of(text) & known.keys())) for text in texts]
        rows = np.repeat(np.arange(len(slots)), list(map(len, slots)))
        return Entries(rows, np.fromiter(chain.from_iterable(slots), np.int64, len(rows)), np.ones(len(rows)))

    def value_sql(self, cell: str) -> str:
        if self.kind in ("category", "words"):
            return cell
        if self.fill is not None:
            return f"CASE WHEN ABS({cell}) < {double(LARGEST)} THEN {cell} ELSE {double(self.fill)} END"
        largest, infinity = double(sys.float_info.max), double(np.inf)
        return (
            f"CASE WHEN ABS({cell}) <= {largest} THEN {cell} "
            f"WHEN {cell} = {infinity} THEN {largest} WHEN -{cell} = {infinity} THEN -{largest} END"
        )

    def missing_sql(self, cell: str, literal: Callable[[str], str]) -> str:
        if self.kind == "category":
            return f"{cell} IN ({', '.join(map(literal, self.missing_keys))})"
        if self.kind == "words":
            return f"TRIM({cell}) = ''"
        if self.kind == "sparse" or self.fill is None:
            return f"({cell if self.kind == 'sparse' else self.value_sql(cell)}) IS NULL"
        return f"CASE WHEN ABS({cell}) < {double(LARGEST)} THEN FALSE ELSE TRUE END"


def filled(numbers: np.ndarray, fill: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """And which were missing."""
    missing = ~(np.abs(numbers) < LARGEST)
    return (np.where(missing, fill, numbers) if missing.any() else numbers), missing


def _vector_entries(cells: Any) -> Entries:
    """Flatten MLlib vectors, which arrive as structs; a dense one has no indices."""
    if getattr(cells, "ndim", 1) == 1:
        pairs = [(cell["indices"], cell["values"]) if cell else (None, None) for cell in cells]
    else:
        pairs = list(zip(cells["indices"], cells["values"], strict=True))
    numbers = [() if values is None else values for _, values in pairs]
    slots = [np.arange(len(v)) if i is None else i for (i, _), v in zip(pairs, numbers, strict=True)]
    rows = np.repeat(np.arange(len(pairs)), [len(values) for values in numbers])
    values = np.concatenate([np.empty(0), *numbers])
    usable = np.abs(values) < LARGEST
    return Entries(rows[usable], np.concatenate([np.empty(0), *slots]).astype(np.int64)[usable], values[usable])


@dataclass
class Batch:
    """Some rows of a model's inputs, by name."""

    size: int
    inputs: Mapping[str, Input]
    values: Mapping[str, Any]
    missing: Mapping[str, Any]
    derived: tuple[Any, ...] = ()  # what made those of the inputs that are no columns, in order

    @classmethod
    def decode(cls, inputs: Sequence[Input], cells: Iterable[Any], size: int) -> Batch:
        return cls.of(inputs, [source.decode(column) for source, column in zip(inputs, cells, strict=True)], size)

    @classmethod
    def of(cls, inputs: Sequence[Input], columns: Sequence[tuple[Any, np.ndarray | None]], size: int) -> Batch:
        decoded = {source.name: column for source, column in zip(inputs, columns, strict=True)}
        return cls(
            size,
            {source.name: source for source in inputs},
            {name: values for name, (values, _) in decoded.items()},
            {name: missing for name, (_, missing) in decoded.items() if missing is not None},
        )

    def only(self, names: Iterable[str]) -> Batch:
        kept = list(dict.fromkeys(names))
        missing = {name: self.missing[name] for name in kept if name in self.missing}
        return Batch(
            self.size, {name: self.inputs[name] for name in kept}, {name: self.values[name] for name in kept}, missing
        )

    def take(self, rows: np.ndarray | slice) -> Batch:
        """The rows at these increasing positions."""
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)

        def pick(values: Any) -> Any:
            if not isinstance(values, Entries):
                return values[rows]
            position = np.full(self.size, -1)
            position[rows] = np.arange(size)
            kept = position[values.rows] >= 0
            return Entries(position[values.rows[kept]], values.columns[kept], values.values[kept])

        return Batch(
            size,
            self.inputs,
            {name: pick(values) for name, values in self.values.items()},
            {name: missing[rows] for name, missing in self.missing.items()},
            self.derived,
        )


@dataclass
class SqlBatch:
    """The counterpart of `Batch`: the SQL that stands for each input."""

    inputs: Mapping[str, Input]
    values: Mapping[str, str]
    missing: Mapping[str, str]
    literal: Callable[[str], str]
    # For an engine that cannot compile a long expression: works out a part first, and gives its name.
    set_aside: Callable[[str], str] | None = None
    # Has an expression worked out once, in an earlier stage, and gives its name.
    staged: Callable[[str], str] = "({})".format

    @classmethod
    def of(cls, inputs: Sequence[Input], cells: Mapping[str, str], literal: Callable[[str], str]) -> SqlBatch:
        return cls(
            {source.name: source for source in inputs},
            {source.name: f"({source.value_sql(cells[source.name])})" for source in inputs},
            {source.name: f"({source.missing_sql(cells[source.name], literal)})" for source in inputs},
            literal,
        )

    def one_of(self, name: str, levels: Iterable[str]) -> str:
        texts = ", ".join(map(self.literal, self.inputs[name].vocabulary.spellings_of(levels)))
        return f"{self.values[name]} IN ({texts})"

    def code(self, name: str) -> str:
        """A category's code, as `Batch` has it."""
        spellings = self.inputs[name].vocabulary.codes.items()
        branches = " ".join(f"WHEN {self.literal(text)} THEN {code}" for text, code in spellings)
        return self.staged(f"CASE {self.values[name]} {branches} ELSE {len(self.inputs[name].levels)} END")
