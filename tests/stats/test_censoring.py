"""Tests of censoring that depends on the clinical data, and of delayed entry."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._data import Outcome
from stepwise._data.cohort_parsing import read_cohort
from stepwise._evaluation.records import EvaluationSet
from stepwise._stats.censoring import add_censoring_weights, compute_log_rank_scores
from stepwise._stats.censoring_strata import add_censoring_strata
from stepwise._stats.risk_sets import list_strata

HORIZON = 4


def simulate_registry(n_patients, seed=0, *, follow_up=(3, 30), max_entry=(0, 0)):
    """Return the enrolled patients and their true class. The pairs are by stage."""
    rng = np.random.default_rng(seed)
    stage, (age, gene) = rng.integers(0, 2, n_patients), rng.normal(size=(2, n_patients))
    event_times = rng.exponential(np.exp(-1.3 * stage - 0.5 * gene) / 0.05)
    competing_times = rng.exponential(30, n_patients)
    entry = rng.uniform(0, np.take(max_entry, stage))
    candidates = entry + rng.exponential(np.take(follow_up, stage)), event_times, competing_times
    y = pd.DataFrame({"time": np.min(candidates, 0), "event": np.argmin(candidates, 0)})
    clinical = pd.DataFrame({"stage": np.take(["early", "late"], stage), "age": age})
    is_case = event_times <= np.minimum(competing_times, HORIZON)
    tables = clinical, pd.DataFrame({"gene": gene}), y.assign(entry=entry), is_case
    return [table[y["time"].to_numpy() > entry] for table in tables]


POPULATION, POPULATION_GENES, _, IS_CASE = simulate_registry(40_000, 1)
IS_LATE = POPULATION["stage"].to_numpy() == "late"
TRUE_RISKS = IS_CASE[~IS_LATE].mean(), IS_CASE[IS_LATE].mean()
TRUE_AUC = roc_auc_score(IS_CASE, IS_LATE)
REGISTRY = simulate_registry(8000, max_entry=(5, 2))[:3]


def make_outcome(times, events, entry_times=None, horizon=HORIZON, **fields):
    codes = 1 * ((events == 1) & (times <= horizon))
    fields |= {"times": times, "events": events, "entry_times": entry_times}
    return Outcome(codes, np.arange(2), horizon=horizon, **fields)


def stratify_cohort(clinical, genes, y, **options):
    cohort = read_cohort(clinical, genes, y, horizon=HORIZON, **options)
    return add_censoring_strata(cohort.clinical, cohort.outcome)


def estimate_risk(outcome):
    return np.average(outcome.codes, weights=add_censoring_weights(outcome).weights)


def compute_naive_incidence(outcome):
    """The Aalen-Johansen estimate, with explicit risk sets."""
    survival, incidence, weights = 1, 0, outcome.base_weights
    for time in np.unique(outcome.times[outcome.times <= outcome.horizon]):
        n_at_risk = weights @ ((outcome.entry_times < time) & (outcome.times >= time))
        hazards = weights * (outcome.times == time) / n_at_risk
        incidence += survival * hazards[outcome.events == 1].sum()
        survival *= 1 - hazards[outcome.events > 0].sum()
    return incidence


def assert_stage_risks(risks, tolerance=0.03):
    assert_allclose([risks[~IS_LATE].mean(), risks[IS_LATE].mean()], TRUE_RISKS, atol=tolerance)


@pytest.mark.parametrize("horizon", [1, 4, 5.5])
def test_weighted_risk_equals_product_limit_estimate_in_each_stratum(horizon):
    rng = np.random.default_rng(0)
    entry_times, strata = rng.integers(0, 7, 900) * 1.0, rng.integers(0, 2, 900)
    outcome = make_outcome(
        entry_times + rng.integers(1, 9, 900), rng.integers(0, 3, 900), entry_times, horizon,
        sample_weights=rng.uniform(1, 3, 900), censoring_strata=strata,
    )  # fmt: skip
    weighted = add_censoring_weights(outcome)
    for rows in (strata == 0, strata == 1):
        expected = compute_naive_incidence(outcome.take(rows))
        risk = np.average(outcome.codes[rows], weights=weighted.weights[rows])
        assert risk == pytest.approx(expected)
    assert_allclose(add_censoring_weights(weighted).weights, weighted.weights)
    assert_allclose(add_censoring_weights(outcome, weighted).weights, weighted.weights)


@pytest.mark.parametrize(
    ("horizon", "expected"), [(2, 0.1192488263), (4, 0.2150869603), (9, 0.4631499767)]
)
def test_weighted_risk_equals_lifelines(horizon, expected):
    """The values are from `KaplanMeierFitter().fit(times, events, entry=entry_times)`."""
    index = np.arange(200)
    entry_times = (index % 8) * 0.71
    outcome = make_outcome(entry_times + 0.5 + index % 13, np.sign(index % 3), entry_times, horizon)
    assert estimate_risk(outcome) == pytest.approx(expected)


def test_base_weights_restore_population_case_mix():
    outcome = add_censoring_weights(stratify_cohort(*REGISTRY))
    assert outcome.base_weights.sum() == pytest.approx(8000, rel=0.02)
    clinical, genes, y, _ = simulate_registry(20_000, max_entry=(8, 8))
    weights = add_censoring_weights(stratify_cohort(clinical, genes, y)).base_weights
    is_late = clinical["stage"] == "late"
    assert is_late.mean() < 0.42
    assert np.average(is_late, weights=weights) == pytest.approx(0.5, abs=0.02)


def test_truncation_weights_bounded_for_single_early_patient_and_very_late_entry():
    rng = np.random.default_rng(0)
    entry_times = np.r_[0, rng.uniform(0.1, 1, 300), 50]
    times = entry_times + np.r_[0.05, rng.exponential(3, 301)]
    outcome = add_censoring_weights(make_outcome(times, np.ones(302, int), entry_times))
    assert outcome.weights[0] / outcome.weights.sum() == pytest.approx(0.2, abs=0.01)
    assert outcome.weights[-1] < 0.1


def test_log_rank_scores_unaffected_by_stratum_follow_up():
    rng = np.random.default_rng(0)
    strata, is_high_risk = rng.integers(0, 2, (2, 40_000))
    event_times = rng.exponential(np.where(is_high_risk, 3, 20))
    censoring_times = rng.exponential(np.where(strata, 30, 3))
    times, events = np.minimum(event_times, censoring_times), 1 * (event_times < censoring_times)
    events[::10] *= 2
    differences = []
    for codes in (None, strata):
        scores = compute_log_rank_scores(make_outcome(times, events, censoring_strata=codes))
        differences.append(
            np.ptp([scores[is_high_risk & (strata == k) == 1].mean() for k in (0, 1)])
        )
    assert differences[0] > 0.1
    assert differences[1] < 0.02


@pytest.mark.parametrize("max_entry", [0, 4])
def test_independent_follow_up_rarely_stratified(max_entry):
    n_stratified = 0
    for seed in range(30):
        tables = simulate_registry(400, seed, follow_up=(6, 6), max_entry=(max_entry,) * 2)[:3]
        rows = np.repeat(np.arange(len(tables[0])), 3)  # repeated samples add no evidence
        repeated = [table.iloc[rows].reset_index(drop=True) for table in tables]
        outcome = stratify_cohort(*repeated, groups=rows, sample_weight=100 + rows % 2 * 300)
        n_stratified += outcome.censoring_strata is not None
    assert n_stratified <= 2


@pytest.mark.parametrize("encoding", ["missing", "nominal", "non-monotonic"])
def test_censoring_predictor_detected_in_any_encoding(encoding):
    clinical, genes, y, is_case = simulate_registry(6000)
    is_late, sign = clinical["stage"] == "late", np.sign(clinical["age"])
    column = {
        "missing": clinical["age"].where(is_late),
        "nominal": sign.map({-1: "north", 1: "south"}).where(is_late, "west"),
        "non-monotonic": sign * is_late,
    }[encoding]
    outcome = stratify_cohort(column.to_frame("x"), genes, y)
    assert estimate_risk(outcome) == pytest.approx(is_case.mean(), abs=0.012)
    assert estimate_risk(replace(outcome, censoring_strata=None)) > is_case.mean() + 0.02


def test_stratum_without_follow_up_to_horizon_merged():
    rng = np.random.default_rng(0)
    year, event_times = rng.uniform(0, 10, 5000), rng.exponential(10, 5000)
    y = {"time": np.minimum(event_times, 10 - year), "event": event_times < 10 - year}
    outcome = stratify_cohort(year[:, None], rng.normal(size=(5000, 1)), y)
    assert outcome.censoring_strata is not None
    for horizon in (1, 4, 8):
        moved = make_outcome(outcome.times, outcome.events, None, horizon)
        risk = estimate_risk(replace(moved, censoring_strata=outcome.censoring_strata))
        assert risk == pytest.approx(1 - np.exp(-horizon / 10), abs=0.025)


def test_unsupported_stratum_merged_with_nearest_code():
    codes = np.repeat([0, 1, 16, 17], [5, 1, 1, 5])
    outcome = make_outcome(np.ones(12), np.ones(12), censoring_strata=codes)
    strata = list_strata(outcome, outcome, lambda stratum: len(stratum) >= 2)
    assert [set(codes[rows]) for rows, _ in strata] == [{0, 1}, {16, 17}]


def test_held_out_weights_independent_of_other_held_out_patients():
    cohort = read_cohort(*REGISTRY, horizon=HORIZON)
    train, held_out = np.split(np.arange(len(cohort)), [3000])
    times = cohort.outcome.times + 5 * (np.arange(len(cohort)) >= 4000)
    weights = [
        EvaluationSet.from_splits(outcome, [(train, held_out)], clinical=cohort.clinical)
        .outcome.weights[:1000]
        for outcome in (cohort.outcome, replace(cohort.outcome, times=times))
    ]  # fmt: skip
    assert_array_equal(*weights)


def test_column_that_precludes_early_entry_rejected():
    clinical, genes, y = REGISTRY
    with pytest.raises(ValueError, match="'year' determines the entry time"):
        sw.fit(clinical.assign(year=np.floor(2020 - y["entry"])), genes, y, horizon=HORIZON)


@pytest.mark.parametrize("max_entry", [(0, 0), (5, 2)])
def test_fit_and_validate_recover_true_risk_and_auc(max_entry):
    cohort = simulate_registry(8000, max_entry=max_entry)[:3]
    model = sw.fit(*cohort, horizon=HORIZON, fraction=1, random_state=0)
    risks = model.triage(POPULATION).risk
    assert_stage_risks(risks)
    assert_stage_risks(model.predict_proba(POPULATION, POPULATION_GENES)[:, 1])
    study = model.validate(*simulate_registry(10_000, 2, max_entry=max_entry)[:3], by="stage")
    assert study.at(0)["auc"].value == pytest.approx(roc_auc_score(IS_CASE, risks), abs=0.025)
    accuracy = study.groups["early"].at(0)["accuracy"].value
    assert accuracy == pytest.approx(1 - TRUE_RISKS[0], abs=0.025)


def test_evaluate_with_partial_testing_weights_and_centres():
    clinical, genes, y = REGISTRY
    index = np.arange(len(y))
    study = sw.evaluate(
        clinical, genes[(y["event"] == 1) | (index % 2 == 0)].reindex(y.index), y, horizon=HORIZON,
        sample_weight=1 + index % 3, groups=index % 7, cv=2, repeats=1, random_state=0,
    )  # fmt: skip
    assert study.at(0)["auc"].value == pytest.approx(TRUE_AUC, abs=0.03)
    assert len(study.groups) == 7


@pytest.mark.parametrize(
    "estimator",
    [
        sw.BlendClassifier(),
        sw.ForestClassifier(30, min_samples_leaf=100),
        sw.StepwiseClassifier({"clinical": ["stage", "age"], "molecular": ["gene"]}),
    ],
    ids=type,
)
def test_estimators_fit_and_score_with_entry(estimator):
    (clinical, genes, y), X = REGISTRY, POPULATION.join(POPULATION_GENES)
    estimator.set_params(horizon=HORIZON, random_state=0).fit(clinical.join(genes), y)
    assert_stage_risks(estimator.predict_proba(X)[:, 1])
    clinical, genes, y, _ = simulate_registry(10_000, 2, max_entry=(5, 2))
    expected = np.mean(estimator.predict(X) == IS_CASE)
    assert estimator.score(clinical.join(genes), y) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("is_survival_model", [False, True])
def test_third_party_models_support_entry(is_survival_model):
    estimator = LogisticRegression()
    if is_survival_model:
        estimator = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis(1)
    cohort = simulate_registry(3000, max_entry=(4, 4))[:3]
    model = sw.fit(*cohort, horizon=HORIZON, clinical_model=estimator, cv=2, random_state=0)
    assert_stage_risks(model.triage(POPULATION).risk, 0.05)
