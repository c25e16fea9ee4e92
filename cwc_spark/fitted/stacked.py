"""A sum of many terms on a few rows, where the calls to NumPy cost more than the arithmetic.

Factors of one kind are worked out together, by giving one factor a column of parameters. The doubles are the same.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import groupby
from typing import Any

import numpy as np

from cwc_spark.fitted.derived import Derived, Scaled
from cwc_spark.fitted.factors import Factor, OneOf
from cwc_spark.fitted.inputs import Batch, Input
from cwc_spark.fitted.terms import Product, Term, pairwise


class StackedTerms:
    def __init__(self, terms: Sequence[Term], inputs: Mapping[str, Input]) -> None:
        products = {place: term for place, term in enumerate(terms) if isinstance(term, Product)}
        kinds = defaultdict[Any, list[Factor]](list)
        for factor in dict.fromkeys(factor for term in products.values() for factor in term.factors):
            kinds[factor.input if isinstance(factor, OneOf) else (factor.kind, getattr(factor, "above", None))].append(
                factor
            )
        self.numbers = list(
            dict.fromkeys(each.input for kind in kinds if isinstance(kind, tuple) for each in kinds[kind])
        )
        self.on_numbers = [self._as_one(alike) for kind, alike in kinds.items() if isinstance(kind, tuple)]
        self.on_levels = {kind: _by_code(alike, inputs[kind]) for kind, alike in kinds.items() if isinstance(kind, str)}
        in_order = sorted(kinds, key=lambda kind: isinstance(kind, str))
        rows = {factor: row for row, factor in enumerate((each for kind in in_order for each in kinds[kind]), 1)}
        # Row 0 is all ones, and pads the shorter products.
        self.factors = np.zeros((max(len(term.factors) for term in products.values()), len(products)), np.intp)
        for column, term in enumerate(products.values()):
            self.factors[: len(term.factors), column] = [rows[factor] for factor in term.factors]
        self.products, self.weights = np.array(list(products)), np.array([[term.weight] for term in products.values()])
        self.others = {place: term for place, term in enumerate(terms) if place not in products}
        self.additions, self.nodes = _additions(len(terms)), 2 * len(terms) - 1

    def _as_one(self, alike: list[Factor]) -> tuple[Factor, np.ndarray]:
        return _with_columns(alike), np.array([self.numbers.index(each.input) for each in alike])

    def total(self, batch: Batch) -> np.ndarray:
        values, missing = (np.array([of[name] for name in self.numbers]) for of in (batch.values, batch.missing))
        parts = [np.ones((1, batch.size))]
        parts += (
            factor.values(Batch(0, {}, {"": values[rows]}, {"": missing[rows]})) for factor, rows in self.on_numbers
        )
        parts += (table.take(batch.values[name], axis=1, mode="clip") for name, table in self.on_levels.items())
        sums = np.empty((self.nodes, batch.size))
        sums[self.products] = np.multiply.reduce(np.concatenate(parts).take(self.factors, axis=0)) * self.weights
        for place, term in self.others.items():
            sums[place] = term.values(batch)
        for target, left, right in self.additions:
            sums[target] = sums.take(left, axis=0) + sums.take(right, axis=0)
        return sums[-1]


class _StackedScaled:
    def __init__(self, alike: list[Scaled]) -> None:
        self.inputs, self.outputs = [each.input for each in alike], [each.outputs[0] for each in alike]
        self._as_one = _with_columns(alike)

    def values(self, batch: Batch) -> np.ndarray:
        return self._as_one.values(Batch(0, {}, {"": np.array([batch.values[name] for name in self.inputs])}, {}))[0]


def stacked_derived(derived: Sequence[Derived]) -> list[Any]:
    runs = groupby(derived, lambda each: isinstance(each, Scaled))
    return [each for is_scaled, run in runs for each in ([_StackedScaled(list(run))] if is_scaled else run)]  # type: ignore[arg-type]


def _with_columns(alike: Sequence[Any]) -> Any:
    """One that does the work of all, on an input without a name."""
    numeric = [each.name for each in fields(alike[0]) if each.type is float]
    return replace(
        alike[0], input="", **{name: np.array([[getattr(each, name)] for each in alike]) for name in numeric}
    )


def _by_code(factors: list[Any], source: Input) -> np.ndarray:
    """[factor, code], up to the first code past those that the factors name."""
    codes = np.arange(max(source.vocabulary.codes[level] for factor in factors for level in factor.levels) + 2)
    every_code = Batch(len(codes), {source.name: source}, {source.name: codes}, {})
    return np.array([factor.values(every_code) for factor in factors])


def _additions(terms: int) -> list[np.ndarray]:
    """The order of summation as rounds of (target, left, right), each of which needs only earlier rounds."""
    heights, rounds = [0] * terms, defaultdict[int, list[tuple[int, int, int]]](list)

    def add(left: int, right: int) -> int:
        heights.append(max(heights[left], heights[right]) + 1)
        rounds[heights[-1]].append((len(heights) - 1, left, right))
        return len(heights) - 1

    pairwise(range(terms), int, add)
    return [np.array(rounds[height]).T for height in sorted(rounds)]
