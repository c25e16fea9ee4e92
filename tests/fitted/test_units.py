"""A column's unit means the same in every role, and in new rows."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cwc_spark import InputError, calibrate
from cwc_spark.cluster.cells import with_parsed_numbers
from cwc_spark.cluster.numbers import number_input
from cwc_spark.cluster.sql import plain_errors
from cwc_spark.cluster.table import Table

SIZES = np.arange(1, 1001)
ROWS = pd.DataFrame({"label": SIZES % 2, "s": SIZES / 1000, "x": SIZES})
PERCENT = ROWS.assign(s=[f"{n / 10}%" for n in SIZES])
MIXED = ROWS.assign(x=[f"{n / 1000}k" if n % 3 else str(n) for n in SIZES])


@pytest.mark.parametrize("role", ["scoreCol", "weightCol", "amountCol"])
@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, lambda rows: rows.to_dict("records")])
def test_mixed_units_are_refused_in_memory(role, form):
    with pytest.raises(InputError, match="'x' mixes units: 'k' and none"):
        calibrate(form(MIXED), **{"scoreCol": "s", role: "x"})


def test_mixed_units_are_refused_on_spark(spark):
    with pytest.raises(InputError, match="'x' mixes units: 'k' and none"):
        number_input(Table(spark.createDataFrame(MIXED)), "x", "amount")


def test_money_is_read_in_memory():
    money = ROWS.assign(x=ROWS.x.map("${:,}".format))
    plain, written = (calibrate(rows, scoreCol="s", amountCol="x").predict(rows) for rows in (ROWS, money))
    assert plain.label_set.tolist() == written.label_set.tolist()


def test_exported_sql_refuses_a_fraction_for_a_percentage():
    model = calibrate(PERCENT, scoreCol="s")

    def sets(rows):
        found = duckdb.connect().register("t", rows).execute(model.to_sql("duckdb", "t", [])).df()
        return found.ambiguous.tolist()

    assert sets(PERCENT) == model.predict(PERCENT).ambiguous.tolist()
    for rows in (ROWS, ROWS.astype(str)):
        with pytest.raises(duckdb.Error, match="not a number"):
            sets(rows)


def test_spark_refuses_a_fraction_for_a_percentage(spark):
    model = calibrate(PERCENT, scoreCol="s")
    parsed = with_parsed_numbers(Table(spark.createDataFrame(PERCENT)), model.spec.inputs, [])
    assert [row.ambiguous for row in model.transform(parsed).collect()] == model.predict(PERCENT).ambiguous.tolist()
    for rows in (ROWS, ROWS.astype(str)):
        with pytest.raises(InputError, match="made on numbers in '%'"), plain_errors():
            model.transform(spark.createDataFrame(rows)).collect()


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, lambda rows: rows.to_dict("records")])
def test_the_predictor_refuses_a_fraction_for_a_percentage(form):
    model = calibrate(PERCENT, scoreCol="s")
    for rows in (ROWS, ROWS.astype(str)):
        with pytest.raises(InputError, match="made on numbers in '%'"):
            model.predict(form(rows))
