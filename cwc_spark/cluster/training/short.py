"""A short model: linear terms and rules, on as many rows as a measured learning curve asks for."""

import logging
from dataclasses import replace

import numpy as np

from cwc_spark.cluster.training.estimate import Estimate, tolerance
from cwc_spark.cluster.training.final import FinalFit
from cwc_spark.cluster.training.pilot import Pilot, Samples
from cwc_spark.cluster.training.rows import TrainingRows
from cwc_spark.fitted.options import Options
from cwc_spark.fitted.terms import Product, spans, sparse_entries, width
from cwc_spark.learning import diagnostics
from cwc_spark.learning.moments import Fit, is_plain
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.search import Choice, Search, penalty_at, pilot_fit
from cwc_spark.learning.validation import is_flat
from cwc_spark.learning.vocabulary import THIN_ROWS

log = logging.getLogger(__name__)
_ROWS_PER_TERM = 250  # where the curve starts, for a model that is too wide for the pilot
_GROWTH, _WILD_SPREAD = 4, 5
_CLUSTER_STRENGTHS = (3, 1.8, 1.1, 0.65, 0.4, 0.2, 0.1)


class WildValues(Exception):
    """Rows beyond the pilot hold values that swamp these inputs."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


def fit_short(search: Search, drawn: Pilot, samples: Samples) -> Estimate:
    options, pilot, choice = search.options, samples.pilot, search.choice()
    start, reached = pilot_fit(choice, pilot, options, tolerance(pilot.rows, choice.learned, options) / 4)
    # The pilot can neither screen nor tune for columns that it has hardly seen.
    is_thin = drawn.fresh is not None and (samples.small_levels_matter or _is_thin(choice, pilot))
    too_wide = choice.outgrew_pilot or (not reached and not choice.learned) or is_thin
    training, held = _first_rows(drawn, samples, options, _ROWS_PER_TERM * width(choice.terms) * too_wide)
    start, curve = start.moved(drawn.training.offset), [search.first_point] if search.is_validated else []
    while True:
        log.info("Fitting with MLlib on about %s rows", f"{len(held) if held else training.rows.sum():,.0f}")
        start = start.moved(-training.offset)
        guide = None if held or too_wide or choice.learned else _guide(drawn, samples, training)
        with FinalFit(choice.terms, choice.learned, training, pilot, start, held, guide) as final:
            rows = final.latest.rows
            included = final.first_columns(
                penalty_at(choice.strength, rows, options), start, tolerance(rows, True, options)
            )
            for term, span in spans(choice.terms) if too_wide else ():
                included[span] |= not (choice.learned and isinstance(term, Product))
            if too_wide and options.reg_param is None and len(curve) < 2:
                strength, start = _tune_with_mllib(final, choice, start, included, search, drawn)
                choice = replace(choice, strength=strength)
            penalty = penalty_at(choice.strength, rows, options)
            optimum = final.solve(penalty, start, included, tolerance(rows, choice.learned, options))
        if not held:
            _check_spreads(choice, pilot, final.latest.spread)
        rows, start = final.latest.rows, optimum.fit.moved(training.offset)
        if training.complete or not curve:
            break
        checked = search.folds[0].held_out
        margins = start.moved(_shift(drawn, pilot, checked)).margins(checked.batch, choice.terms)
        curve.append((rows, float(checked.losses(margins).mean())))
        if is_flat(curve, training.available):
            break
        training, held = training.at_most(_GROWTH * rows.sum()), None
    return Estimate(
        scorer=start.scorer(pilot.batch, choice.terms),
        rows=rows,
        complete=training.complete,
        beyond_pilot=None if held else replace(training, starts=0.0, shares=training.shares + drawn.training.shares),
        reg_param=penalty.strength,
        learned_terms=choice.learned,
        iterations=optimum.iterations,
        kkt_violation=optimum.violation,
        main_terms=diagnostics.main_terms(choice.terms, start.weights, final.latest.spread),
        curve=curve if len(curve) > 1 else (),
    )


def _first_rows(drawn: Pilot, samples: Samples, options: Options, wanted: int) -> tuple[TrainingRows, Sample | None]:
    """Those of MLlib's first fit, and the same as a sample if the driver holds them."""
    if drawn.fresh is None:
        return drawn.training, samples.pilot
    if options.train_on == "all" or samples.small_levels_matter:
        return drawn.fresh.at_most(np.inf), None
    return (
        (drawn.fresh.at_most(wanted), None) if wanted > 1.5 * drawn.fresh.rows.sum() else (drawn.fresh, samples.fresh)
    )


def _guide(drawn: Pilot, samples: Samples, training: TrainingRows) -> Sample | None:
    """The fresh sample, weighted to the mix of classes in `training`."""
    if not (drawn.fresh and samples.fresh):
        return None
    mix = training.shares * training.class_weights / (drawn.fresh.shares * drawn.fresh.class_weights)
    return replace(samples.fresh, weights=samples.fresh.weights * mix[samples.fresh.labels])


def _shift(drawn: Pilot, pilot: Sample, part: Sample) -> np.ndarray:
    """From margins on all rows to margins on a part of the pilot, which has another mix of classes."""
    return part.prior - pilot.prior - drawn.training.offset


def _check_spreads(choice: Choice, pilot: Sample, spreads: np.ndarray) -> None:
    plain = {term.inputs[0]: spreads[span.start] for term, span in spans(choice.terms) if is_plain(term)}
    if wild := [name for name, spread in plain.items() if spread > _WILD_SPREAD * pilot.batch.values[name].std() > 0]:
        raise WildValues(wild)


def _is_thin(choice: Choice, pilot: Sample) -> bool:
    """Whether much of the categories and sparse vectors lies in columns that the pilot saw only a few times."""
    counts = np.bincount(sparse_entries(choice.terms, pilot.batch).columns)
    return bool(counts[counts < THIN_ROWS].sum() > 0.1 * len(pilot))


def _tune_with_mllib(
    final: FinalFit, choice: Choice, start: Fit, included: np.ndarray, search: Search, drawn: Pilot
) -> tuple[float, Fit]:
    """Lower the penalty on the cluster, leaving out one fold, until that fold's pilot rows stop gaining."""
    fold = final.pilot.folds[0]
    held_out = final.pilot.where(final.pilot.folds == fold)
    shift = _shift(drawn, final.pilot, held_out) + final.training.offset
    fits, margins, losses = [], [], []
    for strength in _CLUSTER_STRENGTHS:
        log.info("Trying a penalty of %g standard errors with MLlib", strength)
        start, _ = final.run(
            penalty_at(strength, 0.75 * final.latest.rows, search.options), start, included, 1e-4, fold
        )
        fits.append(start)
        margins.append(start.moved(shift).margins(held_out.batch, choice.terms))
        losses.append(held_out.losses(margins[-1]))
        if len(losses) > 1 and losses[-1].mean() > 0.998 * losses[-2].mean():
            break
    best = search.judge.choose(margins, losses, held_out.labels)
    return _CLUSTER_STRENGTHS[best], fits[best]
