import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cwc_spark.learning.copies import find_copies, rows_to_keep

seeds = pytest.mark.parametrize("seed", range(4))


def table(random, rows, columns, levels=None, intercept=-2.0, strength=1.0):
    x = random.normal(size=(rows, columns)) if levels is None else random.integers(0, levels, (rows, columns))
    margin = strength * ((x - x.mean()) / x.std())[:, :4].sum(axis=1) + intercept
    return pd.DataFrame(x).add_prefix("x").assign(y=(random.random(rows) < expit(margin)).astype(int))


def copies(rows, **more):
    rows = rows.sample(frac=0.75, random_state=0)
    labels = rows.pop("y").to_numpy()
    more = {key: rows.pop(name) for key, name in more.items()}
    return find_copies(dict(rows.items()), labels, np.bincount(labels) / 0.75, np.full(labels.max() + 1, 0.75), **more)


@seeds
@pytest.mark.parametrize(("columns", "levels"), [(15, None), (2, None), (1, None), (8, 6), (12, 2), (200, 2)])
def test_oversampling_is_found(seed, columns, levels):
    random = np.random.default_rng(seed)
    rows = table(random, 6200, columns, levels, -4)
    assert (
        1
        in copies(
            pd.concat([rows[rows.y == 0], rows[rows.y == 1].sample(frac=20, replace=True, random_state=seed)])
        ).classes
    )


@seeds
def test_a_small_class_that_is_copied_unevenly_is_found(seed):
    random = np.random.default_rng(seed)
    rows = table(random, 5000, 10, intercept=-6)
    assert copies(rows.loc[rows.index.repeat(np.where(rows.y, random.geometric(0.01, len(rows)), 1))]).classes == (1,)


@seeds
@pytest.mark.parametrize("share", [1, 0.1])
@pytest.mark.parametrize(("columns", "levels"), [(15, None), (2, None), (12, 6)])
def test_a_double_load_is_found(seed, share, columns, levels):
    rows = table(np.random.default_rng(seed), 4000, columns, levels)
    found = copies(pd.concat([rows, rows.sample(frac=share, random_state=seed)]))
    assert found.classes == (0, 1) and len(found.columns) == columns


@seeds
@pytest.mark.parametrize(("columns", "levels"), [(10, None), (3, None), (16, 5)])
def test_a_join_that_adds_columns_is_found(seed, columns, levels):
    random = np.random.default_rng(seed)
    rows = table(random, 2000, columns, levels)
    joined = rows.loc[rows.index.repeat(random.integers(1, 8, len(rows)))]
    joined = joined.assign(item=random.integers(0, 9, len(joined)), price=random.random(len(joined)))
    assert set(copies(joined).columns) == set(rows.columns) - {"y"}


@seeds
@pytest.mark.parametrize("strength", [1, 50])
@pytest.mark.parametrize(
    ("rows", "columns", "levels"), [(20_000, 3, 2), (20_000, 12, 2), (5000, 6, 8), (30_000, 2, 300)]
)
def test_chance_explains_equal_discrete_rows(seed, strength, rows, columns, levels):
    assert copies(table(np.random.default_rng(seed), rows, columns, levels, strength=strength)) is None


@seeds
def test_dependent_columns_defaults_and_merchants_are_no_copies(seed):
    random = np.random.default_rng(seed)
    discrete = table(random, 20_000, 3, 25)
    assert copies(discrete.join(discrete.drop(columns="y") ** 2, rsuffix="_squared")) is None
    defaults = table(random, 6000, 15)
    defaults.iloc[:480, :15] = 0
    assert copies(defaults) is None
    merchant = random.integers(0, 800, 6000)
    assert copies(table(random, 6000, 4).join(pd.DataFrame(random.random((800, 5))[merchant]).add_prefix("m"))) is None


@seeds
def test_the_pure_leaves_of_a_tree_are_no_copies(seed):
    random = np.random.default_rng(seed)
    leaf = random.choice(80, 20_000, p=random.dirichlet(np.ones(80)))
    assert (
        copies(pd.DataFrame({"score": leaf / 80, "odds": leaf / (80 - leaf), "raw": -leaf, "y": (leaf > 40) * 1}))
        is None
    )


def test_rows_of_one_id_or_of_different_times_are_no_copies():
    rows = table(np.random.default_rng(0), 2000, 5).reset_index()
    twice = pd.concat([rows, rows], ignore_index=True)
    assert copies(twice, ids="index") is None
    assert copies(twice.drop(columns="index").reset_index(), times="index") is None
    assert copies(twice.drop(columns="index").reset_index(), ids="index")


def test_default_values_keep_their_share_among_copies():
    assert rows_to_keep(np.array([3, 1440]), np.array([5520, 1])).tolist() == [1, 480]
    assert rows_to_keep(np.array([1, 20]), np.array([180, 20])).tolist() == [1, 1]


@seeds
def test_rows_that_are_merely_alike_are_no_copies(seed):
    """Many tight classes on a coarse grid, as the features of printed letters are."""
    random = np.random.default_rng(seed)
    style = random.integers(0, 400, 16_000)
    x = random.integers(0, 12, (400, 16))[style] + random.normal(0, 0.6, (len(style), 16))
    assert copies(pd.DataFrame(x.round()).add_prefix("x").assign(y=style % 26)) is None


def test_a_thousand_classes_take_little_memory():
    rows = table(np.random.default_rng(0), 25_000, 4).assign(y=np.arange(25_000) % 1000)
    tracemalloc.start()
    found = copies(pd.concat([rows, rows[rows.y < 500]]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found and max(found.classes) < 500 and peak < 30e6


@seeds
@pytest.mark.parametrize("whole_rows", [False, True])
def test_a_score_made_from_discrete_columns_shows_no_copies(seed, whole_rows):
    rows = table(np.random.default_rng(seed), 6000, 4, 14, strength=20)
    labels = rows.pop("y").to_numpy()
    rows["score"] = rows @ np.sqrt([2, 3, 5, 7])
    assert find_copies(dict(rows.items()), labels, np.bincount(labels), np.ones(2), whole_rows=whole_rows) is None
    assert copies(pd.concat([rows.assign(y=labels, more=np.random.default_rng(seed).random(6000))] * 2))


@seeds
@pytest.mark.parametrize(("classes", "levels"), [(5, 12), (5, 16), (20, 9), (20, 12)])
def test_chance_ties_within_classes_that_the_columns_settle_are_no_copies(seed, classes, levels):
    rows = table(np.random.default_rng(seed), 8000, 5, levels)
    assert copies(rows.assign(y=(rows.x0 + rows.x1 + 3 * rows.x2) % classes)) is None


@seeds
def test_a_class_that_prefers_some_of_a_few_cells_has_no_copies(seed):
    random = np.random.default_rng(seed)
    rows = table(random, 8000, 2, 8)
    assert copies(rows.assign(y=(random.random(8000) < np.where(rows.x0 < 2, 0.9, 0.005)) * 1)) is None
