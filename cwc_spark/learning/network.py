"""Learning a `Network`. Its borders between classes are smooth and slanted, where those of trees are steps."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cwc_spark.fitted.arrays import UNIT, pack
from cwc_spark.fitted.derived import derive
from cwc_spark.fitted.factors import Value
from cwc_spark.fitted.network import Network
from cwc_spark.learning.blend import Member
from cwc_spark.learning.loss import losses_and_residuals
from cwc_spark.learning.sample import Sample
from cwc_spark.learning.smooth import Smooth
from cwc_spark.learning.trees import TreeColumns

NETWORK, MOST_COLUMNS = "network", 400
_NEURONS, _FOR_TWO_CLASSES = (256, 128), 0.5  # of those, and of the passes
_PASSES, _MOST_STEPS, _ROWS_PER_STEP = 80, 6000, 256
_RATE, _WARMING_STEPS, _DECAY, _NOISE = 0.01, 50, 0.1, 0.07


def learn_network(sample: Sample, columns: TreeColumns, smooth: Smooth, seed: int) -> Member:
    """It reads what the trees read, with each number scaled as the smooth part has it."""
    scaled = {each.input: Value(each.outputs[0]) for each in smooth.derived}
    read = (
        scaled.get(column.input) if isinstance(column, Value) and column.input in sample.batch.inputs else column
        for column in columns.columns
    )
    network = Network(
        tuple(f"<{NETWORK}, part {n + 1}>" for n in range(np.size(sample.prior))), tuple(filter(None, read)), ()
    )
    cells = network.cells(derive(columns.training_batch(sample), smooth.derived), np.float32).T.copy()
    centres = cells.mean(axis=0, dtype=float)
    layers = _descend(cells - centres.astype(np.float32), sample, np.random.default_rng(seed % 2**32))
    layers[0][1] -= centres @ layers[0][0]
    network = replace(
        network, layers=tuple(pack(np.round(np.vstack(layer).T / UNIT).astype("<i4")) for layer in layers)
    )
    return Member.of_outputs(network, network.outputs, [*smooth.derived, *columns.derived])


def _descend(cells: np.ndarray, sample: Sample, random: np.random.Generator) -> list[list[np.ndarray]]:
    """Each layer's weights and intercepts, by AdamW. Noise on the cells keeps the borders smooth."""
    size = _FOR_TWO_CLASSES if sample.classes == 2 else 1
    layers = [
        [random.standard_normal(shape, np.float32) / max(shape[0], 1) ** 0.5, np.zeros(shape[1], np.float32)]
        for shape in pairwise([cells.shape[1], *(int(size * n) for n in _NEURONS), np.size(sample.prior)])
    ]
    layers[-1][0] *= 0.1
    layers[-1][1] += sample.prior
    parts = [part for layer in layers for part in layer]
    means, squares = ([np.zeros_like(part) for part in parts] for _ in range(2))
    shares = sample.weights / sample.weights.mean() / _ROWS_PER_STEP
    steps = int(size * min(_PASSES * len(sample) / _ROWS_PER_STEP, _MOST_STEPS))
    for step in range(1, steps + 1):
        rows = random.integers(len(sample), size=_ROWS_PER_STEP)
        noisy = cells[rows] + _NOISE * random.standard_normal((len(rows), cells.shape[1]), np.float32)
        rate = _RATE * min(step / _WARMING_STEPS, 1) * (1 - step / steps)
        slopes = _slopes(layers, noisy, sample.labels[rows], shares[rows])
        for part, slope, mean, square in zip(parts, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            part -= rate * (mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-7) + _DECAY * (part.ndim == 2) * part)
    return layers


def _slopes(
    layers: list[list[np.ndarray]], cells: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> list[np.ndarray]:
    values = [cells]
    for weights, intercepts in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + intercepts, 0))
    margins = (values[-1] @ layers[-1][0] + layers[-1][1]).T
    residuals = losses_and_residuals(margins if len(margins) > 1 else margins[0], labels)[1]
    errors = np.atleast_2d(residuals * shares).T.astype(np.float32)
    slopes: list[np.ndarray] = []
    for depth in reversed(range(len(layers))):
        slopes[:0] = values[depth].T @ errors, errors.sum(axis=0)
        if depth:
            errors = errors @ layers[depth][0].T * (values[depth] > 0)
    return slopes
