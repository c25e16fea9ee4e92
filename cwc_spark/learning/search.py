"""Choosing the terms and the penalty on the pilot, by cross-validation. Linear terms win ties."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cwc_spark.fitted.options import Options
from cwc_spark.fitted.terms import Product, Term, select, spans
from cwc_spark.learning.candidates import Trees, linear_terms
from cwc_spark.learning.lasso import MOST_ACTIVE, Lasso
from cwc_spark.learning.loss import losses_and_residuals
from cwc_spark.learning.moments import Fit, Penalty, penalty_scales, sample_moments
from cwc_spark.learning.rates import telling_pairs
from cwc_spark.learning.sample import Sample, scarce_rows, standard_error
from cwc_spark.learning.validation import Judge, is_real_gain

# A penalty's strength is in standard errors of the gradient, so one found on some rows carries over to more.
LINEAR_STRENGTHS = (16, 8, 5.6, 4, 2.8, 2, 1.4, 1, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03)
_LEARNED_STRENGTHS = (8, 4, 2.8, 2, 1.4, 1, 0.7, 0.5, 0.35, 0.25)
_TUNING_ROWS, _TRIAL_CELLS = 24_000, 6_000_000
_VALIDATION_ROWS, _VALIDATION_ROWS_PER_CLASS = 6000, 1000
_LEAST_FOLD_ROWS_PER_CLASS = 2
_FALLBACK_STRENGTH = 2.0  # with too few rows to validate


@dataclass(frozen=True)
class Choice:
    terms: list[Term]
    learned: bool
    strength: float
    start: Fit | None = None
    outgrew_pilot: bool = False  # the best model may have more columns than the driver can fit


def penalty_at(strength: float, rows: np.ndarray, options: Options) -> Penalty:
    if options.reg_param is not None:
        return Penalty(options.reg_param, options.elastic_net)
    return Penalty(strength * standard_error(rows) / max(options.elastic_net, 0.1), options.elastic_net)


def descend(lasso: Lasso, strengths: Sequence[float], rows: np.ndarray, options: Options) -> Iterator[Fit]:
    """Rough fits at falling penalties, each starting from the last, until one has too many columns."""
    fit: Fit | None = lasso.empty_fit()
    for strength in strengths:
        assert fit is not None
        fit = lasso.solve(penalty_at(strength, rows, options), fit, 0.15 * strength * standard_error(rows), rough=True)
        if fit is None:
            return
        yield fit


@dataclass
class _Path:
    """Fits of one list of terms at falling penalties, with their losses on a fold's held-out rows."""

    terms: list[Term]
    fits: list[Fit] = field(default_factory=list)
    losses: list[np.ndarray] = field(default_factory=list)
    outgrew: bool = False

    @property
    def best(self) -> int:
        return int(np.argmin([losses.mean() for losses in self.losses]))


class Fold:
    def __init__(self, training: Sample, held_out: Sample, options: Options) -> None:
        self.training, self.all_held_out, self.options = training, held_out, options
        self.held_out, self.tuning = held_out.at_most(_TUNING_ROWS), training.at_most(_TUNING_ROWS)

    def margins(self, terms: list[Term], fit: Fit, of: Sample) -> np.ndarray:
        """Tuning rows hold more of the rare class, which moves the intercept alone."""
        return fit.moved(of.prior - self.tuning.prior).margins(of.batch, terms)

    def path(self, terms: list[Term], learned: bool, strengths: Sequence[float], patient: bool) -> _Path:
        path, idle, least = _Path(terms), 0, np.inf
        for fit in descend(Lasso(terms, self.tuning, learned), strengths, self.tuning.rows, self.options):
            path.fits.append(fit)
            path.losses.append(self.held_out.losses(self.margins(terms, fit, self.held_out)))
            loss = path.losses[-1].mean()
            idle = idle + 1 if loss > least * 0.999 and fit.weights.any() else 0
            least = min(least, loss)
            if idle == 2 and not patient:
                return path
        path.outgrew = len(path.fits) < len(strengths)
        return path

    def trees(self, linear: _Path, rows: Sample) -> Trees:
        return Trees(rows, self.margins(linear.terms, linear.fits[linear.best], rows), self.options.seed)


def _folds(pilot: Sample, options: Options) -> list[Fold]:
    """As many folds as it takes to validate on enough rows."""
    folds, validated = [], np.zeros(pilot.classes)
    for number in np.unique(pilot.folds):
        training, held_out = pilot.where(pilot.folds != number), pilot.where(pilot.folds == number)
        if min(scarce_rows(training.rows), scarce_rows(held_out.rows)) >= _LEAST_FOLD_ROWS_PER_CLASS:
            folds.append(Fold(training, held_out, options))
            validated += held_out.rows
        if (
            validated.sum() >= _VALIDATION_ROWS / min(pilot.classes - 1, 3)
            and scarce_rows(validated) >= _VALIDATION_ROWS_PER_CLASS
        ):
            break
    return folds


class _Candidate(NamedTuple):
    """One strength of one list of terms, in every fold."""

    paths: list[_Path]
    step: int
    learned: bool

    @property
    def losses(self) -> np.ndarray:
        return np.concatenate([path.losses[self.step] for path in self.paths])

    def margins(self, folds: list[Fold], rows: Iterable[Sample]) -> np.ndarray:
        of_folds = zip(folds, self.paths, rows, strict=True)
        return np.concatenate(
            [fold.margins(path.terms, path.fits[self.step], own) for fold, path, own in of_folds], axis=-1
        )


class Search:
    """Starts with the linear terms, and adds rules when asked."""

    def __init__(self, pilot: Sample, options: Options, judge: Judge, must_validate: bool = False) -> None:
        self.pilot, self.options, self.judge = pilot, options, judge
        self.linear = linear_terms(pilot.batch, pilot.classes)
        nothing_to_choose = options.reg_param is not None and options.terms == "linear" and not must_validate
        self.folds = [] if nothing_to_choose or not self.linear else _folds(pilot, options)
        self._candidates: list[_Candidate] = []
        self._plain = self._follow((self.linear for _ in self.folds), False)

    def _strengths(self, learned: bool) -> Sequence[float]:
        return (1.0,) if self.options.reg_param is not None else _LEARNED_STRENGTHS if learned else LINEAR_STRENGTHS

    def _follow(self, terms: Iterator[list[Term]], learned: bool) -> list[_Path]:
        """The first fold finds how far down the penalties are worth following, and the others go as far."""
        paths: list[_Path] = []
        for fold, of_fold in zip(self.folds, terms, strict=True):
            strengths = self._strengths(learned)[: len(paths[0].fits) if paths else None]
            paths.append(fold.path(of_fold, learned, strengths, bool(paths)))
        steps = min((len(path.fits) for path in paths), default=0)
        self._candidates += (_Candidate(paths, step, learned) for step in range(steps))
        vars(self).pop("_winner", None)
        return paths

    @property
    def is_validated(self) -> bool:
        return bool(self._candidates)

    def trees_help(self) -> bool:
        """A quick trial, so that linear data never pays for the search of learned terms."""
        if not self.is_validated:
            return False
        rows, gains = _TRIAL_CELLS // len(self.pilot.batch.inputs), []
        for fold, path in zip(self.folds, self._plain, strict=True):
            margins = fold.margins(path.terms, path.fits[path.best], fold.held_out)
            gains.append(fold.trees(path, fold.tuning.at_most(rows)).trial_gains(fold.held_out, margins))
        return is_real_gain(
            np.concatenate(gains, axis=1), np.mean([path.losses[path.best].mean() for path in self._plain])
        )

    def categories_interact(self) -> bool:
        """Whether pairs of levels explain what the linear terms leave. A few trees on a few rows cannot see that."""
        if not self.is_validated:
            return False
        fold, path = self.folds[0], self._plain[0]
        margins = fold.margins(path.terms, path.fits[path.best], fold.tuning)
        return bool(telling_pairs(fold.tuning, losses_and_residuals(margins, fold.tuning.labels)[1], {}))

    def add_rules(self) -> None:
        self._follow(
            (fold.trees(path, fold.training).propose() for fold, path in zip(self.folds, self._plain, strict=True)),
            True,
        )

    @cached_property
    def _winner(self) -> _Candidate:
        held_out = [fold.held_out for fold in self.folds]
        margins = (each.margins(self.folds, held_out) for each in self._candidates)
        labels = np.concatenate([rows.labels for rows in held_out])
        return self._candidates[self.judge.choose(margins, [each.losses for each in self._candidates], labels)]

    def held_out_margins(self) -> np.ndarray:
        """The winner's, on each fold's `all_held_out`."""
        return self._winner.margins(self.folds, (fold.all_held_out for fold in self.folds))

    @property
    def first_point(self) -> tuple[np.ndarray, float]:
        """Of a learning curve: the winner's rows by class, and its loss on the first fold's `held_out`."""
        return self.folds[0].tuning.rows, float(self._winner.paths[0].losses[self._winner.step].mean())

    def choice(self) -> Choice:
        if not self.is_validated:
            return Choice(
                self.linear, False, LINEAR_STRENGTHS[0] if self.folds else _FALLBACK_STRENGTH, None, bool(self.folds)
            )
        (paths, step, learned), fold, pilot = self._winner, self.folds[0], self.pilot
        start = paths[0].fits[step].moved(pilot.prior - fold.tuning.prior)
        choice = Choice(paths[0].terms, learned, self._strengths(learned)[step], start)
        if not learned:
            return replace(choice, outgrew_pilot=any(path.outgrew and len(path.fits) == step + 1 for path in paths))
        if len(pilot) > 1.5 * _TUNING_ROWS:
            return _shortlist(choice, pilot)
        return Choice(fold.trees(self._plain[0], pilot).propose(), True, choice.strength)


def _shortlist(choice: Choice, pilot: Sample) -> Choice:
    """Keep the proposals that the whole pilot has most use for, so that their columns fit in memory."""
    assert choice.start is not None
    moments = sample_moments(choice.terms, pilot, choice.start)
    pull = np.abs(np.atleast_2d(moments.gradient)).max(axis=0) / penalty_scales(choice.terms, moments.spread, True)
    pull[choice.start.used] = np.inf
    kept = np.zeros(len(pull), bool)
    kept[np.argsort(-pull, kind="stable")[:MOST_ACTIVE]] = True
    for term, span in spans(choice.terms):
        kept[span] |= not isinstance(term, Product)
    start = Fit(choice.start.weights[..., kept], choice.start.intercept)
    return Choice(select(choice.terms, kept), True, choice.strength, start)


def pilot_fit(
    choice: Choice, pilot: Sample, options: Options, tolerance: float, roughly: bool = False
) -> tuple[Fit, bool]:
    """The chosen model on the whole pilot, and whether the driver could reach it."""
    lasso = Lasso(choice.terms, pilot, choice.learned)
    rough = choice.start
    if rough is None:
        strengths = [4 * choice.strength, 2 * choice.strength] if options.reg_param is None else []
        rough = [lasso.empty_fit(), *descend(lasso, strengths, pilot.rows, options)][-1]
    fit = lasso.solve(penalty_at(choice.strength, pilot.rows, options), rough, tolerance, roughly)
    return (rough, False) if fit is None else (fit, True)
