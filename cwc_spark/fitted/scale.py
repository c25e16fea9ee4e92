"""From a scorer's margins to the score that each class is ranked on. Margins are by row, or by [class, row]."""

from dataclasses import dataclass

import numpy as np

from cwc_spark.fitted.terms import added_sql
from cwc_spark.fitted.weighted import sigmoid
from cwc_spark.stats import sets
from cwc_spark.values.numbers import double

# Engines differ in the last bits of exp and log, and in the order of a matrix product.
_SLACK = 1e-8
_LEAST_EXPONENT = -700


@dataclass(frozen=True)
class Scale:
    many: bool = False  # classes
    ready: bool = False  # the margins are probabilities already, and not log-odds
    by_amount: bool = False  # class 1 is ranked on its expected loss, η × amount
    even: float = 0.0  # with an amount: the margin above which class 1 is the likelier

    @property
    def has_one_axis(self) -> bool:
        """Whether one number decides the whole set, so that histograms of it tell all."""
        return not (self.many or self.by_amount)

    def scores(self, margins: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
        if self.many:
            return margins if self.ready else _log_odds(margins)
        if self.by_amount:
            return np.array([-margins, (margins.clip(0, 1) if self.ready else sigmoid(margins - self.even)) * amounts])
        return sets.class_scores(margins)

    def scores_sql(self, margin: str, amount: str) -> list[str]:
        """For two classes."""
        first, second = sets.class_scores_sql(margin)
        if not self.by_amount:
            return [first, second]
        low, high = (0, 1) if self.ready else (_LEAST_EXPONENT, -_LEAST_EXPONENT)
        margin = margin if self.ready else f"({margin} - {double(self.even)})"
        kept = f"CASE WHEN {margin} < {low} THEN {low} WHEN {margin} > {high} THEN {high} ELSE {margin} END"
        return [first, f"({kept}) * {amount}" if self.ready else f"1 / (1 + EXP(-({kept}))) * {amount}"]

    def slack(self, scores: np.ndarray) -> np.ndarray:
        """How far each score of [class, ...] may be off, when it is worked out again."""
        if self.many and not self.ready:
            return _SLACK * np.maximum(np.abs(scores), 1)
        slack = np.zeros_like(scores)
        if self.by_amount:
            slack[1] = _SLACK * scores[1]
        return slack

    @property
    def tie(self) -> float:
        """Margins of many classes that differ by less are equal, and the first class wins in every engine."""
        return 0.0 if self.ready else _SLACK

    def likeliest(self, margins: np.ndarray) -> np.ndarray:
        if self.many:
            return (margins >= margins.max(axis=0) - self.tie).argmax(axis=0)
        return (margins > self.even).astype(np.intp)

    def chances(self, margins: np.ndarray) -> np.ndarray:
        """η of many classes."""
        if self.ready:
            return margins
        odds = _odds(margins - margins.max(axis=0))
        return np.divide(odds, odds.sum(axis=0), out=odds)


def _odds(below_top: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(below_top, _LEAST_EXPONENT))


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Each class against the rest. The likeliest's rest is summed apart, since 1 − η would round to 0."""
    scores = logits - logits.max(axis=0)
    is_top, odds = scores == 0, _odds(scores)
    np.putmask(odds, is_top, 0)
    rest = odds.sum(axis=0) + (is_top.sum(axis=0) - 1)
    others = np.subtract(rest + 1, odds, out=odds)
    np.copyto(others, rest, where=is_top)
    return np.subtract(scores, np.log(others, out=others), out=scores)


def log_odds_stages(logits: list[str], top: str) -> tuple[list[dict[str, str]], list[str], list[str]]:
    """`_log_odds` in SQL: the stages of an export that it needs, and then each class's score and η."""
    odds = [f"cwc_odds_{label}" for label in range(len(logits))]
    pairs = list(zip(logits, odds, strict=True))
    below = added_sql([f"CASE WHEN {logit} < {top} THEN {own} ELSE 0 END" for logit, own in pairs])
    ties = added_sql([f"CASE WHEN {logit} < {top} THEN 0 ELSE 1 END" for logit in logits])
    stages = [
        {own: f"EXP(GREATEST({logit} - {top}, {double(_LEAST_EXPONENT)}))" for logit, own in pairs},
        {"cwc_rest": f"{below} + ({ties} - 1)"},
    ]
    scores = [
        f"CASE WHEN {logit} < {top} THEN {logit} - {top} - LN(cwc_rest + 1 - {own}) ELSE -LN(cwc_rest) END"
        for logit, own in pairs
    ]
    return stages, scores, [f"{own} / (cwc_rest + 1)" for own in odds]
