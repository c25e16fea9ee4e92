"""Reading a database table, in parallel when it is large."""

import logging
import math

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import types as T

from cwc_spark.warehouse.engines import POSTGRES, connection_settings, engine_of
from cwc_spark.warehouse.locations import Location

log = logging.getLogger(__name__)
ROWS_PER_PARTITION = 100_000
MOST_CONNECTIONS = 16
_PRIMARY_KEY = (
    "SELECT CAST(attname AS TEXT) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) "
    "WHERE indisprimary AND indrelid = TO_REGCLASS('{}')"
)


def read_table(spark: SparkSession, source: Location, key: str | None) -> DataFrame:
    """Connections share no snapshot, so they divide the rows only by a key: an update could move a row between them."""
    (url, options), name, engine = connection_settings(source), source.table_name, engine_of(source)
    whole = spark.read.jdbc(url, name, properties=options)
    if "partitioncolumn" in map(str.lower, options):
        return whole

    def query(sql: str) -> list[Row]:
        return spark.read.jdbc(url, f"({sql}) c", properties=options).collect()

    primary = [row[0] for row in query(_PRIMARY_KEY.format(name.replace("'", "''")))] if engine is POSTGRES else []
    keys = [field for field in whole.schema if field.name in primary] or [
        field for field in whole.schema if field.name.lower() == (key or "id").lower()
    ]
    numbers = [engine.quoted(field.name) for field in keys if isinstance(field.dataType, T.IntegerType | T.LongType)]
    bounds = f", MIN({numbers[0]}) AS low, MAX({numbers[0]}) AS high" if numbers else ""
    found, *ends = query(f"SELECT COUNT(*) AS n{bounds} FROM {name}")[0]
    parts = min(MOST_CONNECTIONS, math.ceil(found / ROWS_PER_PARTITION))
    if parts < 2:
        return whole
    if ends and ends[0] is not None and ends[1] - ends[0] >= found / 100:
        return spark.read.jdbc(url, name, numbers[0], ends[0], ends[1], parts, properties=options)
    if keys and engine is POSTGRES:
        text = f"CAST(ROW({', '.join(engine.quoted(field.name) for field in keys)}) AS TEXT)"  # never null
        predicates = [f"MOD(HASHTEXT({text}) & 2147483647, {parts}) = {part}" for part in range(parts)]
        return spark.read.jdbc(url, name, predicates=predicates, properties=options)
    log.warning("Reading over one connection. For more, give Spark's partitionColumn and bounds as --input-option.")
    return whole
