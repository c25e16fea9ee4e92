import math
import re

import duckdb
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

from cwc_spark.values.kinds import text_kind
from cwc_spark.values.numbers import Notation, tidy_sql

FORTY = range(1, 41)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.5", " ", "?", "NA", "2e3", "Infinity"], "number"),
        (["1"] * 20 + ["about 3"], "number"),
        (["000", *(str(600 + n) for n in FORTY)], "number"),
        (["00123", "90210"], "category"),
        (["01234", *(str(90_000 + n) for n in range(500))], "category"),
        (["1D", "2F"], "category"),
        ([f"{800 + n}xx" for n in FORTY], "category"),
        ([f"{n}/{2 * n}" for n in FORTY], "category"),
        ([f"SKU {n}" for n in FORTY], "category"),
        (["36 months", "60 months"], "category"),
        ([f"{n} {'kg' if n % 2 else 'lb'}" for n in FORTY], "mixed units"),
        ([f"{'$' if n % 2 else '€'}{n}" for n in FORTY], "mixed units"),
        ([f"{n}k" if n % 2 else str(n) for n in FORTY], "mixed units"),
        ([f"{n}%" if n % 2 else f"0.{n}" for n in FORTY], "mixed units"),
        ([f"${n}k" if n % 2 else str(n) for n in FORTY], "mixed units"),
        (["2024-01-31", "31/01/2024 10:00", "04-Feb-24"], "date"),
        (["", None], "empty"),
    ],
)
def test_text_kinds(cells, kind):
    assert text_kind(cells).name == kind


@pytest.mark.parametrize(
    "written",
    [
        lambda n: f"R$ {n:,.2f}",
        lambda n: f"${n:,.2f} " if n >= 0 else f"(${-n:,.2f})",
        lambda n: f"{'-' * (n < 0)}£{abs(n):.2f}",
        lambda n: f"{n:.2f}%",
        lambda n: f"{n} mg/dL",
        lambda n: f"{n}kg".replace("-", "−"),
        lambda n: f"USD {n:,}",
        lambda n: f"{n:,.2f}\u00a0€".translate(str.maketrans(",.", ".,")),
        lambda n: f"{n} m2",
        lambda n: f"{n} day{'s' * (n != 1.25)}",
    ],
)
def test_amounts_are_read_alike_in_python_and_sql(written):
    numbers = [(n - 10) ** 3 * 1.25 for n in FORTY]
    kind = text_kind(map(written, numbers))
    assert kind.name == "number"
    assert (
        [kind.notation.number(written(n)) for n in numbers] == numbers == in_sql(kind.notation, map(written, numbers))
    )


def in_sql(notation, cells):
    def literal(text):
        return sqlglot.exp.Literal.string(text).sql("spark")

    number = notation.sql(tidy_sql("t", literal), literal, otherwise="-999")
    query = sqlglot.transpile(f"SELECT {number}", "spark", "duckdb")[0]
    return [row[0] for row in duckdb.execute(f"{query} FROM UNNEST(?::TEXT[]) AS u(t)", [list(cells)]).fetchall()]


@given(
    st.lists(st.text("0123456789 .,-+e()$%tf", max_size=7), min_size=30),
    st.sampled_from(".,"),
    st.booleans(),
    st.sampled_from([(), ((), True), (("%",), True)]),
)
def test_python_and_sql_agree_on_any_text(cells, mark, is_flag, strictness):
    notation = Notation(mark, ("$", "%"), is_flag, *strictness)

    def number(cell):
        try:
            return None if math.isnan(notation.number(cell)) else notation.number(cell)
        except ValueError:
            return -999

    cells = [cell for cell in cells if number(cell) is None or math.isfinite(number(cell))]
    assert list(map(number, cells)) == in_sql(notation, cells)


def test_t_is_a_number_only_in_a_flag():
    assert [Notation(is_flag=True).number(cell) for cell in ("t", "No", "1.0")] == [1, 0, 1]
    with pytest.raises(ValueError, match="f"):
        Notation().number("f")


@pytest.mark.parametrize(
    ("written", "read", "refused"),
    [
        ("{}%", {"12%": 12, "-1.5 %": -1.5, "0": 0, "0.0": 0}, ["0.12", "12", "12%%", "1%2"]),
        ("${}.2k", {"$1.2k": 1.2, "3K": 3, "($2k)": -2, "$0": 0}, ["$900", "900", "$1k5"]),
        ("${}m", {"$5m": 5}, ["$5", "$5mm"]),
        ("{}k€", {"5k€": 5}, ["5", "5€"]),
        ("{} m", {"5 m": 5, "5m": 5, "5": 5}, ["5 mm", "5m2", "5 km"]),
        ("{} m^2", {"5 m^2": 5, "5": 5}, ["5 m"]),
        ("${}", {"$5": 5, "5": 5, "5 $": 5}, ["$5k", "5$5"]),
    ],
)
def test_a_new_cell_on_another_scale_is_refused(written, read, refused):
    notation = text_kind(map(written.format, FORTY)).notation
    assert {cell: notation.number(cell) for cell in read} == read
    assert in_sql(notation, [*read, *refused]) == [*read.values(), *[-999] * len(refused)]
    for cell in refused:
        with pytest.raises(ValueError, match=re.escape(cell)):
            notation.number(cell)


def test_a_typed_number_lacks_its_scale_but_a_saved_model_reads_as_it_did():
    notation = text_kind(map("{}%".format, FORTY)).notation
    assert notation.number(0.0) == 0 and math.isnan(notation.number(math.nan))
    with pytest.raises(ValueError, match=r"0\.12"):
        notation.number(0.12)
    assert Notation(units=("%",)).number("12") == Notation(units=("%",)).number(12.0) == 12
