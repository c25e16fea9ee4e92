"""The audit's error rates. Counts are drawn from the true distributions, so 10 million rows cost nothing."""

import numpy as np
import pytest
from scipy import stats

from cwc_spark.analysis.verdict import Evidence, judge
from cwc_spark.fitted.sampling import Sampling
from cwc_spark.stats.alarms import coverage_p_value
from tests.support import local_model, two_normals

TRIALS, LEVEL = 400, 0.05


@pytest.fixture(scope="module")
def models():
    return [local_model(two_normals(4000, seed)) for seed in range(TRIALS)]


def audit(spec, rows, random, prevalence=0.5, centres=(0, 2), labelled=(1, 1, 1), level=LEVEL):
    t0, t1 = spec.calibration.segments[0].margins
    cuts = spec.calibration.grids[1]
    edges = np.unique([-np.inf, *cuts, t0, t1, np.inf])
    answer = np.where(edges[1:] <= t1, 0, np.where(edges[:-1] >= t0, 1, 2))
    table, scores = np.zeros((1, 2, 3, 3), int), np.zeros(2 * len(cuts) + 1, int)
    positives = random.binomial(rows, prevalence)
    for label, count in enumerate((rows - positives, positives)):
        drawn = random.multinomial(count, np.diff(stats.norm.cdf(edges - centres[label])))
        np.add.at(scores, 2 * np.searchsorted(cuts, edges[1:]), drawn)
        by_answer = np.bincount(answer, drawn, 3).astype(int)
        table[0, 0, label] = random.binomial(by_answer, labelled)
        table[0, 0, 2] += by_answer - table[0, 0, label]
    sums = {"rows": table, "margins": scores[None]}
    return judge(spec, Evidence(sums, sums, cuts, [None], Sampling.none(2)), level)


def rate(models, statuses, rows, **scenario):
    random = np.random.default_rng(1)
    return np.mean([audit(spec, rows, random, **scenario).status in statuses for spec in models])


@pytest.mark.parametrize("rows", [1000, 10_000_000])
@pytest.mark.parametrize("labelled", [1, 0.3, 0])
def test_false_alarms_stay_under_the_level(models, rows, labelled):
    assert rate(models, ("fail", "drift", "inconclusive"), rows, labelled=(labelled,) * 3) <= LEVEL


def test_a_change_of_prevalence_is_no_coverage_alarm(models):
    assert rate(models, ("fail",), 100_000, prevalence=0.05) <= LEVEL


def test_a_fall_to_90_percent_is_caught_at_the_default_level(models):
    fallen = 2 - (stats.norm.ppf(0.1) - stats.norm.ppf(0.05))
    assert rate(models, ("fail",), 4000, centres=(0, fallen), level=0.01) >= 0.9


def test_labels_that_follow_the_answer_never_pass(models):
    assert rate(models, ("inconclusive",), 5000, centres=(0, 1.3), labelled=(0.05, 0.9, 1)) == 1


def test_drift_shows_without_labels(models):
    assert rate(models, ("drift",), 5000, centres=(0.4, 2.4), labelled=(0, 0, 0)) == 1


@pytest.mark.parametrize("covered", [0, 170, 185, 200])
def test_the_count_covered_is_beta_binomial(covered):
    assert coverage_p_value(covered, 200, 100, 96) == pytest.approx(stats.betabinom.cdf(covered, 200, 96, 5), rel=1e-6)


def test_biased_labels_cannot_silence_a_failure(models):
    result = audit(models[0], 5000, np.random.default_rng(0), centres=(0, 1), labelled=(0.6, 1, 1))
    assert result.failures and result.biased_labels and result.status in result.failing_statuses
