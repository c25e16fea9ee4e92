"""Telling copies of one row from equal rows that were drawn independently.

Rows are copies when they agree in more columns than chance explains, and their labels agree too. The columns need not
be all of them: a join that fans out adds some that differ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammainc

from cwc_spark.learning.sample import first_of_each_class

SAMPLE_ROWS = 30_000
_SEARCHED_COLUMNS, _TRIES = 60, 32
_LEAST_GROUPS, _LEAST_SHARE, _LEAST_DISTINCT = 10, 0.01, 20  # fewer copies than this cannot move coverage
_UNEXPLAINED, _UNRELATED, _ALWAYS = 0.01, 0.1, 0.95
_MIXED_EXACT, _MIXED_NEAR = 0.25, 0.05  # of the groups that would hold both labels, were labels independent
_MANY_GROUPS, _SMALL_GROUP, _DEFAULT_GROUPS = 100, 50, 5
_LEAST_TIES = 3


@dataclass(frozen=True)
class Copies:
    columns: tuple[str, ...]  # in which copies agree
    classes: tuple[int, ...]  # that have them


@dataclass(frozen=True)
class _Rows:
    labels: np.ndarray
    class_rows: np.ndarray  # in the whole table
    shares: np.ndarray  # the chance that a row's copy is in the sample too


def find_copies(
    cells: Mapping[str, pd.Series | pd.DataFrame],
    labels: np.ndarray,
    class_rows: np.ndarray,
    shares: np.ndarray,
    ids: pd.Series | None = None,
    times: pd.Series | None = None,
    whole_rows: bool = False,
) -> Copies | None:
    """From a sample in random order. Rows of one id stay together anyway, and rows of different times are no copies.

    With `whole_rows`, copies must agree in all the `cells`.
    """
    used = np.ones(len(labels), bool) if ids is None else (ids.isna() | ~ids.duplicated()).to_numpy()
    used = np.flatnonzero(used)[first_of_each_class(labels[used], SAMPLE_ROWS)]
    if not cells or len(used) < _LEAST_DISTINCT:
        return None
    parts = [(name, part) for name, each in cells.items() for part in each.to_numpy().reshape(len(labels), -1).T]
    names, classes = [name for name, _ in parts], len(class_rows)
    thinning = np.bincount(labels[used], minlength=classes) / np.maximum(np.bincount(labels, minlength=classes), 1)
    rows = _Rows(labels[used].astype(np.int64), class_rows, shares * thinning)
    codes = [_codes(part[used]) for _, part in parts[:_SEARCHED_COLUMNS]]
    moment = [] if times is None else [_codes(times.to_numpy()[used])]
    if len(names) > len(codes) and _groups(codes + moment).max() < len(used) - _LEAST_GROUPS:
        codes += [_codes(part[used]) for _, part in parts[len(codes) :]]

    best, most = None, 0
    for places in dict.fromkeys([tuple(range(len(codes))), *(() if whole_rows else _shared_columns(codes, moment))]):
        is_exact = len(places) == len(codes)
        surplus = _surplus([codes[place] for place in places] + moment, rows, is_exact)
        if surplus.sum() > 1.1 * most:
            columns = names if is_exact else [names[place] for place in places]
            best, most = Copies(tuple(dict.fromkeys(columns)), tuple(np.flatnonzero(surplus).tolist())), surplus.sum()
    return best


def _codes(values: np.ndarray) -> np.ndarray:
    return (pd.factorize(values)[0] + 1).astype(np.int32)


def _groups(codes: list[np.ndarray]) -> np.ndarray:
    """A number for each row, equal for rows that are equal."""
    hashes = np.zeros(len(codes[0]), np.uint64)
    for column in codes:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + column.astype(np.uint64)
    return pd.factorize(hashes)[0]


def _shared_columns(codes: list[np.ndarray], moment: list[np.ndarray]) -> Iterator[tuple[int, ...]]:
    """Match rows on a few random columns, enough to rule out chance, and see in which others they then agree."""
    rows, random = len(codes[0]), np.random.default_rng(0)
    information = np.array([-np.log(((np.bincount(column) / rows) ** 2).sum()) for column in codes])
    for _ in range(_TRIES):
        order = random.permutation(len(codes))
        key = order[: np.searchsorted(np.cumsum(information[order]), np.log(rows) + 3) + 1]
        groups = _groups([codes[place] for place in key] + moment)
        if len(key) == len(codes) or groups.max() >= rows - _LEAST_GROUPS:
            continue
        first, last = np.empty((2, groups.max() + 1), np.int64)
        first[groups[::-1]], last[groups] = np.arange(rows)[::-1], np.arange(rows)
        pairs = np.array([first, last])[:, first != last][:, :2000]
        agreement = np.array([np.equal(*column[pairs]).mean() for column in codes])
        # Some of the matches are still chance, so the bar is set by the best of the columns that say much.
        telling = np.setdiff1d(np.flatnonzero(information >= np.median(information)), key)
        best = agreement[telling].max(initial=0)
        is_shared, chance = agreement >= 0.97 * max(best, 0.5), np.exp(-information)
        # Rows that are merely alike agree in every column often, and in none always.
        is_unrelated = agreement - chance < max(_UNRELATED, 2 / np.sqrt(pairs.shape[1])) * (1 - chance)
        if best > _ALWAYS or is_unrelated[~is_shared].any():
            yield tuple(np.flatnonzero(is_shared).tolist())


def _surplus(codes: list[np.ndarray], rows: _Rows, is_exact: bool) -> np.ndarray:
    """How many rows of each class are copies."""
    groups, classes = _groups(codes), len(rows.class_rows)
    sizes, surplus = np.bincount(groups), np.zeros(classes, np.int64)
    if (sizes > 1).sum() < _LEAST_GROUPS or (len(codes) == 1 and len(sizes) < 1000):
        return surplus
    one_each = np.empty(len(sizes), np.int64)
    one_each[groups] = np.arange(len(groups))
    # The chance of each group's values, if columns were independent. Copies must not count towards it.
    columns = _underived([column[one_each] for column in codes])
    log_chance = sum((np.log(np.bincount(column)[column] / len(sizes)) for column in columns), np.zeros(len(sizes)))
    chance = np.exp(np.maximum(log_chance, -200))

    odd = _is_unexplained(sizes, chance * rows.class_rows.sum())
    mix = np.bincount(rows.labels, minlength=classes) / len(groups)
    odd_sizes, times = np.unique(sizes[odd], return_counts=True)
    could_mix = times @ (1 - (mix ** odd_sizes[:, None]).sum(axis=1))
    # Only the pairs of a class and a group that occur: with many classes, nearly all are empty.
    pairs, counts = np.unique(rows.labels * len(sizes) + groups, return_counts=True)
    mixed = (np.bincount(pairs % len(sizes))[odd] > 1).sum()
    labels_agree = odd.any() and mixed <= could_mix * (_MIXED_EXACT if is_exact else _MIXED_NEAR)
    # Few or huge groups are the cells of a discrete table, however pure their labels, unless they are of like size.
    is_varied = len(sizes) >= _MANY_GROUPS and np.median(sizes) <= _SMALL_GROUP
    starts = np.searchsorted(pairs, np.arange(1, classes) * len(sizes))
    for label, (held, own) in enumerate(
        zip(np.split(pairs % len(sizes), starts), np.split(counts, starts), strict=True)
    ):
        copied, distinct = _is_unexplained(own, chance[held] * rows.class_rows[label]), len(own)
        # Oversampled among few distinct rows: other labels do share its values, but it has no single rows.
        multiplied = (own == 1).sum() < 0.05 * distinct and (sizes[held] - own).sum() < (len(groups) - own.sum()) / 2
        enough = max(_LEAST_GROUPS, _LEAST_SHARE * distinct * rows.shares[label], (own > 1).sum() / 2)
        # Of many unlikely ties a few still happen, and all within a class if the columns settle the label.
        unlikely = chance[held][chance[held] * rows.class_rows[label] < _UNEXPLAINED]
        enough += float(rows.shares[label] * -np.expm1(-unlikely * rows.class_rows.sum()).sum())
        if distinct >= _LEAST_DISTINCT and copied.sum() >= enough and (labels_agree or (multiplied and is_exact)):
            low, median, high = np.quantile(own[copied], [0.1, 0.5, 0.9])
            if (labels_agree and is_varied) or high <= 2.5 * low + 3 * np.sqrt(median):
                surplus[label] = (own[copied] - 1).sum()
    return surplus


def _underived(codes: list[np.ndarray]) -> list[np.ndarray]:
    """Of distinct rows, the columns that coarser ones do not settle. Equal features give an equal score for free."""
    rows, kept = len(codes[0]), []
    groups, ties = np.zeros(rows, np.int64), rows * (rows - 1) / 2  # pairs that chance leaves equal in those kept
    for column in sorted(codes, key=lambda column: np.count_nonzero(np.bincount(column))):
        if ties >= _LEAST_TIES:  # with fewer, no column has anything to tell apart
            finer = _groups([groups, column])
            if finer.max() == groups.max():
                continue
            counts = np.bincount(column)
            groups, ties = finer, ties * float(counts @ (counts - 1)) / (rows * (rows - 1))
        kept.append(column)
    return kept


def _is_unexplained(sizes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Whether a row that occurs at all would hardly occur so often. Twice the rate allows for dependent columns."""
    return (sizes > 1) & (gammainc(sizes, 2 * expected) < _UNEXPLAINED * -np.expm1(-2 * expected))


def rows_to_keep(sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For a class with copies, which has so many `groups` of each size: the rows that such a group stands for.

    That is one, but a few huge groups are default values, which recur in production. They keep their share.
    """
    order = np.argsort(sizes)
    running = np.cumsum(groups[order])
    median, usual_largest = sizes[order][np.searchsorted(running, [running[-1] / 2, running[-1] - _DEFAULT_GROUPS])]
    is_default = sizes > max(10 * median, 3 * usual_largest, 0.005 * (sizes @ groups))
    copies = np.average(sizes[~is_default], weights=groups[~is_default])
    return np.where(is_default, np.ceil(sizes / copies), 1).astype(np.int64)
