"""A table's format, column types and spellings change no answer: in the predictor, Spark, DuckDB or PostgreSQL."""

import json
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cwc_spark import ConfidenceModel, Predictor
from cwc_spark.fitted.export import to_sql
from cwc_spark.fitted.factors import Missing, OneOf, Ramp, Step, Value
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.model_file import identified
from cwc_spark.fitted.rows import Rows
from cwc_spark.fitted.terms import Lookup, Product
from cwc_spark.fitted.weighted import WeightedTerms
from cwc_spark.values.numbers import Notation
from cwc_spark.values.vocabulary import Vocabulary
from cwc_spark.warehouse.locations import Location
from cwc_spark.warehouse.sources import read_source
from tests.support import local_model


def typed(kind, convert=lambda value: value, null=None):
    return lambda values: pa.array([null if value is None else convert(value) for value in values], kind)


def text(spell, null=None):
    return typed(pa.string(), spell, null)


NUMBERS = [
    typed(pa.float64()),
    typed(pa.float64(), null=float("nan")),
    typed(pa.decimal128(14, 3), lambda value: Decimal(str(value))),
    text(str),
    text(lambda value: f"\u00a0{value:.3f}\t", "NaN"),
    text(lambda value: repr(float(value)), ""),
]
CODES = [*NUMBERS, typed(pa.int64())]
TRUTHS = [
    typed(pa.bool_(), bool),
    typed(pa.int32()),
    typed(pa.float64()),
    *(text(words.__getitem__) for words in (("f", "t"), ("False", "True"), ("0", "1"), ("NO", "YES"), ("0.0", "1.0"))),
]
WORDS = [text(str), text(str.upper, "NULL"), text(lambda value: f" {value.lower()}\u00a0", "n/a")]
# Column: (its values, the last of which the model has not seen, and the ways to store it)
COLUMNS = {
    "amount": ([0.125, -7.0, 1234.5, None, 3.0], [*NUMBERS, text("${:,.3f}".format, "NA")]),
    "flag": ([0, 1, None], TRUTHS),
    "branch": ([3, 10, 10_000_001, None, 4], CODES),
    "size": ([0.5, 2.25, 0.004, 7.0], NUMBERS),
    "member": ([0, 1, None], TRUTHS),
    "sex": (["F", "M", None, "X"], WORDS),
    "zip": (["007", "7", None, "07"], WORDS),
    "region": ([1, 20_000_000, None, 3], CODES),
}


def draw(rows, random):
    return {name: [values[n] for n in random.integers(0, len(values), rows)] for name, (values, _) in COLUMNS.items()}


def make_model():
    """Few values, so that many rows tie at each threshold."""
    random = np.random.default_rng(0)
    inputs = [Input("amount", "number", "text", fill=0.25, notation=Notation(units=("$",), is_strict=True))]
    inputs.append(Input("flag", "number", "boolean", fill=0.0, notation=Notation(is_flag=True)))
    products = [(Ramp("amount", -1.0, 2000.0), Value("flag")), (Missing("amount"),), (Step("amount", 0.125, True),)]
    terms = [
        Product(factors, random.normal()) for factors in [*products, (OneOf("sex", ("F",), True), Missing("flag"))]
    ]
    for name in ("branch", "size", "member", "sex", "zip"):
        vocabulary = Vocabulary.learn({"" if value is None else str(value): 9 for value in COLUMNS[name][0][:-1]})
        inputs.append(Input(name, "category", "text", vocabulary=vocabulary))
        terms.append(
            Lookup(name, (*vocabulary.levels, None), tuple(random.integers(-8, 9, len(vocabulary.levels) + 1) / 10))
        )
    scorer, rows = WeightedTerms(tuple(inputs), tuple(terms), 0.1), pa.table(draw(3000, random))
    margins = scorer.margins(Rows(rows).batch(inputs, {}))
    labels = (margins + random.normal(size=len(margins)) > np.median(margins)) * 1
    scored = pd.DataFrame({"s": margins, "y": labels, "region": random.choice(["1", "20000000"], len(margins))})
    return identified(local_model(scored, scorer, segment="region"))


SPEC = make_model()
PREDICTOR = Predictor(SPEC)
SQL = {dialect: to_sql(SPEC, dialect, "t", ["n"]) + " ORDER BY n" for dialect in ("duckdb", "postgres", "spark")}


@st.composite
def tables(choose):
    """Some rows stored in one of many ways, with the answers for their plain form."""
    random = np.random.default_rng(choose(st.integers(0, 10**6)))
    rows = draw(600, random)
    stored = {name: ways[random.integers(len(ways))](rows[name]) for name, (_, ways) in COLUMNS.items()}
    return pa.table({"n": range(600), **stored}), PREDICTOR.predict(pa.table(rows))


def check(answers, expected):
    eta, sets = zip(*answers, strict=True)
    assert [json.loads(each) if isinstance(each, str) else each for each in sets] == expected.label_set.tolist()
    assert list(eta) == pytest.approx(expected.eta.tolist(), rel=1e-14)


def test_the_model_tells_every_value_apart_and_rows_tie_at_its_thresholds():
    rows = pa.table(draw(5000, np.random.default_rng(1)))
    margins = SPEC.scorer.margins(Rows(rows).batch(SPEC.scorer.inputs, {}))
    assert all((margins == margin).sum() > 1 for segment in SPEC.calibration.segments for margin in segment.margins)
    assert set(map(tuple, PREDICTOR.predict(rows).label_set)) == {(0,), (1,), (0, 1)}


@settings(max_examples=40)
@given(tables())
def test_the_predictor_and_duckdb(case):
    t, expected = case
    for rows in (t, t.to_pandas(), t.to_pylist()):
        pd.testing.assert_frame_equal(PREDICTOR.predict(rows), expected, check_exact=True)
    check((row[1:3] for row in duckdb.connect().register("t", t).execute(SQL["duckdb"]).fetchall()), expected)


@settings(max_examples=25)
@given(tables())
def test_postgres(postgres, case):
    table, expected = case
    types = {"string": "text", "double": "float8", "int32": "int", "int64": "bigint", "bool": "boolean"}
    columns = ", ".join(f"{field.name} {types.get(str(field.type), 'numeric(14, 3)')}" for field in table.schema)
    with postgres.connect() as connection:
        connection.execute(f"CREATE TEMP TABLE t ({columns})")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
        check((row[1:3] for row in connection.execute(SQL["postgres"]).fetchall()), expected)


@pytest.mark.portable
@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(tables())
def test_spark(spark, tmp_path_factory, case):
    (table, expected), folder = case, tmp_path_factory.mktemp("spellings")
    pyarrow.parquet.write_table(table, folder / "t.parquet")
    pyarrow.csv.write_csv(table, folder / "t.csv")
    (folder / "t.json").write_text("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()))
    for name in ("t.parquet", "t.csv", "t.json"):
        scored = ConfidenceModel(SPEC).transform(read_source(spark, Location(str(folder / name))))
        check((row[1:] for row in sorted(scored.selectExpr("INT(n)", "eta", "label_set").collect())), expected)
    spark.read.parquet(str(folder / "t.parquet")).createOrReplaceTempView("t")
    check((row[1:3] for row in spark.sql(SQL["spark"]).collect()), expected)
