"""Thresholds for a scorer that exists already: a ready-made score, or a saved model."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from cwc_spark.cluster.calibration.copies import survey, without_copies
from cwc_spark.cluster.calibration.split import calibration_fraction, time_cutoffs
from cwc_spark.cluster.calibration.thresholds import find_thresholds
from cwc_spark.cluster.calibration.trained_rows import has_trained_id, has_trained_values
from cwc_spark.cluster.cells import Cells, naming_bad_cells, with_cells
from cwc_spark.cluster.labelled import (
    LABEL,
    TIME,
    WEIGHT,
    Labelled,
    choose_probes,
    context_columns,
    read_labels,
    recognise,
)
from cwc_spark.cluster.measuring.counts import per_id, tally
from cwc_spark.cluster.numbers import score_inputs
from cwc_spark.cluster.scoring import plan_scoring
from cwc_spark.cluster.table import Table
from cwc_spark.cluster.workarounds import is_parquet_scan
from cwc_spark.errors import InputError, listed
from cwc_spark.fitted.calibrating import NO_LABEL, check_labels_ignore_score
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.ready import ready_scorer
from cwc_spark.fitted.scorers import ReadyScore, Scorer
from cwc_spark.fitted.seen import RARELY, more_than_chance
from cwc_spark.fitted.tallies import Answers, labelling_cuts
from cwc_spark.fitted.training import Training
from cwc_spark.stats import histogram
from cwc_spark.values.numbers import double
from cwc_spark.values.text import word_key

TRAINED_ID, TRAINED_ROW = "of an id that trained the model", "trained the model"
EARLIER = "earlier than the calibration period"
_SEPARATE = "Calibrate on separate rows, or fit with --id so that the training rows can be left out."


def calibrate_score(data: DataFrame, score: str, options: Options, whole: Labelled | None = None) -> ModelSpec:
    """`whole` is the table that `data` was split from, which may have classes and weights that `data` lacks."""
    table = Table(data)
    inputs = score_inputs(table, score)
    if table.place(options.label, "label column") in (table.place(source.column) for source in inputs):
        raise InputError(f"Column {options.label!r} is both the score and the label. Give a model's score as --score.")
    probes = choose_probes(inputs[::-1])
    classes = ready_scorer(inputs, whole.classes, options)[1] if whole else None
    rows = read_labels(table, options, classes, probes, count_units=options.id is not None, scores=inputs)
    if whole and len(whole.rows) == len(rows.rows):
        rows = replace(rows, sampling=replace(whole.sampling, means=rows.sampling.means))
    return _calibrate(rows, ready_scorer(inputs, rows.classes, options)[0], options, None)


def recalibrate(data: DataFrame, spec: ModelSpec, options: Options) -> ModelSpec:
    if options.positive is not None and not spec.classes.many and spec.classes.code(options.positive) != 1:
        raise InputError(f"The model scores for {spec.class_name(1)}, so --positive cannot change. Fit a new model.")
    is_same = list(map(spec.classes.code, options.classes)) == list(range(len(spec.alphas)))
    if options.classes != spec.options.classes and not is_same:
        raise InputError(f"The model's classes are {listed(spec.classes.labels)}, so --classes cannot change them.")
    table, scorer = Table(data), spec.scorer
    if spec.amount and options.amount == spec.options.amount and options.amount_cap is None:
        options = replace(options, amount_cap=spec.amount.cap)  # so that the promise keeps its meaning
    with naming_bad_cells(table, scorer.inputs):
        with_cells(table, table.frame, scorer.inputs)  # names every absent column, before any pass
        rows = read_labels(
            table, options, spec.classes, choose_probes(scorer.inputs), count_units=options.id is not None
        )
        return _calibrate(rows, scorer, options, spec)


def _calibrate(rows: Labelled, scorer: Scorer, options: Options, old: ModelSpec | None) -> ModelSpec:
    training = replace(old.training, clock=old.training.clock or _clock(old.options)) if old and old.training else None
    until = training.until if training and rows.clock and training.clock == _clock(options) else None
    since, (frame, cells) = _first_time(rows, options, until), with_cells(rows.table, rows.with_label, scorer.inputs)
    rows, frame = _without_trained_rows(rows, frame, cells, scorer, options.id, since, training, until is not None)
    keep_scores = not (isinstance(scorer, ReadyScore) and is_parquet_scan(rows.table.source))
    spec = find_thresholds(rows, frame, cells, scorer, options, keep_scores)
    # Copies tie in their score, unless the model reads a column that a join added.
    if training or spec.calibration.weighted or histogram.has_ties(spec.calibration.counts.sum(axis=0)):
        found = survey(rows, frame, options, old.calibration.copies_agree_in if old else ())
        if found.copies:
            needed = found.frame.select(*cells.values(), *found.copies.columns, *context_columns(options))
            with ExitStack() as held:
                spec = find_thresholds(
                    *without_copies(rows, needed, found.copies, options, held), cells, scorer, options
                )
            spec = replace(spec, calibration=replace(spec.calibration, copies_agree_in=found.names))
    if NO_LABEL in rows.left_out:
        _check_labelling(rows, spec, since)
    return replace(spec, calibration=replace(spec.calibration, since=since), training=training)


def _clock(options: Options) -> tuple[str, str]:
    """A time that was read from another column, or in another format, says nothing of these rows."""
    return word_key(options.time or ""), options.time_format or ""


def _first_time(rows: Labelled, options: Options, since: float | None) -> float | None:
    if rows.clock and (since is None or options.calibration_fraction is not None):
        (cutoff,) = time_cutoffs(rows.with_label, sum(rows.rows), [calibration_fraction(rows, options)])
        return max(cutoff, since or -np.inf)
    return since


def _without_trained_rows(
    rows: Labelled,
    frame: DataFrame,
    cells: Cells,
    scorer: Scorer,
    id_column: str | None,
    since: float | None,
    training: Training | None,
    is_later: bool,
) -> tuple[Labelled, DataFrame]:
    table, tests = rows.table, dict[str, Column]()
    if since is not None:
        tests[EARLIER] = F.expr(f"{TIME} < {double(since)}")
    if training and training.id is not None and id_column:
        tests[TRAINED_ID] = has_trained_id(table, training.id if table.has(training.id) else id_column, training)
    seen = training.seen if training and not is_later else None
    if seen:
        tests[TRAINED_ROW] = has_trained_values(seen, scorer, cells)
    found, by_class = Counter[str | None](), np.zeros(len(rows.rows))
    if tests:
        frame = frame.withColumn("excluded", F.coalesce(*(F.when(hit, why) for why, hit in tests.items())))
        for why, label, count in frame.groupBy("excluded", LABEL).count().collect():
            found[why] += count
            by_class[label] += count * (why in (None, TRAINED_ROW))
    if training and not (is_later or found[TRAINED_ID]) and recognise(rows, training.fingerprint):
        raise InputError(f"These rows trained the model, so thresholds from them would break the promise. {_SEPARATE}")
    if seen and not (seen.complete and seen.recurring < RARELY):
        # New rows can equal training rows, or only some of those are known, so none can be left out.
        matches = found.pop(TRAINED_ROW, 0)
        if more_than_chance(seen, matches, by_class):
            raise InputError(
                f"Some of these rows trained the model: {matches:,} equal a training row, far more than chance "
                f"explains. Thresholds from them would break the promise. {_SEPARATE}"
            )
    reasons = {why: found[why] for why in tests if found[why]}
    if reasons:
        frame = frame.where(F.col("excluded").isNull() | ~F.col("excluded").isin(list(reasons)))
    return replace(rows, left_out=rows.left_out | reasons), frame


def _check_labelling(rows: Labelled, spec: ModelSpec, since: float | None) -> None:
    frame = rows.frame if since is None else rows.frame.where(f"{TIME} >= {double(since)}")
    scoring = plan_scoring(*with_cells(rows.table, frame.drop(WEIGHT), spec.scorer.inputs), spec.scorer)
    if spec.options.id:
        scoring = per_id(scoring, spec, sum(rows.rows) + rows.left_out[NO_LABEL], by_label=False)
    *labelled, unlabelled = tally(scoring, spec, Answers.of(spec, cuts=labelling_cuts(spec)))["margins"]
    check_labels_ignore_score(np.sum(labelled, axis=0), unlabelled)
