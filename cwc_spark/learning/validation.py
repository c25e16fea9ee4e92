"""Comparing candidate models on rows that did not train them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# Ambiguity at one α is noisy, so it is averaged from half the user's α to twice it.
_ALPHA_FACTORS = np.geomspace(0.5, 2, 9)
_RESAMPLES, _CLEARLY = 16, 2  # standard errors
_FLAT = 0.003  # of the loss
_SAME_LOSS = 0.002  # a relative difference too small to matter, however sure


@dataclass(frozen=True)
class Judge:
    alphas: tuple[float, ...]
    class_shares: np.ndarray

    def ambiguity(self, margins: np.ndarray, labels: np.ndarray, resamples: np.ndarray) -> np.ndarray:
        """The smooth measure, for each row of `resamples`, which says how often each row is drawn."""
        values, places = np.unique(margins, return_inverse=True)
        keys = 2 * places + labels.astype(int)
        miss_0, miss_1 = (np.minimum(alpha * _ALPHA_FACTORS, (1 + alpha) / 2) for alpha in self.alphas)
        results = []
        for drawn in resamples:
            running = np.bincount(keys, drawn, 2 * len(values)).reshape(-1, 2).cumsum(axis=0)
            running /= np.maximum(running[-1], 1)
            mixed = np.concatenate([[0], running @ self.class_shares])
            t0 = np.minimum(np.searchsorted(running[:, 0], 1 - miss_0), len(values) - 1)
            t1 = np.searchsorted(running[:, 1], miss_1, "right")
            results.append(np.maximum(mixed[t0 + 1] - mixed[t1], 0).mean())
        return np.array(results)

    def choose(self, margins: Iterable[np.ndarray], losses: Sequence[np.ndarray], labels: np.ndarray) -> int:
        """The place of the winner, among candidates in order from the simplest.

        Ambiguity is noisy, so it only rules out those that are clearly worse. Of the rest, the simplest wins that has
        about the least log-loss.
        Among more than two classes, log-loss alone decides, and `margins` are never read.
        """
        tied = self._least_ambiguous(margins, labels) if len(self.class_shares) == 2 else list(range(len(losses)))
        least = min(losses[place].mean() for place in tied)
        return next(place for place in tied if losses[place].mean() <= (1 + _SAME_LOSS) * least)

    def _least_ambiguous(self, margins: Iterable[np.ndarray], labels: np.ndarray) -> list[int]:
        resamples = np.random.default_rng(0).poisson(1.0, (_RESAMPLES + 1, len(labels))).astype(float)
        resamples[0] = 1
        ambiguity = np.array([self.ambiguity(candidate, labels, resamples) for candidate in margins])
        excess = ambiguity - ambiguity[ambiguity[:, 0].argmin()]
        return np.flatnonzero(excess[:, 0] <= _CLEARLY * excess[:, 1:].std(axis=1) + 1e-12).tolist()


def is_real_gain(gains: np.ndarray, loss: float) -> bool:
    """Whether any row of per-row savings in loss stands out from noise."""
    noise = gains.std(axis=1) / np.sqrt(gains.shape[1])
    return bool((gains.mean(axis=1) > np.maximum(0.5 * noise, _SAME_LOSS * loss)).any())


def is_flat(curve: Sequence[tuple[np.ndarray, float]], available: np.ndarray) -> bool:
    """Whether all the `available` rows would gain little, if the loss goes on falling as over the curve's last step.

    A regression's excess loss goes with the sum of 1 / rows over the classes, here each by its share.
    """
    (earlier, before), (later, after) = curve[-2:]
    shares = np.ones(2) if len(available) == 2 else available / available.sum()
    first, second, last = (shares @ (1 / np.maximum(rows, 1)) for rows in (earlier, later, available))
    return (before - after) * (second - last) <= _FLAT * after * max(first - second, 1e-300)
