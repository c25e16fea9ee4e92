"""The scorers that a fit makes: weighted sums of terms."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from cwc_spark.fitted.derived import Derived, derive, derive_sql, needed
from cwc_spark.fitted.inputs import Batch, Input, SqlBatch
from cwc_spark.fitted.stacked import StackedTerms, stacked_derived
from cwc_spark.fitted.terms import Product, Term, added_sql, pairwise, pairwise_parts, select, sparse_entries
from cwc_spark.values.numbers import double

# exp() of more overflows, which some engines report as an error.
_LARGEST_EXPONENT = 700
_FEW_ROWS, _MANY_PRODUCTS = 200, 12
_TERMS_SET_ASIDE = 16


def sigmoid(margins: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(margins, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)))


@dataclass(frozen=True)
class WeightedTerms:
    """A logistic model. Its margin still orders rows where η rounds to 0 or 1."""

    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]
    intercept: float
    eta_shift: float = 0.0  # from the log-odds among the training rows to those in production
    kind: Literal["weighted_terms"] = "weighted_terms"
    derived: tuple[Derived, ...] = ()

    @classmethod
    def of(
        cls, inputs: Sequence[Input], terms: Sequence[Term], intercept: float, derived: Sequence[Derived] = ()
    ) -> "WeightedTerms":
        """A scorer that reads only the inputs that its terms use."""
        read, made = needed(inputs, derived, (name for term in terms for name in term.inputs))
        return cls(read, tuple(terms), float(intercept), derived=made)

    @cached_property
    def _stacked(self) -> StackedTerms | None:
        is_long = sum(isinstance(term, Product) for term in self.terms) >= _MANY_PRODUCTS
        return StackedTerms(self.terms, {source.name: source for source in self.inputs}) if is_long else None

    @cached_property
    def _stacked_derived(self) -> list[Derived]:
        return stacked_derived(self.derived)

    def margins(self, batch: Batch) -> np.ndarray:
        if not self.terms:
            return np.full(batch.size, self.intercept)
        batch = derive(batch, self._stacked_derived if batch.size <= _FEW_ROWS else self.derived)
        if batch.size <= _FEW_ROWS and self._stacked:
            return self._stacked.total(batch) + self.intercept
        return pairwise(self.terms, lambda term: term.values(batch), operator.add) + self.intercept

    def sql(self, batch: SqlBatch) -> str:
        if not self.terms:
            return double(self.intercept)
        batch = derive_sql(batch, self.derived)

        def total(terms: Sequence[Term]) -> str:
            return added_sql([term.sql(batch) for term in terms])

        if batch.set_aside is None:
            return f"{total(self.terms)} + {double(self.intercept)}"
        parts = [batch.set_aside(total(part)) for part in pairwise_parts(self.terms, _TERMS_SET_ASIDE)]
        return f"{added_sql(parts)} + {double(self.intercept)}"

    @property
    def sql_size(self) -> float:
        """The size of the margin's SQL, beyond one plain term for each input. Infinite if only NumPy should run it."""
        if self.derived or any(source.kind not in ("number", "category") for source in self.inputs):
            return np.inf
        factors = sum(len(term.factors) for term in self.terms if isinstance(term, Product))
        levels = sum(len(source.levels) - 1 for source in self.inputs if source.kind == "category")
        return factors + levels - sum(source.kind == "number" for source in self.inputs)

    def eta(self, margins: np.ndarray) -> np.ndarray:
        return sigmoid(margins + self.eta_shift)

    def eta_sql(self, margin: str) -> str:
        shifted = f"({margin} + {double(self.eta_shift)})" if self.eta_shift else margin
        return f"1 / (1 + EXP(-LEAST(GREATEST({shifted}, -{_LARGEST_EXPONENT}), {_LARGEST_EXPONENT})))"


@dataclass(frozen=True)
class ClassTerms:
    """A multinomial logistic model. Its margins are by [class, row], and their softmax is η.

    The order of summation is free, since thresholds for more than two classes have slack.
    """

    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]  # products first; their own weights are unused
    weights: tuple[tuple[float, ...], ...]  # by [class, column of the terms]
    intercepts: tuple[float, ...]
    kind: Literal["class_terms"] = "class_terms"
    derived: tuple[Derived, ...] = ()
    sql_size: ClassVar[float] = np.inf

    @classmethod
    def of(cls, batch: Batch, terms: Sequence[Term], weights: np.ndarray, intercepts: np.ndarray) -> "ClassTerms":
        """A scorer with only the columns that have a weight."""
        kept = np.abs(weights).max(axis=0) > 0
        chosen = select(terms, kept)
        read, made = needed(batch.inputs.values(), batch.derived, (name for term in chosen for name in term.inputs))
        by_class = tuple(map(tuple, weights[:, kept].tolist()))
        return cls(read, tuple(chosen), by_class, tuple(intercepts.tolist()), derived=made)

    @cached_property
    def matrix(self) -> np.ndarray:
        return np.array(self.weights).reshape(len(self.intercepts), -1)

    def margins(self, batch: Batch) -> np.ndarray:
        batch = derive(batch, self.derived)
        products = [term.column(batch) for term in self.terms if isinstance(term, Product)]
        margins = self.matrix[:, : len(products)] @ np.array(products, float).reshape(len(products), batch.size)
        rows, columns, values = sparse_entries(self.terms, batch)
        for of_class, weights in zip(margins, self.matrix, strict=True) if len(rows) else ():
            of_class += np.bincount(rows, weights[columns] * values, batch.size)
        return margins + np.array(self.intercepts)[:, None]

    def of_class(self, label: int) -> WeightedTerms:
        weights = self.matrix[label]
        terms = tuple(select(self.terms, weights != 0, weights))
        return WeightedTerms(self.inputs, terms, self.intercepts[label], derived=self.derived)

    def class_sql(self, batch: SqlBatch) -> list[str]:
        batch = derive_sql(batch, self.derived)
        return [self.of_class(label).sql(batch) for label in range(len(self.intercepts))]
