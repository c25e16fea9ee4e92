"""Columns that say which row, day or entity this is. A model that memorises them fails on new ones."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

ROW_NUMBER, DATES = "a row number", "dates; give it as --time, or derive numbers or categories from it"
AN_ID = "an id; give it as --id or, if its values recur in new rows, as --categorical"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words("customer cust client user account acct patient member subscriber person applicant borrower employee")
_PEOPLE |= _words(
    "student player visitor household guest donor passenger buyer cardholder policyholder subject participant"
)
# With an id word these name an entity. Alone they may be an amount or a count.
_RECORDS = _words("card device session order loan policy claim contract case visit encounter booking ticket invoice")
_RECURRING = _words(
    "merchant shop store branch vendor seller supplier payee product sku item brand category agent company"
)
_RECURRING |= _words("zip zipcode postcode postal city town county district region site station airport route carrier")
_RECURRING |= _words("flight tail tailnum aircraft plane terminal mcc department hospital school publisher advertiser")
_ID_WORDS, _NUMBER_WORDS = _words("id uuid guid key"), _words("no nr num number ref")
_SPANS = _words("since to until from days age per")
_CYCLES = _words("second minute hour day week period time slot")
_INDEX_NAME = re.compile(
    r"(?i)(^|[\W_])(index|idx|row|rownum|line|seq|sequence)(\W?_?(num|number|no))?$|^unnamed|^_c0$|^__index|^$"
)
# What an index or a line may count. After any other word it is a quantity: price_index, credit_line.
_COUNTED = _PEOPLE | _RECORDS | _words("row record sample obs event entry file source data df original orig old")
# Up to this many rows a value, unless the name says more, a large category is taken for an entity.
_FEW_ROWS, _FEW_ROWS_OF_AN_ID, _MANY_VALUES = 30, 100, 100
_WINDOW, _STRONG_EFFECT = 32, 0.4


def _name_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", spaced) or [""]
    stem = words[-1].removesuffix("id")
    return [*words[:-1], stem, "id"] if stem != words[-1] and stem in _PEOPLE | _RECORDS | _RECURRING else words


def _named(name: str) -> str | None:
    """What a name says of its column: 'entity', 'recurring', 'id' or nothing."""
    *before, last = _name_words(name)
    numbered = last in _ID_WORDS | _NUMBER_WORDS or last == "code"
    noun = before[-1] if before and (numbered or last in ("name", "hash", "email")) else last
    if not numbered and _SPANS.intersection(before):
        return None
    if noun in _PEOPLE or (numbered and noun in _RECORDS):
        return "entity"
    return "recurring" if noun in _RECURRING or last == "code" else "id" if last in _ID_WORDS else None


def _names_an_index(name: str) -> bool:
    *before, last = _name_words(name)
    is_quantity = last in ("index", "line") and before and before[-1] not in _COUNTED
    return bool(_INDEX_NAME.search(name)) and not is_quantity


def names_an_entity(name: str) -> bool:
    return _named(name) == "entity"


def names_a_code(name: str) -> bool:
    """Whole numbers under such a name are labels, and their order means nothing. flights_per_agent is a count."""
    *before, last = _name_words(name)
    return _named(name) is not None and (not before or last in _ID_WORDS | _NUMBER_WORDS | {"code", "zip", "postcode"})


@dataclass(frozen=True)
class Identifier:
    reason: str
    by_name: bool = False
    groups_labels: bool = False  # rows that share a value tend to share a label, so they must share a side


def judge_category(name: str, cells: pd.Series, labels: np.ndarray, weights: np.ndarray) -> Identifier | None:
    """`cells` are a sample, in which each row stands for `weights` rows of the table."""
    filled = (cells != "").to_numpy()
    codes, values = pd.factorize(cells[filled])
    named = _named(name)
    if named == "recurring" or len(values) < (_MANY_VALUES / 2 if named else _MANY_VALUES):
        return None
    most = {"entity": np.inf, "id": _FEW_ROWS_OF_AN_ID, None: _FEW_ROWS}[named]
    rows = _rows_per_value(codes, weights[filled])
    if rows > most:
        return None
    return Identifier(AN_ID, named is not None, rows >= 1.5 and _agreement(codes, labels[filled])[0] > 3)


def judge_numbers(name: str, numbers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Identifier | None:
    """The same, for the finite numbers of a sample."""
    words = _name_words(name)
    if words[-1] in ("date", "datetime", "timestamp", "epoch") and not _SPANS.intersection(words):
        return Identifier(DATES) if len(np.unique(numbers[:1000])) > 2 else None
    if (numbers[:100] % 1).any() or (numbers % 1).any() or np.abs(numbers).max() >= 2**63:
        return None
    values, codes, counts = np.unique(numbers.astype(np.int64), return_inverse=True, return_counts=True)
    if _are_dates(values, words):
        return Identifier(DATES)
    if len(values) < _MANY_VALUES / 2:
        return None
    rows = _rows_per_value(codes, weights)
    if rows > _FEW_ROWS:
        return None
    together, apart, effect = _agreement(codes, labels)
    is_cycle, repeats = bool(_CYCLES.intersection(words)), rows >= 1.5
    is_serial = _avoid_each_other(values, counts) or _fill_evenly(values, counts)
    if (is_serial and not (is_cycle and repeats)) or (_names_an_index(name) and len(values) > 0.9 * len(numbers)):
        return Identifier(AN_ID if repeats else ROW_NUMBER, False, repeats and together > 3)
    # A real quantity has much the same effect at neighbouring values.
    # Enough rows show the least difference, so it must also be large, or add up over the rows that share a value.
    is_own = apart > 5 and (effect > _STRONG_EFFECT or effect * (rows - 1) > 1)
    is_entity = repeats and not is_cycle and len(values) >= _MANY_VALUES and is_own
    return Identifier(AN_ID, False, True) if is_entity else None


def _are_dates(values: np.ndarray, words: list[str]) -> bool:
    """20240131, 202401, seconds since 1970 or their thousandths, or a few calendar years."""
    low, high = values[0], values[-1]
    if len(values) < 2 or low < 1990:
        return False
    if high <= 2100:
        return len(values) <= 10 and words[-1] == "year" and (len(words) == 1 or "date" in words)
    months = values // 100 if low >= 19900101 else values
    in_month = low < 19900101 or (high <= 21001231 and (abs(values % 100 - 16) <= 15).all())
    if in_month and months[0] >= 199001 and months[-1] <= 210012 and (abs(months % 100 - 6.5) < 6).all():
        return len(values) > 2
    return len(values) > 20 and any(0.9e9 * unit <= low and high <= 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))


def _rows_per_value(codes: np.ndarray, weights: np.ndarray) -> float:
    """In the whole table, the rows that share a random row's value."""
    return float(1 + ((np.bincount(codes, weights) ** 2).sum() - weights @ weights) / weights.sum())


def _agreement(codes: np.ndarray, labels: np.ndarray) -> tuple[float, float, float]:
    """In standard errors, how much more often rows of one value share a label than any two, and than neighbours.

    Last comes the size of the second: 1 if a value settles the label, and its neighbours say nothing.
    """
    order = np.argsort(codes, kind="stable")
    labels, shares = labels[order], np.bincount(labels) / len(labels)
    first, second = labels[:-1], labels[1:]
    excess = (first == second) - shares[first] - shares[second] + shares @ shares
    same = np.diff(codes[order]) == 0
    if min(same.sum(), (~same).sum()) < 20:
        return 0.0, 0.0, 0.0
    (inside, inside_noise), (between, between_noise) = (
        (x.mean(), excess.var() / len(x) + 1e-30) for x in (excess[same], excess[~same])
    )
    together, apart = inside / np.sqrt(inside_noise), (inside - between) / np.sqrt(inside_noise + between_noise)
    return float(together), float(apart), float((inside - between) / max(1 - shares @ shares, 1e-30))


def _avoid_each_other(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether fewer rows collide than must, were they drawn at random from where they lie."""
    if counts.mean() > 4:
        return False
    ordered = np.repeat(values, counts)
    windows = ordered[: len(ordered) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    places = (windows[:, -1] - windows[:, 0].astype(float)) / np.gcd.reduce(np.diff(values)) + 1
    expected = (_WINDOW * (_WINDOW - 1) / 2 / places).sum()
    return bool((counts * (counts - 1) / 2).sum() < 0.7 * expected - 3 * np.sqrt(expected))


def _fill_evenly(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether values have more nearly the same number of rows than chance would give them."""
    return bool(counts.mean() >= 3 and len(values) >= _MANY_VALUES and counts.var() < 0.5 * counts.mean())
