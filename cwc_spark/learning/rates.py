"""Categories, and pairs of them, as smoothed class rates and counts. No row sees its own fold's labels."""

from itertools import combinations

import numpy as np

from cwc_spark.fitted.arrays import UNIT, in_units, pack
from cwc_spark.fitted.derived import Ranges, Rates, key_places, level_keys
from cwc_spark.fitted.inputs import Batch
from cwc_spark.learning.sample import Sample

FEW_LEVELS, _CLASSES_WITH_RATES = 10, 12
_PAIRED_CATEGORIES, _MOST_PAIRS, _MOST_KEYS, _LEAST_PAIR_ROWS = 12, 12, 20_000, 3
_PAIRED_NUMBERS, _FEWEST_STEPS, _MOST_STEPS = 5, 6, 60
_CLEAR, _SCREENING_ROWS = 4.0, 200_000


def prior_rows(codes: np.ndarray, sample: Sample) -> float:
    """How many rows of the usual mix to add to each level: the less that levels differ beyond chance, the more."""
    is_commonest = sample.labels == sample.rows.argmax()
    rows, hits, share = np.bincount(codes), np.bincount(codes, is_commonest), is_commonest.mean()
    scatter = ((hits - rows * share) ** 2 / np.maximum(rows, 1)).sum() / (share * (1 - share))
    return float(np.clip(len(codes) / max(scatter - np.count_nonzero(rows) + 1, 1e-9), 2, 50))


class Counted:
    """The rows of each fold and class, for each level of one category or of two together."""

    def __init__(self, names: tuple[str, ...], sample: Sample, ranges: Ranges) -> None:
        self.names, self.ranges = names, {name: ranges[name] for name in names if name in ranges}
        keys, rows = np.unique(level_keys(sample.batch, names, ranges), return_counts=True)
        if len(names) == 1:
            self.keys = np.arange(len(sample.batch.inputs[names[0]].levels) + 1)
        else:
            commonest = np.argsort(-rows, kind="stable")[: min(_MOST_KEYS, (rows >= _LEAST_PAIR_ROWS).sum())]
            self.keys = np.sort(keys[commonest])
        places, self.shares = self._places(sample.batch), (sample.rows + 0.5) / (len(sample) + 0.5 * sample.classes)
        self.rated = (
            [1] if sample.classes == 2 else list(range(sample.classes)) * (sample.classes <= _CLASSES_WITH_RATES)
        )
        self.prior_rows = prior_rows(places, sample)
        shape = (sample.folds.max() + 1, len(self.keys) + 1)
        flat = np.ravel_multi_index((sample.folds, places), shape)
        kinds = [*(sample.labels == label for label in self.rated), np.ones(len(sample))]
        self.counts = np.array([np.bincount(flat, kind, np.prod(shape)).reshape(shape) for kind in kinds])
        self.counts[..., -1] = 0  # too rare to list

    def _places(self, batch: Batch) -> np.ndarray:
        return key_places(self.keys, level_keys(batch, self.names, self.ranges))

    def _table(self, counts: np.ndarray, scale: float = 1.0) -> np.ndarray:
        hits, rows, shares = counts[:-1], counts[-1], self.shares[self.rated, None]
        odds = (hits / shares + self.prior_rows) / ((rows - hits) / (1 - shares) + self.prior_rows)
        return in_units(np.log(np.vstack([odds, 1 + rows * scale])))

    def rates(self) -> Rates:
        name = " with ".join(self.names)
        outputs = (*(f"<rate {label} of {name}>" for label in self.rated), f"<count of {name}>")
        return Rates(
            self.names, outputs, pack(self.keys), pack(self._table(self.counts.sum(axis=1))), ranges=self.ranges
        )

    def out_of_fold(self, sample: Sample) -> np.ndarray:
        """By [output, row]."""
        total, by_fold = self.counts.sum(axis=1), self.counts.swapaxes(0, 1)
        tables = [self._table(total - own, total[-1].sum() / max((total - own)[-1].sum(), 1)) for own in by_fold]
        tables.append(self._table(total))
        return np.stack(tables, axis=1)[:, np.minimum(sample.folds, len(by_fold)), self._places(sample.batch)] * UNIT


def _sizes(batch: Batch) -> dict[str, int]:
    return {name: len(source.levels) for name, source in batch.inputs.items() if source.kind == "category"}


def _ranges(batch: Batch) -> Ranges:
    """Of the numbers that count in steps, as a month or an hour does: the few that are most evenly spread."""
    found = {}
    for name in (name for name, source in batch.inputs.items() if source.kind == "number"):
        numbers = batch.values[name][:_SCREENING_ROWS]
        low, high = numbers.min(), numbers.max()
        if _FEWEST_STEPS <= high - low <= _MOST_STEPS and abs(low) < 2**31 and not (numbers % 1).any():
            found[name] = (int(low), int(high)), np.bincount((numbers - low).astype(int)).max()
    return {name: found[name][0] for name in sorted(found, key=lambda name: found[name][1])[:_PAIRED_NUMBERS]}


def count_categories(sample: Sample, residuals: np.ndarray) -> list[Counted]:
    singles = [(name,) for name, size in _sizes(sample.batch).items() if size > FEW_LEVELS]
    ranges = _ranges(sample.batch)
    return [Counted(names, sample, ranges) for names in (*singles, *telling_pairs(sample, residuals, ranges))]


def telling_pairs(sample: Sample, residuals: np.ndarray, ranges: Ranges) -> list[tuple[str, str]]:
    """The pairs of categories, or of whole numbers, in which rows share what an additive model left as `residuals`."""
    if sample.classes > _CLASSES_WITH_RATES:
        return []
    sizes = dict(sorted(_sizes(sample.batch).items(), key=lambda item: -item[1])[:_PAIRED_CATEGORIES])
    some = sample.batch.take(slice(0, _SCREENING_ROWS))
    residuals = np.atleast_2d(residuals)[:, : some.size]
    for name, (low, high) in ranges.items():  # a number's own bends would otherwise show in its every pair
        sizes[name], steps = high - low + 1, level_keys(some, [name], ranges)
        residuals = np.array([own - (np.bincount(steps, own) / np.bincount(steps).clip(1))[steps] for own in residuals])
    pairs = [pair for pair in combinations(sizes, 2) if sizes[pair[0]] * sizes[pair[1]] > 3 * FEW_LEVELS]
    scores = {pair: _agreement(level_keys(some, pair, ranges), residuals) for pair in pairs}
    best = sorted((pair for pair in pairs if scores[pair] > _CLEAR), key=lambda pair: -scores[pair])
    return best[:_MOST_PAIRS]


def _agreement(keys: np.ndarray, residuals: np.ndarray) -> float:
    """In standard errors, how far rows with one key share their residual."""
    places, rows = np.unique(keys, return_inverse=True, return_counts=True)[1:]
    excess = variance = 0.0
    for own in residuals:
        sums, squares, fourths = (np.bincount(places, own**power) for power in (1, 2, 4))
        excess += ((sums**2 - squares) / (rows + 5)).sum()
        variance += 2 * ((squares**2 - fourths) / (rows + 5) ** 2).sum()
    return excess / np.sqrt(max(variance, 1e-30))
