"""A boosted model: its members grow on the driver, and MLlib weighs them on rows that they never saw."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cwc_spark.cluster.calibration.split import FOLD, FOLDS, PICK
from cwc_spark.cluster.labelled import ID
from cwc_spark.cluster.sql import uniform
from cwc_spark.cluster.training.estimate import Estimate, tolerance
from cwc_spark.cluster.training.final import MOST_SENT_CELLS, FinalFit
from cwc_spark.cluster.training.pilot import Pilot
from cwc_spark.cluster.training.rows import TrainingRows, columns_of, decoded
from cwc_spark.fitted.derived import derive
from cwc_spark.fitted.inputs import Batch
from cwc_spark.fitted.options import Options
from cwc_spark.learning.blend import Member, Weighing
from cwc_spark.learning.blocks import boost_in_blocks
from cwc_spark.learning.boosting import boost, cross_fit
from cwc_spark.learning.lasso import Lasso
from cwc_spark.learning.sample import Sample, scarce_rows
from cwc_spark.learning.search import Search, penalty_at, pilot_fit
from cwc_spark.values.numbers import double

log = logging.getLogger(__name__)
BLOCK_ROWS, BLOCK_CELLS = 1_000_000, 40_000_000
_HELD_OUT_SHARE, _HELD_OUT_ROWS, _HELD_OUT_SCARCE_ROWS = 0.08, 100_000, 3000
_STRENGTH = 1.5


def fit_across_folds(search: Search, drawn: Pilot) -> Estimate | None:
    """None where the short model is as good."""
    log.info("Trying boosted trees")
    if (found := cross_fit(search)) is None:
        return None
    (weighing, rounds), pilot, choice = found, search.pilot, search.choice()
    short = pilot_fit(choice, pilot, search.options, tolerance(pilot.rows, True, search.options), roughly=True)[0]
    members = [Member(choice.terms, short), *boost(pilot, search.options.seed, rounds)[0].values()]
    return _weighed(members, weighing, pilot.batch, drawn.training, pilot.rows, search.options)


def fit_in_blocks(every_row: TrainingRows, like: Batch, cells_per_row: float, options: Options) -> Estimate:
    available, columns = every_row.available, columns_of(like)
    share = max(min(_HELD_OUT_SHARE, _HELD_OUT_ROWS / available.sum()), _HELD_OUT_SCARCE_ROWS / scarce_rows(available))
    share = min(share, 1 / FOLDS)
    unit = f"COALESCE({ID}, XXHASH64({PICK}))" if ID in every_row.every_row.columns else PICK
    is_held_out = f"({FOLD} = 0 AND {uniform(unit, '1')} < {double(FOLDS * share)})"
    most = min(BLOCK_ROWS, BLOCK_CELLS / (cells_per_row + 3 * len(available)))
    checking = replace(every_row, available=available * share).at_most(min(_HELD_OUT_ROWS, most / 4))
    first = replace(every_row, available=available * (1 - share)).at_most(most)
    blocks = int(np.ceil(1 / first.shares.min() - 0.2))  # a last sliver is not worth a pass

    def condition(number: int) -> str:
        return f"(NOT {is_held_out} AND {first.following(number).condition})"

    log.info("Drawing about %s rows", f"{first.rows.sum():,.0f}")
    fetched = every_row.fetch(columns, [condition(0), f"({is_held_out} AND {checking.condition})"])
    held_out = decoded(fetched.pop(), like, checking)

    def draw(number: int) -> Sample:
        return decoded((fetched or every_row.fetch(columns, [condition(number)])).pop(), like, first)

    members, curve = boost_in_blocks(draw, blocks, held_out, options.seed, options.train_on == "all")
    weighing = Weighing([member.margins(held_out.batch) for member in members], held_out, usual=1.0)
    rows = np.minimum(curve[-1][0] + held_out.rows, np.ceil(available))
    estimate = _weighed(members, weighing, like, checking, rows, options)
    return replace(estimate, complete=len(curve) == blocks, beyond_pilot=every_row, curve=curve if blocks > 1 else ())


def _weighed(
    members: Sequence[Member], weighing: Weighing, like: Batch, drawn: TrainingRows, rows: np.ndarray, options: Options
) -> Estimate:
    """`weighing` has the mix of classes of `drawn`."""
    log.info("Weighing the trees with MLlib")
    sample = weighing.sample.where(np.arange(len(weighing.sample)) < MOST_SENT_CELLS // len(weighing.terms))
    # Each class has a weight on every other, and the largest of that many chance gradients must not get through.
    strength = _STRENGTH if sample.classes == 2 else np.sqrt(np.log(sample.classes) * 4 / 3)
    penalty, start = penalty_at(strength, sample.rows, options), weighing.start
    most = tolerance(sample.rows, True, options)
    if sample.classes > 2:  # with a weight for each pair of classes, MLlib would take hundreds of passes from afar
        start = Lasso(weighing.terms, sample, False).solve(penalty, start, most / 4) or start
    with FinalFit(weighing.terms, False, drawn, sample, start, sample) as final:
        optimum = final.solve(penalty, start, np.ones(len(weighing.terms), bool), most)
    whole = weighing.whole(members, optimum.fit.moved(drawn.offset))
    return Estimate(
        scorer=whole.fit.scorer(derive(like.take(slice(0, 1)), whole.derived), whole.terms),
        rows=rows,
        complete=drawn.complete,
        beyond_pilot=None,
        reg_param=penalty.strength,
        learned_terms=True,
        iterations=optimum.iterations,
        kkt_violation=optimum.violation,
    )
