"""Generated data, and answers worked out with a NumPy sort."""

import math
import socket
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from cwc_spark.fitted.classes import Classes
from cwc_spark.fitted.factors import Value
from cwc_spark.fitted.in_memory import calibrate_margins
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.model_file import identified
from cwc_spark.fitted.options import Options, spread_alpha
from cwc_spark.fitted.rows import Rows
from cwc_spark.fitted.scorers import ReadyScore
from cwc_spark.fitted.terms import Product
from cwc_spark.fitted.weighted import ClassTerms
from cwc_spark.warehouse.models import save_model

# On tables this small, the JVM's optimising compiler takes more time than it saves.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
ROOT = Path(__file__).parent.parent
CWC = [sys.executable, "-m", "cwc_spark"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def sorted_thresholds(scores, labels, alpha="0.05"):
    """t0 and t1 straight from the definition, with none of the product's code."""
    scores, labels = np.asarray(scores), np.asarray(labels)
    ordered = [np.sort(scores[labels == 0]), np.sort(scores[labels == 1])[::-1]]
    return [each[math.ceil((len(each) + 1) * (1 - Fraction(alpha))) - 1] for each in ordered]


def two_normals(rows, seed=0, prevalence=0.5, distance=2.0):
    """Class 0 scores N(0, 1), and class 1 N(distance, 1)."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < prevalence).astype(int)
    return pd.DataFrame({"s": random.normal(distance * labels), "y": labels})


def customers(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{seed}{number:05d}" for number in range(rows)],
            "amount": random.lognormal(4, 0.5, rows).round(2),
            "age": random.integers(18, 70, rows),
            "city": random.choice(["Oslo", "São Paulo", "Zürich"], rows),
        }
    )
    margin = (frame.amount - 60) / 15 - (frame.age - 44) / 12 + 1.5 * (frame.city == "Oslo")
    return frame.assign(churn=np.where(random.random(rows) < expit(margin), "yes", "no"))


def local_model(rows, scorer=None, labels=(0, 1), **settings):
    """A model of the margins `s` and the classes `y`, built without Spark."""
    options = Options(label="y", score="s", **settings)
    scorer = scorer or ReadyScore((Input("s", "number", "number", fill=None),))
    classes = Classes(labels, "string" if isinstance(labels[0], str) else "int")
    segments = rows[options.segment].astype(str).tolist() if options.segment else None
    return calibrate_margins(rows["s"].to_numpy(float), rows["y"].to_numpy(), segments, scorer, classes, options)


def save_local_model(path, rows=None, **settings):
    spec = identified(local_model(two_normals(2000) if rows is None else rows, **settings))
    save_model(spec, str(path), None, overwrite=True)
    return spec


def parquet(spark, frame, path):
    frame.to_parquet(path)
    return spark.read.parquet(str(path))


def blobs(rows, seed=0, shares=(0.5, 0.3, 0.15, 0.05), distance=2.0):
    """Class j is normal around `distance` on axis j. The columns p0, p1, ... hold a wrong model's probabilities."""
    random, classes = np.random.default_rng(seed), len(shares)
    labels = random.choice(classes, rows, p=np.divide(shares, sum(shares)))
    x = random.normal(distance * np.eye(classes)[labels])
    chances = softmax(x * np.linspace(0.5, 3, classes), axis=1)
    columns = {f"{name}{j}": each[:, j] for name, each in (("x", x), ("p", chances)) for j in range(classes)}
    return pd.DataFrame({**columns, "y": labels})


def probability_columns(rows):
    return [name for name in rows if name[0] == "p" and name[1:].isdigit()]


def class_terms_model(rows, labels=None, **settings):
    """A multinomial model of the columns x0, x1, ..., built without Spark."""
    names = [name for name in rows if name[0] == "x"]
    inputs = tuple(Input(name, "number", "number") for name in names)
    weights = np.eye(len(names)) * 2 + 0.1 * np.arange(len(names)) / len(names)
    terms = tuple(Product((Value(name),), 1.0) for name in names)
    scorer = ClassTerms(inputs, terms, tuple(map(tuple, weights.tolist())), (0.1,) * len(names))
    classes = Classes(tuple(labels), "string") if labels else Classes(tuple(range(len(names))), "int")
    options = Options(label="y", **spread_alpha(settings))
    segments = rows[options.segment].astype(str).tolist() if options.segment else None
    margins = scorer.margins(Rows(rows).batch(inputs, {}))
    return identified(calibrate_margins(margins, rows["y"].to_numpy(), segments, scorer, classes, options))


def members(answers, classes):
    """[row, class], from a column of label sets."""
    return np.array([[label in labels for label in classes] for labels in answers])
