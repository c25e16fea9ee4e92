"""Which columns are features, and of what kind."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql import types as T

from cwc_spark.cluster.cells import csv_mark, is_moment, storage
from cwc_spark.cluster.table import FOLDER_TYPE, Table
from cwc_spark.errors import InputError, each_checked, listed
from cwc_spark.fitted.inputs import Input, Storage
from cwc_spark.fitted.options import Options
from cwc_spark.learning.identifiers import DATES, names_a_code, names_an_entity
from cwc_spark.values.calendar import Calendar, zone_named
from cwc_spark.values.keys import key
from cwc_spark.values.kinds import text_kind
from cwc_spark.values.text import present, word_key
from cwc_spark.values.vocabulary import Vocabulary

MOST_COLUMNS = 5000
MOST_SLOTS = 2**24
# Up to this size, each slot of a vector is a column like any other, and can have learned terms.
_LONGEST_DENSE_VECTOR = 1000
_FREE_TEXT_LENGTH, _FREE_TEXT_WORDS, _CELLS_OF_A_TEXT = 100, 3, 150


@dataclass(frozen=True)
class Features:
    inputs: list[Input]
    left_out: dict[str, str]
    cells_per_row: float
    asked: frozenset[str]  # columns that the user named, which are used whatever they look like


def choose_features(table: Table, options: Options) -> Features:
    """In order of name, so that the order of the columns in a file does not change the split."""
    roles = {"label": options.label, "id": options.id, "time": options.time, "weight": options.weight}
    reserved = {table.place(name, f"{role} column"): role for role, name in roles.items() if name}
    excluded = set(table.leaves(table.place(name, "column to exclude") for name in options.exclude))
    categorical = set(table.leaves(table.place(name, "categorical column") for name in options.categorical))
    asked = [table.place(name, "feature column") for name in options.features]
    for place in set(asked) & set(reserved):
        raise InputError(f"Column {table.fields[place].name!r} is the {reserved[place]}, so it cannot be a feature.")
    places = set(table.leaves(asked or table.top_level)) - set(reserved) - excluded
    reads_all = options.terms == "auto"  # the others keep to what every dialect can export
    fields = sorted((table.fields[place] for place in places), key=lambda field: (word_key(field.name), field.name))
    if len(fields) > MOST_COLUMNS:
        raise InputError(
            f"The input has {len(fields):,} feature columns, and the limit is {MOST_COLUMNS:,}. "
            "Choose some with --features, or assemble them into a vector."
        )
    named = frozenset(table.fields[place].name for place in (places if asked else categorical))
    clock = [table.field(options.time)] if options.time and reads_all and not asked else []
    samples = table.first_values([field.name for field in [*fields, *clock] if _needs_sample(field)])
    inputs: list[Input] = []
    left_out, extra_cells = {}, 0.0

    def add(field: T.StructField) -> None:
        nonlocal extra_cells
        stored, is_category = storage(field.dataType), table.place(field.name) in categorical
        if stored == "vector" and asked:
            slots, cells = _vector_inputs(table, field.name)
            inputs.extend(slots)
            extra_cells += cells
        elif is_category and isinstance(field.dataType, T.AtomicType):
            inputs.append(Input(field.name, "category", stored or "text"))
        elif is_moment(field.dataType) and (reads_all or asked):
            inputs.append(Input(field.name, "time", "text"))
        elif stored is None or stored == "vector":
            left_out[field.name] = _unusable(field, bool(asked))
        elif isinstance(found := _scalar_input(field, stored, samples.get(field.name, []), bool(asked)), Input):
            if found.kind in ("time", "words") and not (reads_all or asked):
                left_out[field.name] = DATES if found.kind == "time" else "free text"
            else:
                inputs.append(found)
        else:
            left_out[field.name] = found

    each_checked(add, fields)
    for field in clock:
        if is_moment(field.dataType) or (
            storage(field.dataType) == "text" and text_kind(samples[field.name]).name == "date"
        ):
            inputs.append(Input(field.name, "time", "text"))
    require_inputs(inputs, left_out)
    inputs = [replace(source, calendar=_calendar(table)) if source.kind == "time" else source for source in inputs]
    texts = sum(source.kind == "words" for source in inputs)
    return Features(inputs, left_out, len(inputs) + extra_cells + _CELLS_OF_A_TEXT * texts, named)


def _calendar(table: Table) -> Calendar:
    """The session's zone, in which Spark read any timestamps that were written without one."""
    zone = table.frame.sparkSession.conf.get("spark.sql.session.timeZone") or "UTC"
    with suppress(LookupError, ValueError):
        zone_named(zone)
        return Calendar(zone)
    raise InputError(
        f"Python does not know the time zone {zone!r}. Set spark.sql.session.timeZone to a name such as UTC."
    )


def require_inputs(inputs: list[Input], left_out: dict[str, str]) -> None:
    if not inputs:
        reasons = listed(f"{name}: {why}" for name, why in left_out.items()) or "there are no others"
        raise InputError(f"No column can be a feature ({reasons}). Add numbers or categories to the input.")


def _unusable(field: T.StructField, asked: bool) -> str:
    if storage(field.dataType) == "vector":
        return "a vector; name it as featuresCol or in --features to use it"
    reason = f"of type {field.dataType.simpleString()}; derive numbers or categories from it"
    if asked:
        raise InputError(f"The feature {field.name!r} is {reason}.")
    return DATES if is_moment(field.dataType) else reason


def _needs_sample(field: T.StructField) -> bool:
    could_be_code = isinstance(field.dataType, T.FractionalType) and names_a_code(field.name)
    return could_be_code or storage(field.dataType) == "text"


def _scalar_input(field: T.StructField, stored: Storage, sample: list[Any], asked: bool) -> Input | str:
    """The input, or why there is none."""
    values = present(map(key, sample))
    if not asked and stored != "boolean" and names_a_code(field.name) and all(value.isdigit() for value in values):
        return Input(field.name, "category", stored)
    if stored != "text" or FOLDER_TYPE in field.metadata:
        return Input(field.name, "number", stored)
    way_out = ", or name the column in --categorical or --exclude"
    kind = text_kind(sample, csv_mark(field)).in_one_unit(field.name, way_out)
    if kind.name == "date":
        return Input(field.name, "time", "text")
    if kind.name == "category" and _is_free_text(field.name, values):
        return Input(field.name, "words", "text")
    return Input(
        field.name, "number" if kind.name in ("number", "empty") else "category", "text", notation=kind.notation
    )


def _is_free_text(name: str, values: list[str]) -> bool:
    if sum(map(len, values)) > _FREE_TEXT_LENGTH * len(values):
        return True
    is_wordy = sum(len(value.split()) for value in values) >= _FREE_TEXT_WORDS * len(values)
    return is_wordy and len(set(values)) > max(len(values) / 2, 50) and not names_an_entity(name)


def _slot_names(field: T.StructField) -> dict[int, str]:
    """As VectorAssembler and the encoders record them."""
    groups = field.metadata.get("ml_attr", {}).get("attrs", {}).values()
    names = {each["idx"]: each["name"] for group in groups for each in group if "name" in each}
    return names if len(set(names.values())) == len(names) and not any(map(str.isdigit, names.values())) else {}


def _vector_inputs(table: Table, column: str) -> tuple[list[Input], float]:
    ref = table.ref(column)
    parts = F.unwrap_udt(F.col(ref))
    stored = F.size(parts["values"])
    sample = table.frame.where(f"{ref} IS NOT NULL").select(F.coalesce(parts["size"], stored), stored).head(200)
    size = sample[0][0] if sample else 0
    if size > MOST_SLOTS:
        raise InputError(f"Column {column!r} has {size:,} slots, and the limit is {MOST_SLOTS:,}. Hash it into fewer.")
    names = _slot_names(table.field(column))
    if size <= _LONGEST_DENSE_VECTOR:
        return [Input(column, "number", "vector", slot, size, slot_name=names.get(slot)) for slot in range(size)], 0
    vocabulary = Vocabulary(tuple(names.get(slot, str(slot)) for slot in range(size)) if names else ())
    return [Input(column, "sparse", "vector", size=size, vocabulary=vocabulary)], 3 * sum(
        row[1] for row in sample
    ) / len(sample)
