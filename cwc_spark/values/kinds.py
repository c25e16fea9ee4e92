"""What a column of text holds, judged from a sample: numbers, with their notation, or something else."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cwc_spark.errors import InputError, listed
from cwc_spark.values.dates import is_date
from cwc_spark.values.keys import is_padded_code
from cwc_spark.values.numbers import Notation, number_pattern
from cwc_spark.values.text import present

_MOSTLY = 0.9  # the other cells are then reported, and never make the column a category
_FEW_VALUES, _MOST_UNITS, _PADDED_SHARE = 30, 12, 0.02
_AROUND_A_NUMBER = re.compile(
    r"([-+−(]?)([^-+−(\d]{0,5}?)(\s*[-+−(]?[.,]?\d(?:[\d.,\s'’]*\d)?)(\s*)([^\s)]{0,10})(\)?)"
)
_CURRENCIES = "usd eur gbp chf jpy cny rmb inr brl cad aud nzd mxn sek nok dkk pln czk huf zar rub try krw sgd hkd aed"
_CURRENCY_WORDS = {*_CURRENCIES.split(), "rs", "rs.", "rp", "kr", "kr.", "zł", "kč", "ft"}
# Letters that touch the digits are a unit only if they are well known. 860xx is a code.
_SHORT_UNITS = "k m g kg mg lb lbs oz km cm mm in mi ml l s ms min h hr hrs kb mb gb tb w kw kwh hz mph cc px bp bps"
_SCALE = re.compile(r"[%‰].?|(k|mn|mio|bn|bp|pct|percent|thousand|million|billion|lakh|crore)s?[.]?")
_PHYSICAL_UNIT = re.compile(rf"{_SHORT_UNITS.replace(' ', '|')}|[%‰°].?|[^\W\d]+/[^\W\d]+[23²³]?|[^\W\d]+[²³]")


@dataclass(frozen=True)
class TextKind:
    name: Literal["number", "category", "date", "mixed units", "empty"]
    notation: Notation = field(default_factory=Notation)

    @property
    def is_plain_number(self) -> bool:
        return self.name == "number" and not self.notation.units

    def in_one_unit(self, column: str, otherwise: str = "") -> "TextKind":
        if self.name == "mixed units":
            units = listed(self.notation.units) + " and none" * (len(self.notation.units) == 1)
            raise InputError(f"Column {column!r} mixes units: {units}. Convert it to one unit{otherwise}.")
        return self


def _is_currency(text: str) -> bool:
    return text in _CURRENCY_WORDS or any(unicodedata.category(letter) == "Sc" for letter in text)


def _is_scale(unit: str, of_money: bool) -> bool:
    """Whether it multiplies the number, as in 12%, $5m or 3k€."""
    word = "".join(letter for letter in unit if not _is_currency(letter))
    return bool(_SCALE.fullmatch(word)) or (of_money and word in ("m", "mm", "b"))


def split_units(cell: str) -> tuple[str, tuple[str, ...]]:
    """'R$ 1,234.56' as ('1,234.56', ('r$',)). A cell that has no unit comes back whole."""
    found = _AROUND_A_NUMBER.fullmatch(cell.lower())
    if not found:
        return cell, ()
    sign, before, digits, space, after, bracket = found.groups()
    is_unit = _is_currency(after) or _PHYSICAL_UNIT.fullmatch(after) or (space and after[:1].isalpha())
    if (before and not _is_currency(before)) or (after and not is_unit):
        return cell, ()
    return sign + digits.strip() + bracket, tuple(filter(None, (before, after)))


def decimal_evidence(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The decimal mark that these cells show or, if they show none, a typical cell that could have either."""
    marked = {split_units(cell)[0] for cell in set(cells) if "." in cell or "," in cell}
    fits = {mark: set(filter(number_pattern(mark).match, marked)) for mark in ".,"}
    points, commas = len(fits["."] - fits[","]), len(fits[","] - fits["."])
    if points or commas:
        return "." if points > commas else ",", None
    return None, min(fits["."]) if len(fits["."]) > len(marked) / 2 else None


def text_kind(cells: Iterable[str | None], decimal: str | None = None) -> TextKind:
    """`decimal` is the file's mark, if it has one."""
    rows = Counter(present(cells))
    if not rows:
        return TextKind("empty")
    decimal = decimal or decimal_evidence(rows)[0] or "."
    if _are_codes(rows):
        return TextKind("category")
    is_number, by_units = number_pattern(decimal).match, Counter[tuple[str, ...]]()
    for cell, count in rows.items():
        bare, units = (cell, ()) if is_number(cell) else split_units(cell)
        if is_number(bare) or cell.lower().lstrip("+-") in ("inf", "infinity"):
            by_units[units] += count
    if by_units.total() >= _MOSTLY * rows.total():
        return _with_units(by_units, rows, decimal)
    is_dates = sum(count for cell, count in rows.items() if is_date(cell)) >= _MOSTLY * rows.total()
    return TextKind("date" if is_dates else "category")


def _are_codes(rows: Counter[str]) -> bool:
    """Postcodes, say: leading zeros that are common, or that pad whole numbers to one width."""
    padded = [cell for cell in rows if is_padded_code(cell)]
    if not padded or any("." in cell or "," in cell for cell in rows):
        return False
    common = sum(rows[cell] for cell in padded) >= max(2, _PADDED_SHARE * rows.total())
    return common or (len(set(map(len, rows))) == 1 and any(map(int, padded)))


def _with_units(by_units: Counter[tuple[str, ...]], rows: Counter[str], decimal: str) -> TextKind:
    written = [units for units in by_units if units]
    units = tuple(sorted({unit for each in written for unit in each}, key=lambda unit: (-len(unit), unit)))
    has_currency = any(map(_is_currency, units))
    scales = tuple(unit for unit in units if _is_scale(unit, has_currency))
    # 1.2k beside 900, or 12% beside 0.12, are on two scales. Zero is the same on both.
    bare = by_units[()] - rows["0"]
    is_money = _all_one_unit(written) and has_currency and not (scales and bare)
    if not is_money and (not units or bare >= _MOSTLY * rows.total()):
        return TextKind("number", Notation(decimal))
    if len(rows) <= _FEW_VALUES and not (is_money or (units == ("%",) and not bare)):
        return TextKind("category")
    if is_money or (_all_one_unit(written) and not bare):
        return TextKind("number", Notation(decimal, units, scales=scales, is_strict=True))
    return TextKind("mixed units", Notation(decimal, units)) if len(units) <= _MOST_UNITS else TextKind("category")


def _all_one_unit(written: Sequence[tuple[str, ...]]) -> bool:
    """'1 day' and '2 days' agree, and 'm' and 'ms' do not."""
    return len({tuple(re.sub(r"(?<=\w\w)s$", "", unit) for unit in units) for units in written}) == 1
