"""Each column's effect on a row's margin, against a typical row. With that row's margin, they add up to the row's.

The typical row has each number's median, each category's commonest level, and no words. A column in which a row
equals it has no effect. Among more than two classes, the margin is the likeliest class's, less the mean of them all.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from cwc_spark.fitted.arrays import UNIT
from cwc_spark.fitted.derived import derive, with_values
from cwc_spark.fitted.forest import Forest
from cwc_spark.fitted.inputs import Batch, Entries, Input
from cwc_spark.fitted.network import Network
from cwc_spark.fitted.terms import Product, spans
from cwc_spark.fitted.weighted import ClassTerms, WeightedTerms

Owners = tuple[int, ...]  # the places of the one or two inputs behind a number
_CELLS_AT_ONCE = 4_000_000


def typical_row(inputs: Sequence[Input]) -> Batch:
    def cell(source: Input) -> tuple[np.ndarray | Entries, np.ndarray | None]:
        if source.is_sparse:
            return Entries(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)), None
        return (
            (np.zeros(1, np.int32), None) if source.kind == "category" else (np.array([source.fill]), np.zeros(1, bool))
        )

    return Batch.of(inputs, list(map(cell, inputs)), 1)


class Explainer:
    def __init__(self, scorer: WeightedTerms | ClassTerms) -> None:
        self.scorer, self.typical = scorer, derive(typical_row(scorer.inputs), scorer.derived)
        self._forests = [each for each in scorer.derived if isinstance(each, Forest)]
        self._networks = [each for each in scorer.derived if isinstance(each, Network)]
        self._plain = [each for each in scorer.derived if not isinstance(each, Forest | Network)]
        self._owners: dict[str, Owners] = {source.name: (place,) for place, source in enumerate(scorer.inputs)}
        for each in self._plain:
            self._owners |= dict.fromkeys(
                each.outputs, tuple(sorted({n for name in each.inputs for n in self._owners[name]}))
            )
        self._tables = [self._leaf_effects(forest) for forest in self._forests]
        if isinstance(scorer, ClassTerms):
            self._weights, margins = scorer.matrix - scorer.matrix.mean(axis=0), scorer.margins(self.typical)[:, 0]
            self.baselines = margins - margins.mean()
        else:
            self._weights = np.array([[weight for term in scorer.terms for weight in term.weights]])
            self.baselines = scorer.margins(self.typical) + scorer.eta_shift

    def explain(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The scorer's own margins, and the effects by [input, row]."""
        held = len(self.scorer.inputs) + sum(
            len(forest.outputs) * len(owners) for forest, (owners, _) in zip(self._forests, self._tables, strict=True)
        )
        held += sum(network.neurons for network in self._networks)
        step = max(64, _CELLS_AT_ONCE // max(held, 1))
        parts = [self._explain(batch.take(slice(at, at + step))) for at in range(0, max(batch.size, 1), step)]
        return np.concatenate([margins for margins, _ in parts], axis=-1), np.hstack([effects for _, effects in parts])

    def _explain(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        batch, of_trees = derive(batch, self._plain), dict[str, tuple[list[Owners], np.ndarray]]()
        for forest, (owners, table) in zip(self._forests, self._tables, strict=True):
            sums = _sum_leaves(forest, table, batch)
            of_trees |= {name: (owners, own) for name, own in zip(forest.outputs, sums, strict=True)}
            totals = [
                own.sum(axis=0) + self.typical.values[name] for name, own in zip(forest.outputs, sums, strict=True)
            ]
            batch = with_values(batch, [forest], [totals])
        margins = self.scorer.margins(batch)
        labels = margins.argmax(axis=0) if margins.ndim == 2 else 0
        effects = defaultdict[Owners, np.ndarray](lambda: np.zeros(batch.size))
        on_networks = {name: np.zeros(batch.size) for network in self._networks for name in network.outputs}
        for term, span in spans(self.scorer.terms):
            weights = self._weights[:, span]
            if not isinstance(term, Product):
                (rows, columns, values), usual = term.entries(batch), term.entries(self.typical)
                own = np.bincount(
                    rows, weights[np.broadcast_to(labels, batch.size)[rows], columns] * values, batch.size
                )
                effects[self._owners[term.input]] += own - weights[:, usual.columns].sum(axis=1)[labels]
            elif term.inputs[0] in on_networks:
                on_networks[term.inputs[0]] += weights[labels, 0]
            elif term.inputs[0] in of_trees:
                for owner, effect in zip(*of_trees[term.inputs[0]], strict=True):
                    effects[owner] += effect * weights[labels, 0]
            else:
                for name, effect in zip(
                    term.inputs, self._factor_effects(term, batch, weights[labels, 0]), strict=True
                ):
                    effects[self._owners[name]] += effect
        for network in self._networks:
            by_column = network.effects(batch, self.typical, np.array([on_networks[name] for name in network.outputs]))
            for column, effect in zip(network.columns, by_column, strict=True):
                effects[self._owners[column.input]] += effect
        return margins, self._by_input(effects, batch)

    def _factor_effects(self, term: Product, batch: Batch, weight: np.ndarray) -> list[np.ndarray]:
        """The mean of changing the factors first to last, and last to first. For two, that is Shapley's share."""
        now = [np.asarray(factor.values(batch), float) for factor in term.factors]
        usual = [float(factor.values(self.typical)[0]) for factor in term.factors]

        def others(before: Sequence, after: Sequence, place: int) -> np.ndarray:
            return reduce(np.multiply, [*before[:place], *after[place + 1 :]], weight / 2)

        return [(now[n] - usual[n]) * (others(now, usual, n) + others(usual, now, n)) for n in range(len(now))]

    def _by_input(self, effects: dict[Owners, np.ndarray], batch: Batch) -> np.ndarray:
        """Two inputs share what they cause together, unless only one is unusual."""
        result = np.zeros((len(self.scorer.inputs), batch.size))
        for owners, effect in effects.items():
            if len(owners) == 1:
                result[owners[0]] += effect
                continue
            names = [self.scorer.inputs[place].name for place in owners]
            unusual = np.array(
                [(batch.values[name] != self.typical.values[name]) | batch.missing.get(name, False) for name in names]
            )
            result[list(owners)] += effect * unusual / np.maximum(unusual.sum(axis=0), 1)
        return result

    def _leaf_effects(self, forest: Forest) -> tuple[list[Owners], np.ndarray]:
        """Units by [tree, leaf, owner]. A split's effect is how it changes where the typical row would end up."""
        (tests, children, depth), leaves = forest.nodes, forest.arrays[2]
        owners = list(dict.fromkeys(self._owners[column.input] for column in forest.columns))
        by_column = np.array([owners.index(self._owners[column.input]) for column in forest.columns], int)
        outcome = leaves.take(forest.descend(forest.passed(self.typical)[:, 0], np.arange(len(tests))))
        width = leaves.shape[1]
        table = np.zeros((leaves.size, len(owners)), np.int32)
        nodes = (2 * np.arange(len(leaves)) + 1) * width
        nodes, so_far = nodes[tests[nodes] >= 0], table[: (tests[nodes] >= 0).sum()].copy()
        for _ in range(depth):
            parents, nodes, so_far = nodes.repeat(2), children[nodes].ravel(), so_far.repeat(2, axis=0)
            so_far[np.arange(len(nodes)), by_column[forest.test_columns[tests[parents]]]] += (
                outcome[nodes] - outcome[parents]
            )
            ends = tests[nodes] < 0
            table[nodes[ends] // (2 * width) * width + nodes[ends] % width] = so_far[ends]
            nodes, so_far = nodes[~ends], so_far[~ends]
        is_small = np.abs(table).max(initial=0) < 2**15
        return owners, table.astype(np.int16 if is_small else np.int32).reshape(len(leaves), width, len(owners))


def _sum_leaves(forest: Forest, table: np.ndarray, batch: Batch) -> np.ndarray:
    """By [output, owner, row]. Short integers are twice as quick, so sums stay in them while they cannot overflow."""
    totals = np.zeros((len(forest.outputs), batch.size, table.shape[2]), np.int32)
    reach, outputs = np.abs(table).max(axis=(1, 2), initial=0).tolist(), [*forest.tree_outputs.tolist(), -1]
    running, room = None, 0
    for rows, tree, found in forest.reached(batch):
        effects = table[tree].take(found, axis=0, mode="wrap")
        running, room = (
            (effects, np.iinfo(table.dtype).max) if running is None else (np.add(running, effects, out=running), room)
        )
        room -= reach[tree]
        if outputs[tree + 1] != outputs[tree] or reach[tree + 1] > room:
            totals[outputs[tree], rows] += running
            running = None
    return totals.swapaxes(1, 2) * UNIT


def largest(effects: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of the inputs with the largest effects, either way, and those effects; by [rank, row]."""
    sizes, rows, places = np.abs(effects.T, order="C"), np.arange(effects.shape[1]), []
    for _ in range(min(count, len(effects))):
        places.append(sizes.argmax(axis=1))
        sizes[rows, places[-1]] = -1
    chosen = np.array(places, np.int32).reshape(len(places), len(rows))
    return chosen, effects[chosen, rows]
