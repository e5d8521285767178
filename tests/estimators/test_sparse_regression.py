"""The sparse member, the projection selector, and the linear presets' coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import stepwise as sw
from stepwise._estimators.feature_selection import ProjectionSelector, apply_slopes
from stepwise._estimators.rank_ridge import solve_linear
from stepwise._estimators.sparse_regression import assign_folds, fit_sparse_member
from stepwise._kernels.spectral import solve_features
from stepwise._kernels.targets import Targets
from stepwise._utils import defaults


def simulate_regression(n_true, n_features=600, n_samples=300):
    rng = np.random.default_rng(0)
    features, coef = rng.normal(size=(n_samples, n_features)), np.zeros(n_features)
    coef[:n_true] = np.sqrt(1 / max(n_true, 1))
    values = features @ coef + rng.normal(size=n_samples)
    return features, Targets(values[:, None] + 3, np.ones(n_samples)), coef


@pytest.mark.parametrize("n_features", [100, 600])
def test_sparse_signal_is_recovered(n_features):
    features, targets, coef = simulate_regression(3, n_features)
    ridge = solve_features(features.copy(), targets, None)
    solution = solve_linear(features + 5, targets)
    errors = [np.linalg.norm(fit.coefficients[:, 0] - coef) for fit in (solution, ridge)]
    assert errors[0] < errors[1] / 2
    fitted = (features + 5) @ solution.coefficients + solution.intercepts
    assert_allclose(fitted.mean(), targets.values.mean())


@pytest.mark.parametrize("n_true", [0, 600])
def test_ridge_is_unchanged_without_sparse_signal(n_true):
    features, targets, _ = simulate_regression(n_true)
    ridge = solve_features(features.copy(), targets, None)
    assert_array_equal(solve_linear(features, targets).coefficients, ridge.coefficients)


def test_held_out_values_match_refit_without_fold():
    features, targets, _ = simulate_regression(3)
    targets = Targets(targets.values, targets.weights, np.arange(300) // 2)
    folds = assign_folds(targets, defaults.SPARSE_N_FOLDS)
    assert_array_equal(folds[::2], folds[1::2])
    refit = fit_sparse_member(features[folds > 0], targets.take(folds > 0))
    expected = features[folds == 0] @ refit.coefficients + refit.intercepts
    assert_allclose(fit_sparse_member(features, targets).held_out[folds == 0], expected, atol=0.05)


def test_default_classifier_matches_lasso_on_sparse_counts():
    rng = np.random.default_rng(1)
    latent = rng.normal(size=(1300, 800))
    y = rng.random(1300) < expit(latent[:, :3] @ [1.2, -1.2, 1.2])
    blend = sw.BlendClassifier(random_state=0).fit(np.exp(latent[:300]), y[:300])
    lasso = sw.LogisticClassifier("l1", random_state=0).fit(latent[:300], y[:300])
    lasso_loss = log_loss(y[300:], lasso.predict_proba(latent[300:]))
    assert log_loss(y[300:], blend.predict_proba(np.exp(latent[300:]))) < lasso_loss


def test_selection_matches_naive_forward_search(monkeypatch):
    monkeypatch.setattr(defaults, "SELECTION_L2_PENALTY", 1e-9)
    features, targets, _ = simulate_regression(20, 25)
    features = features @ (np.eye(25) + np.random.default_rng(1).normal(size=(25, 25)) / 4)
    features -= features.mean(axis=0)
    targets = Targets(targets.values, targets.weights, None, defaults.RANK_RIDGE_PRIOR_PENALTY)
    reference, expected = features @ solve_linear(features.copy(), targets).coefficients, []
    for _ in range(8):
        errors = {
            column: np.linalg.lstsq(features[:, [*expected, column]], reference)[1].item()
            for column in set(range(25)) - set(expected)
        }
        expected.append(min(errors, key=errors.get))
    selector = ProjectionSelector.fit(features, np.arange(25), [targets], np.ones((1, 300), bool))
    assert selector.select_columns(8).tolist() == [expected]


@pytest.mark.parametrize("n_features", [50, 400])
def test_selection_ignores_held_out_targets(n_features):
    features, targets, _ = simulate_regression(0, n_features)
    masks, selections = np.arange(300) >= [[100], [0]], []
    for strength in 0, 5:
        values = targets.values + strength * features[:, [7]] * ~masks[0, :, None]
        arguments = np.arange(n_features), [Targets(values, targets.weights)], masks
        selections.append(ProjectionSelector.fit(features.copy(), *arguments).select_columns(3))
    assert_array_equal(selections[0][0], selections[1][0])
    assert selections[1][1, 0] == 7 != selections[0][1, 0]


def test_two_targets_select_main_effect_and_interaction():
    rng = np.random.default_rng(2)
    features, slopes = rng.normal(size=(400, 80)), rng.choice([-0.5, 0, 0.5], 400)
    values = features[:, 3] + 2 * slopes * features[:, 9] + rng.normal(size=400)
    main = Targets(values[:, None], np.ones(400))
    arguments = np.arange(80), [main, apply_slopes(main, slopes)], np.ones((1, 400), bool)
    assert set(ProjectionSelector.fit(features, *arguments).select_columns(2)[0]) == {3, 9}


@pytest.fixture(scope="module")
def mixed_table():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({
        "site": rng.choice(["colon", "liver", "lung"], 400),
        "age": rng.normal(60, 10, 400),
        "sex": rng.choice(["female", "male"], 400),
    })  # fmt: skip
    logits = (table["age"] - 60) / 10 + (table["sex"] == "male") - (table["site"] == "lung")
    return table, np.where(rng.random(400) < expit(logits), "sick", "healthy")


@pytest.mark.parametrize("model", [sw.LogisticClassifier(), sw.ShrunkenCentroidClassifier()])
def test_coefficients_reproduce_probabilities(mixed_table, model):
    table, y = mixed_table
    coef = model.set_params(random_state=0).fit(table, y).coefficients_["sick"]
    assert list(coef.index) == [
        "(intercept)", "site=colon", "site=liver", "site=lung", "age", "sex=male",
    ]  # fmt: skip
    design = pd.get_dummies(table, prefix_sep="=").assign(**{"(intercept)": 1})[coef.index]
    assert_allclose(expit(design.astype(float) @ coef), model.predict_proba(table)[:, 1])


def test_unpenalized_coefficients_match_scikit_learn(mixed_table):
    table, y = mixed_table
    expected = LogisticRegression(tol=1e-8).fit(table[["age"]], y)
    coef = sw.LogisticClassifier(None).fit(table[["age"]], y).coefficients_["sick"]
    assert_allclose(coef, [*expected.intercept_, *expected.coef_[0]], rtol=0.01)
