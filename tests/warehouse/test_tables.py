import json
import os
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrameWriter
from pyspark.sql import functions as F

from cwc_spark.errors import InputError
from cwc_spark.warehouse.locations import Location
from cwc_spark.warehouse.request import WriteRequest
from cwc_spark.warehouse.sinks import open_sink
from tests.support import CWC, QUICK_JAVA, save_local_model, two_normals


@pytest.fixture(autouse=True)
def inputs(cwc_without_spark):
    two_normals(300).assign(id=np.arange(300), day=np.arange(300) % 3).to_parquet("in.parquet")
    save_local_model("m")


@pytest.mark.portable
@pytest.mark.parametrize("partitions", [(), ("day",)])
def test_reruns_and_failed_tasks_keep_a_table_whole(cwc, spark, partitions):
    name = f"scored_{len(partitions)}"
    command = f"score --input in.parquet --model m --output table:{name}" + " --partition-by day" * len(partitions)
    cwc(command).ok()
    cwc(command).refused("exists")
    cwc(f"{command} --mode overwrite" + " --where day=1" * len(partitions)).ok()
    cwc(f"score --input table:default.{name} --model m --output table:{name} --prefix p --mode overwrite").refused(
        "the input"
    )
    cwc(f"{command} --mode overwrite --keep id").refused("other columns")
    before = sorted(spark.table(name).collect())
    assert sorted(row.id for row in before) == list(range(300))

    rows = spark.createDataFrame(before, spark.table(name).schema)
    failing = rows.withColumn("id", F.when(F.col("id") < 290, F.col("id")).otherwise(F.raise_error("boom")))
    with pytest.raises(Exception, match="boom"):
        open_sink(spark, WriteRequest(Location(f"table:{name}"), "overwrite", partitions)).write(failing, lambda: 300)
    spark.catalog.refreshTable(name)
    assert sorted(spark.table(name).collect()) == before


@pytest.mark.portable
def test_a_table_overwrite_changes_no_setting_and_follows_the_tables_definition(cwc, spark, monkeypatch):
    def refuse(*arguments):
        raise AnalysisException("[CONFIG_NOT_AVAILABLE] as on Databricks serverless")

    keys = ["a/b", "it's ${x} 100%", "é\\", None]
    two_normals(8).assign(k=keys * 2).to_parquet("in.parquet")
    score = "score --input in.parquet --model m --keep k --mode overwrite --json --output"
    columns = "k string, eta double, label_set array<int>, prediction int, ambiguous boolean, model_id string"
    spark.sql(f"CREATE TABLE keyed ({columns}) USING json OPTIONS (lineSep '|') PARTITIONED BY (k)")
    spark.sql(f"CREATE TABLE bucketed ({columns}) USING orc PARTITIONED BY (k) CLUSTERED BY (eta) INTO 2 BUCKETS")
    monkeypatch.setattr(type(spark.conf), "set", refuse)
    for name in ("keyed", "plain"):
        for alpha in (0.1, 0.2):
            model = save_local_model("m", alpha0=alpha).model_id
            cwc(f"{score} table:{name}").ok()
        assert Counter(map(tuple, spark.table(name).select("k", "model_id").collect())) == {(k, model): 2 for k in keys}
    cwc(f"{score} table:bucketed").refused("refuses a setting")


@pytest.mark.parametrize(("mode", "rows"), [("append", 20), ("error", 10)])
def test_two_first_writes_to_a_table_overlap(spark, monkeypatch, mode, rows):
    request = WriteRequest(Location(f"table:both_{mode}"), mode)
    first, second = open_sink(spark, request), open_sink(spark, request)
    save = DataFrameWriter.save

    def overtaken(*arguments, **options):
        save(*arguments, **options)
        monkeypatch.setattr(DataFrameWriter, "save", save)
        second.write(spark.range(10), lambda: 10)

    monkeypatch.setattr(DataFrameWriter, "save", overtaken)
    with pytest.raises(InputError, match="exists") if mode == "error" else nullcontext():
        first.write(spark.range(10, 20), lambda: 10)
    assert sorted(row.id for row in spark.table(f"both_{mode}").collect()) == list(range(rows))


def test_a_partition_kept_elsewhere_is_replaced_where_it_is(cwc, spark, tmp_path):
    score = "score --input in.parquet --model m --output table:moved --partition-by day --mode overwrite --where"
    cwc(score, "day = 0").ok()
    spark.sql(f"ALTER TABLE moved ADD PARTITION (day = 1) LOCATION '{tmp_path}/elsewhere'")
    for _ in range(2):
        cwc(score, "day = 1").ok()
    assert spark.table("moved").count() == 200 and len(pd.read_parquet("elsewhere")) == 100


def test_an_unknown_table_is_bad_input(cwc):
    cwc("evaluate --input table:nowhere --model m").refused("nowhere")


@pytest.mark.process
def test_tables_persist_in_a_hive_metastore():
    script = """
        from pyspark.sql import SparkSession
        from cwc_spark.cli.main import main
        spark = SparkSession.builder.master("local[2]").enableHiveSupport().getOrCreate()
        columns = "id long, s double, y long, eta double, label_set array<int>, prediction int, "
        columns += "ambiguous boolean, model_id string"
        spark.sql(f"CREATE TABLE scored ({columns}) PARTITIONED BY (day long) STORED AS PARQUET")
        for more in ([], ["--where", "day = 1"]):
            command = "score --input in.parquet --model m --output table:scored --mode overwrite"
            assert main([*command.split(), *more]) == 0
    """
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], check=True, env=os.environ | {"JAVA_TOOL_OPTIONS": QUICK_JAVA}
    )
    run = subprocess.run(
        [*CWC, *["audit", "--input", "table:scored", "--model", "m", "--json", "--quiet"]],
        capture_output=True,
        text=True,
    )
    assert (json.loads(run.stdout)["rows"], run.stderr) == (300, "")
