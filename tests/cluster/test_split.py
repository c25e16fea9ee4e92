from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cwc_spark import ConfidenceClassifier, InputError
from cwc_spark.cluster.calibration.split import CALIBRATION, SIDE, TRAINING, split_rows
from cwc_spark.cluster.cells import with_cells
from cwc_spark.cluster.labelled import ID, TIME, read_labels
from cwc_spark.cluster.table import Table
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.options import Options
from tests.support import customers, parquet


def split(data, **settings):
    options, inputs = Options("y", **settings), [Input("x", "number", "number")]
    rows = read_labels(Table(data), options, probes=inputs, count_units=True)
    with ExitStack() as held:
        return split_rows(rows, with_cells(rows.table, rows.with_label, inputs)[0], ["x0"], options, held, None)


def sides(data, **settings):
    return sorted(split(data, **settings).frame.select("x0", "label", SIDE).collect())


@pytest.mark.portable
def test_equal_rows_split_independently_and_in_any_order(spark):
    data = spark.range(20_000).selectExpr("id % 4 AS x", "id % 3 = 0 AS y")
    first = sides(data.repartition(3))
    assert first == sides(data.orderBy("x").repartition(11))
    shares = pd.DataFrame(first).groupby([0, 1])[2].mean()
    assert shares.to_numpy() == pytest.approx(0.25, abs=0.04)


@pytest.mark.portable
def test_distinct_rows_keep_their_side_however_they_are_stored(spark, tmp_path):
    pd.DataFrame({"x": np.arange(20_000), "y": np.arange(20_000) % 2}).to_parquet(tmp_path / "t", row_group_size=1000)
    data = spark.read.parquet(str(tmp_path / "t"))
    assert split(data).cheap_to_read
    first = sides(data)
    spark.conf.set("spark.sql.files.maxPartitionBytes", "20000")
    try:
        assert sides(data) == first == sides(data.selectExpr("STRING(x) x", "y").repartition(3)) != sides(data, seed=1)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


@pytest.mark.parametrize("by_time", [False, True])
def test_an_id_stays_on_one_side(spark, by_time):
    data = spark.range(12_000).selectExpr("id AS x", "id % 2 AS y", "IF(id % 5 = 0, id, id % 701) AS who", "id AS t")
    frame = split(data, id="who", time="t" if by_time else None).frame.toPandas()
    training, calibration = frame[frame[SIDE] == TRAINING], frame[frame[SIDE] == CALIBRATION]
    assert len(calibration) > 1000 and not set(training[ID]) & set(calibration[ID])
    assert not by_time or training[TIME].max() < calibration[TIME].min()


@pytest.mark.parametrize("ids", [40, 30_000])
def test_ids_are_counted_roughly_and_repeats_are_noticed(spark, ids):
    data = spark.range(60_000).selectExpr("id", f"id % {ids} AS who", f"id % {ids} % 2 AS y")
    entities, keys = (read_labels(Table(data), Options("y", id=name), count_units=True) for name in ("who", "id"))
    assert entities.units == pytest.approx([ids / 2] * 2, rel=0.15) and keys.distinct and not entities.distinct


def test_a_large_table_gives_a_small_share_to_calibration(spark):
    assert split(spark.range(4_000_000).selectExpr("id AS x", "id % 2 AS y")).fraction == 0.05


def test_recalibration_leaves_out_just_the_ids_that_trained(cwc):
    old, fresh = customers(2000), customers(1000, 1)
    old.to_csv("old.csv", index=False)
    pd.concat([old, fresh]).astype({"id": int}).to_parquet("both.parquet")
    first = cwc("fit --input old.csv --label churn --id id --model m --alpha0 0.1 --prefix c_ --json").json
    second = cwc("calibrate --from m --input both.parquet --model n --alpha1 0.02 --json").json
    assert sum(second["calibration_rows"]) == sum(first["calibration_rows"]) + 1000
    assert second["rows_left_out"] == {"of an id that trained the model": sum(first["training_rows"])}
    assert (second["alpha0"], second["changed"]["alpha1"], second["main_terms"]) == (
        0.1,
        [0.05, 0.02],
        first["main_terms"],
    )
    fresh.assign(id=old.id).to_csv("renumbered.csv", index=False)
    third = cwc("calibrate --from m --input renumbered.csv --without id --model o --json").json
    assert sum(third["calibration_rows"]) > 950
    assert not set(Path("m/model.json").read_text().split('"')) & set(old.id)


def test_recalibration_refuses_the_training_input_without_an_id(spark, tmp_path):
    data = parquet(spark, customers(1500).drop(columns="id"), tmp_path / "t")
    model = ConfidenceClassifier(labelCol="churn").fit(data)
    assert model.evaluate(data.repartition(3)).training_input
    assert not model.evaluate(data.withColumn("age", data.age + 1)).training_input
    with pytest.raises(InputError, match="trained the model"):
        model.recalibrate(data)


def test_a_fit_by_time_accounts_for_every_row(cwc):
    rows = customers(4000).assign(id=np.arange(4000) % 1500, day=np.arange(4000) // 40)
    rows.to_parquet("t.parquet")
    facts = cwc("fit --input t.parquet --label churn --id id --time day --model m --test-fraction 0.1 --json").json
    used = sum(facts["training_rows"]) + sum(facts["calibration_rows"]) + facts["test"]["rows"]
    assert used + sum(facts["rows_left_out"].values()) == 4000
    assert "day" not in facts["columns_used"] + facts["columns_unused"]


def test_only_the_time_of_the_fit_shows_which_rows_are_later(spark, tmp_path):
    def orders(seed):
        day = np.arange(2000) // 20 + 100 * seed
        rows = customers(2000, seed).drop(columns="id").assign(ordered=day, shipped=day + 90)
        return parquet(spark, rows, tmp_path / str(seed))

    old = orders(0)
    model = ConfidenceClassifier(labelCol="churn", timeCol="ordered", inputCols=["amount", "age"], terms="linear").fit(
        old
    )
    by_shipping = model.recalibrate(orders(1), timeCol="shipped")
    for each in (model, by_shipping):
        with pytest.raises(InputError, match="trained the model"):
            each.recalibrate(old, timeCol="shipped")
    assert by_shipping.recalibrate(old, timeCol="Ordered").t0 == model.t0
