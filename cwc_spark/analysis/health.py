"""Missing and unseen values in a batch, against those in calibration."""

from dataclasses import dataclass

from cwc_spark.errors import InputError, each_checked
from cwc_spark.fitted.inputs import Input
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.scorers import ReadyProbabilities, Scorer
from cwc_spark.fitted.thresholds import NO_SEGMENT

SIZEABLE_ROWS = 100
NEARLY_ALL, USUALLY = 0.95, 0.5
NEWLY_MISSING = 0.5  # of the rows. Many new levels can be a new season, but so many gaps are a broken feed.


@dataclass(frozen=True)
class Health:
    rows: int
    missing: dict[str, int]
    unseen: dict[str, int]  # with the levels too rare in training to have a weight of their own
    without_promise: int  # rows of a segment in which a class could not be calibrated
    unknown_segment: int = 0  # rows whose segment is null or unseen


def watched_inputs(scorer: Scorer) -> tuple[Input, ...]:
    """A vector of probabilities is missing as a whole, and a sum for each of its slots would be slow."""
    return scorer.inputs[:1] if isinstance(scorer, ReadyProbabilities) and scorer.inputs[0].size else scorer.inputs


def usual_share(spec: ModelSpec, counts: tuple[float, ...]) -> float:
    """A count over the calibration rows of each class, as a share of production rows."""
    return min(1.0, float(spec.row_weights @ counts))


def check_health(health: Health, spec: ModelSpec) -> None:
    """Refuse a batch in which one column has lost its value in most rows, or has nearly none that the model knows."""
    if not health.rows:
        raise InputError("The input has no rows, so nothing was written. Check the path and any --where filter.")
    calibration, columns = spec.calibration, []
    for name, missing in calibration.missing.items():
        count, usual = health.missing.get(name, 0), usual_share(spec, missing)
        columns.append((name, "missing", count, usual))
        if name in health.unseen:
            usual += usual_share(spec, calibration.unseen[name])
            columns.append((name, "unseen" + " or missing" * bool(count), count + health.unseen[name], usual))
    if spec.options.segment:
        totals = calibration.row_counts.sum(axis=2)
        nameless = totals[[segment.name == NO_SEGMENT for segment in calibration.segments]]
        usual = float(spec.class_shares @ (nameless.sum(axis=0) / totals.sum(axis=0).clip(1)))
        columns.append((spec.options.segment, "unseen or null", health.unknown_segment, usual))

    def check(column: tuple[str, str, int, float]) -> None:
        name, state, count, usual = column
        is_lost = state == "missing" and count >= (usual + NEWLY_MISSING) * health.rows
        if health.rows >= SIZEABLE_ROWS and (is_lost or (count >= NEARLY_ALL * health.rows and usual <= USUALLY)):
            raise InputError(
                f"Column {name!r} is {state} in {count / health.rows:.0%} of {health.rows:,} rows, against "
                f"{usual:.0%} in calibration, so nothing was written. Repair its source, or make a new model."
            )

    each_checked(check, columns)
