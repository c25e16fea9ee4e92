"""The files in format-1/ and format-2/ are frozen. Releases 1.0.0 and 2.0.0 wrote them, with their own answers."""

import gzip
import json
import shutil

import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel

from cwc_spark import ConfidenceModel, Predictor
from cwc_spark.fitted.inputs import Batch
from cwc_spark.fitted.model_file import from_json, to_json
from cwc_spark.report.facts import summarise
from tests.fitted.every_term import ROWS, cells
from tests.support import ROOT

FOLDER = ROOT / "tests/fitted/format-1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
COLUMNS = ["eta", "label_set", "model_id", "p_value_0", "p_value_1"]
MODELS = {"pipeline": next(FOLDER.glob("pipeline/stages/1_*"))} | {
    gap: FOLDER / gap for gap in ("positive", "fewest-errors")
}


def test_every_kind_of_term_gives_the_same_margins_and_nothing_is_lost():
    saved, expected = ((FOLDER / f"every-term{part}.json").read_text() for part in ("", "-margins"))
    spec, old, expected = from_json(saved, "m"), json.loads(saved)["model"], json.loads(expected)
    batch = Batch.decode(spec.scorer.inputs, cells(spec.scorer, ROWS[: len(expected)]), len(expected))
    assert spec.scorer.margins(batch).tolist() == expected
    new = json.loads(to_json(spec))["model"]
    assert all(new[part] == old[part] for part in ("classes", "source", "model_id"))
    assert old["options"].items() <= new["options"].items()
    assert {key for key, value in old["training"].items() if new["training"].get(key) != value} == {
        "fingerprint",
        "by_id",
        "optimality_gap",
    }
    assert (spec.training.id, spec.training.kkt_violation, spec.training.fingerprint.digest) == ("id", 1e-6, 7)
    assert from_json(to_json(spec), "m") == spec


@pytest.mark.parametrize("name", MODELS)
def test_the_predictor_gives_the_released_answers_and_summary(name):
    predictor, rows = Predictor.load(MODELS[name]), pd.read_parquet(FOLDER / "rows.parquet")
    answers = predictor.predict(rows.assign(b2=2 * rows.b))[COLUMNS]
    expected = pd.DataFrame(ANSWERS[name]["rows"], columns=COLUMNS)
    pd.testing.assert_frame_equal(answers[COLUMNS[1:]], expected[COLUMNS[1:]], check_exact=True)
    assert answers.eta.tolist() == pytest.approx(
        expected.eta.tolist(), rel=1e-15, nan_ok=True
    )  # NumPy's exp, not Java's
    facts = summarise(predictor.spec)
    for key, value in ANSWERS[name]["summary"].items():
        assert flat(only(facts[key], value)) == pytest.approx(flat(value), rel=1e-12), key


def only(new, old):
    """Less the keys that later releases added."""
    if isinstance(old, dict):
        return {key: only(new[key], value) for key, value in old.items()}
    return [only(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def flat(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else None
    return [-1 if value is None else value] if parts is None else [each for part in parts for each in flat(part)]


@pytest.mark.portable
def test_saved_pipelines_and_models_give_the_released_answers_bit_for_bit(spark, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "old")
    rows = spark.read.parquet(str(folder / "rows.parquet"))
    for name, answers in ANSWERS.items():
        model = (PipelineModel if name == "pipeline" else ConfidenceModel).load(str(folder / name))
        assert list(map(list, model.transform(rows).select(COLUMNS).collect())) == answers["rows"]
    classifier = Pipeline.load(str(folder / "unfitted")).getStages()[1]
    assert [classifier.getOrDefault(name) for name in ("gap", "alpha1", "segmentCol")] == ["positive", 0.2, "region"]


def test_recalibration_still_knows_the_training_ids(spark):
    """They were doubles, which format 1 hashed as they print."""
    rows = spark.range(1400).selectExpr(
        "id", "RANDN(1) a", "RANDN(2) b2", "1 branch", "'x' grade", "TRUE flag", "'s' region", "id % 2 y"
    )
    model = ConfidenceModel.load(str(MODELS["pipeline"])).recalibrate(rows.withColumn("id", rows.id.cast("double")))
    assert model.summary["rows_left_out"] == {"of an id that trained the model": 1050}


@pytest.mark.parametrize("classes", [2, 3])
def test_a_boosted_model_of_format_2_keeps_its_answers(classes):
    saved = json.loads(gzip.decompress((ROOT / f"tests/fitted/format-2/boosted-{classes}.json.gz").read_bytes()))
    predictor = Predictor(from_json(saved["model"], "m"))
    for row, answer in zip(saved["rows"], saved["answers"], strict=True):
        assert predictor.predict(row) == answer | {"eta": pytest.approx(answer["eta"], rel=1e-12)}
