"""Boosted trees as plain arrays, for NumPy and SQL. No tree library is needed to score them.

A tree starts as leaf 0. Its split number i takes the rows of one leaf that pass a test, and makes them leaf i + 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cwc_spark.fitted.arrays import UNIT, unpack
from cwc_spark.fitted.factors import Missing, OneOf, Value
from cwc_spark.fitted.inputs import Batch, SqlBatch
from cwc_spark.fitted.terms import added_sql
from cwc_spark.values.numbers import double, steps_sql

Column = Value | Missing | OneOf
_FEW_ROWS, _ROWS_AT_ONCE, _CACHED_BYTES = 24, 16_384, 2 << 20
_SPLITS_SET_ASIDE = 200


@dataclass(frozen=True)
class Forest:
    """Each output is the sum of its own trees. A test is that a column exceeds a threshold."""

    outputs: tuple[str, ...]
    columns: tuple[Column, ...]
    thresholds: tuple[tuple[float, ...], ...]  # by column; the tests are numbered through them all
    tree_counts: tuple[int, ...]  # by output
    tests: str  # packed [tree, split]; -1 is a test that no row passes
    parents: str  # packed [tree, split]: the leaf that is split
    leaves: str  # packed units by [tree, leaf], with a power of two of leaves
    kind: Literal["forest"] = "forest"

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.input for column in self.columns))

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return (
            unpack(self.tests).astype(np.intp),
            unpack(self.parents).astype(np.intp),
            unpack(self.leaves).astype(np.int32),
        )

    @property
    def splits(self) -> int:
        return int((self.arrays[0] >= 0).sum())

    @cached_property
    def test_columns(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.columns)), list(map(len, self.thresholds)))

    @cached_property
    def tree_outputs(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.outputs)), self.tree_counts)

    @cached_property
    def _limits(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *self.thresholds])

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The test of each node, its children by [node, passed], and the greatest depth.

        Each tree has its leaves, which lead to themselves, and then its splits. The first of those is the root.
        """
        tests, parents, leaves = self.arrays
        (trees, width), every = leaves.shape, np.arange(len(leaves))
        children = np.repeat(np.arange(2 * width), 2).reshape(1, -1, 2).repeat(trees, axis=0)
        tops, depths = np.tile(np.arange(width), (trees, 1)), np.zeros(leaves.shape, int)
        for split in reversed(range(width - 1)):
            parent, is_real = parents[:, split], (tests[:, split] >= 0) | (split == 0)
            children[:, width + split] = np.column_stack([tops[every, parent], tops[:, split + 1]])
            tops[every[is_real], parent[is_real]] = width + split
            depths[every, parent] = np.maximum(depths[every, parent], depths[:, split + 1]) + is_real
        by_node = np.concatenate([np.full(leaves.shape, -1), tests, np.full((trees, 1), -1)], axis=1)
        return by_node.ravel(), (children + 2 * width * every[:, None, None]).reshape(-1, 2), int(depths.max())

    @cached_property
    def _by_side(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With two places for each node, which saves a product at every step: tests, children and leaves' places."""
        (tests, children, _), width = self.nodes, self.arrays[2].shape[1]
        nodes = np.arange(len(tests)).repeat(2)
        return tests[nodes], 2 * children.ravel(), nodes // (2 * width) * width + nodes % width

    def passed(self, batch: Batch) -> np.ndarray:
        """By [test, row], with a last test that none pass. For a few rows."""
        columns = np.array([column.values(batch) for column in self.columns], float).reshape(-1, batch.size)
        return np.concatenate([columns[self.test_columns] > self._limits[:, None], np.zeros((1, batch.size), bool)])

    def descend(self, passed: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """The places in the flat array of leaves that one row reaches from these nodes. All trees step together."""
        (tests, children, places), sides, passed = self._by_side, 2 * nodes, passed.astype(np.intp)
        for _ in range(self.nodes[2]):
            sides = children[sides + passed[tests[sides]]]
        return places[sides]

    def reached(self, batch: Batch) -> Iterator[tuple[slice, int, np.ndarray]]:
        """Some rows, a tree, and the leaf of each row. Rows are bits, so one machine word steps 64 of them."""
        (tests, parents, leaves), columns = self.arrays, [column.values(batch) for column in self.columns]
        width, ends = leaves.shape[1], np.cumsum(list(map(len, self.thresholds)))
        for start in range(0, batch.size, _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, batch.size))
            size = rows.stop - start
            passed = np.zeros((len(self._limits) + 1, -(-size // 64)), np.uint64)
            for column, limits, end in zip(columns, self.thresholds, ends, strict=True):
                tested = column[rows] > self._limits[end - len(limits) : end, None]
                passed.view(np.uint8)[end - len(limits) : end, : -(-size // 8)] = np.packbits(tested, axis=1)
            together = max(1, _CACHED_BYTES // (width * passed[0].nbytes))
            for first in range(0, len(leaves), together):
                trees = slice(first, first + together)
                for tree, found in enumerate(_leaf_numbers(passed, tests[trees], parents[trees], size), first):
                    yield rows, tree, found

    def values(self, batch: Batch) -> Sequence[np.ndarray]:
        leaves, totals = self.arrays[2], np.zeros((len(self.outputs), batch.size), np.int32)
        if batch.size <= _FEW_ROWS:
            roots = (2 * np.arange(len(leaves)) + 1) * leaves.shape[1]
            for row, passed in enumerate(self.passed(batch).T if batch.size else ()):
                totals[:, row] = np.bincount(self.tree_outputs, leaves.take(self.descend(passed, roots)), len(totals))
        else:
            outputs = self.tree_outputs.tolist()
            for rows, tree, found in self.reached(batch):
                totals[outputs[tree], rows] += leaves[tree].take(found, mode="wrap")
        return list(totals * UNIT)

    def sql(self, batch: SqlBatch) -> list[str]:
        """Each column first becomes the number of its tests that it passes, so that the trees hold only integers."""
        conditions: list[str] = []
        for column, limits in zip(self.columns, self.thresholds, strict=True):
            value = batch.staged(column.sql(batch))
            passed = batch.staged(steps_sql(value, [None, *map(double, limits)], range(len(limits) + 1), "<="))
            conditions += (f"{passed} > {place}" for place in range(len(limits)))
        tests, children, leaves = self.nodes[0].tolist(), self.nodes[1].tolist(), self.arrays[2].tolist()
        width = len(leaves[0])

        def node(place: int) -> str:
            tree, inside = divmod(place, 2 * width)
            if inside < width:
                return str(leaves[tree][inside])
            failed, passed = map(node, children[place])
            return (
                f"CASE WHEN {conditions[tests[place]]} THEN {passed} ELSE {failed} END" if tests[place] >= 0 else failed
            )

        def total(parts: Sequence[str]) -> str:
            return added_sql(parts or ["0"])

        sums, together = [], max(1, _SPLITS_SET_ASIDE // width)
        for end, count in zip(np.cumsum(self.tree_counts).tolist(), self.tree_counts, strict=True):
            trees = [node((2 * tree + 1) * width) for tree in range(end - count, end)]
            if batch.set_aside:
                trees = [batch.set_aside(total(trees[at : at + together])) for at in range(0, count, together)]
            sums.append(f"{batch.staged(total(trees))} * {double(UNIT)}")
        return sums


def _leaf_numbers(passed: np.ndarray, tests: np.ndarray, parents: np.ndarray, rows: int) -> np.ndarray:
    """By [tree, row], from the bits of each test."""
    trees, width = len(tests), tests.shape[1] + 1
    inside = np.zeros((width, trees, passed.shape[1]), np.uint64)
    inside[0] = ~np.uint64(0)
    flat, places = inside.reshape(width * trees, -1), parents * trees + np.arange(trees)[:, None]
    for split in np.flatnonzero((tests >= 0).any(axis=0)):
        parent = flat.take(places[:, split], axis=0)
        parent ^= np.bitwise_and(parent, passed.take(tests[:, split], axis=0), out=inside[split + 1])
        flat[places[:, split]] = parent
    numbers = np.zeros((trees, 8 * passed.shape[1]), np.uint64)  # a byte a row, shifted eight at a time
    while width := width // 2:
        upper = inside[width : 2 * width]
        numbers <<= np.uint64(1)
        numbers |= np.unpackbits(np.bitwise_or.reduce(upper).view(np.uint8), axis=1).view(np.uint64)
        inside[:width] |= upper
    return numbers.view(np.uint8)[:, :rows]
