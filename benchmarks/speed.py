"""This project beside stock PySpark, in one session and on the same files.

    python -m benchmarks.speed FOLDER [CASE ...]

Every contender first runs on a small table, so that none pays for the JVM's start. Work that takes this
project seconds is run twice, for both sides where the baseline takes under 20 s, and the lesser time counts.
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from benchmarks import rivals, stock
from benchmarks.harness import drain, session, show, timed
from benchmarks.shapes import generate, read
from cwc_spark import ConfidenceClassifier, ConfidenceModel, calibrate

PENALTY = 0.003
MILLION = 1_000_000


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.spark = folder, session()
        self.rows = cache(lambda shape, rows, seed=1: read(self.spark, generate(folder, shape, rows, seed)))
        small = self.rows("linear", 100_000)
        drain(ours(small).transform(small))
        drain(stock.fit(small, PENALTY).transform(small))

    def fit(
        self, shape: str, rows: int, baseline: Callable[[DataFrame], Any], name: str, *variants: dict
    ) -> tuple[Any, Any]:
        data = self.rows(shape, rows)
        test = self.rows(shape, {"wide": 50_000, "rare": 2 * MILLION}.get(shape, 500_000), 2)
        their_seconds, theirs = timed(lambda: baseline(data), 2 if rows < 100_000 else 1)
        their_figures = rivals.figures(theirs, test)
        models = []
        for settings in variants or ({},):
            seconds, model = timed(
                lambda settings=settings: ours(data, **settings), 1 if settings.get("trainOn") else 2
            )
            work = f"fit {shape} {rows:,} {settings or ''}"
            show(
                work, name, their_seconds, seconds, their_seconds / seconds, their_figures, rivals.figures(model, test)
            )
            models.append(model)
        return theirs, models[0]

    def race(self, work: str, name: str, theirs: Callable[[], Any], own: Callable[[], Any], repeats: int = 2) -> None:
        their_seconds, seconds = timed(theirs, repeats)[0], timed(own, 2)[0]
        show(work, name, their_seconds, seconds, their_seconds / seconds, "", "")

    def scoring(
        self, shape: str, rows: int, name: str, theirs: Any, model: ConfidenceModel, every_way: bool = False
    ) -> None:
        data, work = self.rows(shape, rows), f"{shape} {rows:,}"

        def sets(each: Any) -> Callable[[], None]:
            return lambda: drain(each.transform(data).select("id", "label_set"))

        self.race(f"score {work} to id and sets", name, sets(theirs), sets(model), 2 if every_way else 1)
        if every_way:
            self.race(
                f"score {work}, all columns",
                name,
                lambda: drain(theirs.transform(data)),
                lambda: drain(model.transform(data)),
                1,
            )
            self.race(f"evaluate {work}", name, lambda: theirs.ambiguity(data), lambda: model.evaluate(data))


def ours(data: DataFrame, **settings: Any) -> ConfidenceModel:
    columns = {"featuresCol": "features"} if "features" in data.columns else {"excludeCols": ["id"]}
    return ConfidenceClassifier(labelCol="y", **columns, **settings).fit(data)


def given(data: DataFrame) -> stock.Stock:
    return stock.fit(data, PENALTY)


def headline(bench: Bench) -> None:
    models = bench.fit("linear", 2 * MILLION, stock.fit, "stock, tuned", {}, {"trainOn": "all"}, {"idCol": "id"})
    bench.scoring("linear", 8 * MILLION, "stock", *models, every_way=True)


def penalty(bench: Bench) -> None:
    for shape, rows in (("linear", 2 * MILLION), ("wide", 200_000)):
        models = bench.fit(shape, rows, given, "stock", {"regParam": PENALTY}, {"regParam": PENALTY, "trainOn": "all"})
    bench.scoring("wide", 200_000, "stock", *models)


def nonlinear(bench: Bench) -> None:
    rivals.xgboost(bench.rows("linear", 10_000))
    bench.scoring(
        "nonlinear", 2 * MILLION, "xgboost.spark", *bench.fit("nonlinear", 2 * MILLION, rivals.xgboost, "xgboost.spark")
    )


def single_machine(bench: Bench) -> None:
    for rows in (10_000, 2 * MILLION):
        path = generate(bench.folder, "linear", rows)
        models = bench.fit("linear", rows, lambda _, path=path: rivals.OneMachine(path), "glum with MAPIE")
    bench.race(
        "score linear 2,000,000 to id and sets",
        "glum with MAPIE",
        lambda: models[0].sets(path),
        lambda: drain(models[1].transform(bench.rows("linear", rows)).select("id", "label_set")),
    )


def shape_case(shape: str, rows: int, tuned: bool = True) -> Callable[[Bench], None]:
    def run(bench: Bench) -> None:
        contest = (stock.fit, "stock, tuned", {}) if tuned else (given, "stock, one penalty", {})
        bench.scoring(shape, rows, "stock", *bench.fit(shape, rows, *contest))

    return run


def sparse(bench: Bench) -> None:
    # Spark 4.3's columnar input to UDFs fails on the baseline's vectors.
    setting = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"
    bench.spark.conf.set(setting, False)
    shape_case("sparse", 500_000)(bench)
    bench.spark.conf.unset(setting)


def segments(bench: Bench) -> None:
    data = bench.rows("linear", 8 * MILLION).selectExpr("x0 AS s", "y", "CONCAT('region-', id % 1000) AS region")
    bench.race(
        "calibrate 8,000,000 with 1,000 segments",
        "this project, unsegmented",
        lambda: calibrate(data, labelCol="y", scoreCol="s"),
        lambda: calibrate(data, labelCol="y", scoreCol="s", segmentCol="region"),
    )


CASES = {
    "headline": headline,
    "penalty": penalty,
    "segments": segments,
    "nonlinear": nonlinear,
    "single-machine": single_machine,
    "small": shape_case("linear", 10_000),
    "dense": shape_case("dense", 2 * MILLION, tuned=False),
    "rare": shape_case("rare", 2 * MILLION),
    "levels": shape_case("levels", 2 * MILLION),
    "sparse": sparse,
    # Tuning stock on this many rows takes half an hour, so it gets the easier task.
    "large": shape_case("linear", 20 * MILLION, tuned=False),
}

if __name__ == "__main__":
    running = Bench(Path(sys.argv[1]))
    show("work", "rival", "its seconds", "ours", "ratio", "its ambiguity (coverage; at 95%)", "ours")
    for case in sys.argv[2:] or CASES:
        CASES[case](running)
