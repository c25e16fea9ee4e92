import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cwc_spark.learning.identifiers import AN_ID, DATES, ROW_NUMBER, judge_category, judge_numbers, names_a_code

ROWS = 6000


def judge(name, make, seed, effect="smooth"):
    """On a random three quarters, as the pilot has them."""
    random = np.random.default_rng(seed)
    values = np.asarray(make(random))
    codes = np.unique(values, return_inverse=True)[1]
    margins = 2 * random.normal(size=codes.max() + 1)[codes] if effect == "own" else 4 * codes / codes.max() - 2
    kept = random.permutation(len(values))[: 3 * len(values) // 4]
    labels, weights = (random.random(len(values)) < expit(margins)).astype(int)[kept], np.full(len(kept), 4 / 3)
    if values.dtype.kind == "U":
        return judge_category(name, pd.Series(values[kept]), labels, weights)
    return judge_numbers(name, values[kept].astype(float), labels, weights)


def days(random):
    return pd.Timestamp("2023-06-01") + pd.to_timedelta(random.integers(0, 400 * 86400, ROWS), "s")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("x", lambda random: np.arange(ROWS), ROW_NUMBER),
        ("x", lambda random: np.arange(200) + 1, ROW_NUMBER),
        ("x", lambda random: 10**7 + 10 * np.arange(ROWS), ROW_NUMBER),
        ("x", lambda random: np.cumsum(random.integers(1, 30, ROWS)), ROW_NUMBER),
        ("Unnamed: 0", lambda random: random.choice(10**8, ROWS, replace=False), ROW_NUMBER),
        *(
            (name, lambda random: random.choice(10**8, ROWS, replace=False), ROW_NUMBER)
            for name in ("index", "row_index", "line", "source_line_no")
        ),
        ("price_index", lambda random: np.arange(ROWS), ROW_NUMBER),
        ("x", lambda random: np.arange(ROWS) % (ROWS // 2), AN_ID),
        ("x", lambda random: days(random).strftime("%Y%m%d").astype(int), DATES),
        ("x", lambda random: days(random).strftime("%Y%m").astype(int), DATES),
        ("x", lambda random: days(random).astype("int64") // 10**6, DATES),
        ("year", lambda random: days(random).year, DATES),
        ("date", lambda random: random.random(ROWS), DATES),
    ],
)
def test_row_numbers_and_dates_are_no_features(name, make, reason, seed):
    assert judge(name, make, seed).reason == reason


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("x", lambda random: np.arange(ROWS) // 12),
        ("x", lambda random: random.choice(random.integers(0, 10**7, 500), ROWS)),
        ("x", lambda random: np.char.add("c", random.integers(0, 500, ROWS).astype(str))),
        ("customerID", lambda random: (100 * random.random(ROWS) ** 3).astype(int).astype(str)),
    ],
)
def test_entities_are_found(name, make, seed):
    found = judge(name, make, seed, "own")
    assert found.reason == AN_ID and found.groups_labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "make", "effect"),
    [
        ("body_mass_index", lambda random: random.normal(25, 4, ROWS), "smooth"),
        ("price_index", lambda random: random.normal(500, 90, ROWS).round(), "smooth"),
        ("price_index", lambda random: random.normal(10**6, 10**5, ROWS).round(), "smooth"),
        ("credit_line", lambda random: random.lognormal(11, 1, ROWS).round(), "smooth"),
        ("income", lambda random: random.lognormal(10, 1, ROWS).round(), "smooth"),
        ("score", lambda random: random.integers(0, 10_000, ROWS), "smooth"),
        ("score", lambda random: random.integers(300, 850, ROWS), "smooth"),
        ("birth_year", lambda random: random.integers(1991, 2005, ROWS), "smooth"),
        ("days_to_due_date", lambda random: random.integers(0, 60, ROWS), "smooth"),
        ("minute", lambda random: np.arange(ROWS) % 1440, "smooth"),
        ("merchant_id", lambda random: random.integers(0, 500, ROWS).astype(str), "own"),
        ("x", lambda random: (800 * random.random(ROWS) ** 3).astype(int).astype(str), "own"),
        ("x", lambda random: random.integers(0, 120, ROWS).astype(str), "own"),
    ],
)
def test_real_features_stay(name, make, effect, seed):
    assert judge(name, make, seed, effect) is None


def test_names_of_codes():
    assert all(map(names_a_code, ["agent", "store_id", "ZipCode", "CustomerNo", "userid", "MGR_ID", "id"]))
    assert not any(map(names_a_code, ["loan", "week_number", "account_days", "flights_per_agent", "paid", "is_member"]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rows_each", "spread", "is_id"), [(1.3, 1.3, False), (1.3, 5, True), (12, 1.3, True)])
def test_an_id_has_a_strong_effect_or_many_rows(rows_each, spread, is_id, seed):
    """The first is like the census weight in the adult data."""
    random = np.random.default_rng(seed)
    values = random.lognormal(14, 0.5, int(30_000 / rows_each)).round()
    codes = random.integers(0, len(values), 30_000)
    labels = (random.random(len(codes)) < expit(spread * random.normal(size=len(values))[codes])).astype(int)
    assert (judge_numbers("x", values[codes], labels, np.ones(len(codes))) is not None) == is_id
