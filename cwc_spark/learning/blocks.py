"""Boosting past what the driver can hold: each block grows on a fresh sample, until held-out rows stop gaining."""

import logging
from collections.abc import Callable

import numpy as np
from joblib import cpu_count

from cwc_spark.learning.blend import Member
from cwc_spark.learning.loss import shifted
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.smooth import Smooth
from cwc_spark.learning.trees import Tree, TreeColumns, grow, objective

log = logging.getLogger(__name__)
_TREES = {"num_leaves": 64, "max_depth": 16, "feature_fraction": 0.7, "lambda_l2": 10}
_FIRST_TREES, _LATER_TREES, _MOST_TREES, _TESTS = 1000, 200, 4000, 2500
_FLAT = 0.001  # of the loss, gained from one more block


def boost_in_blocks(
    draw: Callable[[int], Sample], blocks: int, held_out: Sample, seed: int, to_the_end: bool
) -> tuple[list[Member], list[tuple[np.ndarray, float]]]:
    """The smooth part and each block; and the learning curve, as rows by class and the loss on `held_out`."""
    block = draw(0)
    smooth, shift = Smooth(block), held_out.prior - block.prior
    settings = _TREES | objective(block.classes) | {"num_threads": cpu_count()}
    # More rows measure each step better, so it can be longer.
    settings["learning_rate"] = float(np.clip(0.1 * (len(block) / 200_000) ** 0.25, 0.07, 0.15))
    if block.classes > 2:
        settings |= {"learning_rate": 0.25, "max_delta_step": 3, "num_leaves": 32}
    groups: list[list[Tree]] = []
    curve: list[tuple[np.ndarray, float]] = []
    of_trees, margins = np.zeros(1), np.size(block.prior)

    def of_groups(some: list[list[Tree]], sample: Sample, for_training: bool) -> np.ndarray:
        batch = columns.training_batch(sample) if for_training else sample.batch
        return sum((member.margins(batch) for member in _members(columns, some, margins)), np.zeros(1))

    for number in range(blocks):
        log.info("Learning from block %d of at most %d", number + 1, blocks)
        if number:
            del block  # so that two are never held
            block = draw(number)
        offset = of_groups(groups, block, True) if number else np.zeros(1)
        start = smooth.learn(block, offset) + offset
        if not number:
            columns = TreeColumns(block, start, _TESTS)
        additive = shifted(smooth.margins(held_out.batch), shift)
        rounds = min(_LATER_TREES if number else _FIRST_TREES, _MOST_TREES - sum(map(len, groups))) // min(margins, 8)
        if columns.columns and rounds > 0:
            rows, checked = columns.dataset(block, start, True), columns.dataset(held_out, additive + of_trees, False)
            groups += grow(settings | {"seed": (seed + number) % 2**30}, rows, rounds, checked, patience=20)
            of_trees = of_trees + of_groups(groups[-margins:], held_out, False)
        curve.append((block.rows + (curve[-1][0] if curve else 0), float(held_out.losses(additive + of_trees).mean())))
        if number and not to_the_end and curve[-1][1] > (1 - _FLAT) * curve[-2][1]:
            break
    return [Member(smooth.terms, smooth.fit.moved(shift), smooth.derived), *_members(columns, groups, margins)], curve


def _members(columns: TreeColumns, groups: list[list[Tree]], margins: int) -> list[Member]:
    if not any(groups):
        return []
    forest = columns.forest(groups, "trees")
    return [
        Member.of_outputs(forest, forest.outputs[at : at + margins], columns.derived)
        for at in range(0, len(groups), margins)
    ]
