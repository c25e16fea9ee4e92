"""The final fit: MLlib on the columns that the pilot kept, until the optimality conditions hold for all."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from cwc_spark.cluster.calibration.split import FOLD
from cwc_spark.cluster.packing import Packing
from cwc_spark.cluster.platforms import cached, is_classic
from cwc_spark.cluster.tasks import fewer_tasks, partition_count
from cwc_spark.cluster.training.mllib import fit_mllib, sent_vector_frame, vector_frame
from cwc_spark.cluster.training.rows import TrainingRows, as_sample, columns_of
from cwc_spark.cluster.udfs import sum_batches
from cwc_spark.errors import ConvergenceError
from cwc_spark.fitted.derived import derive
from cwc_spark.fitted.terms import Product, Term, select, sparse_entries
from cwc_spark.learning.lasso import Lasso
from cwc_spark.learning.moments import Fit, Moments, Penalty, add_moments, penalty_scales, sample_moments, scaled
from cwc_spark.learning.sample import Sample

log = logging.getLogger(__name__)
MOST_SENT_CELLS = 5_000_000
_ATTEMPTS = 6
_NEARLY_ACTIVE = 0.9  # of the L1 penalty


@dataclass(frozen=True)
class Optimum:
    fit: Fit
    iterations: int
    violation: float


class FinalFit(ExitStack):
    """`terms` on `training`. If the driver holds those rows, as `held`, the checks need no pass over the table.

    With a `guide`, a sample of the rows, the first run's columns are chosen on it, which saves a pass.
    MLlib's vectors stay cached until the columns change or the `with` block ends.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        learned: bool,
        training: TrainingRows,
        pilot: Sample,
        start: Fit,
        held: Sample | None,
        guide: Sample | None = None,
    ) -> None:
        super().__init__()
        self._cached: tuple[np.ndarray, DataFrame] | None = None
        self.terms, self.training, self.pilot, self.held = terms, training, pilot, held
        self.learned, self._is_guessed = learned, guide is not None
        self.latest = replace(sample_moments(terms, guide, start), rows=training.rows) if guide else self.moments(start)

    @property
    def scales(self) -> np.ndarray:
        return penalty_scales(self.terms, self.latest.spread, self.learned)

    def moments(self, fit: Fit) -> Moments:
        if self.held:
            return sample_moments(self.terms, self.held, fit)
        terms, like, classes = self.terms, self.pilot.batch, self.pilot.classes
        packing, derived = Packing(columns_of(like), self.training.cells), like.derived
        scorer, class_weights = fit.scorer(like, terms), self.training.class_weights

        def add(totals: np.ndarray, rows: pd.DataFrame) -> None:
            batch = derive(packing.batch(rows), derived)
            add_moments(totals, terms, as_sample(batch, rows, class_weights), scorer.margins(batch))

        frame = self.training.frame.selectExpr(*packing.columns, *self.training.context)
        return Moments.of(sum_batches(frame, add, Moments.size(terms, classes)), terms, classes)

    def screened(self, penalty: Penalty, fit: Fit, moments: Moments) -> np.ndarray:
        """The columns that `fit` uses, or that press to be used."""
        pull = np.abs(np.atleast_2d(moments.gradient)).max(axis=0) / self.scales
        included = fit.used | (pull > _NEARLY_ACTIVE * penalty.strength * penalty.l1_ratio)
        included[pull.argmax()] = True  # MLlib needs one
        return included

    def first_columns(self, penalty: Penalty, start: Fit, tolerance: float) -> np.ndarray:
        """For MLlib's first run. On new rows many columns press at `start`, and few still do near the optimum."""
        if self.held and self.held is not self.pilot:
            near = Lasso(self.terms, self.held, self.learned).solve(penalty, start, 2 * tolerance, rough=True) or start
            return start.used | self.screened(penalty, near, self.moments(near))
        return self.screened(penalty, start, self.latest)

    def _vectors(self, included: np.ndarray) -> DataFrame:
        if self._cached and np.array_equal(self._cached[0], included):
            return self._cached[1]
        self.close()
        terms, scales, spark = select(self.terms, included), self.scales[included], self.training.every_row.sparkSession
        stored: float = sum(isinstance(term, Product) for term in terms)
        stored += len(sparse_entries(terms, self.pilot.batch).rows) / len(self.pilot)
        # Each iteration makes a task of each partition, and MLlib runs the plan of its input four times.
        partitions = partition_count(spark, self.latest.rows.sum() * (stored + 2))
        read = len({name for term in terms for name in term.inputs})
        if self.held and len(self.held) * read <= MOST_SENT_CELLS:
            vectors = sent_vector_frame(spark, partitions, self.held, terms, scales)
        else:
            frame = fewer_tasks(self.training.frame, self.training.available.sum() * (read + 2))
            vectors = vector_frame(frame, self.training, self.pilot.batch, terms, scales).repartition(
                partitions, "bucket"
            )
        self._cached = included, self.enter_context(cached(vectors))
        return self._cached[1]

    def run(
        self, penalty: Penalty, start: Fit, included: np.ndarray, precision: float, without_fold: int | None = None
    ) -> tuple[Fit, int]:
        """One run of MLlib on the included columns, and its iterations."""
        included = included & np.isfinite(self.scales)
        vectors = self._vectors(included)
        if without_fold is not None:
            vectors = vectors.where(f"{FOLD} != {without_fold}")
        first = Fit(start.weights[..., included], start.intercept)
        fit, iterations = fit_mllib(
            vectors, self.scales[included], penalty, first, precision, standardise=self._is_guessed
        )
        weights = np.zeros(start.weights.shape)
        weights[..., included] = fit.weights
        return Fit(weights, fit.intercept), iterations

    def _violation(
        self, moments: Moments, penalty: Penalty, fit: Fit, among: np.ndarray | slice = slice(None)
    ) -> float:
        violations = penalty.violations(scaled(fit.weights, self.scales), moments.gradient / self.scales)
        return float(max(violations[..., among].max(), np.abs(moments.intercept_gradient).max()))

    def solve(self, penalty: Penalty, start: Fit, included: np.ndarray, tolerance: float) -> Optimum:
        """MLlib stops without saying why, so convergence is tested here, on dropped columns too."""
        fit, total, violation = start, 0, np.inf
        # MLlib stops once the gradient, or the relative change in loss, is under this. The second can stop it too
        # soon, which is found out cheaply only where the driver holds the rows.
        is_warm = is_classic(self.training.every_row.sparkSession)
        is_there = not self._is_guessed and self._violation(self.latest, penalty, start) <= tolerance
        precision = tolerance if is_warm and (is_there or self.held) else min(1e-6, max(tolerance**2 * 100, 1e-12))
        for _ in range(_ATTEMPTS):
            fit, iterations = self.run(penalty, fit, included, precision)
            total += iterations
            self.latest = moments = self.moments(fit)
            if self._is_guessed:  # the cached columns were scaled by the guide's spreads
                self._is_guessed, self._cached = False, None
            violation = self._violation(moments, penalty, fit)
            log.debug(
                "MLlib: %d columns, %d iterations, violation %.2g of %.2g",
                included.sum(),
                iterations,
                violation,
                tolerance,
            )
            if violation <= tolerance:
                return Optimum(fit, total, float(violation))
            if self._violation(moments, penalty, fit, included) > tolerance:
                precision /= 1000
            included = included | self.screened(penalty, fit, moments)
        raise ConvergenceError(
            f"MLlib did not converge in {total:,} iterations: the gradient is {violation:.2g}, and {tolerance:.2g} is "
            "needed. Raise --reg-param, or drop columns that nearly repeat each other."
        )
