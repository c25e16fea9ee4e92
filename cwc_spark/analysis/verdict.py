"""From an audit's tallies to its status. The significance is shared among the tests, so it bounds any false alarm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cwc_spark.analysis.evaluation import Evaluation, as_promised, coverage_of, coverage_sums, from_counts, weights_of
from cwc_spark.analysis.health import Health, usual_share, watched_inputs
from cwc_spark.analysis.outcomes import Pair, expected_outcomes, ratio
from cwc_spark.fitted.model import ModelSpec
from cwc_spark.fitted.sampling import Sampling
from cwc_spark.fitted.tallies import Sums, set_figures
from cwc_spark.stats import alarms, sets


@dataclass(frozen=True)
class Evidence:
    rows: Sums
    units: Sums  # the same, for one row of each id
    cuts: np.ndarray | None  # of two classes' margins: the model's, just above where it has them
    periods: list[str | None]
    sampling: Sampling
    health: Health | None = None


@dataclass(frozen=True)
class Audit(Evaluation):
    """The keys of `cwc audit --json`. `rows` and `ambiguity` cover all rows if none has a label."""

    status: str = "pass"
    level: float = 0.01
    labelled: bool = True
    coverage_tests: int = 0
    failures: list[dict[str, Any]] = field(default_factory=list)
    drift: list[dict[str, Any]] = field(default_factory=list)
    labelled_share: list[float | None] = field(default_factory=list)  # of each answer in `sets.by_answer`
    biased_labels: bool = False
    untested_classes: list[Any] = field(default_factory=list)
    p_value: float | None = None  # of coverage, allowing for the number of tests; it fails at half the level
    # By class, for its most sensitive test: the coverage that would have failed, and the true one that mostly would.
    fails_below: Pair = field(default_factory=list)
    detectable_coverage: Pair = field(default_factory=list)
    trend: list[dict[str, Any]] = field(default_factory=list)  # by period, with coverage as it was promised
    dates: tuple[str, str] | None = None  # of the first and the last row

    @property
    def failing_statuses(self) -> tuple[str, ...]:
        """The statuses that should stop a schedule. An audit that could test no coverage is no success."""
        if not self.labelled:
            return "fail", "drift"
        return ("fail",) if self.coverage_tests and not self.biased_labels else ("inconclusive",)


@dataclass(frozen=True)
class _Test:
    label: int
    total: float  # the fractions that its rows count as
    p_value: Callable[[float], float]
    is_whole: bool
    units: list[float]
    facts: dict[str, Any]


def judge(spec: ModelSpec, evidence: Evidence, significance: float) -> Audit:
    by_class = sets.by_answer(evidence.rows["rows"].sum(axis=(0, 1))).round().astype(np.int64)
    labelled, unlabelled = by_class[:-1].sum(axis=0), by_class[-1]
    has_labels = bool(labelled.any())
    # With labels, half the significance goes to coverage, and a quarter each to drift and to biased labels.
    tests = list(_coverage_tests(spec, evidence))
    failures = _significant([test.facts for test in tests], significance / 2)
    drift = _significant(list(_drift_tests(spec, evidence)), significance / 4 if has_labels else significance)
    biased = alarms.labelling_p_value(labelled, unlabelled) < significance / 4
    largest = {test.label: test for test in sorted(tests, key=lambda test: test.total)}
    promised = ~np.isnan(spec.calibration.by_place("thresholds")).all(axis=1)
    untested = [name for j, name in enumerate(spec.classes.labels) if has_labels and promised[j] and j not in largest]
    if biased:
        status = "inconclusive"
    elif failures:
        status = "fail"
    elif has_labels and (not tests or (untested and not spec.classes.many)):  # of many, a rare one is often absent
        status = "inconclusive"
    else:
        status = "drift" if drift else "pass"
    figures = vars(from_counts(evidence.rows, spec, evidence.sampling)).copy()
    if not has_labels:
        figures |= {"rows": int(unlabelled.sum()), **_answer_shares(weights_of(evidence.rows).sum(axis=(0, 1, 2)))}
        figures["mean_set_size"] = (
            set_figures(evidence.rows, False).mean_size if spec.classes.many else 1 + figures["ambiguity"]
        )
    elif not np.array_equal(evidence.rows["rows"], evidence.units["rows"]):
        figures["coverage_per_id"] = coverage_of(as_promised(evidence.units, spec, evidence.sampling).sum((0, 1)))[0]
    limits = {
        label: alarms.detectable(test.p_value, test.total, significance / 2 / len(tests), test.is_whole, test.units)
        for label, test in largest.items()
    }
    fails_below, detectable = zip(*(limits.get(label) or (None, None) for label in range(len(promised))), strict=True)
    return Audit(
        **figures,
        status=status,
        level=significance,
        labelled=has_labels,
        coverage_tests=len(tests),
        failures=failures,
        drift=drift,
        labelled_share=list(map(ratio, labelled, labelled + unlabelled)),
        biased_labels=biased,
        untested_classes=untested,
        p_value=min(1.0, len(tests) * min(test.facts["p_value"] for test in tests)) if tests else None,
        fails_below=list(fails_below),
        detectable_coverage=list(detectable),
        trend=_trend(spec, evidence) if len(evidence.periods) > 1 else [],
    )


def _answer_shares(outcomes: np.ndarray) -> dict[str, float | None]:
    shares = [ratio(weight, outcomes.sum()) for weight in sets.by_answer(outcomes)]
    return dict(zip(("cleared", "flagged"), shares[:-1], strict=True) if shares[2:] else (), ambiguity=shares[-1])


def _trend(spec: ModelSpec, evidence: Evidence) -> list[dict[str, Any]]:
    promised, trend = as_promised(evidence.units, spec, evidence.sampling).sum(axis=1), []
    for place, period in enumerate(evidence.periods):
        coverage, intervals = coverage_of(promised[place])
        rows, shares = evidence.rows["rows"][place], _answer_shares(weights_of(evidence.rows)[place].sum(axis=(0, 1)))
        counts = {"rows": int(rows.sum()), "labelled_rows": int(rows[:, :-1].sum())}
        trend.append({"period": period, **counts, "coverage": coverage, "coverage_interval": intervals, **shares})
    return trend


def _significant(tests: list[dict[str, Any]], significance: float) -> list[dict[str, Any]]:
    return sorted(
        (test for test in tests if test["p_value"] * len(tests) <= significance), key=lambda test: test["p_value"]
    )


def _coverage_tests(spec: ModelSpec, evidence: Evidence) -> Iterator[_Test]:
    """Each class of each segment: over all the rows and, if there are several periods, within each."""
    promised, counted = as_promised(evidence.units, spec, evidence.sampling), evidence.units["rows"].sum(axis=3)
    scopes: list[tuple[str | None, np.ndarray, np.ndarray]] = [(None, promised.sum(axis=0), counted.sum(axis=0))]
    scopes += zip(evidence.periods, promised, counted, strict=True) if len(evidence.periods) > 1 else ()
    for period, tables, rows in scopes:
        covered, totals, units = coverage_sums(tables)
        for place, label in np.argwhere(totals[:-1]).tolist():
            segment = spec.calibration.segments[place]
            if segment.thresholds[label] is None:
                continue
            is_whole = not (label in spec.calibration.weighted or evidence.sampling.uneven[label])
            own, total = (
                round(each[place, label]) if is_whole else float(each[place, label]) for each in (covered, totals)
            )
            sides = units[place, label].tolist()
            law: Any = alarms.coverage_p_value if is_whole else partial(alarms.weighted_coverage_p_value, units=sides)
            p_value = partial(law, rows=total, calibration_rows=segment.totals[label], k=segment.ranks[label])
            facts = {
                "class": spec.classes.labels[label],
                "segment": segment.name if spec.options.segment else None,
                "period": period,
                "rows": int(rows[place, label]),
                "coverage": own / total,
                "promised": 1 - spec.alphas[label],
                "p_value": p_value(own),
            }
            yield _Test(label, total, p_value, is_whole, sides, facts)


def _drift_tests(spec: ModelSpec, evidence: Evidence) -> Iterator[dict[str, Any]]:
    calibration, sampling = spec.calibration, evidence.sampling
    # Calibration rows are reweighted to production, so they are worth this many unweighted rows.
    worth = 1 / float(spec.class_shares**2 @ (1 / calibration.worth))
    answers = sets.by_answer(weights_of(evidence.rows).sum(axis=(0, 1, 2)))
    rows, (id_rows, squares) = float(answers.sum()), evidence.units.get("ids", (0, 0))
    units = rows / sampling.bounds.max() * (id_rows / squares if squares else 1)

    def share_test(what: str, share: float, usual: float) -> dict[str, Any]:
        return {
            "what": what,
            "now": share,
            "before": usual,
            "p_value": alarms.share_p_value(share, units, usual, worth),
        }

    yield share_test("ambiguity", float(answers[-1] / rows), expected_outcomes(spec).ambiguity or 0.0)
    if calibration.profile and calibration.profile.sets:
        shares = zip(set_figures(evidence.rows, False).included, calibration.profile.sets.included, strict=True)
        yield from (share_test(f"sets with {spec.class_name(label)}", *pair) for label, pair in enumerate(shares))
    elif evidence.cuts is not None and (margins := evidence.rows["margins"].sum(axis=0)).any():
        distinct = np.append(np.diff(evidence.cuts) > 1e-11 * np.abs(evidence.cuts[1:]), False)
        before = np.cumsum(spec.row_weights @ calibration.by_margin[1])[1::2]
        now = np.cumsum(margins)[1::2] / margins.sum()
        distance = float(np.abs(now - before)[distinct].max(initial=0))
        p_value = alarms.distribution_p_value(distance, margins.sum() * units / rows, worth)
        yield {"what": "score distribution", "now": distance, "before": 0.0, "p_value": p_value}
    if evidence.health:
        for kind, usual, found in (
            ("missing", calibration.missing, evidence.health.missing),
            ("unseen", calibration.unseen, evidence.health.unseen),
        ):
            for name in (source.name for source in watched_inputs(spec.scorer) if source.name in usual):
                share = found.get(name, 0) / evidence.health.rows
                yield share_test(f"{kind} values of {name}", share, usual_share(spec, usual[name]))
