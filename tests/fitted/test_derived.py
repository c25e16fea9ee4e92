"""Trees, networks, rates, dates and words give the same margins everywhere, and reasons add up to them."""

import json
from datetime import date, datetime, timezone

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

from cwc_spark import ConfidenceModel, InputError, Predictor
from cwc_spark.fitted import export_stages
from cwc_spark.fitted.classes import Classes
from cwc_spark.fitted.export import to_sql
from cwc_spark.fitted.in_memory import calibrate_margins
from cwc_spark.fitted.model_file import from_json, identified, to_json
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.reasons import Explainer, largest
from cwc_spark.fitted.rows import Rows
from cwc_spark.report.description import described
from cwc_spark.values.calendar import Calendar
from tests.fitted.every_term import ROWS as HOSTILE_ROWS
from tests.fitted.every_term import every_term_model
from tests.learning.tables import boosted_scorer, tickets
from tests.support import local_model, two_normals

ROWS = tickets(400, 1)[0]
ROWS.loc[:9, ["shop", "note", "paid"]] = ["new", None, None]
ROWS.loc[10:19, "paid"] = "2021-10-31 02:30:00"
ROWS.loc[20:29, "paid"] = "2021-06-30T20:15:00.5-05:30"
ROWS.loc[30:39, "opened"] = "9999-12-31"
ROWS = ROWS.assign(n=range(len(ROWS)))
two_classes = pytest.mark.parametrize("spec", [2], indirect=True)


def batch_of(scorer, rows):
    return Rows(rows).batch(scorer.inputs, {})


@pytest.fixture(scope="module", params=[2, 3])
def spec(request):
    scorer = boosted_scorer(request.param)
    assert {each.kind for each in scorer.derived} == {"cycle", "distance", "scaled", "rates", "forest", "network"}
    assert ("shop", "city") in [each.inputs for each in scorer.derived] and scorer.terms[-1].are_words
    assert any(each.kind == "rates" and each.ranges for each in scorer.derived)
    margins, classes = scorer.margins(batch_of(scorer, ROWS)), Classes(tuple(range(request.param)), "int")
    labels = tickets(len(ROWS), 1, request.param)[1]
    return from_json(
        to_json(identified(calibrate_margins(margins, labels, None, scorer, classes, Options("y")))), "a test"
    )


def check(spec, rows):
    """The thresholds are margins of these very rows, so a last bit would show."""
    expected, rows = Predictor(spec).predict(ROWS), sorted(rows, key=lambda row: row[0])
    eta = np.array([row[1] for row in rows])
    assert eta == pytest.approx(np.stack(expected.eta), rel=1e-8 if spec.classes.many else 1e-13)
    assert [json.loads(row[2]) if isinstance(row[2], str) else row[2] for row in rows] == expected.label_set.tolist()


@two_classes
def test_one_row_at_a_time_gives_the_same_doubles(spec):
    predictor = Predictor(spec)
    assert [predictor.predict(row)["eta"] for row in ROWS[:60].to_dict("records")] == predictor.predict(ROWS).eta[
        :60
    ].tolist()


def test_duckdb(spec):
    database = duckdb.connect()
    database.register("t", pa.Table.from_pandas(ROWS))
    check(spec, database.execute(to_sql(spec, "duckdb", "t", ["n"])).fetchall())
    database.execute("SET TimeZone = 'Europe/Oslo'")
    database.execute(
        "CREATE TABLE typed AS SELECT * REPLACE (paid::TIMESTAMPTZ AS paid, NULLIF(opened, '')::DATE AS opened) FROM t"
    )
    database.execute("SET TimeZone = 'Asia/Kolkata'")
    check(spec, database.execute(to_sql(spec, "duckdb", "typed", ["n"])).fetchall())


def test_postgres(spec, postgres):
    with postgres.connect() as connection:
        connection.execute("SET TimeZone = 'Europe/Oslo'")
        connection.execute(
            "CREATE TEMP TABLE t (amount float8, size float8, shop text, city text, "
            "paid timestamptz, opened text, note text, n int)"
        )
        connection.cursor().executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * 8)})", ROWS.to_numpy().tolist())
        connection.execute("SET TimeZone = 'America/St_Johns'")
        check(spec, connection.execute(to_sql(spec, "postgres", "t", ["n"])).fetchall())


@pytest.mark.parametrize("spec", [pytest.param(2, marks=pytest.mark.portable), 3], indirect=True)
def test_spark(spec, spark):
    table = spark.createDataFrame(ROWS.to_numpy().tolist(), list(ROWS))
    zoned = "CAST(IF(LENGTH(paid) = 19, paid || '+02:00', paid) AS TIMESTAMP)"
    typed = table.selectExpr(*(name for name in ROWS if name != "paid"), f"{zoned} AS paid")
    typed.createOrReplaceTempView("t")
    check(spec, spark.sql(to_sql(spec, "spark", "t", ["n"])).collect())
    check(spec, ConfidenceModel(spec).transform(typed).select("n", "eta", "label_set").collect())
    with pytest.raises(InputError, match="'opened' holds dates, but also 'soon'"):
        ConfidenceModel(spec).evaluate(
            table.selectExpr(*(name for name in ROWS if name != "opened"), "'soon' opened", "n % 2 y")
        )


def test_an_export_past_an_engines_limit_points_to_rules(spec, monkeypatch):
    with pytest.raises(InputError, match=r"cannot read dates or free text.*--terms rules"):
        to_sql(spec, "bigquery", "t")
    monkeypatch.setitem(export_stages._MOST_LETTERS, "duckdb", 5000)
    with pytest.raises(InputError, match=r"characters of SQL.*--terms rules"):
        to_sql(spec, "duckdb", "t")


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-07-05 15:04:00",
        "2024-07-05T13:04Z",
        "5-Jul-2024 15:04",
        "07/05/24 3:04 PM",
        "Fri, 05 Jul 2024 13:04:00 GMT",
        "July 5, 2024 at 9:04 am America/New_York",
        datetime(2024, 7, 5, 13, 4, tzinfo=timezone.utc),
        pd.Timestamp("2024-07-05 15:04:00.9"),
        np.datetime64("2024-07-05T15:04"),
    ],
)
def test_a_moment_means_the_same_in_any_spelling(spelling):
    calendar = Calendar.learn(["07/25/24"], "Europe/Oslo")
    assert calendar.seconds(spelling) == calendar.seconds(date(2024, 7, 5)) + 15 * 3600 + 240 == 1720191840


@pytest.mark.parametrize("value", ["01/02/2024", "2024-02-30", 1720191840, "soon"])
def test_what_is_no_clear_date_is_refused(value):
    with pytest.raises(ValueError, match=str(value)):
        Calendar().seconds(value)


@pytest.mark.parametrize("kind", ["rules", "boosted", "classes"])
def test_effects_and_the_baseline_add_up_to_the_margin(kind):
    scorer = every_term_model(2).scorer if kind == "rules" else boosted_scorer(2 if kind == "boosted" else 4)
    batch, explainer = batch_of(scorer, HOSTILE_ROWS if kind == "rules" else ROWS), Explainer(scorer)
    margins, effects = explainer.explain(batch)
    assert np.array_equal(margins, scorer.margins(batch))
    labels, own = (margins.argmax(0), margins.max(0) - margins.mean(0)) if kind == "classes" else (0, margins)
    assert effects.sum(axis=0) + explainer.baselines[labels] == pytest.approx(own, abs=1e-11)
    places, top = largest(effects, 2)
    assert np.array_equal(np.abs(top), -np.sort(-np.abs(effects), axis=0)[:2]) and (places[0] != places[1]).all()


def test_a_column_that_is_typical_has_no_effect():
    scorer = boosted_scorer()
    inputs = {source.name: source for source in scorer.inputs}
    rows = ROWS.assign(shop=inputs["shop"].levels[0], size=inputs["size"].fill, note="")
    effects = dict(zip(inputs, Explainer(scorer).explain(batch_of(scorer, rows))[1], strict=True))
    assert {name for name, own in effects.items() if np.abs(own).max() > 1e-12} == {"amount", "city", "paid", "opened"}


@pytest.mark.portable
@two_classes
def test_spark_and_the_predictor_give_the_same_reasons(spec, spark):
    rows, model = (
        ROWS[:80].assign(size=ROWS["size"][:80] * 10.0 ** (np.arange(80) % 20 - 8)),
        ConfidenceModel(spec).setParams(reasons=7),
    )
    expected = model.predict(rows)
    table = spark.createDataFrame(rows.to_numpy().tolist(), list(rows))
    found = [
        [reason.asDict() for reason in row[1]]
        for row in sorted(model.transform(table).select("n", "reasons").collect())
    ]
    for ours, theirs in zip(found, expected.reasons, strict=True):
        assert [(each["column"], each["effect"]) for each in ours] == [
            (each["column"], each["effect"]) for each in theirs
        ]
        # Java before 19 may print a double with a digit more.
        assert all(
            a["value"] == b["value"] or float(a["value"]) == float(b["value"])
            for a, b in zip(ours, theirs, strict=True)
        )
    totals = [sum(each["effect"] for each in row) + described(spec)["baseline"] for row in found]
    assert expit(totals) == pytest.approx(expected.eta.to_numpy(), abs=1e-12)
    assert {each["column"]: each["value"] for each in found[0]}.items() >= {"shop": "new", "note": None}.items()


def test_a_ready_made_score_has_no_reasons():
    with pytest.raises(InputError, match="ready-made score"):
        Predictor(local_model(two_normals(500), reasons=2))
