"""What a model records about its training. It holds counts and hashes, and no rows."""

import base64
import zlib
from dataclasses import dataclass, field

import numpy as np

from cwc_spark.fitted.inputs import Input

# Enough of a hash that a new id or row is rarely taken for a training one, which would only cost a row.
HASH_MASK = 2**40 - 1
MOST_SAVED_IDS = 2_000_000


@dataclass(frozen=True)
class Fingerprint:
    """Recognises an input, whatever its path or row order."""

    rows: tuple[int, ...]  # labelled rows per class
    probes: tuple[Input, ...]
    digest: int
    as_stored: bool = False  # set by the migration: the digest is of the probes' columns, and not of their values


@dataclass(frozen=True)
class SeenRows:
    """Recognises training rows by their values, whatever the file's format or its ids."""

    inputs: tuple[str, ...]  # the names of those hashed
    hashes: str  # packed; of the rows that are unlike every other
    recurring: float  # the share of rows that equal another
    chance: tuple[float, ...]  # at most, that a new row of each class has one of the hashes
    complete: bool  # whether every training row was hashed, or only a sample


@dataclass(frozen=True)
class RankedTerm:
    description: str
    weight: float
    importance: float  # the standard deviation of what the term adds to the margin


@dataclass(frozen=True)
class ColumnEffect:
    column: str
    importance: float  # the mean size of its effect on training rows, in log-odds
    # The mean effect, in bands around some of a number's values, or at a category's commonest levels.
    at: tuple[float, ...] | tuple[str, ...] = ()
    effects: tuple[float, ...] = ()


@dataclass(frozen=True)
class Training:
    """Of a `ConfidenceCalibrator`'s estimator, only what tells its rows from new ones is known."""

    rows: tuple[int, ...]  # per class
    seed: int
    calibration_fraction: float
    held_out: float  # no id whose draw is below this trained the model, unless the split was by time
    fingerprint: Fingerprint
    stopped_early: bool = False
    reg_param: float = 0.0
    learned_terms: bool = False
    iterations: int = 0
    kkt_violation: float = 0.0  # the largest violation of the KKT conditions, over all candidate terms
    main_terms: tuple[RankedTerm, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by column
    unused: tuple[str, ...] = ()  # candidate columns that the penalty dropped
    likely_leaks: tuple[str, ...] = ()
    seen: SeenRows | None = None
    id: str | None = None  # the column
    ids_as_written: bool = False  # set by the migration: ids were hashed without `values.keys`
    id_hashes: str | None = None  # packed; None without an id, or when there are too many
    until: float | None = None  # every training row is earlier
    clock: tuple[str, str] | None = None  # the column and format of `until`; None while they are the model's options
    effects: tuple[ColumnEffect, ...] = ()  # the most important first
    curve: tuple[tuple[int, float], ...] = ()  # training rows, and the log-loss that they gave on held-out ones


def pack_hashes(hashes: np.ndarray) -> str:
    steps = np.diff(np.unique(hashes & HASH_MASK), prepend=0).astype("<i8")
    return base64.b64encode(zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)).decode()


def unpack_hashes(packed: str) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8).reshape(8, -1)
    return np.cumsum(planes.T.copy().view("<i8").ravel())
