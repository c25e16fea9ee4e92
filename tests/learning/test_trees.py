import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from cwc_spark.fitted.arrays import UNIT
from cwc_spark.fitted.inputs import Batch
from cwc_spark.fitted.options import Options
from cwc_spark.learning.blocks import boost_in_blocks
from cwc_spark.learning.boosting import _worth_keeping, cross_fit
from cwc_spark.learning.candidates import linear_terms
from cwc_spark.learning.lasso import Lasso
from cwc_spark.learning.moments import Penalty
from cwc_spark.learning.rates import Counted, count_categories
from cwc_spark.learning.search import Search
from cwc_spark.learning.trees import REPEATABLE, TreeColumns, grow, objective
from cwc_spark.learning.validation import Judge, is_flat
from tests.learning.tables import KINDS, sample, tickets

JUDGE = Judge((0.05, 0.05), np.array([0.5, 0.5]))


@pytest.mark.parametrize(("classes", "leaves"), [(2, 2), (2, 7), (2, 64), (4, 20)])
def test_a_forest_gives_lightgbms_sums_in_batches_of_any_size(classes, leaves):
    random = np.random.default_rng(leaves)
    x = random.integers(-20, 20, (20_000, 5)) / 4
    rows = sample(x, (x[:, 0] * x[:, 1] + x[:, 2] + 3 * random.normal(size=len(x))).astype(int) // 4 % classes)
    columns = TreeColumns(rows, np.zeros((*rows.prior.shape, len(rows))), 1000)
    settings = objective(classes) | {"num_leaves": leaves, "num_threads": 1}
    forest = columns.forest(grow(settings, columns.dataset(rows, rows.prior, True), 12), "trees")
    theirs = lightgbm.train(settings | REPEATABLE, columns.dataset(rows, rows.prior, True), 12).predict(
        x, raw_score=True
    )
    ours = np.array(forest.values(rows.batch))
    assert ours == pytest.approx(np.atleast_2d(theirs.T), abs=6 * UNIT)
    for size in (0, 1, 24, 25, 65):
        assert np.array_equal(forest.values(rows.batch.take(slice(0, size))), ours[:, :size])


def test_the_same_trees_grow_on_any_number_of_threads():
    rows = sample(*tickets(6000), KINDS)
    columns = TreeColumns(rows, np.zeros(len(rows)), 1000)
    forests = {
        columns.forest(
            grow(
                objective(2) | {"num_threads": n, "feature_fraction": 0.7}, columns.dataset(rows, rows.prior, True), 8
            ),
            "t",
        )
        for n in (1, 3)
    }
    assert len(forests) == 1


def test_a_rate_holds_nothing_of_the_rows_own_label():
    random = np.random.default_rng(0)
    rows = sample({"shop": random.integers(0, 2000, 20_000).astype(str).astype(object)}, random.random(20_000) < 0.3)
    counted = Counted(("shop",), rows, {})
    assert abs(np.corrcoef(counted.out_of_fold(rows)[0], rows.labels)[0, 1]) < 0.03
    assert np.corrcoef(counted.rates().values(rows.batch)[0], rows.labels)[0, 1] > 0.2


def test_pairs_of_categories_are_found_where_each_alone_says_nothing():
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 40, (3, 20_000)), 2 * random.normal(size=(40, 40))
    labels = random.random(20_000) < expit(effects[codes[0], codes[1]])
    search = Search(sample(codes.T.astype(str).astype(object), labels), Options("y"), JUDGE)
    assert search.categories_interact()
    weighing = cross_fit(search)[0]
    assert weighing.sample.losses(weighing.mixed).mean() < 0.57  # 0.69 without them, and 0.46 at best


def test_a_month_and_a_day_are_paired_though_they_are_numbers():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: random.integers(1, end, 20_000) for name, end in (("month", 13), ("day", 32), ("age", 50))}
    )
    margins = random.normal(size=(13, 32))[frame.month, frame.day] + 2 * np.sin(frame.age / 4)
    rows = sample(frame, random.random(20_000) < expit(margins), dict.fromkeys(frame, "number"))
    (counted,) = count_categories(rows, rows.labels.mean() - rows.labels)
    assert counted.ranges == {"month": (1, 12), "day": (1, 31)}


def test_each_block_lowers_the_loss_until_the_curve_is_flat():
    random = np.random.default_rng(0)
    x = random.normal(size=(130_000, 6))
    rows = sample(
        x, random.random(len(x)) < expit(2 * np.sin(2 * x[:, 0]) * x[:, 1] + 2 * (x[:, 2] > 0.3) * (x[:, 3] < 0))
    )
    number = np.arange(len(x)) // 2000
    curve = boost_in_blocks(lambda n: rows.where(number == n), 50, rows.where(number >= 50), 0, False)[1]
    assert 2 < len(curve) < 50 and curve[-1][0].sum() == 2000 * len(curve)
    assert curve[-1][1] < 0.97 * curve[0][1]


def test_a_curve_is_flat_only_if_the_rows_that_are_left_would_gain_little():
    rows = np.array([5000, 5000])
    steep = [(rows, 0.52), (4 * rows, 0.5)]
    assert not is_flat(steep, 100 * rows) and is_flat(steep, 4.5 * rows)
    assert is_flat([(rows, 0.501), (4 * rows, 0.5)], 100 * rows)


def test_the_multinomial_lasso_matches_an_independent_solver():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 8))
    labels = (x[:, :5].T + np.arange(5)[:, None] / 2 + random.gumbel(size=(5, 1500))).argmax(axis=0)
    rows = sample(3 * x + 10, labels)
    terms = linear_terms(rows.batch, 5)
    lasso = Lasso(terms, rows, False)
    fit, scaled = lasso.solve(Penalty(0.01, 0.7), lasso.empty_fit(), 1e-5), x / x.std(axis=0, ddof=1)
    other = LogisticRegression(C=1 / 15, l1_ratio=0.7, solver="saga", tol=1e-8, max_iter=5000).fit(scaled, labels)
    assert pytest.approx(other.predict_proba(scaled), abs=2e-3) == softmax(fit.margins(rows.batch, terms), axis=0).T


@pytest.mark.parametrize(
    ("days", "expected"), [(2, set()), (10, {"hour"}), (400, {"hour", "weekday"}), (1200, {"hour", "weekday", "month"})]
)
def test_only_cycles_that_training_covers_several_times_are_features(days, expected):
    moments = pd.Timestamp("2021-03-01") + pd.to_timedelta(np.linspace(0, days - 0.01, 3000), "D")
    batch = sample({"t": moments.strftime("%d.%m.%Y %H:%M")}, np.arange(3000) % 2, {"t": "time"}).batch
    assert {each.part for each in batch.derived} == expected
    for part in expected:
        assert batch.values[f"<{part} of t>"].tolist() == getattr(moments, part).tolist()


def test_a_distance_from_a_fixed_day_is_the_calendar_and_no_feature():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) % 14, "D")
    columns = {"launch": "2020-01-01", "day": days.strftime("%F"), "extract": "2024-06-01"}
    columns["born"] = (days - pd.to_timedelta(np.arange(600) * 7, "D")).strftime("%F")
    batch = sample(columns, np.arange(600) % 2, dict.fromkeys(columns, "time")).batch
    assert [each.inputs for each in batch.derived if each.kind == "distance"] == [("born", "day")]


@pytest.mark.parametrize("wild", [1, 60])
def test_wild_values_leave_the_line_alone(wild):
    random = np.random.default_rng(0)
    age = random.normal(40, 10, 3000)
    labels = random.random(3000) < expit((age - 40) / 5)
    rows = sample({"age": np.where(np.arange(3000) < wild, 999_999_999, age)}, labels)
    choice = Search(rows, Options("y", terms="linear"), JUDGE).choice()
    margins = choice.start.margins(Batch.decode([rows.batch.inputs["age"]], [pd.Series([30, 50])], 2), choice.terms)
    assert margins == pytest.approx([-2, 2], abs=0.4)
    assert sample({"amount": random.lognormal(0, 2, 3000)}, labels).batch.inputs["amount"].usual_range is None


def test_a_network_finds_slanted_borders():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 8))
    turned = x @ np.linalg.qr(random.normal(size=(8, 8)))[0]
    labels = (turned[:, 0] > 0) * 1 + (turned[:, 1] * turned[:, 2] > 0)
    search = Search(sample(x, labels), Options("y"), Judge((), np.full(3, 1 / 3)))
    weighing, rounds = cross_fit(search)
    assert next(iter(rounds)) == "network" and weighing.shares.argmax() == 2
    assert (weighing.mixed.argmax(axis=0) == weighing.sample.labels).mean() > 0.88


def test_members_are_left_out_while_together_they_gain_next_to_nothing():
    gains = {"a": 0.1, "b": 0.0005, "c": 0.0007}
    assert _worth_keeping(list(gains), lambda kept: 1 - sum(map(gains.get, kept))) == ["a", "c"]
