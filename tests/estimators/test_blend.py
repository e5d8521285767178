"""The default classifier, and its robustness to skewed, missing and outlying values."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._core.curves import interpolate_columns
from stepwise._data import read_labels, read_training_table
from stepwise._estimators.normal_scores import NormalScores
from stepwise._estimators.rank_ridge import RankRidgeClassifier, fit_quadratic_ridge
from stepwise._kernels.spectral import solve_features
from stepwise._kernels.targets import Targets

_, GENES, Y = sw.datasets.make_cohort(900, n_genes=60, molecular_strength=2.5, random_state=0)
RNG = np.random.default_rng(0)


def compute_accuracy(X_fit, X_predict=None, y=Y):
    model = sw.BlendClassifier(random_state=0).fit(X_fit[:300], y[:300])
    return model.score((X_fit if X_predict is None else X_predict)[300:], y[300:])


def fit_encoder(values):
    table, outcome = read_training_table(values, "X"), read_labels(np.arange(len(values)) % 2, "y")
    return NormalScores.fit(table, outcome)


def test_interpolate_columns_matches_numpy():
    rng = np.random.default_rng(0)
    knots = np.sort(rng.integers(12, size=(30, 16))).astype(float)
    values = np.where(rng.random((50, 30)) < 0.1, np.nan, rng.integers(-4, 30, (50, 30)) / 2)
    expected = [np.interp(v, k, np.sqrt(k)) for v, k in zip(values.T, knots, strict=True)]
    scores, feature_indices = np.nan_to_num(np.subtract(expected, 2)).T, np.zeros((30, 3), np.intp)
    feature_indices[:, 0], feature_indices[3, 1], feature_indices[7, 2] = np.arange(30), 30, 31
    interpolate_columns(
        values, feature_indices, knots, np.sqrt(knots) - 2, actual := np.empty((50, 32))
    )
    expected = np.column_stack([scores, np.abs(scores[:, 3]) / 2, np.isnan(values[:, 7])])
    assert_allclose(actual, expected, atol=1e-12)


def test_normal_scores_match_ranks_and_are_bounded():
    values = np.random.default_rng(0).lognormal(size=(900, 3))
    encoder = fit_encoder(values)
    expected = ndtri((rankdata(values, axis=0) - 0.5) / len(values))
    assert np.abs(encoder.transform(values) - expected).mean() < 0.02
    assert np.abs(encoder.transform(np.array([[1e30, -1e30, np.nan]]))).max() < 3
    assert not np.isin(encoder.knots, values).any()


@pytest.mark.parametrize(
    "corrupt_columns",
    [
        lambda g: pd.DataFrame(RNG.poisson(np.exp(2 * g + RNG.uniform(2, 7, 60))), g.index),
        lambda g: g.mask((RNG.random(g.shape) < 0.98) & (np.arange(60) >= 20)),
        lambda g: g.mask(RNG.random(g.shape) < 0.003, -999),
        lambda g: g * np.where(np.arange(60) > 56, 1e6, 1),
    ],
    ids=["raw counts", "mostly missing columns", "outliers in training", "rescaled columns"],
)
def test_accuracy_is_robust_to_corrupted_columns(corrupt_columns):
    assert compute_accuracy(corrupt_columns(GENES)) > compute_accuracy(GENES) - 0.02


@pytest.mark.parametrize("outlier", [-999, 1e30])
def test_accuracy_is_robust_to_outlier_at_prediction(outlier):
    assert compute_accuracy(GENES, GENES.assign(gene_50=outlier)) > compute_accuracy(GENES) - 0.02


def test_ordered_classes_are_not_masked():
    _, genes, y = sw.datasets.make_cohort(900, n_classes=5, molecular_strength=3, random_state=0)
    assert compute_accuracy(genes, y=y) > 0.8


@pytest.mark.parametrize("n_columns", [40, 300])
def test_quadratic_ridge_matches_ridge_on_pca_products(n_columns, monkeypatch):
    monkeypatch.setattr("stepwise._utils.defaults.SPARSE_MAX_SAMPLES_PER_FEATURE", 0)
    rng = np.random.default_rng(0)
    values, patient_rows = rng.standard_normal((100, n_columns)), np.arange(90)
    targets = Targets(rng.standard_normal((100, 1)), np.ones(100))
    encoder, solution = fit_quadratic_ridge(fit_encoder(values), values, patient_rows, targets)
    features = encoder.transform(values)
    pca_axes = PCA(18, svd_solver="full").fit(features[patient_rows, :n_columns]).components_
    cosines = encoder.axes @ pca_axes.T / np.linalg.norm(encoder.axes, axis=1, keepdims=True)
    assert len(cosines) > 12
    assert_allclose(np.abs(cosines).max(axis=1), 1)
    reference = Ridge(solution.ridge).fit(features, targets.values)
    assert_allclose(solution.coefficients.ravel(), reference.coef_.ravel(), atol=1e-10)


def test_rank_ridge_fits_quadratic_effect_in_wide_view():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=900)
    genes, y = factor[:, None] + rng.normal(size=(900, 50)), np.abs(factor) > 0.67
    ridge = RankRidgeClassifier().fit(genes[:300], y[:300])
    assert ridge.score(genes[300:], y[300:]) > 0.8


@pytest.mark.parametrize("n_classes", [2, 4])
def test_groups_prevent_leakage_between_replicates(n_classes):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(80), 4)
    X = rng.normal(size=(80, 40))[groups] + 0.05 * rng.normal(size=(320, 40))
    y = (np.arange(80) % n_classes)[groups]
    ungrouped_accuracy, grouped_accuracy = (
        np.mean(
            sw.BlendClassifier(random_state=0).fit(X, y, **fit_params).held_out_proba_.argmax(1)
            == y
        )
        for fit_params in ({}, {"groups": groups})
    )
    assert ungrouped_accuracy > 0.8
    assert grouped_accuracy < 1 / n_classes + 0.15


def test_sample_weight_shifts_mean_risk():
    model = sw.BlendClassifier(random_state=0).fit(GENES[:400], Y[:400], 4 - 3 * Y[:400])
    risks = model.predict_proba(GENES[400:])[:, 1]
    assert np.average(risks, weights=4 - 3 * Y[400:]) == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    "make_model", [sw.BlendClassifier, partial(sw.ForestClassifier, 100, min_samples_leaf=10)]
)
def test_follow_up_predicts_risk_at_horizon(make_model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    rates = 0.2 * np.exp(X[:, 0])
    times, censoring_times = rng.exponential(1 / rates), rng.uniform(0, 6, 3000)
    y = pd.DataFrame(
        {"time": np.minimum(times, censoring_times), "event": 1 * (times <= censoring_times)}
    )
    model = make_model(horizon=3, random_state=0).fit(X[:2000], y[:2000])
    risks, true_risks = model.predict_proba(X[2000:])[:, 1], 1 - np.exp(-3 * rates[2000:])
    assert risks.mean() == pytest.approx(true_risks.mean(), abs=0.03)
    assert (
        roc_auc_score(times[2000:] < 3, risks) > roc_auc_score(times[2000:] < 3, true_risks) - 0.02
    )


def test_gcv_penalty_approximates_leave_one_out():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((2100, 20))
    responses = features @ rng.normal(0, 0.05, (20, 1)) + rng.standard_normal((2100, 1))
    solution = solve_features(features.copy(), Targets(responses, np.ones(2100)), None)
    reference = RidgeCV(np.geomspace(10, 1e4, 200)).fit(features, responses)
    assert solution.ridge == pytest.approx(reference.alpha_, rel=0.1)
