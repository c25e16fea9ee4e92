"""How a model does on labelled rows."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cwc_spark.analysis.evaluation import Evaluation, as_promised, coverage_of, from_counts
from cwc_spark.cluster.cells import Cells, naming_bad_cells, with_cells
from cwc_spark.cluster.labelled import ID, LABEL, WEIGHT, Labelled, read_labels, recognise
from cwc_spark.cluster.measuring.counts import per_id, tally
from cwc_spark.cluster.platforms import cached
from cwc_spark.cluster.scoring import plan_scoring
from cwc_spark.cluster.table import Table, is_untyped
from cwc_spark.cluster.tasks import fewer_tasks
from cwc_spark.errors import InputError
from cwc_spark.fitted.desk import LABEL_WEIGHT
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.sampling import Sampling
from cwc_spark.fitted.tallies import Answers
from cwc_spark.values.text import word_key

log = logging.getLogger(__name__)


def evaluate_rows(
    frame: DataFrame, cells: Cells, spec: ModelSpec, about_rows: int, sampling: Sampling | None = None
) -> Evaluation:
    """Without `sampling`, a pass finds the range of any weights."""
    answers = Answers.of(spec, weighted=WEIGHT in frame.columns)
    sampling = sampling or _sampling(frame, spec)
    frame = fewer_tasks(frame, about_rows * (len(spec.scorer.inputs) + len(spec.alphas) - 1))
    scoring = plan_scoring(frame, cells, spec.scorer)
    evaluation = from_counts(tally(scoring, spec, answers), spec, sampling)
    if spec.calibration.repeated_ids and ID in frame.columns and not sampling.uneven.any():
        by_id = as_promised(tally(per_id(scoring, spec, about_rows), spec, answers), spec, sampling)
        evaluation = replace(evaluation, coverage_per_id=coverage_of(by_id.sum(axis=(0, 1)))[0])
    return evaluation


def _sampling(frame: DataFrame, spec: ModelSpec) -> Sampling:
    if WEIGHT not in frame.columns:
        return Sampling.none(len(spec.alphas))
    ends: np.ndarray = np.array(frame.groupBy(LABEL).agg(F.min(WEIGHT), F.max(WEIGHT)).collect()).reshape(-1, 3)
    return Sampling.of_rows(ends[:, 0].astype(int).repeat(2), ends[:, 1:].ravel(), len(spec.alphas), WEIGHT)


def usable_options(table: Table, spec: ModelSpec, options: Options) -> Options:
    """New rows may lack the id, the time or the weight; then the figures that need them are left out."""
    if (options.amount, options.amount_cap) != (spec.options.amount, spec.options.amount_cap):
        raise InputError("The amount and its cap are part of the promise, so only a recalibration can change them.")
    if options.weight and options.weight == spec.options.weight and not table.has(options.weight):
        options = replace(options, weight=None)
    if options.id and not table.has(options.id):
        options = replace(options, id=None)
    if options.time and not table.has(options.time) and options.label_delay is None:
        options = replace(options, time=None)
    return options


def read_new_labels(table: Table, spec: ModelSpec, options: Options, label_required: bool = True) -> Labelled:
    """With the model's own fingerprint, where that costs little: a CSV is parsed whole anyway."""
    probes = spec.calibration.fingerprint.probes if spec.calibration.fingerprint else ()
    used = {source.column for source in spec.scorer.inputs}  # a bad cell in another column must stop nothing
    is_free = all(
        each.column in used and table.has(each.column) and is_untyped(table.field(each.column)) for each in probes
    )
    names, amount = spec.calibration.names, spec.amount.source if spec.amount else None
    return read_labels(table, options, spec.classes, probes if is_free else (), False, label_required, names, amount)


def seen_before(rows: Labelled, spec: ModelSpec) -> dict[str, Any]:
    trained = spec.training is not None and recognise(rows, spec.training.fingerprint)
    return {"training_input": trained, "calibration_input": trained or recognise(rows, spec.calibration.fingerprint)}


def evaluate(data: DataFrame, spec: ModelSpec, options: Options) -> Evaluation:
    table = Table(data)
    options = usable_options(table, spec, options if options.label_delay else replace(options, time=None))
    needed = _worth_keeping(table, spec, options)
    if needed is None:
        return _evaluate(table, spec, options)
    with cached(needed):
        return _evaluate(Table(needed), spec, options)


def _worth_keeping(table: Table, spec: ModelSpec, options: Options) -> DataFrame | None:
    """Of a CSV, the columns that both passes read: caching those costs less than parsing every column twice."""
    names = [options.label, options.id, options.time, options.segment, options.weight]
    names += (source.column for source in spec.inputs)
    if not any(map(is_untyped, table.fields)) or not all(map(table.has, filter(None, names))):
        return None
    for record in (spec.training, spec.calibration):
        names += (probe.column for probe in record.fingerprint.probes) if record and record.fingerprint else ()
    wanted = {word_key(name) for name in (*names, options.prefix + LABEL_WEIGHT) if name}
    places = [place for place in table.top_level if word_key(table.fields[place].name) in wanted]
    return table.frame.select(*(table.refs[n] for n in places)).toDF(*(table.fields[n].name for n in places))


def _evaluate(table: Table, spec: ModelSpec, options: Options) -> Evaluation:
    with naming_bad_cells(table, spec.inputs):
        log.info("Reading the labels")
        rows = read_new_labels(table, spec, options)
        if not sum(rows.rows):
            raise InputError(f"No row has a final label in column {options.label!r}, so there is nothing to evaluate.")
        log.info("Evaluating %s rows", f"{sum(rows.rows):,}")
        frame, cells = with_cells(table, rows.with_label, spec.scorer.inputs)
        evaluation = evaluate_rows(frame, cells, spec, sum(rows.rows), rows.sampling)
    return replace(evaluation, rows_left_out=rows.left_out, **seen_before(rows, spec))
