"""How a model does on labelled rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from cwc_spark.calibration.units import one_row_per_id
from cwc_spark.errors import InputError
from cwc_spark.frames.cells import Cells, with_cells
from cwc_spark.frames.labelled import ID, LABEL, SEGMENT, Labelled, read_labels, recognise
from cwc_spark.frames.scoring import SCORE, Scoring, plan_scoring
from cwc_spark.frames.table import Table, is_untyped
from cwc_spark.frames.tasks import fewer_tasks
from cwc_spark.metrics.counts import UNLABELLED, count_answers
from cwc_spark.spec.model import ModelSpec
from cwc_spark.spec.options import Options
from cwc_spark.spec.outcomes import Outcomes, Pair
from cwc_spark.spec.thresholds import NO_SEGMENT
from cwc_spark.stats.ranks import proportion_interval


@dataclass(frozen=True)
class Evaluation(Outcomes):
    """The keys of `cwc evaluate --json`. Rows with no label are counted in `rows_left_out` alone."""

    rows: int
    classes: list[Any]
    counts: list[list[int]]  # [class][cleared, flagged, ambiguous]
    coverage_interval: list[tuple[float, float] | None]
    rows_left_out: dict[str, int] = field(default_factory=dict)
    segments: list[dict[str, Any]] = field(default_factory=list)
    coverage_per_id: Pair | None = None  # for one random row of each id, where ids repeat
    at_prevalence: Outcomes | None = None  # reweighted to the prevalence that the model was given
    training_input: bool = False
    calibration_input: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def describe_table(table: np.ndarray) -> dict[str, Any]:
    """The figures of rows by [class, answer]."""
    return {
        **vars(Outcomes.of(table)),
        "rows": int(table.sum()),
        "counts": table.tolist(),
        "coverage_interval": [proportion_interval(table[j, j] + table[j, 2], table[j].sum()) for j in (0, 1)],
    }


def from_counts(by_segment: np.ndarray, spec: ModelSpec) -> Evaluation:
    """From rows by [segment, class, answer]."""
    tables = by_segment[:, :UNLABELLED]
    total = tables.sum(axis=0)
    names = [None if s.name == NO_SEGMENT else s.name for s in spec.calibration.segments]
    return Evaluation(
        **describe_table(total),
        classes=list(spec.classes.labels),
        segments=[
            {"segment": name, "known": place < len(names), **describe_table(tables[place])}
            for place, name in enumerate([*names, None])
            if spec.options.segment and tables[place].any()
        ],
        at_prevalence=Outcomes.of(total, spec.class_shares) if spec.options.prevalence else None,
    )


def per_id(scoring: Scoring, spec: ModelSpec, rows: int, carried: Sequence[str] = ()) -> Scoring:
    scored = scoring.with_score().select(ID, LABEL, SEGMENT, SCORE, *carried)
    return Scoring.of_scores(one_row_per_id(scored, spec.options.seed, rows))


def evaluate_rows(frame: DataFrame, cells: Cells, spec: ModelSpec, about_rows: int) -> Evaluation:
    scoring = plan_scoring(fewer_tasks(frame, about_rows * (len(spec.scorer.inputs) + 1)), cells, spec.scorer)
    evaluation = from_counts(count_answers(scoring, spec).answers[0], spec)
    if spec.calibration.repeated_ids and ID in frame.columns:
        ids = from_counts(count_answers(per_id(scoring, spec, about_rows), spec).answers[0], spec)
        evaluation = replace(evaluation, coverage_per_id=ids.coverage)
    return evaluation


def usable_options(table: Table, options: Options) -> Options:
    """New rows may lack the id or the time; then the figures that need them are left out."""
    if options.id and not table.has(options.id):
        options = replace(options, id=None)
    if options.time and not table.has(options.time) and options.label_delay is None:
        options = replace(options, time=None)
    return options


def free_probes(table: Table, spec: ModelSpec) -> Sequence[str]:
    """The columns of the model's fingerprint, where reading them costs nothing: a CSV is parsed whole anyway."""
    columns = spec.calibration.fingerprint.columns
    return columns if all(table.has(name) and is_untyped(table.field(name)) for name in columns) else ()


def seen_before(rows: Labelled, spec: ModelSpec) -> dict[str, Any]:
    trained = spec.training is not None and recognise(rows, spec.training.fingerprint)
    return {"training_input": trained, "calibration_input": trained or recognise(rows, spec.calibration.fingerprint)}


def evaluate(data: DataFrame, spec: ModelSpec, options: Options) -> Evaluation:
    table = Table(data)
    options = usable_options(table, options if options.label_delay else replace(options, time=None))
    rows = read_labels(table, options, spec.classes, free_probes(table, spec))
    if not sum(rows.rows):
        raise InputError(f"No row has a final label in column {options.label!r}, so there is nothing to evaluate.")
    frame, cells = with_cells(table, rows.with_label, spec.scorer.inputs)
    evaluation = evaluate_rows(frame, cells, spec, sum(rows.rows))
    return replace(evaluation, rows_left_out=rows.left_out, **seen_before(rows, spec))
