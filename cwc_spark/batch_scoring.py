"""A scheduled scoring job: check the batch, score it, publish it."""

import logging
from collections.abc import Sequence

from pyspark.sql import DataFrame

from cwc_spark.errors import InputError, listed
from cwc_spark.frames.scoring import attach_sets
from cwc_spark.metrics.health import Health, check_batch
from cwc_spark.spec.model import ModelSpec
from cwc_spark.spec.text import word_key
from cwc_spark.warehouse.sinks import Sink, check_whole_partitions, flattened
from cwc_spark.warehouse.sources import filtered

log = logging.getLogger(__name__)


def score_batch(
    every_row: DataFrame, spec: ModelSpec, sink: Sink, keep: Sequence[str] | None = None, inert_formulas: bool = False
) -> Health:
    request = sink.request
    selected = filtered(every_row, request.where)
    inputs = set(map(word_key, every_row.columns))
    if keep is not None:
        keep = [*keep, *(name for name in sink.partition_by if word_key(name) in inputs)]
    scored = attach_sets(selected, spec, keep, as_json=sink.flat)
    absent = [name for name in sink.partition_by if name.lower() not in map(str.lower, scored.columns)]
    if absent:
        raise InputError(f"There is no column {listed(absent)} to partition by. Check --partition-by.")
    if request.mode == "overwrite" and not inputs.issuperset(map(word_key, sink.partition_by)):
        raise InputError(
            "A row whose answer changed would stay in its old partition too. To overwrite, partition by input columns."
        )
    log.info("Checking the input")
    health = check_batch(selected, spec)
    if request.mode == "overwrite" and request.where and sink.partition_by:
        check_whole_partitions(every_row, request.where, sink.partition_by, health.rows)
    log.info("Scoring %s rows", f"{health.rows:,}")
    sink.write(flattened(scored, inert_formulas) if sink.flat else scored, health.rows)
    return health
