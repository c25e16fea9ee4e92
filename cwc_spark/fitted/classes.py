"""The classes, in the user's own labels."""

import difflib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from cwc_spark.errors import InputError, listed
from cwc_spark.values.keys import is_number, key
from cwc_spark.values.text import MISSING_WORDS, TRUTHS, are_booleans, word_key

MOST_CLASSES = 1000
_FEW_LABELS = 20  # more than this may be measurements or ids
_FEW_STRAYS, _FEW_ROWS = 10, 20
_LEAST_TWIN_ROWS, _LEAST_TWIN_SHARE = 5, 0.05  # a rarer spelling is a slip
_is_numeral = re.compile(r"-?\d+(\.\d+)?").fullmatch
_is_whole = re.compile(r"-?\d+").fullmatch


@dataclass(frozen=True)
class Classes:
    labels: tuple[bool | int | float | str, ...]  # class 0 first
    type: str  # the Spark SQL type of the labels

    def codes(self, values: Iterable[Any], column: str) -> dict[Any, int]:
        """The class of each value that is a label. Missing labels are left out; others are refused."""
        meanings, known = {value: self._reading.meaning(value) for value in values}, self._codes
        unknown = sorted(str(value).strip() for value, meaning in meanings.items() if meaning and meaning not in known)
        if unknown:
            raise InputError(
                f"Column {column!r} holds labels that the model does not know: {listed(unknown)}. "
                f"Its labels are {listed(self.labels)}. Correct the others or filter them out."
            )
        return {value: known[meaning] for value, meaning in meanings.items() if meaning is not None}

    def code(self, value: Any) -> int | None:
        return self._codes.get(self._reading.meaning(value))

    @cached_property
    def _reading(self) -> "_Reading":
        return _Reading.of_labels(self.labels)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {self._reading.meaning(label): code for code, label in enumerate(self.labels)}

    @property
    def many(self) -> bool:
        return len(self.labels) > 2

    def in_answer(self, answer: int) -> list[bool | int | float | str]:
        return [label for code, label in enumerate(self.labels) if answer >> code & 1]

    @property
    def json_labels(self) -> list[str]:
        return [json.dumps(label, ensure_ascii=False) for label in self.labels]

    def answer_json(self, answer: int) -> str:
        return json.dumps(self.in_answer(answer), ensure_ascii=False, separators=(",", ":"))


def _word(value: Any) -> str:
    return word_key(key(re.sub(r"^\s*\+(?=\d)", "", value) if isinstance(value, str) else value))


@dataclass(frozen=True)
class _Reading:
    """What a word means depends on the column's other words or, if they are known already, on the labels."""

    missing: frozenset[str]
    truths: Mapping[str, bool]
    as_written: frozenset[str] = frozenset()  # words whose spellings are different classes

    @classmethod
    def of_labels(cls, labels: Collection[Any]) -> "_Reading":
        """Each of these is a class, even NA, or 1.10 beside 1.1."""
        usual, words = cls.of(labels), Counter(map(_word, {str(label).strip() for label in labels}))
        twins = {word for word, count in words.items() if count > 1 and not (_is_whole(word) or word in usual.truths)}
        return cls(usual.missing - (words.keys() - {"", "nan"}), usual.truths, frozenset(twins))

    @classmethod
    def of(cls, values: Iterable[Any]) -> "_Reading":
        company = set(map(_word, values))
        real = company.difference(MISSING_WORDS)
        truths = TRUTHS if are_booleans(real) else {}
        missing = set(MISSING_WORDS)
        # "None" is a label beside "Fraud", or beside "Minor" and "Major". Beside yes and no, or numbers, it is missing.
        alone = len({truths.get(word, word) for word in real}) == 1
        if alone or not (truths or all(map(is_number, real))):
            missing.discard("none")
        if (alone and "none" not in company) or "+" in real:
            missing.discard("-")
        return cls(frozenset(missing), truths)

    def meaning(self, value: Any) -> str | None:
        """Equal for values that are one label, such as 'Yes ' and 'yes', or '1' and 1.0. None for a missing label."""
        word = _word(value)
        if word in self.missing:
            return None
        if word in self.as_written:  # a typed 1.1 may have been either
            return value.strip() if isinstance(value, str) else f"the number {word}"
        return str(int(self.truths[word])) if word in self.truths else word


def choose_classes(
    rows: Mapping[Any, int], column: str, type_name: str | None, positive: str | None, given: Sequence[str] = ()
) -> Classes:
    """Find the classes among the counted values. `type_name` is None for untyped text, as in a CSV.

    `given` lists the classes in their order, and may name some that have no rows.
    """
    reading = _Reading.of_labels(given) if given else _Reading.of(rows)
    spellings = defaultdict[str, list[Any]](list)
    for value in sorted(rows, key=lambda value: (-rows[value], str(value))):
        if (meaning := reading.meaning(value)) is not None:
            spellings[meaning].append(value)
    names = {meaning: _usual_spelling(spellings[meaning]) for meaning in sorted(spellings)}
    if given:
        names = _as_given(names, {label: reading.meaning(label) for label in given}, len(given), column, type_name)
    if len(names) < 2:
        found = "only one label," if names else "no labels"
        raise InputError(
            f"Column {column!r} holds {found} {listed(names.values())}".rstrip()
            + ". At least two are needed: check --label, and map or filter the values."
        )
    if len(names) > MOST_CLASSES:
        raise too_many_labels(column)
    if len(names) > 2 and not given:
        _check_many(names, {meaning: sum(rows[value] for value in spellings[meaning]) for meaning in names}, column)
    if not given and positive is None:
        _check_na(rows, names, column)
        _check_spellings(rows, spellings, column)
    order = list(names) if given and positive is None else _ordered(names, column, positive)
    labels = [names[meaning] for meaning in order]
    if type_name is None and all(re.fullmatch(r"-?(0|[1-9]\d{0,8})(\.0*)?", label) for label in labels):
        return Classes(tuple(int(float(label)) for label in labels), "int")
    return Classes(tuple(labels), type_name or "string")


def too_many_labels(column: str) -> InputError:
    return InputError(
        f"Column {column!r} holds more than {MOST_CLASSES:,} labels, as a measurement or an id would. "
        "Check --label, or group the values into fewer classes."
    )


def _as_given(
    names: dict[str, Any], given: dict[str, str | None], count: int, column: str, type_name: str | None
) -> dict[str, Any]:
    order = {meaning: label for label, meaning in given.items() if meaning is not None}
    if len(order) != count:
        raise InputError(f"--classes is {listed(given)}. Name each class once, and none that means a missing label.")
    if others := [name for meaning, name in names.items() if meaning not in order]:
        raise InputError(
            f"Column {column!r} holds {listed(others)}, which the classes {listed(given)} lack. "
            "Correct those labels, filter them out or add them to --classes."
        )
    kind = type(next(iter(names.values()), ""))
    try:
        return {meaning: names[meaning] if meaning in names else kind(label) for meaning, label in order.items()}
    except ValueError:
        raise InputError(f"--classes is {listed(given)}, but column {column!r} has type {type_name}.") from None


def _check_many(names: dict[str, Any], rows: dict[str, int], column: str) -> None:
    """Refuse what only looks like many classes."""
    way_out = "If they really are classes, list them all with --classes."
    if len(names) > _FEW_LABELS:
        is_continuous = all(map(_is_numeral, names)) and any("." in meaning for meaning in names)
        if is_continuous or sum(rows.values()) < 3 * len(names):
            raise InputError(
                f"Column {column!r} looks like {'a measurement' if is_continuous else 'an id'}: it holds "
                f"{len(names):,} values in {sum(rows.values()):,} rows, such as {listed(names.values(), 3)}. "
                f"Check --label, or group the values into classes. {way_out}"
            )
    first, second, *others = sorted(names, key=lambda meaning: -rows[meaning])

    def is_stray(meaning: str) -> bool:
        count = rows[meaning]
        if are_booleans((first, second, meaning)) or 50 * count < rows[second]:
            return True
        # Names such as type_a and type_b are all alike, so there a likeness says nothing.
        is_typo = any(_alike(meaning, real) and 4 * count < rows[real] for real in (first, second))
        return (is_typo and not _alike(first, second)) or (count < _FEW_ROWS and 4 * count < rows[second])

    are_few = len(others) <= _FEW_STRAYS or 100 * sum(rows[meaning] for meaning in others) < sum(rows.values())
    if are_few and all(map(is_stray, others)):
        raise InputError(
            f"Column {column!r} holds more than two labels: {names[first]!r} and {names[second]!r}, and then "
            f"{listed(names[meaning] for meaning in others)} in only {sum(rows[meaning] for meaning in others):,} "
            f"of the rows, as stray spellings would be. Correct those or filter them out. {way_out}"
        )


def _check_na(rows: Mapping[Any, int], names: dict[str, Any], column: str) -> None:
    """Among many words, NA is as likely to be North America as R's missing value."""
    found = [value for value in rows if _word(value) == "na"]
    if found and len(names) > 2 and not all(map(_is_numeral, names)):
        raise InputError(
            f"Column {column!r} holds {found[0]!r} in {sum(rows[value] for value in found):,} rows, beside "
            f"{listed(names.values())}. It may be a class or a missing label. List the classes with --classes, "
            "with it or without it, or empty those cells."
        )


def _check_spellings(rows: Mapping[Any, int], spellings: Mapping[str, list[Any]], column: str) -> None:
    """Sales is surely sales, and 1.0 is 1. But 1.10 may not be 1.1, nor A be a."""
    for meaning, values in spellings.items():
        counts = Counter[str]()
        for value in values:
            counts[str(value).strip()] += rows[value]
        if len(counts) > 1 and sum(map(str.isalpha, meaning)) <= 1 and not _is_whole(meaning):
            (first, most), (second, fewer) = counts.most_common(2)
            if fewer >= max(_LEAST_TWIN_ROWS, _LEAST_TWIN_SHARE * most):
                raise InputError(
                    f"Column {column!r} holds {first!r} in {most:,} rows and {second!r} in {fewer:,}, which may be "
                    "one class or two. List the classes with --classes: both to keep them apart, or one to merge them."
                )


def _alike(one: str, other: str) -> bool:
    are_words = not (_is_numeral(one) or _is_numeral(other))
    return are_words and difflib.SequenceMatcher(None, one, other).ratio() >= 0.66


def _usual_spelling(values: list[Any]) -> Any:
    if not isinstance(values[0], str):
        return values[0] if isinstance(values[0], bool | int | float) else str(values[0])
    stripped = [value.strip() for value in values]
    return next((value for value in stripped if value == value.lower()), stripped[0])


def _ordered(names: dict[str, Any], column: str, positive: str | None) -> list[str]:
    if positive is not None and len(names) > 2:
        raise InputError(
            f"--positive is for two classes, and column {column!r} holds more than two labels: "
            f"{listed(names.values())}. Leave it out, or map or filter the values."
        )
    if positive is not None:
        wanted = _Reading.of_labels(names.values()).meaning(positive)
        if wanted not in names:
            raise InputError(
                f"--positive is {positive!r}, but column {column!r} holds {listed(names.values())}. Give one of those."
            )
        return sorted(names, key=lambda meaning: meaning == wanted)
    if all(map(_is_numeral, names)):
        return sorted(names, key=Decimal)
    if len(names) > 2:
        return list(names)
    raise InputError(
        f"Column {column!r} holds {listed(names.values())}. "
        "Say which is class 1, the one to flag, with --positive (positiveLabel)."
    )
