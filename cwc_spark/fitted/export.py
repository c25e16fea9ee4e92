"""A whole model as one SELECT, in the dialect of a warehouse."""

import re
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects import Snowflake

from cwc_spark.errors import InputError, listed
from cwc_spark.fitted.amounts import amount_sql
from cwc_spark.fitted.desk import desk_sql, row_key
from cwc_spark.fitted.export_stages import Stage, cell_sql, column_sql, identifier, literal, margin_stages
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.output import DIALECTS, answer_columns, check_free_names, label_sql
from cwc_spark.fitted.scale import log_odds_stages
from cwc_spark.fitted.terms import added_sql, pairwise
from cwc_spark.stats.sets import ONLY_0, ONLY_1, answer_sql
from cwc_spark.values.keys import key_sql, printed_sql
from cwc_spark.values.numbers import double

_PLAIN_WORDS = re.compile(r"cwc_part_|CASE|WHEN|THEN|ELSE|END|[-+*<>()0-9 ]+")
_ANSWERS = {"cwc_answer", "cwc_in_0"}  # the stage with one of these reads the thresholds
# These have no SELECT * EXCEPT to hide working columns, so each stage is a lateral subquery instead.
_LATERAL = ("spark", "postgres", "trino")
_SNOWFLAKE_RESERVED = {
    *Snowflake.Tokenizer.KEYWORDS,
    "ACCOUNT",
    "CHECK",
    "CONNECTION",
    "CURRENT",
    "FOLLOWING",
    "GSCLUSTER",
}
_SNOWFLAKE_RESERVED |= {
    "INCREMENT",
    "ISSUE",
    "ORGANIZATION",
    "OF",
    "TO",
    "BY",
    "GROUP",
    "ORDER",
    "START",
    "CONNECT",
    "TRIGGER",
}


def to_sql(spec: ModelSpec, dialect: str, table: str, keep: Sequence[str] | None = None) -> str:
    """The same sets as `transform` gives, with `label_set` as JSON text. `keep` defaults to every column."""
    dialect, as_written = dialect.removesuffix("-quoted"), dialect.endswith("-quoted")
    dialect = {"postgresql": "postgres", "databricks": "spark"}.get(dialect.lower(), dialect.lower())
    if dialect not in DIALECTS:
        raise InputError(f"Unknown dialect {dialect!r}. Choose from {listed(DIALECTS)}.")
    stages, outputs = _stages(spec, dialect, keep or ())
    outputs = {spec.options.prefix + name: sql for name, sql in outputs.items()}
    check_free_names(keep or [source.column for source in spec.inputs], outputs)
    if keep is not None:
        kept = [f"cwc_rows.{identifier(name)}" for name in keep]
    elif dialect in _LATERAL:
        kept = ["cwc_rows.*"]
    else:
        kept = [f"cwc_rows.* EXCEPT ({', '.join(name for stage in stages for name in stage)})"]
    selected = ", ".join([*kept, *(f"{sql} AS {identifier(name)}" for name, sql in outputs.items())])
    marked, restored = _without_plain_sql(stages)
    query = sqlglot.parse_one(f"SELECT {selected} FROM {_source(spec, stages, marked, dialect)}", read="spark")
    placeholder = next(node for node in query.find_all(exp.Table) if node.name == "cwc_table")
    placeholder.replace(_table(table, dialect).as_("cwc_rows"))
    if dialect == "snowflake" and not as_written:
        _fold_to_upper_case(query)
    text = query.transform(_strict_cast, copy=False).sql(dialect, pretty=True, copy=False)
    if dialect == "spark" and "${" in text:
        raise InputError("Spark SQL would expand '${' in a column name. Rename the column, and fit again.")
    return restored(text)


def _without_plain_sql(stages: list[Stage]) -> tuple[list[Stage], Callable[[str], str]]:
    """Trees, tables and sums of whole numbers read the same in every dialect, and would take minutes to translate."""
    marker = f"cwc_{uuid.uuid4().hex}_"
    plain = {name: sql for stage in stages for name, sql in stage.items() if not _PLAIN_WORDS.sub("", sql)}
    marked = [{name: marker + name if name in plain else sql for name, sql in stage.items()} for stage in stages]
    return marked, partial(re.sub, rf"{marker}(\w+)", lambda found: plain[found[1]])


def _fold_to_upper_case(query: Any) -> None:
    """A column made as `amount` is AMOUNT in Snowflake, and "amount" does not find it."""
    for name in query.find_all(exp.Identifier):
        if name.quoted and not name.find_ancestor(exp.Table) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name.name):
            is_reserved = name.name.upper() in _SNOWFLAKE_RESERVED
            name.set("this", name.name.upper() if is_reserved else name.name)
            name.set("quoted", is_reserved)


def _strict_cast(node: Any) -> Any:
    """sqlglot reads Spark's CAST as lenient, which would turn a bad cell into a silent null."""
    while isinstance(node, exp.TryCast):
        node = exp.Cast(this=node.this.transform(_strict_cast, copy=False), to=node.to)
    return node


def _stages(spec: ModelSpec, dialect: str, keep: Sequence[str]) -> tuple[list[Stage], dict[str, str]]:
    """Also the outputs."""
    stages = margin_stages(spec, dialect)
    limits = _limit_names(spec) if spec.options.segment else list(map(_limit, spec.calibration.segments[0].in_use))
    if spec.options.segment:
        stages[0]["cwc_key"] = spec.calibration.names.key_sql(
            printed_sql(column_sql(spec, spec.options.segment)), literal
        )
    if spec.amount:
        source = spec.amount.source
        stages[0]["cwc_amount_cell"] = cell_sql(source, column_sql(spec, source.column), dialect, "({})".format)
        stages.append({"cwc_amount": amount_sql("cwc_amount_cell")})
    more, outputs, eta = (_many_classes if spec.classes.many else _two_classes)(spec, limits)
    outputs |= desk_sql(spec, eta, outputs["ambiguous"], "cwc_amount", _spot_key(spec, keep))
    return [stage for stage in [*stages, *more] if stage], outputs


def _spot_key(spec: ModelSpec, keep: Sequence[str]) -> str:
    """The row's id or, without one, those of its contents that the query knows of."""
    options, column = spec.options, row_key(spec)
    names = {*keep, *(source.column for source in spec.inputs), options.id, options.time} - {options.label}
    texts = [f"{printed_sql(column_sql(spec, name))} || '|'" for name in sorted(filter(None, names))]
    contents = added_sql(texts or ["''"], "||")
    if column is None:
        return contents
    return f"COALESCE(NULLIF({key_sql(printed_sql(column_sql(spec, column)), literal)}, ''), {contents})"


def _two_classes(spec: ModelSpec, limits: list[str]) -> tuple[list[Stage], dict[str, str], str]:
    """The stages after the margins, the outputs, and the η that orders a review."""
    scale, answer = spec.calibration.scale, "cwc_answer"
    stages = [{answer: answer_sql(scale.scores_sql("cwc_margin", "cwc_amount"), limits)}]
    if scale.by_amount:  # otherwise no set is empty, once the gap is shared out
        likelier = f"CASE WHEN cwc_margin > {double(scale.even)} THEN {ONLY_1} ELSE {ONLY_0} END"
        stages.append({(answer := "cwc_filled"): f"CASE cwc_answer WHEN 0 THEN {likelier} ELSE cwc_answer END"})
    outputs = answer_columns(spec, "cwc_margin", answer, literal, as_json=True)
    return stages, outputs, outputs["eta"]


def _many_classes(spec: ModelSpec, limits: list[str]) -> tuple[list[Stage], dict[str, str], str]:
    codes, ready = range(len(limits)), spec.calibration.scale.ready
    scores = etas = margins = [f"cwc_margin_{label}" for label in codes]
    stages = [{"cwc_top": pairwise(margins, str, lambda left, right: f"GREATEST({left}, {right})")}]
    if not ready:
        more, scores, etas = log_odds_stages(margins, "cwc_top")
        stages += more
    stages.append({f"cwc_in_{j}": f"CASE WHEN {scores[j]} < {limits[j]} THEN 0 ELSE 1 END" for j in codes})
    stages.append({"cwc_size": added_sql([f"cwc_in_{label}" for label in codes])})
    top = f"cwc_top - {double(spec.calibration.scale.tie)}"
    is_sole = (f"WHEN cwc_in_{j} = 1 OR (cwc_size = 0 AND {margins[j]} >= {top}) THEN {j}" for j in codes)
    stages.append({"cwc_sole": f"CASE WHEN cwc_size > 1 THEN -1 {' '.join(is_sole)} END"})
    parts = [
        f"CASE WHEN cwc_in_{label} = 1 OR cwc_sole = {label} THEN {literal(',' + text)} ELSE '' END"
        for label, text in enumerate(spec.classes.json_labels)
    ]
    predictions = (f"WHEN {label} THEN {sql}" for label, sql in enumerate(label_sql(spec, literal)))
    outputs = {
        "eta": f"ARRAY({', '.join(etas)})",
        "label_set": f"'[' || SUBSTRING({added_sql(parts, '||')}, 2) || ']'",
        "prediction": f"CASE cwc_sole {' '.join(predictions)} END",
        "ambiguous": "(cwc_size > 1)",
        "model_id": literal(spec.model_id),
    }
    return stages, outputs, "cwc_top" if ready else "1 / (cwc_rest + 1)"


def _source(spec: ModelSpec, stages: list[Stage], marked: list[Stage], dialect: str) -> str:
    source = "cwc_table AS cwc_rows"
    for place, stage in enumerate(marked):
        columns = ", ".join(f"{sql} AS {name}" for name, sql in stage.items())
        if _ANSWERS & stage.keys() and spec.options.segment:
            source += _thresholds_join(spec)
        if dialect == "trino":
            # It would merge lateral subqueries back into one expression.
            arrays = ", ".join(f"ARRAY({sql})" for sql in stage.values())
            source += f" CROSS JOIN UNNEST({arrays}) AS cwc_stage_{place}({', '.join(stage)})"
        elif dialect in _LATERAL:
            fence = _postgres_fence(stages, place) if dialect == "postgres" else ""
            source += f" CROSS JOIN LATERAL (SELECT {columns}{fence}) AS cwc_stage_{place}"
        else:
            source = f"(SELECT cwc_rows.*, {columns} FROM {source}) AS cwc_rows"
    return source


def _postgres_fence(stages: list[Stage], place: int) -> str:
    """OFFSET 0 keeps PostgreSQL from copying a stage into each of its uses.

    It also makes a cache key of each mention of an earlier stage, and fails past 1,664, so each is mentioned once.
    """
    mentioned = set(re.findall(r"cwc_\w+", " ".join(stages[place].values())))
    earlier = ", ".join(name for stage in stages[:place] for name in stage if name in mentioned)
    return f" FROM (SELECT {earlier} OFFSET 0) AS cwc_earlier OFFSET 0" if earlier else " OFFSET 0"


def _thresholds_join(spec: ModelSpec) -> str:
    rows = ", ".join(
        f"({literal(spelling)}, {', '.join(map(_limit, segment.in_use))})"
        for segment in spec.calibration.segments
        for spelling in spec.calibration.names.spellings[segment.name]
    )
    names = ", ".join(_limit_names(spec))
    return f" LEFT JOIN (VALUES {rows}) AS cwc_thresholds(cwc_segment, {names}) ON cwc_segment = cwc_key"


def _limit_names(spec: ModelSpec) -> list[str]:
    return [f"cwc_threshold_{label}" for label in range(len(spec.classes.labels))]


def _limit(threshold: float | None) -> str:
    return "CAST(NULL AS DOUBLE)" if threshold is None else double(threshold)


def _table(name: str, dialect: str) -> exp.Table:
    try:
        table = sqlglot.parse_one(name, into=exp.Table, read=dialect)
    except sqlglot.errors.SqlglotError:
        table = None
    if (
        not isinstance(table, exp.Table)
        or ";" in name
        or not all(isinstance(part, exp.Identifier) for part in table.parts)
        or any(value for key, value in table.args.items() if key not in ("this", "db", "catalog"))
    ):
        raise InputError(f"{name!r} is not a table name. Give [catalog.][schema.]table, quoted as {dialect} does.")
    return table
