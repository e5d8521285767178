"""Weights and groups in the classifiers that use class labels but not event times."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import stepwise as sw
from stepwise._data import Outcome
from stepwise._estimators.base import resample_rows

VIEWS = {"clinical": [0, 1], "molecular": list(range(2, 12))}
DETERMINISTIC_MODELS = {
    **{
        name: partial(sw.make_classifier, name)
        for name in ("logistic", "logistic_l1", "logistic_l2", "svm", "pam", "tsp", "ktsp", "lssvm")
    },
    "rbf": partial(sw.LSSVMClassifier, "rbf", sigma2=9),
    "kernel sum": partial(
        sw.KernelIntegrationClassifier, VIEWS, kernels="linear", weights="learned"
    ),
    "late": partial(sw.KernelIntegrationClassifier, VIEWS, kernels="linear", strategy="late"),
    # One expert needs no random initialisation.
    "expert": partial(sw.MixtureOfExpertsClassifier, "location", n_experts=1, views=VIEWS),
    "spls": partial(sw.MixtureOfExpertsClassifier, "logit", n_experts=1, selection="spls"),
}
RANDOMIZED_MODELS = {
    "pls": partial(sw.PLSForestClassifier, n_estimators=100, prevalidate=True),
    "experts": partial(sw.make_classifier, "experts_independence_forest"),
    "tuned rbf": partial(sw.LSSVMClassifier, "rbf"),
    "nystroem": partial(sw.LSSVMClassifier, "rbf", max_exact_samples=40, n_landmarks=30),
}


def make_cohort(n_classes=2, n_samples=90):
    rng = np.random.default_rng(0)
    codes = np.arange(n_samples) % n_classes
    X = rng.normal(size=(n_samples, 12))
    X[:, 1:4] += codes[:, None] * [1, -1, 0.5]
    X[:, 0] = X[:, 0] > 0
    X[rng.random(n_samples) < 0.1, 3] = np.nan
    return X, Outcome(codes, np.arange(n_classes)), rng


def fit_model(make_model, X, outcome):
    return make_model().set_params(random_state=0).fit(X, outcome)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", DETERMINISTIC_MODELS)
def test_integer_weights_match_grouped_repeated_rows(name, n_classes):
    X, outcome, rng = make_cohort(n_classes)
    counts = rng.integers(4, size=len(X))
    rows = np.repeat(np.arange(len(X)), counts)
    weighted = fit_model(
        DETERMINISTIC_MODELS[name], X, replace(outcome, sample_weights=1000.0 * counts)
    )
    repeated = fit_model(
        DETERMINISTIC_MODELS[name], X[rows], replace(outcome.take(rows), groups=rows)
    )
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=5e-3)
    unweighted = fit_model(DETERMINISTIC_MODELS[name], X, outcome)
    assert (
        np.abs(weighted.predict_proba(X) - unweighted.predict_proba(X)).max() > 0.01
        or name == "tsp"
    )


@pytest.mark.parametrize("name", [*DETERMINISTIC_MODELS, *RANDOMIZED_MODELS])
def test_censored_rows_do_not_affect_fit(name):
    X, outcome, rng = make_cohort()
    weights = rng.uniform(1, 2, len(X)) * (rng.random(len(X)) > 0.3)
    outcome = replace(outcome, censoring_weights=weights)
    perturbed_outcome = replace(outcome, codes=outcome.codes * (weights > 0))
    X_perturbed = np.where(weights[:, None] > 0, X, X + 3)
    original, perturbed = (
        fit_model((DETERMINISTIC_MODELS | RANDOMIZED_MODELS)[name], *data)
        for data in [(X, outcome), (X_perturbed, perturbed_outcome)]
    )
    assert_allclose(original.predict_proba(X), perturbed.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("name", ["logistic_l2", "svm", "rbf", "tuned rbf", "nystroem"])
def test_groups_prevent_overconfidence_on_replicates(name):
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(40), 4)
    X = rng.normal(size=(40, 60))[rows] + 0.05 * rng.normal(size=(160, 60))
    outcome = Outcome(rows % 2, np.arange(2))
    X_new = rng.normal(size=(200, 60))
    ungrouped_std, grouped_std = (
        fit_model((DETERMINISTIC_MODELS | RANDOMIZED_MODELS)[name], X, y)
        .predict_proba(X_new)[:, 1]
        .std()
        for y in (outcome, replace(outcome, groups=rows))
    )
    assert grouped_std < ungrouped_std / 2


@pytest.mark.parametrize("name", ["experts", "forest_tuned"])
def test_sample_weights_determine_mean_risk(name):
    X, outcome, _ = make_cohort(n_samples=400)
    weights = np.where(outcome.codes, 1.0, 4.0)
    make_model = RANDOMIZED_MODELS.get(name, partial(sw.TunedForestClassifier, 50))
    model = fit_model(
        make_model, X[:200], replace(outcome, sample_weights=weights).take(slice(200))
    )
    risk = np.average(model.predict_proba(X[200:])[:, 1], weights=weights[200:])
    assert risk == pytest.approx(0.2, abs=0.05)


def test_weighted_pls_matches_repeated_rows():
    X, outcome, rng = make_cohort(3)
    counts = rng.integers(4, size=len(X))
    rows, make_model = np.repeat(np.arange(len(X)), counts), partial(sw.PLSForestClassifier, 3)
    weighted = fit_model(make_model, X, replace(outcome, sample_weights=1.0 * counts))
    assert_allclose(weighted.weights_, fit_model(make_model, X[rows], outcome.take(rows)).weights_)


def test_weighted_logistic_regression_matches_sklearn():
    X, outcome, rng = make_cohort()
    X, weights = np.nan_to_num(X)[:, :5], rng.uniform(0.2, 3, len(X))
    model = sw.LogisticClassifier(None).fit(X, replace(outcome, sample_weights=weights))
    reference = LogisticRegression(C=1e6, tol=1e-8).fit(X, outcome.codes, weights)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("name", ["pam", "lssvm"])
def test_zero_weight_class_is_rejected(name):
    X, outcome, _ = make_cohort()
    with pytest.raises(ValueError, match="positive weight"):
        fit_model(
            DETERMINISTIC_MODELS[name], X, replace(outcome, sample_weights=1.0 * outcome.codes)
        )


def test_resampling_is_unbiased_and_exact_for_small_multiples():
    assert_array_equal(resample_rows(np.array([0.1, 0.3, 0.2]), 0.99), [0, 1, 1, 1, 2, 2])
    weights = np.array([0.01, 1.3, 7.7, 2.2])
    copy_counts = [
        np.bincount(resample_rows(weights, u), minlength=4) for u in np.arange(500) / 500
    ]
    assert_allclose(np.mean(copy_counts, axis=0), 4 * weights / weights.mean(), atol=0.01)
