"""Reading a database table, in parallel when it is large."""

import logging
import math

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from cwc_spark.warehouse.locations import Location

log = logging.getLogger(__name__)
ROWS_PER_PARTITION = 100_000
MOST_CONNECTIONS = 16


def is_postgres(location: Location) -> bool:
    return location.target.startswith("jdbc:postgresql:")


def connection_options(location: Location) -> dict[str, str]:
    # Without a fetch size, PostgreSQL's driver loads a whole result. "unspecified" lets it type a CSV's text.
    postgres = {"driver": "org.postgresql.Driver", "stringtype": "unspecified"} if is_postgres(location) else {}
    return {"fetchsize": "10000", "batchsize": "10000", **postgres, **location.options, **location.credentials}


def column_sql(location: Location, name: str) -> str:
    mark = "`" if location.target.startswith(("jdbc:mysql:", "jdbc:mariadb:")) else '"'
    return mark + name.replace(mark, mark * 2) + mark


def read_table(spark: SparkSession, source: Location, key: str | None) -> DataFrame:
    options, name = connection_options(source), source.table_name
    whole = spark.read.jdbc(source.target, name, properties=options)
    if "partitioncolumn" in map(str.lower, options):
        return whole
    fields = sorted(whole.schema, key=lambda field: field.name.lower() != (key or "id").lower())
    whole_numbers = [field for field in fields if isinstance(field.dataType, T.IntegerType | T.LongType)]
    column = column_sql(source, (whole_numbers or fields)[0].name)
    bounds = f", MIN({column}) AS low, MAX({column}) AS high" if whole_numbers else ""
    found, *ends = spark.read.jdbc(
        source.target, f"(SELECT COUNT(*) AS n{bounds} FROM {name}) c", properties=options
    ).collect()[0]
    parts = min(MOST_CONNECTIONS, math.ceil(found / ROWS_PER_PARTITION))
    if parts < 2:
        return whole
    if ends and ends[0] is not None and ends[1] - ends[0] >= found / 100:
        return spark.read.jdbc(source.target, name, column, ends[0], ends[1], parts, properties=options)
    if is_postgres(source):
        # The whole row's text, since no one column is known to spread well.
        predicates = [f"MOD(HASHTEXT(CAST(cwc_row AS TEXT)) & 2147483647, {parts}) = {part}" for part in range(parts)]
        return spark.read.jdbc(
            source.target, f"(SELECT * FROM {name}) cwc_row", predicates=predicates, properties=options
        )
    log.info("Reading over one connection. For more, give Spark's partitionColumn and bounds as --input-option.")
    return whole
