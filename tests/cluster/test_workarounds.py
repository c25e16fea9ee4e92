"""Each test shows Spark's fault without the workaround. When one fails on a new Spark, its workaround can go."""

import re

import numpy as np
import pyspark
import pytest
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import Vectors

from cwc_spark.cluster import workarounds
from cwc_spark.cluster.platforms import is_classic
from cwc_spark.cluster.udfs import batch_udf
from tests.support import ROOT, wait_until


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("workarounds") / "t")
    rows = [(n / 50, Vectors.dense(n / 50, n % 7), float(n * 13 % 50 < n)) for n in range(50)]
    spark.createDataFrame(rows, ["x", "features", "label"]).write.parquet(path)
    return spark.read.parquet(path)


def plan(frame, capsys, mode="simple"):
    frame.explain(mode=mode)
    return capsys.readouterr().out


def test_a_long_sum_makes_a_method_that_the_jvm_never_compiles(stored, capsys):
    def longest_method(sql):
        return max(map(int, re.findall(r"maxMethodCodeSize:(\d+)", plan(stored.selectExpr(sql), capsys, "codegen"))))

    total = " + ".join(f"IF(x > {n}D, x * {n}D, 0D)" for n in range(70))
    assert longest_method(workarounds.outside_fused_stage(total, "x")) < 8000 < longest_method(total)


@pytest.mark.skipif(tuple(map(int, pyspark.__version__.split(".")[:2])) < (4, 3), reason="the fault came with 4.3")
def test_a_udf_on_a_columnar_scan_fails_on_vectors(stored):
    last = batch_udf(lambda *columns: columns[-1], "double")
    with pytest.raises(Exception, match="UNSUPPORTED_DATATYPE"):
        stored.withColumn("same", last("x")).collect()
    apart = stored.selectExpr("*", f"{workarounds.computed('x')} AS y")
    assert len(apart.withColumn("same", last(*workarounds.off_the_scan(["y"]))).collect()) == 50


def test_a_filter_copies_a_udf(stored, capsys):
    def runs(udf):
        return plan(stored.select(udf("x").alias("y")).where("y > 0"), capsys).count("EvalPython")

    assert (runs(batch_udf(abs, "double")), runs(workarounds.evaluated_once(batch_udf(abs, "double")))) == (2, 1)


def test_a_later_filter_overtakes_an_earlier_one(spark, stored):
    risky = "IF(x > 0.5, RAISE_ERROR('overtaken'), x)"
    later, limit = f"{risky} > 0.1 AND {risky} < 0.2", "spark.sql.codegen.hugeMethodLimit"
    usual = spark.conf.get(limit)
    spark.conf.set(limit, 1)  # as for a wide table
    try:
        assert workarounds.filtered_first(stored, "COS(x) > 0.9", [stored.schema["x"]], []).where(later).count() == 4
        with pytest.raises(Exception, match="overtaken"):
            stored.where("COS(x) > 0.9").where(later).count()
    finally:
        spark.conf.set(limit, usual)


def test_mllib_has_no_public_warm_start(stored):
    regression = LogisticRegression()
    assert not [name for name in dir(regression) if "initial" in name.lower()]
    cold = regression.fit(stored)
    workarounds.warm_start(regression, stored, cold.coefficientMatrix.toArray(), cold.interceptVector.toArray())
    warm = regression.fit(stored)
    assert warm.summary.totalIterations < cold.summary.totalIterations
    assert np.allclose(warm.coefficients, cold.coefficients, atol=1e-3)


def test_only_the_plan_shows_a_plain_scan(stored):
    """`inputFiles`, the public call, cannot tell these apart."""
    plain, joined = stored.where("x > 0").select("x"), stored.join(stored.select("x"), "x")
    assert plain.inputFiles() and set(plain.inputFiles()) == set(joined.inputFiles())
    assert sorted(workarounds.listed_files(plain)) == sorted(plain.inputFiles())
    assert workarounds.is_parquet_scan(plain) and workarounds.has_listed_files(plain)
    assert not workarounds.is_parquet_scan(joined) and not workarounds.has_listed_files(joined)


def test_a_spark_without_to_arrow_is_still_supported():
    assert '"pyspark>=3.5' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.portable
def test_the_rows_that_a_stage_has_read(spark):
    if not is_classic(spark):
        pytest.skip("Spark Connect does not show its stages")
    spark.sparkContext.setJobGroup("rows read", "")
    spark.range(12_345).where("id % 2 = 0").write.format("noop").mode("overwrite").save()
    tracker = spark.sparkContext.statusTracker()
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    (stage,) = tracker.getJobInfo(max(tracker.getJobIdsForGroup("rows read"))).stageIds
    wait_until(lambda: workarounds.rows_read(spark, stage) == 12_345, 20)  # the store has a thread of its own
    assert workarounds.rows_read(spark, stage + 1) == 0
