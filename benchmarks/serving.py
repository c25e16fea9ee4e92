"""`Predictor` beside LightGBM with MAPIE, on the same pandas rows.

    python -m benchmarks.serving FOLDER [SHAPE ...]

Both learn from 200,000 rows. Spark is stopped before anything is timed.
"""

import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier

from benchmarks.harness import session, show, timed
from benchmarks.shapes import generate, read
from benchmarks.stock import ALPHA
from cwc_spark import ConfidenceClassifier, Predictor

ROWS, MILLION, REQUESTS = 200_000, 1_000_000, 500
FOREST = {
    "num_leaves": 63,
    "learning_rate": 0.1,
    "colsample_bytree": 0.7,
    "reg_lambda": 5,
    "cat_smooth": 30,
    "n_estimators": 1500,
}
LOAD = "import sys; from cwc_spark import Predictor; Predictor.load(sys.argv[1])"


class Rival:
    """Stopped early on a tenth of its training rows. MAPIE has one threshold, so each class is calibrated apart."""

    def __init__(self, rows: pd.DataFrame) -> None:
        x, y, draw = rows.drop(columns=["id", "y"]), rows.y, np.random.default_rng(0).random(len(rows))
        self.columns, self.levels = list(x), {name: pd.Index(x[name].unique()) for name in x.select_dtypes(object)}
        x, stop = self.array(x), (draw >= 0.25) & (draw < 0.325)
        self.forest = lightgbm.LGBMClassifier(**FOREST, verbose=-1).fit(
            x[draw >= 0.325],
            y[draw >= 0.325],
            categorical_feature=list(map(self.columns.index, self.levels)),
            eval_set=[(x[stop], y[stop])],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
        )
        self.by_class = [
            SplitConformalClassifier(self.forest, 1 - ALPHA, prefit=True).conformalize(x[own], y[own])
            for own in ((draw < 0.25) & (y == label) for label in (0, 1))
        ]

    def array(self, rows: pd.DataFrame) -> np.ndarray:
        codes = {name: levels.get_indexer(rows[name]) for name, levels in self.levels.items()}
        return rows[self.columns].assign(**codes).to_numpy()

    def sets(self, x: np.ndarray, classes: int = 2) -> list[np.ndarray]:
        return [each.predict_set(x)[1][:, label, 0] for label, each in enumerate(self.by_class[:classes])]


def race(shape: str, folder: Path) -> None:
    path, rival = folder / f"{shape}-model", Rival(pd.read_parquet(generate(folder, shape, ROWS)))
    predictor, rows = Predictor.load(path), pd.read_parquet(generate(folder, shape, MILLION, 2))
    x, requests = rival.array(rows), rows[:REQUESTS].to_dict("records")
    answers, theirs = predictor.predict(rows), rival.sets(x)
    covered = (answers.ambiguous | (answers.prediction == rows.y)).groupby(rows.y).mean()
    their_coverage = [theirs[label][rows.y == label].mean() for label in (0, 1)]
    ambiguity = [
        f"{(theirs[0] & theirs[1]).mean():.4f} ({their_coverage[0]:.3f}, {their_coverage[1]:.3f})",
        f"{answers.ambiguous.mean():.4f} ({covered[0]:.3f}, {covered[1]:.3f})",
    ]
    # The rival is given ready arrays, and is timed for one class's calibration alone, which is half of its work.
    for work, count, their_way, our_way in (
        (
            "one row, ms",
            REQUESTS / 1000,
            lambda: [rival.sets(row[None], 1) for row in x[:REQUESTS]],
            lambda: list(map(predictor.predict, requests)),
        ),
        ("a million rows, s", 1, lambda: rival.sets(x, 1), lambda: predictor.predict(rows)),
    ):
        their_time, our_time = (timed(way, 3)[0] / count for way in (their_way, our_way))
        show(f"{shape}: {work}", their_time, our_time, their_time / our_time, *ambiguity)
    start = timed(lambda: subprocess.run([sys.executable, "-c", LOAD, path], check=True), 3)[0]
    show(f"{shape}: start Python, import and load, s", "", start, "", "", "")


def main(folder: Path, shapes: list[str]) -> None:
    spark = session()
    for shape in shapes:
        model = ConfidenceClassifier(labelCol="y", idCol="id").fit(read(spark, generate(folder, shape, ROWS)))
        model.write().overwrite().save(str(folder / f"{shape}-model"))
    spark.stop()
    show("work", "LightGBM with MAPIE", "ours", "ratio", "its ambiguity (coverage)", "ours")
    for shape in shapes:
        race(shape, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["linear", "nonlinear", "interactions"])
