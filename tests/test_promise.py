"""Tables as they really come. Each keeps the promise on fresh rows, or the job stops and names the cause."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import DecisionTreeClassifier, LogisticRegression
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from scipy.special import expit

from cwc_spark import AmbiguityEvaluator, ConfidenceCalibrator, ConfidenceClassifier, InputError, Predictor, calibrate
from tests.support import parquet, two_normals

COPIES = "a copy of another row"


def draw(rows, seed, width=15, intercept=0.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width))
    return pd.DataFrame(x).add_prefix("x").assign(y=(random.random(rows) < expit(x[:, :3].sum(axis=1) + intercept)) * 1)


def coverage(model, fresh):
    answers = model.predict(fresh)
    return (answers.ambiguous | (answers.prediction == fresh.y)).groupby(fresh.y).mean().to_numpy()


def holds(model, fresh):
    """Within what this many calibration rows allow: three standard errors."""
    noise = np.sqrt(0.05 * 0.95 / np.array(model.spec.calibration.rows))
    assert (coverage(model, fresh) > 0.95 - 3 * noise).all(), coverage(model, fresh)
    return model


@pytest.fixture
def fit(spark, tmp_path):
    def fit(rows, **params):
        return ConfidenceClassifier(labelCol="y", **params).fit(
            parquet(spark, rows.reset_index(drop=True), tmp_path / "t")
        )

    return fit


def oversampled(rows):
    return rows.loc[rows.index.repeat(np.where(rows.y, 20, 1))]


def fanned_out(rows):
    random = np.random.default_rng(0)
    joined = rows.loc[rows.index.repeat(random.integers(1, 12, len(rows)))].reset_index(drop=True)
    return joined.assign(item=random.choice(list("abcdef"), len(joined)), price=random.random(len(joined)))


@pytest.mark.parametrize(
    ("copy", "params"),
    [
        pytest.param(oversampled, {}, marks=pytest.mark.portable, id="oversampled"),
        pytest.param(
            lambda rows: oversampled(rows).assign(key=lambda all: range(len(all))), {"idCol": "key"}, id="new keys"
        ),
        pytest.param(lambda rows: pd.concat([rows] * 3), {}, id="loaded three times"),
        pytest.param(fanned_out, {}, id="joined"),
    ],
)
def test_copies_count_once(fit, copy, params):
    rows = draw(6200, 0, intercept=-4.4)
    model = holds(fit(copy(rows), **params), fanned_out(draw(50_000, 1, intercept=-4.4)))
    facts = model.summary
    assert np.add(facts["training_rows"], facts["calibration_rows"]).tolist() == np.bincount(rows.y).tolist()
    assert facts["rows_left_out"] == {COPIES: len(copy(rows)) - len(rows)} and "are copies" in str(model)
    assert facts["expected"]["ambiguity"] < 0.75 and not facts["learned_terms"]  # folds that leak would choose rules


@pytest.mark.parametrize("loads", [1, 3])
def test_default_values_keep_their_share(fit, loads):
    """They are mostly class 1, and look like class 0, so a calibration without them would miss them all."""

    def with_defaults(count, seed):
        rows = draw(count, seed, 6)
        rows.iloc[: count * 8 // 100] = [-1.0] * 6 + [0]
        rows.loc[: count * 3 // 100, "y"] = 1
        return rows

    model = holds(fit(pd.concat([with_defaults(12_000, 0)] * loads), terms="linear"), with_defaults(50_000, 1))
    assert sum(model.summary["calibration_rows"]) == pytest.approx(3000, rel=0.05)


def test_three_binary_features(fit):
    def binary(count, seed):
        random = np.random.default_rng(seed)
        x = random.integers(0, 2, (count, 3))
        return pd.DataFrame(x, columns=list("abc")).assign(y=(random.random(count) < expit(x @ [3, 2, 1] - 3)) * 1)

    facts = holds(fit(binary(20_000, 0)), binary(50_000, 1)).summary
    assert not facts["rows_left_out"] and facts["expected"]["ambiguity"] < 0.8


def test_a_ready_made_score_counts_copies_once(spark, tmp_path):
    rows = draw(3000, 0, 4, -3)
    copied, plain = (
        calibrate(parquet(spark, each, tmp_path / name), labelCol="y", scoreCol="x0", delta=0.1)
        for name, each in (("copied", oversampled(rows).reset_index(drop=True)), ("plain", rows))
    )
    assert (copied.t0, copied.t1) == (plain.t0, plain.t1)
    fresh = draw(3000, 1, 4, -3)
    for name, new in (("labelled", oversampled(fresh)), ("unlabelled", oversampled(fresh).drop(columns="y"))):
        audit = copied.audit(parquet(spark, new.reset_index(drop=True), tmp_path / name))
        assert (audit.status, audit.rows) == ("pass", 3000)


def test_an_audit_counts_copies_once_under_new_keys(spark, tmp_path):
    old, new = (
        parquet(spark, oversampled(draw(3000, seed, 4, -3)).reset_index(drop=True).reset_index(), tmp_path / str(seed))
        for seed in (0, 1)
    )
    audit = calibrate(old, labelCol="y", scoreCol="x0", idCol="index").audit(new)
    assert (audit.status, audit.rows) == ("pass", 3000)


def test_an_audit_takes_for_copies_what_the_fit_did(spark, tmp_path, fit):
    """Rows booked together share a label and most values, and are still rows of their own."""
    rows = draw(3000, 0, 4)
    model = fit(pd.concat([rows] * 2), terms="linear")
    new = draw(2000, 1, 4).assign(agent=lambda rows: rows.x0 * 2, day=lambda rows: rows.x1 * 3)
    new = pd.concat([new, new, new.assign(x3=new.x3 + 1)], ignore_index=True)
    assert model.audit(parquet(spark, new, tmp_path / "new")).rows == 4000


def entities(count, seed, spell):
    """Twelve rows for each customer, who has an income and a leaning of their own."""
    random, who = np.random.default_rng(seed), np.arange(count * 12) // 12
    x, leaning, income = random.normal(size=len(who)), 3 * random.normal(size=count), random.random(count)
    names = spell(seed * 100_000 + random.permutation(count))[who]
    return pd.DataFrame(
        {"who": names, "x": x, "income": income[who], "y": (random.random(len(who)) < expit(x + leaning[who])) * 1}
    )


@pytest.mark.parametrize(
    ("name", "spell"),
    [("customer_id", lambda n: n), ("c7", lambda n: n), ("c7", lambda n: np.char.add("k", n.astype(str)))],
)
def test_entities_are_not_memorised(fit, name, spell):
    model = holds(fit(entities(1000, 0, spell).rename(columns={"who": name})), entities(5000, 1, spell))
    assert "--id" in model.summary["columns_left_out"][name] and f"a new {name}" in str(model)


def test_merchants_stay_and_named_columns_are_always_used(fit):
    def payments(count, seed):
        rows = entities(count, seed, lambda n: n % 100_000).rename(columns={"who": "merchant_id"})
        return rows.assign(body_mass_index=25 + rows.x, customer_id=rows.merchant_id.astype(str), line=rows.index)

    rows = payments(400, 0)
    assert fit(rows[["merchant_id", "body_mass_index", "y"]], terms="linear").summary["columns_used"] == [
        "body_mass_index",
        "merchant_id",
    ]
    assert fit(rows, inputCols=["customer_id", "line", "x"], terms="linear").summary["columns_left_out"] == {}


def test_row_numbers_dates_units_and_codes_in_one_file(cwc):
    def table(count, seed):
        random, rows = np.random.default_rng(seed), draw(count, seed, 3)
        branch = random.integers(1, 7, count)
        rows["y"] = (random.random(count) < expit(rows.x0 + rows.x1 + 3 * (branch % 2) - 1.5)) * 1
        return rows.assign(
            x0=(1000 * rows.x0).map("R$ {:,.2f}".format), x1=rows.x1.map("{:.2f}%".format), branch=branch
        )

    old = table(3000, 0).sort_values("y", ignore_index=True)
    days = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(old.index // 50, "D")
    old.assign(line=old.index + 1, day=days.strftime("%d-%b-%y"), stamp=days.strftime("%Y%m%d")).to_csv("old.csv")
    facts = cwc("fit --input old.csv --label y --categorical branch --terms linear --model m --json").json
    assert facts["columns_left_out"].keys() == {"_c0", "line", "day", "stamp"}
    assert {"x0", "x1", "branch"} <= set(facts["columns_used"])
    fresh = table(20_000, 1).astype({"branch": float})
    holds(Predictor.load("m"), fresh)
    fresh.to_csv("new.csv", index=False)
    assert cwc("evaluate --input new.csv --model m --json").json["coverage"] == pytest.approx(
        coverage(Predictor.load("m"), fresh)
    )

    fresh.assign(branch=fresh.branch + 10).to_csv("unseen.csv", index=False)
    cwc("score --input unseen.csv --model m --output out").refused("'branch' is unseen in 100%")
    fresh.loc[9000, "x0"], fresh.loc[15_000, "x1"] = "€5", "soon"
    fresh.to_csv("bad.csv", index=False)
    cwc("score --input bad.csv --model m --output out").refused("'x0'", "€5", "'x1'", "soon")
    old.assign(x0=old.x0.str.replace("R$ -", "€"), x1=old.x1.str.replace("-", "").str.replace("1%", "1 kg")).to_csv(
        "mixed.csv"
    )
    cwc("fit --input mixed.csv --label y --model n").refused("'x0' mixes units", "'x1' mixes units")


@pytest.mark.portable
def test_a_row_without_an_id_is_its_own_unit(fit):
    rows = draw(4000, 0, 3).assign(id=lambda rows: pd.Series(rows.index, dtype="Int64").mask(rows.index % 2 == 0))
    facts = holds(fit(rows, idCol="id", terms="linear"), draw(30_000, 1, 3)).summary
    assert (facts["rows_without_id"], facts["repeated_ids"]) == (2000, False)
    assert sum(facts["training_rows"] + facts["calibration_rows"]) == 4000 and sum(facts["calibration_rows"]) > 900


def test_recalibration_finds_training_rows_by_their_values(spark, tmp_path, fit):
    old, new = draw(600, 0, 60).assign(id=range(600)), draw(600, 1, 60)
    model = fit(old, idCol="id", regParam=1e-4, terms="linear")  # it memorises
    mixed = (
        pd.concat([old.drop(columns="id"), new])
        .astype({"x0": "float32", "x1": str, "y": bool})
        .assign(other=range(5000, 6200))
    )
    again = holds(model.recalibrate(parquet(spark, mixed, tmp_path / "mixed"), idCol="other"), draw(20_000, 2, 60))
    assert again.summary["rows_left_out"] == {"trained the model": sum(model.summary["training_rows"])}


def test_recalibration_refuses_training_rows_that_it_cannot_pick_out(spark, tmp_path, fit):
    def coarse(seed):
        return parquet(spark, draw(4000, seed, 3).mul([5, 5, 5, 1]).round(), tmp_path / str(seed))

    model = fit(coarse(0).toPandas(), terms="linear")
    assert not model.recalibrate(coarse(1)).summary["rows_left_out"]
    for rows in (coarse(0).union(coarse(1)), coarse(0).selectExpr("STRING(x0) x0", "INT(x1) x1", "x2", "y = 1 AS y")):
        with pytest.raises(InputError, match="trained the model"):
            model.recalibrate(rows)


def test_labels_that_follow_the_score(spark, tmp_path, fit):
    rows = draw(6000, 0, 3).astype({"y": "Int64"})
    reviewed, sampled = (
        rows.assign(y=rows.y.where(kept)) for kept in ((rows.x0 > -1) | (rows.x1 > 1), rows.index % 3 == 0)
    )
    assert calibrate(parquet(spark, sampled, tmp_path / "a"), labelCol="y", scoreCol="x0").summary["rows_left_out"]
    with pytest.raises(InputError, match="depends on its score"):
        calibrate(parquet(spark, reviewed, tmp_path / "b"), labelCol="y", scoreCol="x0")
    assert "on average, among rows like those that have a label" in str(fit(reviewed, terms="linear"))


def test_a_score_that_runs_backwards_is_refused(cwc):
    two_normals(1000, distance=-1).to_csv("t.csv", index=False)
    cwc("calibrate --input t.csv --label y --score s --model m").refused("runs backwards", "--positive")
    cwc("calibrate --input t.csv --label y --score s --model m --positive 0").ok()


def test_with_a_time_the_test_rows_are_the_latest(cwc):
    rows = draw(5000, 0, 3).assign(t=lambda rows: rows.index // 50)
    rows.to_parquet("t.parquet")
    facts = cwc("fit --input t.parquet --label y --time t --test-fraction 0.2 --terms linear --model m --json").json
    assert facts["test"]["coverage"] == pytest.approx(coverage(Predictor.load("m"), rows[4000:]))
    assert facts["calibration_rows"] == np.bincount(rows.y[2750:4000]).tolist()


def test_eta_is_the_chance_in_production(spark, tmp_path, fit):
    rows, fresh = (draw(200_000, seed, 3, -6) for seed in (0, 1))
    model = holds(fit(rows[(rows.y == 1) | (rows.index % 30 == 0)], prevalence=rows.y.mean(), terms="linear"), fresh)
    assert model.predict(fresh).eta.mean() == pytest.approx(fresh.y.mean(), rel=0.1)
    few = parquet(spark, fresh[:20_000], tmp_path / "few")
    scored = model.transform(few).toPandas()
    assert (scored.ambiguous == scored.eta.between(model.t1, model.t0)).all()
    assert model.recalibrate(few, prevalence=None).predict(fresh).eta.mean() > 5 * fresh.y.mean()


def test_a_pipeline_that_calibrates_on_its_own_training_rows_is_refused(spark, tmp_path):
    data = parquet(spark, draw(600, 0, 3), tmp_path / "t")
    assembler = VectorAssembler(inputCols=["x0", "x1", "x2"], outputCol="features")
    learner = LogisticRegression(labelCol="y", maxIter=3)
    stacked = ConfidenceClassifier(labelCol="y", featuresCol="probability", outputPrefix="c_", terms="linear")
    for stages in ([assembler, learner, stacked], [Pipeline(stages=[assembler, learner]), Pipeline(stages=[stacked])]):
        with pytest.raises(InputError, match=r"LogisticRegression.*'probability'.*ConfidenceCalibrator"):
            Pipeline(stages=stages).fit(data)
    earlier = Pipeline(stages=[assembler, learner]).fit(parquet(spark, draw(600, 1, 3), tmp_path / "other"))
    assert Pipeline(stages=[earlier, stacked]).fit(data).stages[-1].summary["auc"] > 0.7


def test_the_calibrator_keeps_the_promise_of_a_model_that_memorises(spark, tmp_path):
    assembler, tree = (
        VectorAssembler(inputCols=["x0", "x1", "x2"], outputCol="features"),
        DecisionTreeClassifier(labelCol="y", maxDepth=8),
    )
    data = assembler.transform(parquet(spark, pd.concat([draw(3000, 0, 3)] * 3), tmp_path / "t")).select(
        "features", "y"
    )
    ConfidenceCalibrator(estimator=tree, labelCol="y", scoreCol="probability").save(str(tmp_path / "unfitted"))
    calibrator = ConfidenceCalibrator.load(str(tmp_path / "unfitted"))
    grid = ParamGridBuilder().addGrid(calibrator.getOrDefault("estimator").maxDepth, [0, 3]).build()
    search = CrossValidator(
        estimator=calibrator, estimatorParamMaps=grid, evaluator=AmbiguityEvaluator(), numFolds=2, seed=1
    )
    assert (
        search.fit(assembler.transform(parquet(spark, draw(1500, 2, 3), tmp_path / "few"))).bestModel.stages[0].depth
        == 3
    )

    calibrator.fit(data).save(str(tmp_path / "fitted"))
    fitted = PipelineModel.load(str(tmp_path / "fitted"))
    scored = fitted.transform(assembler.transform(parquet(spark, draw(20_000, 1, 3), tmp_path / "new")))
    assert fitted.stages[-1].summary["rows_left_out"] == {COPIES: 6000} and "estimator_prediction" in scored.columns
    assert (
        min(
            row[1]
            for row in scored.selectExpr("y", "INT(ARRAY_CONTAINS(label_set, y)) hit").groupBy("y").avg("hit").collect()
        )
        > 0.92
    )


@pytest.mark.parametrize("params", [{}, {"idCol": "key"}])
def test_the_calibrator_knows_the_rows_that_trained_its_estimator(spark, tmp_path, params):
    old, new = (
        parquet(spark, draw(1000, seed, 3).assign(key=np.arange(1000) + 1000 * seed), tmp_path / str(seed))
        for seed in (0, 1)
    )
    stages = [VectorAssembler(inputCols=["x0", "x1", "x2"], outputCol="features"), DecisionTreeClassifier(labelCol="y")]
    estimator, *_, model = (
        ConfidenceCalibrator(estimator=Pipeline(stages=stages), labelCol="y", **params).fit(old).stages
    )
    assert "Model:" not in str(model) and "terms that matter" not in model.report()
    old, new = (estimator.transform(rows).select("key", "probability", "y") for rows in (old, new))
    again = model.recalibrate(new)
    assert sum(again.summary["calibration_rows"]) == 1000
    if params:
        assert again.recalibrate(old).summary["calibration_rows"] == model.summary["calibration_rows"]
    else:
        with pytest.raises(InputError, match="trained the model"):
            again.recalibrate(old)
