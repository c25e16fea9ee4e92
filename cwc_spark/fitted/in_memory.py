"""Calibrating a ready-made score that is in memory, with no Spark."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cwc_spark.errors import InputError
from cwc_spark.fitted import amounts as money
from cwc_spark.fitted import calibrating
from cwc_spark.fitted.calibrating import NO_LABEL, NO_SCORE, Ranking, check_labels_ignore_score
from cwc_spark.fitted.classes import Classes, choose_classes
from cwc_spark.fitted.desk import LABEL_WEIGHT
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.profiling import profile_tallies, with_profile
from cwc_spark.fitted.ready import ready_scorer, score_columns, slots
from cwc_spark.fitted.rows import Rows
from cwc_spark.fitted.sampling import NO_WEIGHT, Sampling, check_weight_given
from cwc_spark.fitted.scorers import Ready, Scorer
from cwc_spark.fitted.tallies import Answers, Scored, labelling_cuts, tallied
from cwc_spark.fitted.thresholds import EVERY_ROW, Calibration
from cwc_spark.stats import histogram, sets
from cwc_spark.stats.weights import fractions
from cwc_spark.values.columns import each_value, typed_numbers
from cwc_spark.values.keys import printed
from cwc_spark.values.kinds import text_kind
from cwc_spark.values.vocabulary import Vocabulary

_SPARK_TYPES = {bool: "boolean", int: "bigint", float: "double"}
_SAMPLE_ROWS = 5000


def _number(rows: Rows, column: str) -> Input:
    """Text is read as it is on Spark."""
    cells = rows.column(column)
    sample = each_value(cells[:_SAMPLE_ROWS], lambda value: value, object) if typed_numbers(cells) is None else ()
    if not any(isinstance(value, str) for value in sample):
        return Input(column, "number", "number", fill=None)
    kind = text_kind(map(printed, sample)).in_one_unit(column)
    return Input(column, "number", "text", fill=None, notation=kind.notation)


def calibrate_in_memory(data: Any, score: str, options: Options) -> ModelSpec:
    """Each row is one independent draw."""
    if options.id or options.time:
        raise InputError("idCol and timeCol need a Spark DataFrame. Make one with spark.createDataFrame(rows).")
    rows = Rows(data)

    def numbers(column: str) -> np.ndarray:
        return rows.batch([_number(rows, column)], {}).values[column]

    values = each_value(
        rows.column(options.label), lambda value: getattr(value, "item", lambda: value)(), object
    ).tolist()
    kinds = {_SPARK_TYPES.get(type(value), "string") for value in values if value is not None}
    kind = kinds.pop() if len(kinds) == 1 else "string"
    classes = choose_classes(Counter(values), options.label, kind, options.positive, options.classes)
    scorer, classes = ready_scorer(_score_inputs(rows, score), classes, options)
    codes, unlabelled = classes.codes(set(values), options.label), len(classes.labels)
    labels = np.array([codes.get(value, unlabelled) for value in values])
    weights = np.nan_to_num(numbers(options.weight)) if options.weight else np.ones(len(labels))
    if not options.weight and (name := options.prefix + LABEL_WEIGHT) in rows.names:
        drawn = numbers(name)[labels < unlabelled]
        check_weight_given(not np.isnan(drawn).any(), set(drawn.tolist()), options)
    margins = scorer.margins(rows.batch(scorer.inputs, {}))
    amounts = money.sizes(numbers(options.amount)) if options.amount else None
    segments = each_value(rows.column(options.segment), printed, object).tolist() if options.segment else None
    source = _number(rows, options.amount) if options.amount else None
    return calibrate_margins(margins, labels, segments, scorer, classes, options, weights, amounts, source)


def _score_inputs(rows: Rows, score: str) -> tuple[Input, ...]:
    columns = score_columns(score, rows.names.__contains__)
    for cell in rows.column(columns[0]) if len(columns) == 1 else ():
        cell = cell.as_py() if hasattr(cell, "as_py") else cell
        if isinstance(cell, str):
            with suppress(ValueError):
                cell = json.loads(cell)
        if isinstance(cell, dict):  # MLlib's vector, as Parquet stores it
            return slots(columns[0], int(cell.get("size") or len(cell.get("values", ()))))
        if hasattr(cell, "__len__") and not isinstance(cell, str):
            return slots(columns[0], len(cell))
        if cell is not None and cell == cell:
            break
    return tuple(_number(rows, column) for column in columns)


def calibrate_margins(
    margins: np.ndarray,
    labels: np.ndarray,
    segments: Any | None,
    scorer: Scorer,
    classes: Classes,
    options: Options,
    weights: np.ndarray | None = None,
    amounts: np.ndarray | None = None,
    amount_source: Input | None = None,
) -> ModelSpec:
    """For rows with their classes' codes as `labels`, and their segments' text if there is any.

    The code after the last class's is for no label.
    """
    options, size = options.for_classes(classes), len(classes.labels)
    weights = np.ones(len(labels)) if weights is None else weights
    sampling = Sampling.of_rows(labels, weights, size, options.weight or "")
    usable, known = weights > 0, (weights > 0) & (labels < size)
    texts = None if segments is None else np.array(segments, object)
    names = calibrating.segment_names({EVERY_ROW: 1} if texts is None else Counter(texts[known]), options, size)
    places = np.zeros(len(labels), int) if texts is None else names.look_up(texts.tolist())

    def rows(among: np.ndarray) -> Scored:
        own_amounts = None if amounts is None else amounts[among]
        return Scored(margins[..., among], places[among], labels[among], own_amounts, weights[among])

    left_out = Counter({NO_WEIGHT: int((~usable).sum()), NO_LABEL: int((usable & ~known).sum())})
    spec = _calibrated(rows(known), names, scorer, classes, options, sampling, left_out, amount_source)
    if left_out[NO_LABEL]:
        counts = tallied(replace(rows(usable), weights=1.0), Answers.of(spec, cuts=labelling_cuts(spec)))["margins"]
        check_labels_ignore_score(counts[:-1].sum(axis=0), counts[-1])
    return spec


def _calibrated(
    rows: Scored,
    names: Vocabulary,
    scorer: Scorer,
    classes: Classes,
    options: Options,
    sampling: Sampling,
    before: Counter,
    amount_source: Input | None,
) -> ModelSpec:
    scale, size, labels = calibrating.scale_of(scorer, classes, options), len(classes.labels), rows.labels
    own, shares = (labels, np.arange(len(labels))), fractions(rows.weights, sampling.bounds[labels])
    scores, counted, amount = scale.scores(rows.margins, rows.amounts)[own] + 0.0, shares, None
    unscored = np.isnan(scores if classes.many else rows.margins)
    if rows.amounts is not None:
        positives = shares[labels == 1].sum() / len(names.levels)
        source = amount_source or Input(options.amount or "", "number", "number", fill=None)
        amount = money.Amount(source, options.amount_cap or _cap(rows, positives, options))
        capped = rows.weights * np.minimum(rows.amounts, amount.cap)
        counted = np.where(labels == 1, fractions(capped, sampling.bounds[1] * amount.cap), shares)
    scored = ~np.isnan(scores)
    left_out = dict(
        before + Counter({NO_SCORE: int(unscored.sum()), money.NO_AMOUNT: int((~scored & ~unscored).sum())})
    )
    places, groups, scores, counted = (each[scored] for each in (rows.places, labels, scores, counted))
    sizes, totals = (
        np.bincount(places * size + groups, each, len(names.levels) * size).reshape(-1, size)
        for each in (None, counted)
    )
    ranking = Ranking(names, sizes, totals, classes, options, sampling, left_out)
    by_margin = None
    if amount:
        plain = sets.class_scores(rows.margins)[own] + 0.0
        parts = rows.places[~unscored], labels[~unscored], plain[~unscored], shares[~unscored]
        by_margin = calibrating.margin_counts(*_histograms(*parts, ranking, True))
        scale = calibrating.for_expected_loss(scale, by_margin, options)
        scores = scale.scores(rows.margins, rows.amounts)[own][scored] + 0.0
    if classes.many:
        places, scores, counted = (np.tile(each, 2) for each in (places, scores, counted))
        groups = np.append(groups, np.full(len(groups), size))
    grids, counts = _histograms(places, groups, scores, counted, ranking, scale.has_one_axis)
    order = np.lexsort((scores, groups, places))
    running, starts = (
        np.cumsum(counted[order]),
        (np.cumsum(ranking.totals) - ranking.totals.ravel()).reshape(len(sizes), -1),
    )
    found = {
        group: float(scores[order[np.searchsorted(running, starts[group] + k)]]) for group, k in ranking.wanted.items()
    }

    mix = np.bincount(labels, rows.weights, size)
    missing = {
        source.name: calibrating.as_histograms(np.bincount(labels, np.isnan(margins) * shares, size)[None])[0]
        for source, margins in zip(scorer.inputs, np.atleast_2d(rows.margins), strict=False)
        if isinstance(scorer, Ready)
    }
    calibration = Calibration(
        cuts=tuple(map(tuple, grids[:size].tolist())),
        segments=ranking.segments(found, counts, scale),
        names=names,
        class_shares=tuple((mix / mix.sum()).tolist()),
        missing=missing,
        left_out=left_out,
        scale=scale,
        weighted=tuple(np.flatnonzero(ranking.weighted).tolist()),
        margins=by_margin,
    )
    spec = calibrating.finished(ModelSpec(options, classes, scorer, calibration, amount=amount))
    return (
        spec
        if scale.has_one_axis
        else with_profile(spec, tallied(rows, *profile_tallies(spec, ranking, grids, counts)))
    )


def _histograms(
    places: np.ndarray, groups: np.ndarray, scores: np.ndarray, weights: np.ndarray, ranking: Ranking, one_axis: bool
) -> tuple[np.ndarray, np.ndarray]:
    owns = (scores[groups == group] for group in range(ranking.totals.shape[1]))
    quantiles = [np.quantile(own, ranking.probabilities, method="inverted_cdf") if len(own) else own for own in owns]
    grids = calibrating.grids_of(quantiles, one_axis)
    counts = np.zeros((*ranking.totals.shape, histogram.bin_count(grids)))
    histogram.tally(counts, grids, places, groups, scores, weights)
    return grids, counts


def _cap(rows: Scored, positives: float, options: Options) -> float:
    amounts = np.asarray(rows.amounts)[rows.labels == 0]
    amounts = amounts[~np.isnan(amounts)] if np.isfinite(amounts).any() else np.zeros(1)
    quantile = np.quantile(amounts, money.CAP_QUANTILE, method="inverted_cdf")
    return money.choose_cap(float(quantile), amounts.mean(), amounts.max(), positives, options)
