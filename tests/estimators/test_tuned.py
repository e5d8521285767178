"""The tuned presets match scikit-learn at the selected hyperparameters."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import stepwise as sw
from stepwise._data import read_labels
from stepwise._estimators import logistic
from stepwise._estimators.base import make_inner_folds


def simulate_cohort(n_genes, n_classes=2):
    _, X, y = sw.datasets.make_cohort(
        90, n_genes=n_genes, n_classes=n_classes, as_frame=False, random_state=0
    )
    row_mask = (y > 0) | (np.arange(90) < 60)  # imbalanced classes
    return 3 * X[row_mask] + 7, y[row_mask]


def make_folds(y):
    return make_inner_folds(read_labels(y, "y"), 5, 0)


def test_unpenalized_logistic_matches_contingency_table():
    X = np.repeat([0, 0, 1, 1], [30, 10, 15, 45])[:, None]
    y = np.repeat([0, 1, 0, 1], [30, 10, 15, 45])
    proba = sw.LogisticClassifier(None).fit(X, y).predict_proba([[0], [1]])
    np.testing.assert_allclose(proba[:, 1], [0.25, 0.75], atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_genes", [8, 300])
def test_ridge_matches_sklearn(n_genes, n_classes):
    X, y = simulate_cohort(n_genes, n_classes)
    model = sw.LogisticClassifier("l2", random_state=0).fit(X, y)
    reference = LogisticRegression(C=1 / model.strength_, tol=1e-8, max_iter=1000).fit(scale(X), y)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(scale(X)), atol=1e-4)
    np.testing.assert_allclose(model.weights_[:, -1], reference.coef_[-1], atol=1e-4)


def test_ridge_search_minimizes_held_out_loss():
    X, y = simulate_cohort(300)
    strengths = logistic._L2_GRID * X.size
    references = [LogisticRegression(C=1 / strength) for strength in strengths]
    held_out = [
        cross_val_predict(reference, scale(X), y, cv=make_folds(y), method="predict_proba")
        for reference in references
    ]
    best_index = np.argmin([log_loss(y, proba) for proba in held_out])
    assert 0 < best_index < len(strengths) - 1
    assert sw.LogisticClassifier(random_state=0).fit(X, y).strength_ == strengths[best_index]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_lasso_satisfies_kkt_conditions(n_classes):
    X, y = simulate_cohort(600, n_classes)
    model = sw.LogisticClassifier("l1", random_state=0).fit(X, y)
    weights = model.weights_[:, -1]
    residuals = (y == n_classes - 1) - expit(scale(X) @ weights + model.intercepts_[-1])
    gradients = residuals @ scale(X) / model.strength_
    assert weights.any()
    assert np.abs(gradients).max() < 1.001
    np.testing.assert_allclose(gradients[weights != 0], np.sign(weights[weights != 0]), atol=1e-3)


def test_lasso_path_expands_active_set():
    X, y = np.random.default_rng(0).normal(size=(200, 400)), np.arange(200) % 2
    weights, intercepts = next(
        logistic.fit_lasso_path(X, read_labels(y, "y"), np.array([2.0]), 1e-5)
    )
    assert np.count_nonzero(weights) > 80
    assert np.abs((y - expit(X @ weights[:, 1] + intercepts[1])) @ X).max() < 2.01


@pytest.mark.parametrize("n_classes", [2, 3])
def test_svm_matches_sklearn(n_classes):
    X, y = simulate_cohort(50, n_classes)
    model = sw.SVMClassifier(random_state=0).fit(X, y)
    decision_values = np.column_stack(
        [
            SVC(C=model.C_, gamma=model.gamma_).fit(scale(X), y == k).decision_function(scale(X))
            for k in range(n_classes)
        ]
    )
    decision_values[:, 0] *= n_classes > 2
    np.testing.assert_allclose(
        model.predict_proba(X), model.calibration_(decision_values), atol=5e-3
    )


def test_svm_fits_circular_boundary():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.hypot(*X.T) > 1.2
    assert sw.SVMClassifier(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


def compute_pam_logits(X, y, threshold, X_new):
    """Equation 6 of Tibshirani et al., on scikit-learn's centroids."""
    reference = NearestCentroid(shrink_threshold=threshold or None).fit(X, y)
    pooled_std = reference.within_class_std_dev_ + np.median(reference.within_class_std_dev_)
    distances = (((X_new[:, None] - reference.centroids_) / pooled_std) ** 2).sum(axis=2)
    return np.log(np.bincount(y)) - distances / 2, np.abs(reference.deviations_).max()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_pam_matches_sklearn_grid_search(n_classes):
    X, y = simulate_cohort(100, n_classes)
    thresholds = np.linspace(compute_pam_logits(X, y, 0, X)[1], 0, 30)
    errors = [
        sum(
            np.sum(
                compute_pam_logits(X[train], y[train], threshold, X[test])[0].argmax(1) != y[test]
            )
            for train, test in make_folds(y)
        )
        for threshold in thresholds
    ]
    model = sw.ShrunkenCentroidClassifier(random_state=0).fit(X, y)
    assert model.threshold_ == pytest.approx(thresholds[np.argmin(errors)])
    odds = np.exp(compute_pam_logits(X, y, model.threshold_, X)[0])
    np.testing.assert_allclose(model.predict_proba(X), odds / odds.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("n_samples", [400, 5000])
@pytest.mark.parametrize(("noise", "leaf_size"), [(0, 1), (1.5, 15)])
def test_forest_leaf_size_increases_with_label_noise(noise, leaf_size, n_samples):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 2))
    y = X.sum(axis=1) + noise * rng.normal(size=n_samples) > 0
    assert sw.TunedForestClassifier(random_state=0).fit(X, y).forest_.min_samples_leaf == leaf_size


@pytest.mark.parametrize("max_shard_size", [400, 150])
def test_subsampled_sharded_svm_approximates_full_svm(monkeypatch, max_shard_size):
    _, genes, y = sw.datasets.make_cohort(1200, n_genes=30, random_state=0)
    full_model = sw.SVMClassifier(random_state=0).fit(genes[:400], y[:400])
    monkeypatch.setattr("stepwise._estimators.svm._MAX_SEARCH_SAMPLES", 120)
    monkeypatch.setattr("stepwise._estimators.svm._MAX_SHARD_SIZE", max_shard_size)
    sharded_model = sw.SVMClassifier(random_state=0).fit(genes[:400], y[:400])
    losses = [
        log_loss(y[400:], model.predict_proba(genes[400:])) for model in (full_model, sharded_model)
    ]
    assert losses[1] < losses[0] + 0.03


def test_sharded_svm_with_rare_class_is_row_order_invariant(monkeypatch):
    monkeypatch.setattr("stepwise._estimators.svm._MAX_SEARCH_SAMPLES", 60)
    monkeypatch.setattr("stepwise._estimators.svm._MAX_SHARD_SIZE", 50)
    _, genes, y = sw.datasets.make_cohort(200, n_genes=10, random_state=0)
    y = y.mask(np.arange(200) < 2, 2)
    forward_proba, reversed_proba = (
        sw.SVMClassifier(random_state=0).fit(rows, y).predict_proba(genes)
        for rows in (genes, genes[::-1])
    )
    np.testing.assert_allclose(forward_proba, reversed_proba, atol=1e-6)


def test_svm_rejects_too_many_samples():
    X = np.random.default_rng(0).normal(size=(100_001, 1))
    with pytest.raises(
        ValueError, match="100,001 samples, but SVMClassifier allows at most 100,000"
    ):
        sw.SVMClassifier().fit(X, X[:, 0] > 0)
