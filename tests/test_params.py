import pytest

from cwc_spark.fitted.options import Options
from cwc_spark.params import calibration_values

OLD = Options(label="y", alpha0=0.01, seed=3, gap="positive", prefix="p_", delta=0.1)


@pytest.mark.parametrize("name", ["alpha", "alpha0", "alpha1", "seed", "gap", "labelCol", "outputPrefix"])
def test_none_keeps_an_option_that_must_have_a_value(name):
    assert OLD.for_new_rows(**calibration_values({name: None})) == OLD


def test_none_switches_off_the_others_and_yields_to_alpha():
    new = OLD.for_new_rows(**calibration_values({"delta": None, "alpha": 0.2, "alpha0": None}))
    assert (new.delta, new.alphas) == (None, (0.2, 0.2))
