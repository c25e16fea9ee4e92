"""Missing and unseen values in a batch, against those in calibration."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cwc_spark.errors import InputError
from cwc_spark.frames.cells import Cells, with_cells
from cwc_spark.frames.gaps import MISSING, UNSEEN, gap_flags, is_among
from cwc_spark.frames.labelled import SEGMENT, segment_sql
from cwc_spark.frames.table import Table, extend
from cwc_spark.spec.model import ModelSpec

SIZEABLE_ROWS = 100
NEARLY_ALL, USUALLY = 0.95, 0.5


@dataclass(frozen=True)
class Health:
    rows: int
    missing: dict[str, int]
    unseen: dict[str, int]  # with the levels too rare in training to have a weight of their own
    without_promise: int  # rows of a segment in which a class could not be calibrated


def measure_health(frame: DataFrame, cells: Cells, spec: ModelSpec) -> Health:
    flags = gap_flags(spec.scorer, cells)
    complete = [s.name for s in spec.calibration.segments if None not in s.thresholds]
    uncovered = ~is_among(SEGMENT, complete) if spec.options.segment else F.lit(False)
    totals = frame.agg(F.count("*"), *map(F.count_if, [uncovered, *flags.values()]))
    rows, without_promise, *counts = totals.collect()[0]
    found = {key: count for key, count in zip(flags, counts, strict=True) if count}
    missing, unseen = ({name: n for (kind, name), n in found.items() if kind == wanted} for wanted in (MISSING, UNSEEN))
    return Health(rows, missing, unseen, without_promise)


def usual_share(spec: ModelSpec, counts: tuple[int, ...]) -> float:
    """A count over the calibration rows of each class, as a share of production rows."""
    return min(1.0, float(spec.row_weights @ counts))


def check_batch(data: DataFrame, spec: ModelSpec) -> Health:
    """One pass over the model's columns, which stops a job before it publishes nonsense."""
    table = Table(data)
    frame = extend(table.frame, {SEGMENT: segment_sql(table, spec.options)})
    health = measure_health(*with_cells(table, frame, spec.scorer.inputs), spec)
    if not health.rows:
        raise InputError("The input has no rows, so nothing was written. Check the path and any --where filter.")
    for name, count in health.missing.items():
        usual = usual_share(spec, spec.calibration.missing[name])
        if health.rows >= SIZEABLE_ROWS and count >= NEARLY_ALL * health.rows and usual <= USUALLY:
            raise InputError(
                f"Column {name!r} is missing in {count / health.rows:.0%} of {health.rows:,} rows, against "
                f"{usual:.0%} in calibration, so nothing was written. Repair its source, or fit a model without it."
            )
    return health
