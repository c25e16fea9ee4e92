"""A table's rows with their class, and the counts of those that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cwc_spark.cluster.cells import cell_sql, key_sql, storage, text_sql
from cwc_spark.cluster.numbers import number_input
from cwc_spark.cluster.sql import literal, uniform
from cwc_spark.cluster.table import Table, extend, is_untyped
from cwc_spark.cluster.times import Clock, last_final_time, read_clock
from cwc_spark.errors import InputError, each_checked
from cwc_spark.fitted.amounts import amount_sql
from cwc_spark.fitted.calibrating import NO_LABEL
from cwc_spark.fitted.classes import MOST_CLASSES, Classes, choose_classes, too_many_labels
from cwc_spark.fitted.desk import LABEL_WEIGHT
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.ready import ready_scorer
from cwc_spark.fitted.sampling import NO_WEIGHT, Sampling, check_weight_given
from cwc_spark.fitted.thresholds import EVERY_ROW
from cwc_spark.fitted.training import Fingerprint
from cwc_spark.values.numbers import double
from cwc_spark.values.text import MISSING_WORDS
from cwc_spark.values.vocabulary import Vocabulary

# Columns of the working frames. The user's own are all renamed, so these cannot clash.
LABEL, TIME, SEGMENT = "label", "moment", "segment"
ID, ID_LENGTH = "id_hash", "id_length"  # 007 and 7 share a hash, and so a side of the split, but are two ids
CONTENTS = "contents"  # a hash of the probes
WEIGHT = "weight"  # the sampling weight, above 0; a frame without this column weighs 1 a row
AMOUNT = "amount"  # without its sign
NO_TIME, TOO_RECENT = "no time", "too recent for a final label"
_MOST_SPELLINGS = 3 * MOST_CLASSES
_MOST_GROUPS = 4 * (_MOST_SPELLINGS + 1) + 1  # each spelling and null, as usable or with each reason not to be
_FEW_PROBES, _MORE_PROBES = 3, 12
_CHEAP_TO_SHUFFLE = 200_000  # rows
# Distinct keys fill buckets evenly. The χ² of their counts, over its degrees of freedom, is how often a key occurs.
_BUCKETS, _NEARLY_DISTINCT = 512, 1.3
_ANY_SEGMENT = Vocabulary()


@dataclass(frozen=True)
class Labelled:
    table: Table
    every_row: DataFrame  # LABEL is a class's code, or null
    classes: Classes
    rows: tuple[int, ...]
    units: tuple[int, ...]  # ids, roughly, or rows
    left_out: dict[str, int]
    fingerprint: Fingerprint
    clock: Clock | None
    distinct: bool  # whether nearly every row has its own ID or, without one, its own CONTENTS
    without_id: int
    sampling: Sampling
    amount: Input | None

    @property
    def frame(self) -> DataFrame:
        """The rows whose time and weight, if they need them, are usable."""
        return self.every_row.where("reason IS NULL")

    @property
    def with_label(self) -> DataFrame:
        return self.frame.where(f"{LABEL} IS NOT NULL")


def choose_probes(inputs: Sequence[Input], count: int = _FEW_PROBES) -> tuple[Input, ...]:
    """A few inputs that usually tell rows apart, and are cheap to read. A vector counts as one."""
    return tuple({source.column: source for source in inputs}.values())[:count]


def read_for_split(table: Table, options: Options, inputs: Sequence[Input]) -> Labelled:
    """Rows that the probes do not tell apart must be shuffled, so a large table is first tried with more of them."""
    few, more = choose_probes(inputs), choose_probes(inputs, _MORE_PROBES)
    rows = read_labels(table, options, probes=few, count_units=True)
    if rows.distinct or options.id or more == few or sum(rows.rows) < _CHEAP_TO_SHUFFLE:
        return rows
    return read_labels(table, options, probes=more, count_units=True)


def read_labels(
    table: Table,
    options: Options,
    classes: Classes | None = None,
    probes: Sequence[Input] = (),
    count_units: bool = False,
    label_required: bool = True,
    segments: Vocabulary = _ANY_SEGMENT,
    amount: Input | None = None,
    scores: Sequence[Input] = (),
) -> Labelled:
    """One pass over the label, and the `probes` that fingerprint the input. Ready-made `scores` may add classes."""
    has_label = label_required or table.has(options.label)
    label = table.scalar_ref(options.label, "label column") if has_label else "CAST(NULL AS STRING)"
    clock = read_clock(table, options)
    context = {"raw_label": label, CONTENTS: _contents_sql(table, probes), **_context(table, options, clock, segments)}
    if options.amount:
        amount = amount or number_input(table, options.amount, "amount")
        context[AMOUNT] = amount_sql(cell_sql(table, amount))
    frame = extend(table.frame, context)
    spot_weight = _forgotten_weight(table, options)
    groups = _count_groups(frame, options, count_units, spot_weight)
    if not groups:
        raise InputError("The input has no rows. Check the path, the table and any --where filter.")
    values = Counter[object]()
    for group in groups:
        values[group.raw_label] += group.found
    if len(groups) == _MOST_GROUPS:
        raise too_many_labels(options.label)
    if classes is None:
        field = table.field(options.label)
        kind = "string" if storage(field.dataType) == "text" else field.dataType.simpleString()
        classes = choose_classes(
            values, field.name, None if is_untyped(field) else kind, options.positive, options.classes
        )
        classes = ready_scorer(scores, classes, options)[1] if scores else classes
    codes = classes.codes(values, options.label)
    options.for_classes(classes)  # refuses before any training

    left_out, usable, size = Counter[str](), [], len(classes.labels)
    for group in groups:
        if group.reason or group.raw_label not in codes:
            left_out[group.reason or NO_LABEL] += group.found
        else:
            usable.append(group)
    if spot_weight:
        ends = {weight for group in usable for weight in (group.lightest, group.heaviest)}
        check_weight_given(all(group.drawn == group.found for group in usable), ends, options)

    def by_class(name: str, among: list[Row]) -> tuple[int, ...]:
        totals = [0] * (size + 1)
        for group in among:
            totals[codes.get(group.raw_label, size)] += group[name]
        return tuple(totals[:size])

    return Labelled(
        table=table,
        every_row=extend(frame, {LABEL: _code_sql(groups, codes, frame.schema["raw_label"].dataType)}),
        classes=classes,
        rows=by_class("found", usable),
        units=by_class("units", usable),
        left_out=dict(left_out),
        fingerprint=Fingerprint(by_class("found", groups), tuple(probes), sum(by_class("digest", groups))),
        clock=clock,
        distinct=count_units and _are_distinct(usable, classes.many),
        without_id=sum(by_class("without_id", usable)),
        sampling=_sampling(groups, codes, size, options.weight) if options.weight else Sampling.none(size),
        amount=amount if options.amount else None,
    )


def _code_sql(groups: list[Row], codes: dict[Any, int], kind: T.DataType) -> str:
    """A map is searched from its start, so the commonest labels come first."""
    known = sorted((group for group in groups if group.raw_label in codes), key=lambda group: -group.found)
    entries = {literal(group.text): codes[group.raw_label] for group in known}
    key = "{}" if storage(kind) == "text" else f"CAST({{}} AS {kind.simpleString()})"
    pairs = ", ".join(f"{key.format(text)}, {code}S" for text, code in entries.items())
    return f"TRY_ELEMENT_AT(MAP({pairs}), raw_label)" if pairs else "CAST(NULL AS SHORT)"


def _sampling(groups: list[Row], codes: dict[Any, int], classes: int, column: str) -> Sampling:
    least, (most, total, rows) = np.full(classes + 1, np.inf), np.zeros((3, classes + 1))
    for group in (group for group in groups if group.reason != NO_WEIGHT):
        code = codes.get(group.raw_label, classes)
        least[code], most[code] = min(least[code], group.lightest), max(most[code], group.heaviest)
        if not group.reason:
            total[code], rows[code] = total[code] + group.weighed, rows[code] + group.found
    # Rounded, since Spark adds in any order.
    return Sampling.of(least, most, np.array([float(f"{mean:.9g}") for mean in total / rows.clip(1)]), column)


def _forgotten_weight(table: Table, options: Options) -> str | None:
    """The weights of a spot check, where the rows have them and the options do not name them."""
    name = options.prefix + LABEL_WEIGHT
    is_there = not options.weight and table.has(name)
    return f"TRY_CAST({table.ref(name)} AS DOUBLE)" if is_there else None


def _count_groups(frame: DataFrame, options: Options, count_units: bool, spot_weight: str | None) -> list[Row]:
    keys, has_ids = ["raw_label", "reason"], count_units and options.id
    sums = {
        "found": "COUNT(*)",
        "digest": _digest_sql(CONTENTS),
        "without_id": f"COUNT_IF({ID} IS NULL)" if has_ids else "MAX(0)",
    }
    ends = {}
    if weight := WEIGHT if options.weight else spot_weight:
        sums |= {"weighed": f"SUM({weight})"} if options.weight else {"drawn": f"COUNT({weight})"}
        ends = {"lightest": f"MIN({weight})", "heaviest": f"MAX({weight})"}
    units = "COUNT(*)"
    if count_units:
        key = f"COALESCE({ID}, {CONTENTS})" if has_ids else CONTENTS
        by_bucket = sums | ends | {"least": f"MIN({uniform(key)})" if has_ids else "MAX(0)"}
        frame = frame.groupBy(*keys, F.expr(f"PMOD({key}, {_BUCKETS})")).agg(*_named(by_bucket))
        sums = {name: f"SUM({name})" for name in sums} | {"squares": "SUM(POW(found, 2))"}
        ends = ends and {"lightest": "MIN(lightest)", "heaviest": "MAX(heaviest)"}
        # The more ids a bucket has, the lower its least draw. This is within 5%, and quicker than HyperLogLog.
        ids = f"ROUND({_BUCKETS} * COUNT(*) / (SUM(least) + {_BUCKETS} - COUNT(*)))"
        units = f"LEAST(BIGINT({ids}), SUM(found))" if has_ids else "SUM(found)"
    others = {"units": units, "text": "CAST(raw_label AS STRING)"}
    return frame.groupBy(*keys).agg(*_named(sums | ends | others)).head(_MOST_GROUPS)


def _named(aggregates: dict[str, str]) -> list[Column]:
    return [F.expr(f"{sql} AS {name}") for name, sql in aggregates.items()]


def _are_distinct(groups: list[Row], many: bool) -> bool:
    """Among many small classes some would collide by chance, so those are judged together."""
    small = [group for group in groups if many and group.found < _BUCKETS]
    return all(
        sum(_BUCKETS * group.squares - group.found**2 for group in part)
        <= _NEARLY_DISTINCT * (_BUCKETS - 1) * sum(group.found for group in part)
        for part in [small, *([group] for group in groups if not many or group.found >= _BUCKETS)]
    )


def segment_sql(table: Table, options: Options, names: Vocabulary = _ANY_SEGMENT) -> str:
    """As text. `Vocabulary` finds its key, once for each distinct text."""
    if options.segment is None:
        return f"'{EVERY_ROW}'"
    return text_sql(table.scalar_ref(options.segment, "segment column"), table.field(options.segment), names)


def id_columns(table: Table, column: str, as_written: bool = False) -> dict[str, str]:
    ref, field = table.scalar_ref(column, "id column"), table.field(column)
    key, missing = key_sql(ref, field, Vocabulary(as_written=as_written)), ", ".join(map(literal, MISSING_WORDS))
    if isinstance(field.dataType, T.IntegralType):  # the same hash, sooner
        hashed = f"CASE WHEN {ref} = 0 THEN XXHASH64('') WHEN {ref} != 0 THEN XXHASH64(CAST({ref} AS STRING)) END"
        return {ID: hashed, ID_LENGTH: "0Y"}
    text = key if as_written else f"LOWER({key})"
    hashed = f"CASE WHEN {text} NOT IN ({missing}) THEN XXHASH64(TRIM(LEADING '0' FROM {text})) END"
    return {ID: hashed, ID_LENGTH: f"LENGTH({key})"}


def context_columns(options: Options) -> list[str]:
    """What a frame must keep, beside its cells, to be split and calibrated."""
    optional = {
        ID: options.id,
        ID_LENGTH: options.id,
        TIME: options.time,
        WEIGHT: options.weight,
        AMOUNT: options.amount,
    }
    return [LABEL, SEGMENT, *(name for name, column in optional.items() if column)]


def _context(table: Table, options: Options, clock: Clock | None, segments: Vocabulary) -> dict[str, str]:
    columns, reasons = {SEGMENT: segment_sql(table, options, segments)}, {}
    if options.id:
        columns |= id_columns(table, options.id)
    if options.weight:
        columns[WEIGHT] = f"NULLIF(NANVL({cell_sql(table, number_input(table, options.weight, 'weight'))}, 0D), 0D)"
        reasons[NO_WEIGHT] = f"{columns[WEIGHT]} IS NULL"
    if clock:
        columns[TIME], reasons[NO_TIME] = clock.sql, f"{clock.sql} IS NULL"
        if (final := last_final_time(table, clock, options)) is not None:
            reasons[TOO_RECENT] = f"{clock.sql} > {double(final)}"
    cases = " ".join(f"WHEN {test} THEN '{reason}'" for reason, test in reasons.items())
    return columns | {"reason": f"CASE {cases} END" if cases else "CAST(NULL AS STRING)"}


def is_hashable(kind: T.DataType) -> bool:
    return not {"map", "variant"} & set(kind.simpleString().translate(str.maketrans("<>:,", "    ")).split())


def _contents_sql(table: Table, probes: Sequence[Input]) -> str:
    def hashed(source: Input) -> str:
        cell = cell_sql(table, source)
        if source.stored == "vector":
            return table.ref(source.column)
        return f"NANVL({cell}, NULL)" if source.kind == "number" else cell

    return f"XXHASH64({', '.join(each_checked(hashed, probes))})" if probes else "0L"


def _digest_sql(contents: str) -> str:
    return f"SUM(SHIFTRIGHT({contents}, 40))"  # few enough bits that the sum cannot overflow


def recognise(rows: Labelled, fingerprint: Fingerprint | None) -> bool:
    """Whether these are the rows that `fingerprint` was taken from. It may cost a pass, if the counts agree."""
    table = rows.table
    if fingerprint is None or rows.fingerprint.rows != fingerprint.rows:
        return False
    if not all(table.has(probe.column) for probe in fingerprint.probes):
        return False
    if fingerprint.as_stored:
        refs = ", ".join(table.ref(probe.column) for probe in fingerprint.probes)
        digest = f"SUM(HASH({refs}))" if refs else "MAX(0)"
    elif rows.fingerprint.probes == fingerprint.probes:
        return rows.fingerprint.digest == fingerprint.digest
    else:
        digest = _digest_sql(_contents_sql(table, fingerprint.probes))
    return rows.every_row.where(f"{LABEL} IS NOT NULL").selectExpr(digest).collect()[0][0] == fingerprint.digest
