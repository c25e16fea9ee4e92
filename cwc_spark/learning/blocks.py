"""Boosting past what the driver can hold: each block grows on a fresh sample, until held-out rows stop gaining."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import cpu_count

from cwc_spark.learning.blend import Member
from cwc_spark.learning.loss import shifted
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.smooth import Smooth
from cwc_spark.learning.trees import Tree, TreeColumns, grow, objective

log = logging.getLogger(__name__)
_TREES = {"num_leaves": 64, "max_depth": 16, "feature_fraction": 0.7, "lambda_l2": 10}
_FIRST_TREES, _LATER_TREES, _MOST_LEAVES, _TESTS = 1000, 200, 256_000, 2500
_TRIAL_ROWS, _WORTH_LEAVES = 400_000, 0.003
_FLAT = 0.001  # of the loss, gained from one more block


def boost_in_blocks(
    draw: Callable[[int], Sample], blocks: int, held_out: Sample, seed: int, to_the_end: bool
) -> tuple[list[Member], list[tuple[np.ndarray, float]]]:
    """The smooth part and each block; and the learning curve, as rows by class and the loss on `held_out`."""
    block = draw(0)
    smooth, shift = Smooth(block), held_out.prior - block.prior
    settings: dict[str, Any] = _TREES | objective(block.classes) | {"num_threads": cpu_count()}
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
        room = _MOST_LEAVES // settings["num_leaves"] - sum(map(len, groups))
        rounds = min(_LATER_TREES if number else _FIRST_TREES, room) // min(margins, 8)
        if columns.columns and rounds > 0:
            rows, checked = columns.dataset(block, start, True), columns.dataset(held_out, additive + of_trees, False)
            trials, recipes = [], [settings] if number else _recipes(settings, block)
            for recipe in recipes:
                trees = grow(recipe | {"seed": (seed + number) % 2**30}, rows, rounds, checked, patience=20)
                trials.append((recipe, trees, of_trees + of_groups(trees, held_out, False)))
            losses = [held_out.losses(additive + own).mean() for _, _, own in trials]
            settings, trees, of_trees = trials[-1 if losses[-1] < (1 - _WORTH_LEAVES) * losses[0] else 0]
            groups += trees
        curve.append((block.rows + (curve[-1][0] if curve else 0), float(held_out.losses(additive + of_trees).mean())))
        if number and not to_the_end and curve[-1][1] > (1 - _FLAT) * curve[-2][1]:
            break
    return [Member(smooth.terms, smooth.fit.moved(shift), smooth.derived), *_members(columns, groups, margins)], curve


def _recipes(settings: dict[str, Any], block: Sample) -> list[dict[str, Any]]:
    """Larger trees find deeper interactions, and are slower to score. They are tried where a second run is cheap."""
    larger = settings | {"num_leaves": 256, "learning_rate": 0.7 * settings["learning_rate"]}
    return [settings, larger] if block.classes == 2 and len(block) <= _TRIAL_ROWS else [settings]


def _members(columns: TreeColumns, groups: list[list[Tree]], margins: int) -> list[Member]:
    if not any(groups):
        return []
    forest = columns.forest(groups, "trees")
    return [
        Member.of_outputs(forest, forest.outputs[at : at + margins], columns.derived)
        for at in range(0, len(groups), margins)
    ]
