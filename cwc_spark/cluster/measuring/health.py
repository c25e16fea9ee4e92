"""Missing and unseen values in a batch, against those in calibration."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from cwc_spark.analysis.health import Health, check_health
from cwc_spark.cluster.cells import Cells, with_cells
from cwc_spark.cluster.labelled import SEGMENT, WEIGHT, segment_sql
from cwc_spark.cluster.sql import literal
from cwc_spark.cluster.table import Table, extend
from cwc_spark.cluster.tasks import larger_tasks
from cwc_spark.cluster.unknowns import MISSING, UNSEEN, is_among, unknown_flags
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.thresholds import NO_SEGMENT


class _Tally:
    """`totals` are aggregates over `frame`, from whose values `health` reads. Rows count by any WEIGHT."""

    def __init__(self, frame: DataFrame, cells: Cells, spec: ModelSpec) -> None:
        flags, segments, names = unknown_flags(spec.scorer, cells), spec.calibration.segments, spec.calibration.names
        uncovered = unknown = F.lit(False)
        if spec.options.segment:
            frame = extend(frame, {"segment_key": names.key_sql(SEGMENT, literal)})
            covered = (segment.name for segment in segments if None not in segment.thresholds)
            uncovered = ~is_among("segment_key", names.spellings_of(covered))
            unknown = ~is_among("segment_key", names.spellings_of(s.name for s in segments if s.name != NO_SEGMENT))
        # A flag may be a UDF, which an observed aggregate cannot hold.
        columns = {f"flag_{place}": flag for place, flag in enumerate([uncovered, unknown, *flags.values()])}
        self.frame, self._keys = frame.withColumns(columns), list(flags)
        total = f"SUM(IF({{}}, {WEIGHT}, 0))" if WEIGHT in frame.columns else "COUNT_IF({})"
        self.totals: list[Column] = [F.expr(total.format(name)) for name in ("TRUE", *columns)]

    def health(self, totals: Sequence[int]) -> Health:
        rows, without_promise, unknown_segment, *counts = totals
        found = {key: count for key, count in zip(self._keys, counts, strict=True) if count}
        missing, unseen = ({name: n for (kind, name), n in found.items() if kind == one} for one in (MISSING, UNSEEN))
        return Health(rows, missing, unseen, without_promise, unknown_segment)


def measure_health(frame: DataFrame, cells: Cells, spec: ModelSpec) -> Health:
    tally = _Tally(frame, cells, spec)
    return tally.health(tally.frame.agg(*tally.totals).collect()[0])


def check_batch(data: DataFrame, spec: ModelSpec) -> Health:
    """One pass over the model's columns, which stops a job before it publishes nonsense."""
    table = Table(data)
    health = measure_health(*_with_inputs(table, table.frame, spec), spec)
    check_health(health, spec)
    return health


class WatchedBatch:
    """The same check with no pass of its own: `frame` has the rows of `data`, and tallies them as they go by."""

    def __init__(self, data: DataFrame, spec: ModelSpec) -> None:
        table, self._spec, self._observation = Table(data), spec, Observation()
        self._tally = _Tally(*_with_inputs(table, larger_tasks(table.frame), spec), spec)
        totals = (total.alias(str(place)) for place, total in enumerate(self._tally.totals))
        watched = self._tally.frame.observe(self._observation, *totals)
        self.frame = watched.selectExpr(*(table.refs[place] for place in table.top_level)).toDF(*data.columns)

    def check(self) -> Health:
        """Waits until `frame` has been written."""
        totals = self._observation.get
        health = self._tally.health([totals[str(place)] for place in range(len(totals))])
        check_health(health, self._spec)
        return health


def _with_inputs(table: Table, frame: DataFrame, spec: ModelSpec) -> tuple[DataFrame, Cells]:
    frame = extend(frame, {SEGMENT: segment_sql(table, spec.options, spec.calibration.names)})
    return with_cells(table, frame, spec.scorer.inputs)
