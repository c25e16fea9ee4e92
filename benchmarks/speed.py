"""This project beside its rivals, as a scheduled job has them: each piece of work is the first in a new process.

    python -m benchmarks.speed FOLDER [SEED] [CASE ...]

For both sides, the clock starts once the session is up, the input is listed and any model is loaded. Scoring is then
timed a second time, in the session that is now warm. SEED draws the untried table; without one, it is random.
"""

import pickle
import random
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame, SparkSession

from benchmarks import stock
from benchmarks.harness import drain, in_new_process, peak_megabytes, session, show, timed
from benchmarks.shapes import generate, read, untried
from cwc_spark import ConfidenceClassifier, ConfidenceModel

PENALTY, MILLION = 0.003, 1_000_000


@dataclass(frozen=True)
class Side:
    name: str
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return self.name == "ours"

    def __str__(self) -> str:
        return ", ".join([self.name, *(f"{key}={value}" for key, value in self.settings.items())])

    def fitter(self, data: DataFrame) -> Callable[[], Any]:
        if self.is_ours:
            columns = {"featuresCol": "features"} if "features" in data.columns else {"excludeCols": ["id"]}
            return lambda: ConfidenceClassifier(labelCol="y", **columns, **self.settings).fit(data)
        if self.name == "stock":
            return lambda: stock.fit(data, **self.settings)
        from benchmarks.rivals import xgboost

        return lambda: xgboost(data)

    def save(self, model: Any, path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)  # it may hold another side's
        (model if self.is_ours else model.pipeline).save(str(path))
        if not self.is_ours:
            (path / "thresholds").write_bytes(pickle.dumps(replace(model, pipeline=None)))

    def load(self, path: Path) -> Any:
        if self.is_ours:
            return ConfidenceModel.load(str(path))
        return replace(pickle.loads((path / "thresholds").read_bytes()), pipeline=PipelineModel.load(str(path)))


def ours(**settings: Any) -> Side:
    return Side("ours", settings)


def _session(path: Path) -> SparkSession:
    # Spark 4.3's columnar input to UDFs fails on the baseline's vectors.
    setting = {"spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false"}
    return session(**setting if path.name.startswith("sparse") else {})


def figures(model: Any, test: DataFrame) -> str:
    """As delivered, with the least coverage of a class. Then at exactly 95%, without calibration's luck."""
    scored = model.transform(test).selectExpr(
        "y", "eta", "SIZE(label_set) size", "ARRAY_CONTAINS(label_set, y) covered"
    )
    rows: pd.DataFrame = scored.toPandas()
    coverage = rows.covered.groupby(rows.y).mean().min()
    if rows.y.max() > 1:
        return f"{rows['size'].mean():.4f} labels ({coverage:.3f})"
    t0, t1 = rows.eta[rows.y == 0].quantile(1 - stock.ALPHA), rows.eta[rows.y == 1].quantile(stock.ALPHA)
    return f"{(rows['size'] > 1).mean():.4f} ({coverage:.3f}; {rows.eta.between(t1, t0).mean():.4f})"


def _fit(side: Side, source: Path, test: Path, target: Path) -> tuple[float, str, tuple[int, int]]:
    spark = _session(source)
    seconds, model = timed(side.fitter(read(spark, source)))
    peak = peak_megabytes(spark)
    side.save(model, target)
    return seconds, figures(model, read(spark, test)), peak


def _score(side: Side, source: Path, saved: Path, reasons: int = 0) -> list[float]:
    data, model = read(_session(source), source), side.load(saved)
    model = model.setParams(reasons=reasons) if reasons else model
    columns = ["id", "label_set", *["reasons"] * bool(reasons)]
    return [timed(lambda: drain(model.transform(data).select(*columns)))[0] for _ in range(2)]


def _read_alone(source: Path, saved: Path) -> list[float]:
    """What no scorer on Spark can go below: reading the id and the columns of our model, with no Python."""
    data, model = read(_session(source), source), ConfidenceModel.load(str(saved))
    columns = dict.fromkeys(each.column for each in model.spec.inputs)
    return [timed(lambda: drain(data.select("id", *columns)))[0] for _ in range(2)]


class Bench:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed

    def fit(self, shape: str, rows: int, *sides: Side) -> None:
        """Ratios are to the first side. Its model, and the first of ours, are kept for `score`."""
        source = generate(self.folder, shape, rows)
        test = generate(self.folder, shape, {"wide": 50_000, "rare": 2 * MILLION}.get(shape, 300_000), 2)
        first = None
        for place, side in enumerate(sides):
            seconds, ambiguity, peak = in_new_process(_fit, side, source, test, self.folder / f"model-{place}")
            first = first or seconds
            show(f"fit {shape} {rows:,}", side, seconds, first / seconds, ambiguity, "{:,} and {:,} MB".format(*peak))
        self.sides = sides[:2]

    def score(self, shape: str, rows: int, with_reasons: bool = False) -> None:
        source, first = generate(self.folder, shape, rows), None
        models = [self.folder / f"model-{place}" for place in range(2)]
        jobs: dict[str, tuple] = {
            side.name: (_score, side, source, model) for side, model in zip(self.sides, models, strict=True)
        }
        jobs |= {"ours, three reasons": (*jobs["ours"], 3)} if with_reasons else {}
        for name, job in (jobs | {"reading alone": (_read_alone, source, models[1])}).items():
            cold, warm = in_new_process(*job)
            first = first or (cold, warm)
            ratios = f"{first[0] / cold:.3g}, then {first[1] / warm:.3g}"
            show(f"score {shape} {rows:,}", name, f"{cold:.3g}, then {warm:.3g}", ratios, "", "")


STOCK, GIVEN = Side("stock"), Side("stock", {"penalty": PENALTY})


def headline(bench: Bench) -> None:
    shape, rows = untried(bench.seed)
    bench.fit(shape, rows, STOCK, ours(), ours(idCol="id"))
    bench.score(shape, 4 * rows, with_reasons=True)


def penalty(bench: Bench) -> None:
    for shape, rows in (untried(bench.seed), ("wide", 200_000)):
        bench.fit(shape, rows, GIVEN, ours(regParam=PENALTY), ours(regParam=PENALTY, trainOn="all"))


def classes(bench: Bench) -> None:
    bench.fit("classes", 2 * MILLION, Side("stock", {"many": True}), ours())
    bench.score("classes", 2 * MILLION)


def boosted(bench: Bench) -> None:
    bench.fit("interactions", MILLION, Side("xgboost.spark"), ours())
    bench.score("interactions", MILLION, with_reasons=True)
    bench.score("interactions", 4 * MILLION)


def growth(bench: Bench) -> None:
    for rows in (100_000, 10 * MILLION):
        bench.fit("interactions", rows, ours())


def scoring_case(shape: str, rows: int) -> Callable[[Bench], None]:
    def run(bench: Bench) -> None:
        bench.fit(shape, rows, GIVEN, ours())
        bench.score(shape, rows)

    return run


def columns(bench: Bench) -> None:
    for shape in ("columns500", "columns5000"):
        source = generate(bench.folder, shape, 1000)
        show(
            f"fit {shape} 1,000",
            "ours",
            in_new_process(_fit, ours(), source, source, bench.folder / "model-0")[0],
            "",
            "",
            "",
        )


CASES = {
    **{case.__name__: case for case in (headline, penalty, classes, boosted, growth, columns)},
    "dense": scoring_case("dense", 2 * MILLION),
    "levels": scoring_case("levels", 2 * MILLION),
    "sparse": scoring_case("sparse", 500_000),
    "rare": scoring_case("rare", 2 * MILLION),
}

if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    seed = int(names.pop(0)) if names and names[0].isdigit() else random.randrange(10_000)
    print(f"Seed {seed}")
    show("work", "side", "seconds", "ratio", "ambiguity (coverage; at 95%)", "peak of Python and the JVM")
    for name in names or CASES:
        CASES[name](Bench(Path(folder), seed))
