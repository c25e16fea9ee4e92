from dataclasses import replace

import pytest

from cwc_spark.analysis.health import Health, check_health
from cwc_spark.errors import InputError
from tests.support import local_model, two_normals


def model(usually_missing):
    spec = local_model(two_normals(1000))
    missing = {"s": tuple(usually_missing * spec.calibration.row_totals)}
    return replace(spec, calibration=replace(spec.calibration, missing=missing, unseen={"s": (0, 0)}))


@pytest.mark.parametrize(("usual", "missing"), [(0, 940), (0, 500), (0.3, 810), (0.49, 950)])
def test_a_column_that_lost_most_of_its_values_is_refused(usual, missing):
    with pytest.raises(InputError, match="'s' is missing in"):
        check_health(Health(1000, {"s": missing}, {}, 0), model(usual))


@pytest.mark.parametrize(("usual", "missing", "unseen"), [(0, 490, 0), (0.3, 790, 0), (0.6, 1000, 0), (0, 0, 940)])
def test_a_lesser_change_is_left_to_the_audit(usual, missing, unseen):
    check_health(Health(1000, {"s": missing}, {"s": unseen}, 0), model(usual))
