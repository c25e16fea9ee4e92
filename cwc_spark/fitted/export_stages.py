"""The stages of an export that lead from a table's columns to the margins."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from cwc_spark.errors import InputError
from cwc_spark.fitted.inputs import Input, SqlBatch
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.values.calendar import with_offset_sql
from cwc_spark.values.keys import printed_sql
from cwc_spark.values.numbers import plain_pattern, tidy_sql
from cwc_spark.values.words import spaced_sql

_TESTED_ON_TEXT = ("spark", "postgres", "duckdb")
# The others limit a statement to about a million characters, which indentation must fit in too.
_MOST_LETTERS, _USUALLY_MOST_LETTERS = dict.fromkeys(_TESTED_ON_TEXT, 8_000_000), 800_000
_POSTGRES_COLUMNS = 1664
_SHORTER = "Fit it with --terms rules, or score with `cwc score` or Predictor."
_TYPE_OF = {"spark": "TYPEOF", "duckdb": "TYPEOF", "trino": "TYPEOF", "postgres": "PG_TYPEOF"}
_NUMBER_TYPES = "'double', 'double precision', 'float', 'real', 'int', 'integer', 'bigint'"
Stage = dict[str, str]  # expressions in Spark SQL, by the name that later stages use


def margin_stages(spec: ModelSpec, dialect: str) -> list[Stage]:
    """The last names cwc_margin or, with more than two classes, cwc_margin_0 and so on. Some may be empty."""
    scorer: Any = spec.scorer
    stages = _Stages()
    cells = {each.name: cell_sql(each, column_sql(spec, each.column), dialect, stages.add) for each in scorer.inputs}
    batch = replace(
        SqlBatch.of(scorer.inputs, cells, literal),
        values={each.name: stages.add(each.value_sql(cells[each.name])) for each in scorer.inputs},
        # Trino compiles each expression to one Java method, of at most 64 KB.
        set_aside=stages.add if dialect == "trino" else None,
        staged=stages.add,
    )
    if hasattr(scorer, "class_sql"):
        margins = {f"cwc_margin_{label}": sql for label, sql in enumerate(scorer.class_sql(batch))}
    else:
        margins = {"cwc_margin": scorer.sql(batch)}
    result = [*(stages.by_depth or [{}]), margins]
    _check_size(result, dialect)
    return result


class _Stages:
    """Puts each expression, once, in the first stage that has all that it reads."""

    def __init__(self) -> None:
        self.by_depth: list[Stage] = []
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}

    def add(self, sql: str) -> str:
        if sql not in self._names and sql not in self._depths:
            depth = 1 + max((self._depths.get(name, -1) for name in set(re.findall(r"cwc_part_\d+", sql))), default=-1)
            name = self._names[sql] = f"cwc_part_{len(self._names)}"
            self._depths[name] = depth
            self.by_depth += [{}] * (depth == len(self.by_depth))
            self.by_depth[depth][name] = sql
        return self._names.get(sql, sql)


def _check_size(stages: list[Stage], dialect: str) -> None:
    letters = sum(len(sql) for stage in stages for sql in stage.values())
    most = _MOST_LETTERS.get(dialect, _USUALLY_MOST_LETTERS)
    if letters > most:
        excess = f"{letters:,} characters of SQL, and {dialect} can take about {most:,}"
    elif dialect == "postgres" and max(map(len, stages)) > _POSTGRES_COLUMNS:
        excess = f"{max(map(len, stages)):,} working columns, and postgres can take {_POSTGRES_COLUMNS:,}"
    else:
        return
    raise InputError(f"This model needs {excess}. {_SHORTER}")


def column_sql(spec: ModelSpec, name: str) -> str:
    return ".".join(["cwc_rows", *map(identifier, spec.paths.get(name, [name]))])


def cell_sql(source: Input, column: str, dialect: str, staged: Callable[[str], str]) -> str:
    """The table may store it in any type, so it is read as text."""
    if source.stored == "vector":
        raise InputError(f"SQL cannot read the vector column {source.column!r}. Use plain columns to export.")
    if source.kind == "category":
        return staged(source.vocabulary.key_sql(staged(printed_sql(column)), literal))
    if source.kind in ("words", "time") and dialect not in _TESTED_ON_TEXT:
        raise InputError(f"The {dialect} export cannot read dates or free text, as in {source.column!r}. {_SHORTER}")
    if source.kind == "words":
        return staged(spaced_sql(printed_sql(column), source.levels, literal))
    if source.kind == "time":
        text = staged(tidy_sql(with_offset_sql(column) if dialect == "spark" else column, literal))
        return staged(source.calendar.seconds_sql(*map(staged, source.calendar.written_sql(text, literal))))
    return staged(_number(source, column, staged(_number_text(source, column, dialect))))


def _number_text(source: Input, column: str, dialect: str) -> str:
    """NULL for a number that needs no reading."""
    # PostgreSQL has no cast from a boolean to a double, and a typed number lacks its scale.
    if source.notation.is_flag or source.notation.scales:
        return tidy_sql(column, literal)
    if dialect in _TYPE_OF:
        is_typed = f"LOWER(CAST({_TYPE_OF[dialect]}({column}) AS STRING)) IN ({_NUMBER_TYPES})"
    else:
        is_typed = f"{printed_sql(column)} RLIKE {literal('^-?' + plain_pattern('.') + '$')}"
    return f"CASE WHEN NOT {is_typed} THEN {tidy_sql(column, literal)} END"


def _number(source: Input, column: str, text: str) -> str:
    number = source.notation.sql(text, literal, otherwise=f"CAST('not a number: ' || {text} AS DOUBLE)")
    if source.notation.is_flag or source.notation.scales:
        return number
    return f"CASE WHEN {text} IS NULL THEN CAST({column} AS DOUBLE) ELSE {number} END"


def literal(text: str) -> str:
    # Spark SQL expands ${name} even inside quotes, so the two characters never stand together.
    parts = [exp.Literal.string(part).sql("spark") for part in re.split(r"(?<=\$)(?=\{)", text)]
    return parts[0] if len(parts) == 1 else f"({' || '.join(parts)})"


def identifier(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("spark")
