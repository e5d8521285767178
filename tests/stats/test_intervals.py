import numpy as np
import pytest
from evaluation.study_builders import (
    NO_ROWS,
    build_study,
    make_outcome,
    make_result,
    refer_uncertain,
    simulate_risks,
)
from scipy.special import expit
from scipy.stats import binomtest

from stepwise._evaluation.records import Record

MEASURES = ["accuracy", "balanced_accuracy", "sensitivity", "kappa", "auc", "brier", "net_benefit"]


def estimate_sensitivity(n_detected, n_cases, repeats=1):
    rows = np.arange(200)
    record = Record((make_result(np.tile(0.1 + 0.8 * (rows < n_detected), repeats)),))
    study = build_study(
        make_outcome(1 * (rows < n_cases)), record, held_out={"splits": [(NO_ROWS, rows)] * repeats}
    )
    return study.deployed["sensitivity"]


@pytest.mark.parametrize(("n_detected", "n_cases"), [(0, 10), (3, 10), (10, 10), (41, 60), (1, 1)])
def test_proportion_interval_is_clopper_pearson_for_any_repeats(n_detected, n_cases):
    expected = n_detected / n_cases, *binomtest(n_detected, n_cases).proportion_ci()
    assert estimate_sensitivity(n_detected, n_cases) == pytest.approx(expected)
    assert estimate_sensitivity(n_detected, n_cases, repeats=3) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_clustered_interval_contains_unclustered_interval(seed):
    y, pretest, posttest = simulate_risks(300, seed)
    record, groups = refer_uncertain(pretest, posttest), np.arange(300) % (2 + seed % 4)
    ungrouped, grouped = (
        build_study(make_outcome(y, groups=g), record).deployed for g in (None, groups)
    )
    for name, (value, low, high) in ungrouped.items():
        assert (
            grouped[name].low <= low <= grouped[name].value == value <= high <= grouped[name].high
        )


def simulate_small_cohort(seed, n_samples=60):
    y, pretest, posttest = simulate_risks(n_samples, seed)
    return build_study(make_outcome(y), refer_uncertain(pretest, posttest))


def simulate_rare_outcome(seed, n_samples=200):
    y, pretest, posttest = simulate_risks(n_samples, seed, prevalence=0.05, effect_sizes=(1.5, 1.5))
    return build_study(make_outcome(y), refer_uncertain(pretest, posttest))


def simulate_heterogeneous_centers(seed, n_samples=300):
    rng, centers = np.random.default_rng(seed), np.arange(n_samples) // 100
    _, pretest, posttest = simulate_risks(n_samples, seed)
    slopes = rng.lognormal(0, 0.4, n_samples // 100)[centers]
    y = 1 * (rng.random(n_samples) < expit(slopes * np.log(posttest / (1 - posttest))))
    return build_study(make_outcome(y, groups=centers), refer_uncertain(pretest, posttest))


def simulate_case_cohort(seed, n_samples=600):
    y, pretest, posttest = simulate_risks(n_samples, seed, prevalence=0.15)
    propensity = np.where(y, 1, 0.1 if n_samples == 600 else 1)
    tested = np.flatnonzero(np.random.default_rng([seed, 1]).random(n_samples) < propensity)
    outcome = make_outcome(y, sample_weights=1 / propensity).take(tested)
    return build_study(outcome, refer_uncertain(pretest[tested], posttest[tested]))


def simulate_censored_cohort(seed, n_samples=150):
    y, pretest, posttest = simulate_risks(n_samples, seed)
    event_times, censoring_times = np.random.default_rng([seed, 1]).random((2, n_samples))
    event_times, censoring_times = (
        event_times + 1 - y,
        2 * censoring_times if n_samples == 150 else 2,
    )
    events = 1 * (event_times < censoring_times)
    outcome = make_outcome(
        y * events, horizon=1, times=np.minimum(event_times, censoring_times), events=events
    )
    return build_study(outcome, refer_uncertain(pretest, posttest))


@pytest.mark.parametrize(
    "simulate_study",
    [
        simulate_small_cohort,
        simulate_rare_outcome,
        simulate_heterogeneous_centers,
        simulate_case_cohort,
        simulate_censored_cohort,
    ],
)
def test_interval_coverage_is_nominal(simulate_study):
    def list_estimates(study):
        deployed = study._results.primary.estimate_measures(MEASURES, None)
        return [*deployed.values(), study.difference("no test"), study.difference("random")]

    true_value = np.array(list_estimates(simulate_study(1000, 100_000)))[:, 0]
    values, lows, highs = np.transpose(
        [list_estimates(simulate_study(seed)) for seed in range(200)], (2, 0, 1)
    )
    assert ((lows <= true_value) & (true_value <= highs)).mean(axis=0).min() >= 0.92
    if simulate_study is not simulate_heterogeneous_centers:  # the intervals must also be narrow
        assert np.mean(highs - lows, axis=0)[0] < 1.5 * 3.92 * values[:, 0].std()


def test_tests_needed_interval_coverage_is_nominal():
    true_value = simulate_small_cohort(1000, 200_000).tests_needed
    _, lows, highs = np.transpose(
        [simulate_small_cohort(seed, 500).tests_needed_interval for seed in range(100)]
    )
    assert np.mean((lows <= true_value) & (true_value <= highs)) >= 0.92
    assert np.mean(highs - lows) < 0.6
