"""Boosted members for a table that the driver holds whole: weighed across folds, and then grown on all its rows."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count

from cwc_spark.learning.blend import Member, Weighing
from cwc_spark.learning.network import MOST_COLUMNS, NETWORK, learn_network
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.search import Search
from cwc_spark.learning.smooth import Smooth
from cwc_spark.learning.trees import TreeColumns, grow, objective

_MOST_ROUNDS, _MOST_TREES, _ROWS_PER_LEAF, _TESTS = 2000, 16_000, 250, 8000
_SMOOTH, _FROM_SMOOTH = "smooth part", "random trees"
_ALL_SHARES, _SAME_LOSS = 1.25, 0.001  # the random trees only add to another member, so shares add up to over 1
_MORE_ROUNDS = 1.2  # for all the rows, than for three folds of them


def _recipes(training: Sample) -> dict[str, dict[str, Any]]:
    """Their errors differ, so they gain from being blended. Only the random trees start from the smooth part."""
    leaves = int(np.clip(2 ** np.round(np.log2(len(training) / _ROWS_PER_LEAF)), 8, 64))
    deep = {
        "num_leaves": leaves,
        "learning_rate": 0.05,
        "feature_fraction_bynode": 0.5,
        "min_data_in_leaf": 8,
        "lambda_l2": 2,
    }
    shallow = {"num_leaves": 8, "learning_rate": 0.1, "feature_fraction": 0.5, "min_data_in_leaf": 5, "lambda_l2": 1}
    random = {"num_leaves": leaves, "learning_rate": 0.1, "feature_fraction": 0.7, "lambda_l2": 5, "extra_trees": True}
    if training.classes == 2:
        return {"deep trees": deep, "shallow trees": shallow, _FROM_SMOOTH: random}
    # A round is a tree for each class, and each class has few rows.
    quicker = {"num_leaves": min(leaves, 32), "learning_rate": 0.15, "lambda_l2": 0.5, "max_delta_step": 3}
    return {"deep trees": deep | quicker}


def boost(
    training: Sample, seed: int, rounds: Mapping[str, int] | None = None, held_out: Sample | None = None
) -> tuple[dict[str, Member], dict[str, int]]:
    """The smooth part and the other members, by name; and the rounds of those. With `rounds`, only those it names."""
    smooth = Smooth(training)
    margins = smooth.learn(training)
    columns, base = TreeColumns(training, margins, _TESTS), Member(smooth.terms, smooth.fit, smooth.derived)
    recipes = {name: recipe for name, recipe in _recipes(training).items() if rounds is None or name in rounds}
    if not columns.columns:
        return {_SMOOTH: base}, {}
    has_network = len(columns.columns) <= MOST_COLUMNS if rounds is None else NETWORK in rounds
    threads = max(1, cpu_count() // max(1, len(recipes) + has_network))
    common = objective(training.classes) | {"seed": seed % 2**30, "max_depth": 16, "num_threads": threads}
    jobs = []
    for name, recipe in recipes.items():
        rows, checked = columns.dataset(training, margins if name == _FROM_SMOOTH else training.prior, True), None
        if held_out:
            checked = columns.dataset(
                held_out, smooth.margins(held_out.batch) if name == _FROM_SMOOTH else training.prior, False
            )
        most = rounds[name] if rounds else min(_MOST_ROUNDS, _MOST_TREES // (np.size(training.prior) * len(recipes)))
        jobs.append((recipe | common, rows, most, checked, 40 if training.classes == 2 else 10))
    with ThreadPoolExecutor(cpu_count()) as pool:
        grown = pool.map(lambda job: grow(*job), jobs)
        members = {NETWORK: learn_network(training, columns, smooth, seed)} if has_network else {}
        forests = dict(zip(recipes, map(columns.forest, grown, recipes), strict=True))
    members |= {name: Member.of_outputs(forest, forest.outputs, columns.derived) for name, forest in forests.items()}
    grown_rounds = {name: max([1, *forest.tree_counts]) for name, forest in forests.items()}
    return {_SMOOTH: base, **members}, dict.fromkeys(members, 1) | grown_rounds


def cross_fit(search: Search) -> tuple[Weighing, dict[str, int]] | None:
    """The held-out margins of the search's winner and of the boosted members, unless the winner alone is as good."""
    folds, by_fold, rounds = search.folds, [], []
    for fold in folds:
        members, own = boost(fold.training, search.options.seed, held_out=fold.all_held_out)
        by_fold.append({name: member.margins(fold.all_held_out.batch) for name, member in members.items()})
        rounds.append(own)
    names = [name for name in rounds[0] if all(name in own for own in rounds)]  # a fold may have nothing to split on
    parts = [(fold.all_held_out.labels, fold.all_held_out.weights, fold.all_held_out.folds) for fold in folds]
    rows = Sample(search.pilot.batch, *map(np.concatenate, zip(*parts, strict=True)), search.pilot.classes)  # type: ignore[arg-type,call-arg]
    short = search.held_out_margins()
    margins = {name: np.concatenate([own[name] for own in by_fold], axis=-1) for name in (_SMOOTH, *names)}

    def weighed(kept: list[str]) -> Weighing:
        return Weighing([short, *(margins[name] for name in (_SMOOTH, *kept))], rows, _ALL_SHARES / (len(kept) + 2))

    names = _worth_keeping(names, lambda kept: float(rows.losses(weighed(kept).mixed).mean()))
    weighing = weighed(names)
    rivals = [short, weighing.mixed]
    if not search.judge.choose(rivals, list(map(rows.losses, rivals)), rows.labels):
        return None
    return weighing, {name: math.ceil(_MORE_ROUNDS * np.mean([own[name] for own in rounds])) for name in names}


def _worth_keeping(names: list[str], loss: Callable[[list[str]], float]) -> list[str]:
    """A member that the others can stand in for would only slow the fit and every answer."""
    most = (1 + _SAME_LOSS) * loss(names)
    while names:
        least, fewer = min((loss(rest), rest) for rest in ([name for name in names if name != out] for out in names))
        if least > most:
            break
        names = fewer
    return names
