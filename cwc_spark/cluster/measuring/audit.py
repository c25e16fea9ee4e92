"""Does the promise still hold? Counts a table of new rows, for `verdict` to judge."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cwc_spark.analysis.periods import CALENDAR_PERIODS
from cwc_spark.analysis.verdict import Audit, Evidence, judge
from cwc_spark.cluster.calibration.copies import survey, without_copies
from cwc_spark.cluster.cells import naming_bad_cells, with_cells
from cwc_spark.cluster.labelled import LABEL, TIME, Labelled
from cwc_spark.cluster.measuring.counts import PERIOD, per_id, tally
from cwc_spark.cluster.measuring.evaluation import read_new_labels, seen_before, usable_options
from cwc_spark.cluster.measuring.health import measure_health
from cwc_spark.cluster.measuring.stored import stored_answers
from cwc_spark.cluster.scoring import plan_scoring
from cwc_spark.cluster.sql import literal
from cwc_spark.cluster.table import Table, extend
from cwc_spark.errors import InputError, listed
from cwc_spark.fitted.calibrating import NO_LABEL
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.options import Options, check_share
from cwc_spark.fitted.sampling import NO_WEIGHT
from cwc_spark.fitted.tallies import Answers
from cwc_spark.values.numbers import double

log = logging.getLogger(__name__)
MOST_GROUPS = 500_000  # periods × segments, for two classes
_NUMBER_PERIODS = 12


def audit(data: DataFrame, spec: ModelSpec, options: Options, significance: float, period: str) -> Audit:
    check_share("level", significance)
    if period not in CALENDAR_PERIODS:
        raise InputError(f"--period is {period!r}. Choose from {listed(CALENDAR_PERIODS)}.")
    table = Table(data)
    with naming_bad_cells(table, spec.inputs), ExitStack() as held:
        return _audit(table, spec, options, significance, period, held)


def _audit(table: Table, spec: ModelSpec, options: Options, significance: float, period: str, held: ExitStack) -> Audit:
    options = usable_options(table, spec, options if table.has(options.label) else replace(options, label_delay=None))
    log.info("Reading the labels")
    rows = read_new_labels(table, spec, options, label_required=False)
    if set(rows.left_out) == {NO_WEIGHT} and not sum(rows.rows):
        raise InputError(f"No row has a weight in column {options.weight!r}, so there is nothing to audit.")
    if not sum(rows.rows):
        # No label is final yet, so every row that has a weight can still show drift.
        unused = {"reason": F.expr(f"IF(reason = '{NO_WEIGHT}', reason, NULL)"), LABEL: F.lit(None).cast("short")}
        rows = replace(rows, every_row=rows.every_row.withColumns(unused))
    frame, periods, dates = _with_periods(rows, spec, period)
    left_out = rows.left_out
    if spec.calibration.copies_agree_in:
        frame, left_out = _counting_copies_once(rows, frame, spec, options, held)

    log.info("Counting the answers")
    answer_columns = ("label_set",) if spec.classes.many else ("prediction", "ambiguous")
    is_scored = all(table.has(options.prefix + name) for name in ("eta", *answer_columns))
    health = None
    if not is_scored or all(table.has(source.column) for source in spec.scorer.inputs):
        with_inputs, cells = with_cells(table, frame, spec.scorer.inputs)
        scoring = plan_scoring(with_inputs, cells, spec.scorer)
        health = measure_health(with_inputs, cells, spec)
    if is_scored:
        scoring = stored_answers(table, frame, spec, options.prefix)
    cuts = None
    if not spec.classes.many:
        cuts = spec.chances(spec.calibration.by_margin[0]) if is_scored else spec.calibration.by_margin[0]
        # η is stored rounded, so a score counts as tied with a cut that it all but equals.
        cuts = cuts + 1e-12 * np.minimum(np.abs(cuts), 1e290)

    answers = Answers.of(spec, len(periods), cuts, weighted=options.weight is not None)
    counts = units = tally(scoring, spec, answers)
    if options.id:
        units = tally(per_id(scoring, spec, int(counts["rows"].sum())), spec, answers)
    result = judge(spec, Evidence(counts, units, cuts, periods, rows.sampling, health), significance)
    return replace(result, rows_left_out=left_out, dates=dates, **seen_before(rows, spec))


def _counting_copies_once(
    rows: Labelled, frame: DataFrame, spec: ModelSpec, options: Options, held: ExitStack
) -> tuple[DataFrame, dict[str, int]]:
    """As calibration did, or copies would look like drift, and like more evidence than they are."""
    unlabelled = rows.left_out.get(NO_LABEL, 0) if sum(rows.rows) else sum(rows.left_out.values())
    counts = (*rows.rows, unlabelled)
    rows = replace(rows, rows=counts, units=counts)
    found = survey(rows, frame.fillna({LABEL: len(spec.alphas)}), options, spec.calibration.copies_agree_in)
    if found.copies:
        rows, frame = without_copies(rows, found.frame, found.copies, options, held)
    return frame, rows.left_out


def _with_periods(
    rows: Labelled, spec: ModelSpec, period: str
) -> tuple[DataFrame, list[str | None], tuple[str, str] | None]:
    """Also the first and the last time."""
    frame = rows.frame
    if rows.clock is None or not sum(rows.rows):
        return extend(frame, {PERIOD: "0"}), [None], None
    ends = [f"MIN({TIME})", f"MAX({TIME})"]
    if rows.clock.is_calendar:
        start = f"DATE_FORMAT(DATE_TRUNC('{period}', TIMESTAMP_SECONDS({TIME})), 'yyyy-MM-dd')"
        ends = [f"DATE_FORMAT(TIMESTAMP_SECONDS({end}), 'yyyy-MM-dd')" for end in ends]
    else:
        first, last = frame.selectExpr(*ends).collect()[0]
        width = double((last - first) / _NUMBER_PERIODS or 1)
        start = f"{double(first)} + {width} * LEAST(FLOOR(({TIME} - {double(first)}) / {width}), {_NUMBER_PERIODS - 1})"
    most = 2 * MOST_GROUPS // max(len(spec.calibration.segments) * len(spec.alphas), 200)
    found = sorted(frame.groupBy(F.expr(start)).agg(*map(F.expr, ends)).limit(most + 1).collect())
    if len(found) > most:
        raise InputError(f"The rows span more than {most:,} periods. Choose a longer --period, or filter with --where.")
    starts, shown = [row[0] for row in found], "{}" if rows.clock.is_calendar else "{:g}"
    known = ", ".join(map(literal if rows.clock.is_calendar else double, starts))
    names = [f"{period} from {first}" if rows.clock.is_calendar else f"from {first:g}" for first in starts]
    dates = shown.format(found[0][1]), shown.format(found[-1][2])
    return extend(frame, {PERIOD: f"ARRAY_POSITION(ARRAY({known}), {start}) - 1"}), list(names), dates
