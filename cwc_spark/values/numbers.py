"""Numbers written as text, read alike in Python and in SQL."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np

from cwc_spark.errors import listed
from cwc_spark.values.keys import printed, printed_sql
from cwc_spark.values.text import MISSING_WORDS, SPACES, TRUTHS, Literal, trimmed_sql

THOUSANDS_MARK = {".": ",", ",": "."}
_INFINITIES = {sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity")}


def plain_pattern(decimal: str) -> str:
    return f"([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?"


@cache
def number_pattern(decimal: str) -> re.Pattern[str]:
    """With thousands grouped in threes or as in India, and a sign or an accountant's brackets."""
    group = f"[{THOUSANDS_MARK[decimal]} '’\u00a0\u202f]"
    grouped = f"([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}})"
    size = f"[ \u00a0]*({plain_pattern(decimal)}|{grouped}([{decimal}][0-9]*)?)[ \u00a0]*"
    return re.compile(f"^([-+−]?{size}|[(]{size}[)])$")


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers."""

    decimal: str = "."
    units: tuple[str, ...] = ()  # in lower case, the longest first: r$, mg/dl or %
    is_flag: bool = False  # only 0 and 1, so t and no are values too
    scales: tuple[str, ...] = ()  # units that no cell may leave off: under %, 0.12 could be 12% or 0.12%
    is_strict: bool = False  # a unit must stand whole, so mm is not m. Models saved without this read as they did.

    @cached_property
    def _form(self) -> str:
        """Where a cell may have its units. Zero is the same on every scale."""
        before, after = ("|".join(map(re.escape, units)) for units in (self.units, self.scales or self.units))
        size, zero = f"[-+−()0-9.,e'’{SPACES}]*", "[0.,]+(e[-+]?[0-9]+)?"
        return f"^[-+−(]?({before})?({size}({after}){'' if self.scales else '?'}[{SPACES})]*|{zero})$"

    @property
    def advice(self) -> str:
        """For a cell that cannot be read, if its unit may be why."""
        scale = f"The model was made on numbers in {listed(self.scales)}, and one without that may be on another scale."
        return f"{scale} Write each as text, with its unit." if self.scales else ""

    @property
    def _words(self) -> dict[str, float]:
        truths = {word: float(truth) for word, truth in TRUTHS.items() if self.is_flag or word in ("true", "false")}
        return truths | _INFINITIES

    @property
    def _marks(self) -> tuple[str, ...]:
        """A program that rewrites a column of decimal commas gives it points."""
        return tuple(dict.fromkeys((self.decimal, ".")))

    def number(self, value: Any) -> float:
        """NaN for a missing value. Anything else that is no number raises ValueError, with the value."""
        if isinstance(value, float | int | Real | Decimal | np.bool_):
            return self.number(printed(value)) if self.scales else float(value)
        if value is not None and not isinstance(value, str):
            raise ValueError(value)
        text = (value or "").strip(SPACES).lower()
        if text in MISSING_WORDS:
            return math.nan
        bare = text
        for unit in self.units:
            bare = bare.replace(unit, "")
        is_in_form = not self.is_strict or re.match(self._form, text)
        for mark in self._marks:
            if is_in_form and number_pattern(mark).match(bare.strip(SPACES)):
                return float(re.sub(f"[^-+0-9e{mark}]", "", re.sub("[(−]", "-", bare)).replace(",", "."))
        if text not in self._words:
            raise ValueError(value)
        return self._words[text]

    def sql(self, text: str, literal: Literal, otherwise: str, own_mark_only: bool = False) -> str:
        """`number`, for text from `tidy_sql`: NULL for a missing value, and `otherwise` for what is no number."""
        bare = text
        for unit in self.units:
            bare = f"REPLACE({bare}, {literal(unit)}, '')"
        bare = trimmed_sql(bare, literal) if self.units else bare
        cases = [f"WHEN {text} IN ({', '.join(map(literal, MISSING_WORDS))}) THEN NULL"]
        when = f"WHEN {text} RLIKE {literal(self._form)} AND" if self.is_strict else "WHEN"
        for mark in self._marks[: 1 if own_mark_only else None]:
            signed = f"REGEXP_REPLACE({bare}, {literal('[(−]')}, '-')"
            digits = f"REPLACE(REGEXP_REPLACE({signed}, {literal(f'[^-+0-9e{mark}]')}, ''), ',', '.')"
            cases.append(f"{when} {bare} RLIKE {literal(number_pattern(mark).pattern)} THEN CAST({digits} AS DOUBLE)")
        for number in sorted(set(self._words.values())):
            words = ", ".join(literal(word) for word, meaning in self._words.items() if meaning == number)
            cases.append(f"WHEN {text} IN ({words}) THEN {double(number)}")
        return f"CASE {' '.join(cases)} ELSE {otherwise} END"


def tidy_sql(column: str, literal: Literal) -> str:
    return f"LOWER({trimmed_sql(printed_sql(column), literal)})"


def double(value: float) -> str:
    """A literal that every engine reads as exactly this double, and not as a decimal."""
    return f"CAST('{repr(float(value)).replace('inf', 'Infinity')}' AS DOUBLE)"


def steps_sql(key: str, starts: Sequence[Any], values: Sequence[int], before: str = "<") -> str:
    """The value whose start is the last that `key` reaches; the first has no lower end. It halves, so it is quick."""
    if min(values) == max(values):
        return str(values[0])
    half = len(values) // 2
    below, above = (
        steps_sql(key, starts[:half], values[:half], before),
        steps_sql(key, starts[half:], values[half:], before),
    )
    return f"CASE WHEN {key} {before} {starts[half]} THEN {below} ELSE {above} END"
