"""Ambiguity on public data, beside boosted trees that learn from the same rows and columns.

    python -m benchmarks.ambiguity FOLDER [SET ...]

FOLDER holds the files in `public.TABLES`. A SET may also name any CSV there whose last column is the label.
A fifth of the rows test. Two classes give the ambiguity with thresholds taken on the test rows, which leaves out
calibration's luck. More classes give the mean set size, with exact ranks on the calibration rows.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from pyspark.sql import SparkSession
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import session, show
from benchmarks.public import TABLES, load
from benchmarks.stock import ALPHA
from cwc_spark import ConfidenceClassifier
from cwc_spark.cluster.calibration.trained_rows import has_trained_id
from cwc_spark.cluster.table import Table
from cwc_spark.stats.ranks import rank

# Each takes the features, the labels and the training rows' places, and gives every row's probabilities.
Rival = Callable[[pd.DataFrame, np.ndarray, np.ndarray], np.ndarray]
_ROWS_OVER_ALL_SPLITS, _MOST_SPLITS = 60_000, 8


def _tenth(training: np.ndarray) -> list[np.ndarray]:
    return np.split(np.random.default_rng(0).permutation(training), [len(training) // 10])


def with_lightgbm(x: pd.DataFrame, y: np.ndarray, training: np.ndarray) -> np.ndarray:
    x = x.astype(dict.fromkeys(x.select_dtypes(object), "category"))
    if y.max() > 1:
        settings = {"objective": "multiclass", "num_class": y.max() + 1, "verbose": -1}
        # Without the penalty, its steps on rare classes diverge.
        settings |= {"lambda_l2": 1} if np.bincount(y).min() < 20 else {}
        return lightgbm.train(
            settings, lightgbm.Dataset(x.iloc[training], y[training]), 200 if y.max() < 100 else 100
        ).predict(x)
    checked, grown = (lightgbm.Dataset(x.iloc[rows], y[rows]) for rows in _tenth(training))
    settings = {
        "objective": "binary",
        "num_leaves": 63,
        "feature_fraction": 0.7,
        "lambda_l2": 5,
        "cat_smooth": 30,
        "verbose": -1,
    }
    return lightgbm.train(
        settings, grown, 1500, [checked], callbacks=[lightgbm.early_stopping(40, verbose=False)]
    ).predict(x)


def with_catboost(x: pd.DataFrame, y: np.ndarray, training: np.ndarray) -> np.ndarray:
    categories, (checked, grown) = list(x.select_dtypes(object)), _tenth(training)
    x = x.fillna(dict.fromkeys(categories, ""))
    model = CatBoostClassifier(cat_features=categories, early_stopping_rounds=40, verbose=0, allow_writing_files=False)
    return model.fit(x.iloc[grown], y[grown], eval_set=(x.iloc[checked], y[checked])).predict_proba(x)[:, 1]


def with_tf_idf(x: pd.DataFrame, y: np.ndarray, training: np.ndarray) -> np.ndarray:
    words = TfidfVectorizer(ngram_range=(1, 2)).fit(x.text.iloc[training]).transform(x.text)
    return LogisticRegression(max_iter=300).fit(words[training], y[training]).predict_proba(words)


def ambiguity(eta: np.ndarray, y: np.ndarray) -> float:
    return float(((eta <= np.quantile(eta[y == 0], 1 - ALPHA)) & (eta >= np.quantile(eta[y == 1], ALPHA))).mean())


def set_size(eta: np.ndarray, y: np.ndarray, calibration: np.ndarray, test: np.ndarray) -> float:
    """A class with too few rows gets the threshold of all the rows."""
    own = eta[calibration, y[calibration]]
    by_class = [own[y[calibration] == label] for label in range(eta.shape[1])]
    scores = [each if rank(len(each), ALPHA) <= len(each) else own for each in by_class]
    thresholds = [np.sort(each)[-rank(len(each), ALPHA)] for each in scores]
    return float(np.maximum((eta[test] >= thresholds).sum(axis=1), 1).mean())


def one_split(spark: SparkSession, rows: pd.DataFrame, rivals: list[Rival], seed: int, path: Path) -> list[float]:
    """Our coverage, and then our figure and each rival's."""
    is_test = np.random.default_rng(seed).random(len(rows)) < 0.2
    rows[~is_test].to_parquet(path, index=False)
    rest, x, y = spark.read.parquet(str(path)), rows.drop(columns=["y", "id"]), rows.y.to_numpy()
    # Rivals gain much from electricity's date and hotel's year, which a fit leaves out unless they are named.
    named = list(x) if {"date", "arrival_date_year"} & set(x) else None
    settings = {"labelCol": "y", "idCol": "id", "seed": seed, "inputCols": named}
    model = ConfidenceClassifier(**settings, calibrationFraction=0.25).fit(rest)
    answers, table, record = model.predict(rows[is_test]), Table(rest), model.spec.training
    covered = pd.Series([label in labels for label, labels in zip(y[is_test], answers.label_set, strict=True)])
    promised = sorted(set(y[is_test]) & set(model.classes) - set(model.summary["classes_without_promise"]))
    sides = table.frame.select(table.ref("id"), has_trained_id(table, record.id, record)).toPandas().to_numpy(int)
    training, calibration = (sides[sides[:, 1] == side, 0] for side in (1, 0))
    etas = [rival(x, y, training) for rival in rivals]
    if y.max() == 1:
        figures = [ambiguity(eta, y[is_test]) for eta in (answers.eta.to_numpy(), *(each[is_test] for each in etas))]
    else:
        figures = [answers.label_set.map(len).mean(), *(set_size(eta, y, calibration, is_test) for eta in etas)]
    return [covered.groupby(y[is_test]).mean()[promised].mean(), *figures]


def main(folder: str, *names: str) -> None:
    spark = session(**{"spark.sql.shuffle.partitions": "2"})
    show("set", "splits", "our coverage", "this project", "LightGBM, or TF-IDF", "CatBoost")
    for name in names or TABLES:
        rows = load(Path(folder), name)
        rivals: list[Rival] = (
            [with_tf_idf] if "text" in rows else [with_lightgbm, with_catboost][: 1 + (rows.y.max() == 1)]
        )
        splits = int(
            np.clip(
                _ROWS_OVER_ALL_SPLITS // len(rows),
                1,
                _MOST_SPLITS if rows.y.max() == 1 else 3 if rows.y.max() < 50 else 1,
            )
        )
        with TemporaryDirectory() as scratch:
            results = [one_split(spark, rows, rivals, seed, Path(scratch, f"{seed}.parquet")) for seed in range(splits)]
        figures = np.mean(results, axis=0)
        show(name, splits, *(f"{figure:.4f}" for figure in figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
