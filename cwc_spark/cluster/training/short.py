"""A short model: linear terms and rules, on as many rows as a measured learning curve asks for."""

import logging
from dataclasses import replace

import numpy as np

from cwc_spark.cluster.training.estimate import Estimate, tolerance
from cwc_spark.cluster.training.final import FinalFit
from cwc_spark.cluster.training.pilot import Pilot, Samples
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
    training, held = (drawn.fresh, samples.fresh) if drawn.fresh else (drawn.training, pilot)
    if drawn.fresh and (options.train_on == "all" or samples.small_levels_matter):
        training, held = training.at_most(np.inf), None
    elif drawn.fresh and too_wide and _ROWS_PER_TERM * width(choice.terms) > 1.5 * training.rows.sum():
        training, held = training.at_most(_ROWS_PER_TERM * width(choice.terms)), None
    start, curve = start.moved(drawn.training.offset), [search.first_point] if search.is_validated else []
    while True:
        log.info("Fitting with MLlib on about %s rows", f"{len(held) if held else training.rows.sum():,.0f}")
        start = start.moved(-training.offset)
        guide = None
        if drawn.fresh and samples.fresh and not (held or too_wide or choice.learned):
            mix = training.shares * training.class_weights / (drawn.fresh.shares * drawn.fresh.class_weights)
            guide = replace(samples.fresh, weights=samples.fresh.weights * mix[samples.fresh.labels])
        with FinalFit(choice.terms, choice.learned, training, pilot, start, held, guide) as final:
            rows = final.latest.rows
            included = final.first_columns(
                penalty_at(choice.strength, rows, options), start, tolerance(rows, True, options)
            )
            for term, span in spans(choice.terms) if too_wide else ():
                included[span] |= not (choice.learned and isinstance(term, Product))
            if too_wide and options.reg_param is None and len(curve) < 2:
                strength, start = _tune_with_mllib(final, choice, start, included, search, drawn.training.offset)
                choice = replace(choice, strength=strength)
            penalty = penalty_at(choice.strength, rows, options)
            optimum = final.solve(penalty, start, included, tolerance(rows, choice.learned, options))
        if not held:
            _check_spreads(choice, pilot, final.latest.spread)
        rows, start = final.latest.rows, optimum.fit.moved(training.offset)
        if training.complete or not curve:
            break
        checked = search.folds[0].held_out
        margins = start.moved(checked.prior - pilot.prior - drawn.training.offset).margins(checked.batch, choice.terms)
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


def _check_spreads(choice: Choice, pilot: Sample, spreads: np.ndarray) -> None:
    plain = {term.inputs[0]: spreads[span.start] for term, span in spans(choice.terms) if is_plain(term)}
    if wild := [name for name, spread in plain.items() if spread > _WILD_SPREAD * pilot.batch.values[name].std() > 0]:
        raise WildValues(wild)


def _is_thin(choice: Choice, pilot: Sample) -> bool:
    """Whether much of the categories and sparse vectors lies in columns that the pilot saw only a few times."""
    counts = np.bincount(sparse_entries(choice.terms, pilot.batch).columns)
    return bool(counts[counts < THIN_ROWS].sum() > 0.1 * len(pilot))


def _tune_with_mllib(
    final: FinalFit, choice: Choice, start: Fit, included: np.ndarray, search: Search, pilot_offset: np.ndarray
) -> tuple[float, Fit]:
    """Lower the penalty on the cluster, leaving out one fold, until that fold's pilot rows stop gaining."""
    fold = final.pilot.folds[0]
    held_out = final.pilot.where(final.pilot.folds == fold)
    shift = held_out.prior - final.pilot.prior - pilot_offset + final.training.offset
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
