"""Columns whose numbers have a role: a score or probabilities, a weight or an amount."""

from collections.abc import Sequence

from cwc_spark.cluster.cells import csv_mark, holds_arrays, storage, vector_and_size
from cwc_spark.cluster.table import Table
from cwc_spark.errors import InputError
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.ready import score_columns, slots
from cwc_spark.values.kinds import text_kind
from cwc_spark.values.numbers import Notation


def number_input(table: Table, column: str, role: str, among: Sequence[str] = ()) -> Input:
    """A missing value stays missing. Columns that it is `among` are sampled in the same read."""
    field = table.field(column, f"{role} column")
    stored = storage(field.dataType)
    if stored is None or stored == "vector":
        raise InputError(f"The {role} column {column!r} has type {field.dataType.simpleString()}. Give numbers.")
    notation = Notation()
    if stored == "text":
        notation = (
            text_kind(table.first_values(among or [column])[column], csv_mark(field)).in_one_unit(column).notation
        )
    return Input(field.name, "number", stored, fill=None, notation=notation)


def score_inputs(table: Table, score: str) -> tuple[Input, ...]:
    """One number, a column for each class, or the slots of an array or of MLlib's vector."""
    columns = score_columns(score, table.has)
    field, ref = table.field(columns[0], "score column"), table.ref(columns[0])
    is_vector = holds_arrays(field) or storage(field.dataType) == "vector"
    if storage(field.dataType) == "text" and len(columns) == 1:
        is_vector = any((text or "").lstrip().startswith("[") for text in table.first_values(columns)[columns[0]])
    if len(columns) > 1 or not is_vector:
        return tuple(number_input(table, column, "score", columns) for column in columns)
    first = table.frame.select(vector_and_size(ref, field)[1].alias("size")).where("size >= 0").head()
    if first is None:
        raise InputError(f"The score column {field.name!r} holds no probabilities in any row. Check --score.")
    return slots(field.name, first["size"])
