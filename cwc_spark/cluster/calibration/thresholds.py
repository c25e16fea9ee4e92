"""From calibration rows on Spark to the thresholds of each segment and class."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cwc_spark.cluster.calibration.order_statistics import (
    SCORE,
    changed_input,
    class_quantiles,
    count_on_grid,
    exact_scores,
)
from cwc_spark.cluster.calibration.units import ID_ROWS, one_row_per_id
from cwc_spark.cluster.cells import Cells
from cwc_spark.cluster.labelled import AMOUNT, LABEL, SEGMENT, TIME, WEIGHT, Labelled, context_columns
from cwc_spark.cluster.measuring.counts import tally
from cwc_spark.cluster.platforms import cached
from cwc_spark.cluster.scoring import MARGIN, plan_scoring
from cwc_spark.cluster.table import extend
from cwc_spark.cluster.tasks import fewer_tasks
from cwc_spark.cluster.unknowns import MISSING, UNSEEN, unknown_flags
from cwc_spark.cluster.workarounds import to_pandas
from cwc_spark.fitted import calibrating
from cwc_spark.fitted.amounts import CAP_QUANTILE, NO_AMOUNT, Amount, choose_cap
from cwc_spark.fitted.calibrating import Ranking
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.profiling import profile_tallies, with_profile
from cwc_spark.fitted.sampling import Sampling
from cwc_spark.fitted.scale import Scale
from cwc_spark.fitted.scorers import Scorer
from cwc_spark.fitted.thresholds import Calibration
from cwc_spark.stats import histogram
from cwc_spark.stats.sets import class_scores_sql
from cwc_spark.stats.weights import fractions_sql
from cwc_spark.values.numbers import double

log = logging.getLogger(__name__)
_SPELLINGS = 3  # of each segment, at the limit on segments
_COUNTED, _MASS = "counted", "mass"


def find_thresholds(
    rows: Labelled, frame: DataFrame, cells: Cells, scorer: Scorer, options: Options, keep_scores: bool = True
) -> ModelSpec:
    """Calibrate `scorer` on `frame`, which holds some of `rows` that it has never seen."""
    log.info("Finding the thresholds")
    options, size, sampling = options.for_classes(rows.classes), len(rows.classes.labels), rows.sampling
    scale, scoring = calibrating.scale_of(scorer, rows.classes, options), plan_scoring(frame, cells, scorer)
    amount = Amount(rows.amount, options.amount_cap or _cap(frame, rows, options)) if rows.amount else None
    flags = unknown_flags(scorer, cells)
    flag_names = {key: f"flag_{place}" for place, key in enumerate(flags)}
    every_row = (scoring.with_own_score(scale) if scale.many else scoring.with_margin()).select(
        *(name for name in context_columns(options) if name != TIME),
        MARGIN,
        *(() if options.id else (F.lit(1).alias(ID_ROWS),)),
        *(flag.alias(flag_names[key]) for key, flag in flags.items()),
    )
    names = None
    while True:
        units = one_row_per_id(every_row, options.seed, sum(rows.rows)) if options.id else every_row
        with cached(units, keep_scores or options.id is not None):
            ranked = _ranked(units, sampling, scale, amount)
            groups = _census(ranked, list(flag_names.values()), options, size)
            rows_by_text = groups.groupby(SEGMENT)["rows"].sum().to_dict()
            names = names or calibrating.segment_names(rows_by_text, options, size)
            places = dict(zip(rows_by_text, names.look_up(list(rows_by_text)).tolist(), strict=True))
            texts = {place: text for text, place in places.items()}
            if len(texts) == len(places):
                in_order = [texts[place] for place in sorted(texts)]
                sizes, totals = (_by_group(groups, name, in_order, size) for name in ("scored", "total"))
                ranking = Ranking(names, sizes.astype(int), totals, rows.classes, options, sampling, rows.left_out)
                is_repeated = groups["rows"].sum() > groups["units"].sum()
                calibration, grids, counts = _calibration(ranked, ranking, in_order, scale, is_repeated)
                break
        # Some segments have several spellings, which must be counted and ranked as one.
        every_row = every_row.replace(
            {text: texts[n] for text, n in places.items() if texts[n] != text}, subset=[SEGMENT]
        )

    by_class = groups.drop(columns=SEGMENT).groupby(LABEL).sum().reindex(range(size), fill_value=0)
    flagged = {key: tuple(by_class[name].tolist()) for key, name in flag_names.items()}
    # The latest rows are the best guide to production's mix of classes.
    mix = by_class["mass"].to_numpy() * sampling.bounds[:-1] if options.time else sampling.means[:-1] * rows.rows
    worth = by_class["rows"] / by_class["squares"].clip(1) * by_class["mass"]
    unscored = {calibrating.NO_SCORE: int(by_class["unscored"].sum()), NO_AMOUNT: int(by_class["unranked"].sum())}
    calibration = replace(
        calibration,
        class_shares=tuple((mix / mix.sum()).tolist()),
        fingerprint=rows.fingerprint,
        effective_rows=tuple(worth.tolist()) if is_repeated else None,
        missing={name: count for (kind, name), count in flagged.items() if kind == MISSING},
        unseen={name: count for (kind, name), count in flagged.items() if kind == UNSEEN},
        left_out=dict(Counter(rows.left_out) + Counter(unscored)),
        rows_without_id=rows.without_id,
    )
    spec = ModelSpec(options, rows.classes, scorer, calibration, amount=amount)
    read = [*(source.column for source in spec.inputs), *([options.segment] if options.segment else [])]
    spec = calibrating.finished(replace(spec, paths={n: rows.table.paths[n] for n in read if n in rows.table.paths}))
    if scale.has_one_axis:
        return spec
    frame = fewer_tasks(scoring.frame, int(by_class["rows"].sum()) * (len(scorer.inputs) + 10 * size))
    tallies = profile_tallies(spec, ranking, grids, counts)
    return with_profile(spec, tally(replace(scoring, frame=frame), spec, *tallies))


def check_segment_count(rows: Labelled, options: Options) -> None:
    """Refuse before any training, which would be wasted."""
    most = _SPELLINGS * calibrating.most_segments(len(rows.rows))
    texts = to_pandas(rows.with_label.select(SEGMENT).distinct().limit(most))
    calibrating.segment_names(dict.fromkeys(texts[SEGMENT], 1), options, len(rows.rows))


def _cap(frame: DataFrame, rows: Labelled, options: Options) -> float:
    own, weight = f"IF({LABEL} = 0, {AMOUNT}, NULL)", f"IF({LABEL} = 1, {WEIGHT if options.weight else 1}, 0)"
    sums = [f"APPROX_PERCENTILE({own}, {CAP_QUANTILE}D)", f"AVG({own})", f"MAX({own})", f"SUM({weight})"]
    *found, segments = frame.selectExpr(*sums, f"APPROX_COUNT_DISTINCT({SEGMENT})").collect()[0]
    quantile, mean, largest, positives = (value or 0.0 for value in found)
    return choose_cap(quantile, mean, largest, positives / rows.sampling.bounds[1] / max(segments, 1), options)


def _own_sql(scores: list[str]) -> str:
    return f"CASE {LABEL} WHEN 0 THEN {scores[0]} ELSE {scores[1]} END + 0D"  # no -0.0


def _ranked(units: DataFrame, sampling: Sampling, scale: Scale, amount: Amount | None) -> DataFrame:
    """Adds each unit's SCORE, the fraction that it counts as in the promise, and the rows that it stands for."""
    weight, share = "1D", "1"
    if WEIGHT in units.columns:
        weight, share = WEIGHT, fractions_sql(WEIGHT, f"ARRAY({', '.join(map(double, sampling.bounds))})[{LABEL}]")
    counted = share
    if amount:
        capped, bound = f"{weight} * LEAST({AMOUNT}, {double(amount.cap)})", double(sampling.bounds[1] * amount.cap)
        counted = f"IF({LABEL} = 1, {fractions_sql(capped, bound)}, {share})"
    score = f"{MARGIN} + 0D" if scale.many else _own_sql(scale.scores_sql(MARGIN, AMOUNT))
    return extend(units, {SCORE: score, _COUNTED: counted, _MASS: f"{ID_ROWS} * {share}"}).drop(WEIGHT)


def _census(units: DataFrame, flags: list[str], options: Options, classes: int) -> pd.DataFrame:
    aggregates = {
        "units": "COUNT(*)",
        "scored": f"COUNT({SCORE})",
        "total": f"SUM(IF({SCORE} IS NULL, 0, {_COUNTED}))",
        "rows": f"SUM({ID_ROWS})",
        "mass": f"SUM({_MASS})",
        "squares": f"SUM(DOUBLE({ID_ROWS}) * {ID_ROWS})",
        "unscored": f"SUM(IF({MARGIN} IS NULL, {ID_ROWS}, 0))",
        "unranked": f"SUM(IF({SCORE} IS NULL AND {MARGIN} IS NOT NULL, {ID_ROWS}, 0))",
        **{name: f"SUM(IF({name}, {_MASS}, 0))" for name in flags},
    }
    groups = units.groupBy(SEGMENT, LABEL).agg(*(F.expr(f"{sql} AS `{name}`") for name, sql in aggregates.items()))
    most = _SPELLINGS * classes * calibrating.most_segments(classes)
    counted = to_pandas(groups.limit(most) if options.segment else groups)
    if len(counted) == most:
        raise calibrating.too_many_segments(options, classes)
    return counted


def _by_group(groups: pd.DataFrame, name: str, texts: list[str], classes: int) -> np.ndarray:
    table = groups.pivot(index=SEGMENT, columns=LABEL, values=name).reindex(index=texts, columns=range(classes))
    return table.fillna(0).to_numpy(float)


def _calibration(
    units: DataFrame, ranking: Ranking, texts: list[str], scale: Scale, is_repeated: bool
) -> tuple[Calibration, np.ndarray, np.ndarray]:
    """Also the grids and counts of the ranking's groups. `texts` are the segments as the frame spells them."""
    sizes = ranking.sizes.sum(axis=0).tolist()
    classes, units = len(sizes), fewer_tasks(units, 8 * sum(sizes))
    margins = None
    if scale.by_amount:
        rows = units.where(f"{MARGIN} IS NOT NULL").withColumn(SCORE, F.expr(_own_sql(class_scores_sql(MARGIN))))
        shared = calibrating.grids_of(class_quantiles(rows, sizes, histogram.grid_probabilities(1)), True)
        margins = calibrating.margin_counts(shared, count_on_grid(rows.withColumnRenamed(_MASS, WEIGHT), shared, [""]))
        scale = calibrating.for_expected_loss(scale, margins, ranking.options)
        units = units.withColumn(SCORE, F.expr(_own_sql(scale.scores_sql(MARGIN, AMOUNT))))
    scored = own = units.where(f"{SCORE} IS NOT NULL")
    if scale.many:
        scored = own.withColumn("ranked_as", F.explode(F.expr(f"ARRAY({LABEL}, {classes}S)")))
        scored, sizes = scored.drop(LABEL).withColumnRenamed("ranked_as", LABEL), [*sizes, sum(sizes)]
    if any(ranking.weighted):
        scored = scored.withColumnRenamed(_COUNTED, WEIGHT)
    grids = calibrating.grids_of(class_quantiles(scored, sizes, ranking.probabilities), scale.has_one_axis)
    counts = count_on_grid(scored, grids, texts)
    if not np.array_equal(counts.sum(axis=2), ranking.totals):
        raise changed_input()
    segments = ranking.segments(exact_scores(scored, grids, texts, counts, ranking.wanted), counts, scale)
    if is_repeated and not scale.by_amount:
        by_rows = count_on_grid(own.withColumnRenamed(_MASS, WEIGHT), grids[:classes], texts)
        pairs = zip(segments, map(calibrating.as_histograms, by_rows), strict=True)
        segments = tuple(replace(segment, row_counts=row_counts) for segment, row_counts in pairs)
    weighted, cuts = tuple(np.flatnonzero(ranking.weighted).tolist()), tuple(map(tuple, grids[:classes].tolist()))
    calibration = Calibration(cuts, segments, ranking.names, (), scale=scale, weighted=weighted, margins=margins)
    return calibration, grids, counts
