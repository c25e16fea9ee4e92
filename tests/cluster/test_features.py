import pytest
from pyspark.sql import types as T

from cwc_spark.cluster.training.features import _scalar_input


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("clock", ["", " 09:30"])
def test_text_dates_are_times_as_typed_dates_are(asked, clock):
    days = [f"2024-01-{day:02}{clock}" for day in range(1, 29)]
    assert _scalar_input(T.StructField("day", T.StringType()), "text", days, asked).kind == "time"
