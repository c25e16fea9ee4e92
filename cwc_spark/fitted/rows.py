"""Rows in memory as a model's cells: a pandas DataFrame, an Arrow table, or a list of dicts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from cwc_spark.errors import InputError, each_checked, listed
from cwc_spark.fitted.inputs import Batch, Input, filled
from cwc_spark.values.columns import each_value, is_arrow, is_pandas, typed_numbers
from cwc_spark.values.text import word_key
from cwc_spark.values.vocabulary import Vocabulary, lost_zeros

_TYPED = frozenset([float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32])


def is_in_memory(rows: Any) -> bool:
    return isinstance(rows, Mapping | list | tuple) or is_arrow(rows) or is_pandas(rows)


class Rows:
    """Columns are found as on Spark: by name, ignoring letter case and outer spaces where that is not ambiguous."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.names: list[Any]
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            self.names = list(dict.fromkeys(name for row in rows for name in row))
        elif is_arrow(rows) and hasattr(rows, "schema"):
            self.names = rows.schema.names
        elif is_pandas(rows) and rows.ndim == 2:
            self.names = list(rows.columns)
        else:
            spark = " For a Spark DataFrame, use ConfidenceModel.transform." * hasattr(rows, "sparkSession")
            kind = type(rows).__name__
            raise InputError(
                f"Give a pandas DataFrame, an Arrow table, a list of dicts or one dict, not {kind}.{spark}"
            )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _keys(self) -> list[str]:
        return [word_key(str(name)) for name in self.names]

    def _matches(self, name: str) -> list[int]:
        if self.names.count(name) == 1:
            return [self.names.index(name)]
        return [place for place, key in enumerate(self._keys) if key == word_key(name)]

    def column(self, name: str, path: Sequence[str] = ()) -> Any:
        """A list, a Series or an Arrow array. `path` leads into a column of dicts, if there is no such flat one."""
        places = self._matches(name)
        if len(places) > 1:
            raise InputError(f"The input has {len(places)} columns named {name!r}. Rename or drop the others.")
        if places and isinstance(self.rows, list | tuple):
            return [row.get(self.names[places[0]]) for row in self.rows]
        if places:
            return self.rows.column(places[0]) if is_arrow(self.rows) else self.rows.iloc[:, places[0]]
        if path and self._matches(path[0]):
            parents = [cell.asDict() if hasattr(cell, "asDict") else cell for cell in _as_list(self.column(path[0]))]
            if any(isinstance(cell, Mapping) for cell in parents):
                return Rows([cell if isinstance(cell, Mapping) else {} for cell in parents]).column(
                    ".".join(path[1:]), path[1:]
                )
            return [None] * len(self)
        if not len(self):
            return []
        raise InputError(f"The input has no column {name!r}. Its columns are {listed(self.names, 12)}.")

    def _scalars(self, name: str, vocabulary: Vocabulary, path: Sequence[str] = ()) -> Any:
        cells = self.column(name, path)
        if codes := vocabulary.unpadded:
            found = each_value(
                cells, lambda value: value if isinstance(value, Number) and value in codes else -1, float
            )
            if (found >= 0).any():
                raise InputError(f"{found.max():.0f}".join(lost_zeros(name)))
        return cells

    def batch(self, inputs: Sequence[Input], paths: Mapping[str, Sequence[str]]) -> Batch:
        vectors: dict[str, Any] = {}

        def decode(source: Input) -> tuple[Any, np.ndarray | None]:
            if source.stored != "vector":
                cells = self._scalars(source.column, source.vocabulary, paths.get(source.column, ()))
                # A typed column would pass for one that is read already, though it lacks its %.
                lacks_scale = source.notation.scales and typed_numbers(cells) is not None
                return source.decode(_as_list(cells) if lacks_scale else cells)
            if source.column not in vectors:
                entries = [
                    _entries(cell, source)
                    for cell in _as_list(self.column(source.column, paths.get(source.column, ())))
                ]
                vectors[source.column] = entries if source.slot is None else _by_slot(entries, source.size or 0)
            return source.decode(vectors[source.column] if source.slot is None else vectors[source.column][source.slot])

        typed = self._typed_numbers(inputs) if isinstance(self.rows, list | tuple) else {}
        columns = each_checked(lambda source: typed.get(source.name) or decode(source), inputs)
        return Batch.of(inputs, columns, len(self))

    def _typed_numbers(self, inputs: Sequence[Input]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The columns of dicts that need no reading, all at once: a request would spend its time in calls to NumPy."""
        plain = [each for each in inputs if each.kind == "number" and each.size is None and each.fill is not None]
        plain = [source for source in plain if not source.notation.scales]
        cells = [row.get(source.column, ...) for source in plain for row in self.rows]
        if not cells or not _TYPED.issuperset(map(type, cells)):
            return {}
        fills = np.array([source.fill for source in plain])[:, None]
        values, missing = filled(np.array(cells, float).reshape(len(plain), -1), fills)
        return dict(zip([source.name for source in plain], zip(values, missing, strict=True), strict=True))


def _as_list(cells: Iterable[Any]) -> list[Any]:
    return cells.to_pylist() if is_arrow(cells) else list(cells)  # type: ignore[attr-defined]


def _entries(cell: Any, source: Input) -> dict[str, Any] | None:
    """A vector as MLlib stores it, from one of its own, that struct, or any sequence of numbers or its JSON."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return None
    parts = cell if isinstance(cell, Mapping) else vars(cell) if hasattr(cell, "indices") else {"values": cell}
    try:
        parts = {"values": json.loads(cell)} if isinstance(cell, str) else parts
        values = np.asarray(
            parts["values"].toArray() if hasattr(parts["values"], "toArray") else parts["values"], float
        )
        indices = None if parts.get("indices") is None else np.asarray(parts["indices"], np.int64)
        size = len(values) if indices is None else int(parts["size"])
        fits = values.ndim == 1 and (
            indices is None or (len(indices) == len(values) and ((indices >= 0) & (indices < size)).all())
        )
    except (KeyError, TypeError, ValueError):
        fits = False
    if not fits or size != source.size:
        found = f"one has size {size}" if fits else f"it holds {str(cell)[:80]!r}"
        raise InputError(f"Column {source.column!r} should hold vectors of size {source.size}, but {found}.")
    return {"indices": indices, "values": values}


def _by_slot(vectors: list[dict[str, Any] | None], size: int) -> np.ndarray:
    matrix = np.zeros((len(vectors), size))
    for row, vector in zip(matrix, vectors, strict=True):
        if vector is None:
            row[:] = np.nan
        else:
            row[slice(None) if vector["indices"] is None else vector["indices"]] = vector["values"]
    return np.ascontiguousarray(matrix.T)
