"""A boosted model is a blend of members. MLlib weighs them by their margins on rows that they were not grown on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from cwc_spark.fitted.derived import Derived, derive
from cwc_spark.fitted.factors import Value
from cwc_spark.fitted.inputs import Batch, Input
from cwc_spark.fitted.terms import Product, Term, spans
from cwc_spark.learning.loss import losses_and_residuals, shifted
from cwc_spark.learning.moments import Fit
from cwc_spark.learning.sample import Sample

_USUAL_SPREAD = 0.08


@dataclass(frozen=True)
class Member:
    terms: Sequence[Term]
    fit: Fit
    derived: Sequence[Derived] = ()

    @classmethod
    def of_outputs(cls, maker: Derived, outputs: Sequence[str], reads: Sequence[Derived]) -> "Member":
        """An output for each margin."""
        weights = np.eye(len(outputs)) if len(outputs) > 1 else np.ones(1)
        return cls([Product((Value(name),)) for name in outputs], Fit(weights, 0 * weights[0]), [*reads, maker])

    def margins(self, batch: Batch) -> np.ndarray:
        return self.fit.margins(derive(batch, self.derived), self.terms)


class Weighing:
    """Held-out margins as the columns of a regression.

    The members are first mixed, in shares that stay near the `usual` ones unless the rows say otherwise. Two classes
    have a column for the mix and one for each member's difference from it, so the L1 penalty keeps to the mix too.
    More classes have a column for each one's margin in the mix: a weight for each member too would be too many.
    """

    def __init__(self, margins: Sequence[np.ndarray], rows: Sample, usual: float) -> None:
        stacked = np.array(margins)
        if rows.classes > 2:
            stacked -= stacked.mean(axis=1, keepdims=True)
        self.shares, intercept = _shares(stacked, rows, usual)
        mix, is_used = np.tensordot(self.shares, stacked, 1), self.shares > 0
        self.mixed = shifted(mix, intercept)
        differences = np.eye(len(stacked))[is_used] - self.shares / (self.shares.sum() or 1)
        self._by_column = np.vstack([self.shares, *(differences if is_used.sum() > 1 else ())])
        columns = self._by_column @ stacked if rows.classes == 2 else mix
        inputs = [Input(f"margin {place}", "number", "number") for place in range(len(columns))]
        batch = Batch.of(inputs, [(column.astype(float), np.zeros(len(rows), bool)) for column in columns], len(rows))
        self.sample = Sample(batch, rows.labels, rows.weights, rows.folds, rows.classes)
        self.terms: list[Term] = [Product((Value(source.name),)) for source in inputs]
        self.start = Fit(np.eye(len(columns))[0] if rows.classes == 2 else np.eye(rows.classes), intercept)

    def whole(self, members: Sequence[Member], fit: Fit) -> Member:
        """One sum of terms, from the weights that `fit` gives this regression's columns."""
        if fit.weights.ndim == 2:
            # The L1 penalty takes a rare class's own margin from it, so the mix keeps half of the say.
            fit = Fit((fit.weights + self.start.weights) / 2, (fit.intercept + self.start.intercept) / 2)
        parts, intercept = [], fit.intercept
        for place, member in enumerate(members):
            if fit.weights.ndim == 1:
                share = fit.weights @ self._by_column[:, place]
                weights, own = share * member.fit.weights, share * member.fit.intercept
            else:
                mixing = self.shares[place] * (fit.weights - fit.weights.mean(axis=1, keepdims=True))
                weights, own = mixing @ member.fit.weights, mixing @ member.fit.intercept
            intercept = intercept + own
            parts += [(term, weights[..., span]) for term, span in spans(member.terms)]
        terms, weights = zip(*sorted(parts, key=lambda part: not isinstance(part[0], Product)), strict=True)
        derived = {each.outputs: each for member in members for each in member.derived}
        return Member(terms, Fit(np.concatenate(weights, axis=-1), intercept), list(derived.values()))


def _shares(margins: np.ndarray, rows: Sample, usual: float) -> tuple[np.ndarray, np.ndarray]:
    """One weight for each member, none below zero; and the intercept."""
    weights, members = rows.weights / rows.weights.mean(), len(margins)
    direction = rows.prior if rows.classes > 2 else np.float64(1)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = shifted(np.tensordot(point[:members], margins, 1), point[members] * direction)
        losses, residuals = losses_and_residuals(mixed, rows.labels)
        residuals = residuals * weights
        slopes = [*(margins.reshape(members, -1) @ residuals.ravel()), (residuals.sum(axis=-1) * direction).sum()]
        away = np.append(point[:members] - usual, 0) / _USUAL_SPREAD
        return losses @ weights + away @ away / 2, slopes + away / _USUAL_SPREAD

    start, bounds = np.append(np.full(members, usual), 0), [*[(0, 3)] * members, (-3, 3)]
    found = minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return found[:members], found[members] * direction
