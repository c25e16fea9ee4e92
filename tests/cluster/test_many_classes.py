import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import VectorAssembler

from cwc_spark import ConfidenceCalibrator, ConfidenceModel, calibrate
from cwc_spark.cluster.measuring.health import check_batch
from tests.support import blobs, class_terms_model, members, parquet, probability_columns


@pytest.mark.portable
def test_spark_and_memory_agree_on_a_multinomial_model(spark, tmp_path):
    def table(seed):
        rows = blobs(6000, seed, (9, 6, 3, 0.1)).round(seed + 1)
        return rows.assign(g=np.tile(["a", "b"], 3000), id=np.arange(6000))

    labels = ["it's", 'a "b"', "é", "d"]
    local = ConfidenceModel(class_terms_model(table(0), labels, segment="g", p_values=True))
    rows, new = (each.assign(y=np.take(labels, each.y)) for each in (table(0), table(1)))
    model = local.recalibrate(parquet(spark, rows, tmp_path / "a"), idCol="id", priority=True, spotCheck=0.1)
    for ours, theirs in zip(model.summary["segments"], local.summary["segments"], strict=True):
        assert ours["thresholds"] == pytest.approx(theirs["thresholds"], rel=1e-12)
    assert model.summary["classes_without_promise"] == ["d"] and model.summary["confused"] == local.summary["confused"]

    data, expected = parquet(spark, new, tmp_path / "b"), model.predict(new)
    scored = model.transform(data).select(*expected).toPandas()
    assert scored.label_set.map(list).tolist() == expected.label_set.tolist()
    assert np.stack(scored.eta) == pytest.approx(np.stack(expected.eta))
    pd.testing.assert_frame_equal(scored.iloc[:, 2:], expected.iloc[:, 2:])

    result, inside = model.audit(model.transform(data)), members(expected.label_set, labels)
    assert result.coverage == pytest.approx([inside[new.y == y, j].mean() for j, y in enumerate(labels)])
    assert result.mean_set_size == pytest.approx(inside.sum(axis=1).mean())
    assert result.precision[0] == pytest.approx((new.y == labels[0])[expected.prediction == labels[0]].mean())
    assert (result.status, result.counts) == ("pass", model.evaluate(data).counts)


def test_the_commands_on_70_classes_in_a_csv(cwc):
    def table(seed):
        rows = blobs(5000, seed, 1 / np.arange(5, 75), 5)
        return rows[["y"]].assign(p=[json.dumps(row) for row in rows[probability_columns(rows)].to_numpy().tolist()])

    rows, new = table(0), table(1)
    rows.to_csv("rows.csv", index=False)
    new.to_csv("new.csv", index=False)
    local = calibrate(rows, labelCol="y", scoreCol="p", alpha=0.02, classAlphas={0: 0.1})
    facts = cwc("calibrate --input rows.csv --label y --score p --alpha 0.02 --class-alpha 0=0.1 --model m --json").json
    assert facts["thresholds"] == local.summary["thresholds"] and facts["classes_without_promise"]
    cwc("score --input new.csv --model m --keep y --output scored.csv").ok()
    scored = pd.read_csv("scored.csv")
    assert scored.label_set.map(json.loads).tolist() == local.predict(new).label_set.tolist()
    scored.assign(y=scored.y.replace({1: 2, 2: 1})).to_csv("swapped.csv", index=False)
    text = cwc("audit --input swapped.csv --model m --json-output a.json").out
    assert len(text.splitlines()) < 50
    assert {test["class"] for test in json.loads(Path("a.json").read_text())["failures"]} == {1, 2}
    assert "--alpha 0." in cwc("plan --model m --max-set-size 1.5").ok().out


@pytest.mark.portable
def test_the_calibrator_takes_a_multinomial_estimator(spark, tmp_path):
    features = VectorAssembler(inputCols=["x0", "x1", "x2", "x3"], outputCol="features")
    estimator = Pipeline(stages=[features, LogisticRegression(labelCol="y", maxIter=3)])
    fitted = ConfidenceCalibrator(estimator=estimator, labelCol="y", alpha=0.1).fit(
        parquet(spark, blobs(8000), tmp_path / "a")
    )
    scored = fitted.transform(parquet(spark, blobs(4000, 1), tmp_path / "b")).select("y", "label_set").toPandas()
    assert members(scored.label_set, range(4))[scored.index, scored.y].mean() == pytest.approx(0.9, abs=0.025)


def test_passes_do_not_grow_with_classes(spark, tmp_path):
    def jobs(classes):
        rows = blobs(9000, shares=(1,) * classes).assign(id=np.arange(9000) // 2)
        data = parquet(spark, rows, tmp_path / str(classes))
        spark.sparkContext.setJobGroup(f"classes-{classes}", "")
        model = calibrate(data, labelCol="y", scoreCol=probability_columns(rows), idCol="id")
        count = len(spark.sparkContext.statusTracker().getJobIdsForGroup(f"classes-{classes}"))
        return count, classes == 3 and model.evaluate(data).coverage_per_id

    (few, coverage), (many, _) = jobs(3), jobs(12)
    assert many <= few and coverage == pytest.approx([0.95] * 3, abs=0.01)


def test_a_vector_of_probabilities_is_missing_as_a_whole(spark, tmp_path):
    rows = blobs(3000)
    vectors = [None if n % 10 == 0 else p for n, p in enumerate(rows[probability_columns(rows)].to_numpy().tolist())]
    rows = rows[["y"]].assign(p=vectors)
    model, data = calibrate(rows, labelCol="y", scoreCol="p"), parquet(spark, rows, tmp_path / "t")
    assert list(check_batch(data, model.spec).missing.values()) == [300]
    assert not [test for test in model.audit(data).drift if "missing" in test["what"]]
