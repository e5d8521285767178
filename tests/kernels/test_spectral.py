import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from stepwise._kernels.cholesky import BorderedSystem
from stepwise._kernels.spectral import solve_features, solve_kernel
from stepwise._kernels.targets import Targets


def solve_dual(features, targets, ridge):
    return solve_kernel(features @ features.T, targets, ridge)


def make_problem(n_columns, n_groups, zero_fraction):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (70, n_columns))
    weights = rng.uniform(0.2, 3, 70) * (rng.random(70) >= zero_fraction)
    groups = n_groups and 2 * rng.integers(n_groups, size=70)
    return features, Targets(features[:, :2] + rng.normal(size=(70, 2)), weights, groups)


@pytest.mark.parametrize("solve", [solve_features, solve_dual])
@pytest.mark.parametrize("n_columns", [4, 45, 100])
@pytest.mark.parametrize("n_groups", [None, 2, 5, 40])
@pytest.mark.parametrize("zero_fraction", [0, 0.3])
def test_held_out_values_match_refits(solve, n_columns, n_groups, zero_fraction):
    features, targets = make_problem(n_columns, n_groups, zero_fraction)
    solution = solve(features.copy(), targets, None)

    def refit_ridge(rows):
        return Ridge(solution.ridge).fit(
            features[rows], targets.values[rows], targets.weights[rows]
        )

    units = np.arange(70) if n_groups is None else targets.groups
    for unit in np.unique(units):
        expected = refit_ridge(units != unit).predict(features[units == unit])
        assert_allclose(solution.held_out[units == unit], expected, atol=1e-6)
    assert_allclose(solution.intercepts, refit_ridge(slice(None)).intercept_, atol=1e-6)
    for factor in (0.3, 3):
        perturbed = solve(features.copy(), targets, factor * solution.ridge)
        assert targets.compute_loss(solution.held_out) < 1.001 * targets.compute_loss(
            perturbed.held_out
        )


@pytest.mark.parametrize("n_columns", [4, 80, 200])
def test_integer_weights_match_repeated_rows(n_columns):
    features, targets = make_problem(n_columns, None, 0.2)
    counts = np.ceil(targets.weights)
    rows = np.repeat(np.arange(70), counts.astype(int))
    weighted = solve_features(features.copy(), Targets(targets.values, counts), None)
    repeated_targets = Targets(targets.values[rows], np.ones(len(rows)), rows)
    repeated = solve_features(features[rows], repeated_targets, None)
    assert_allclose(repeated.coefficients, weighted.coefficients, atol=1e-7)
    assert_allclose(repeated.held_out, weighted.held_out[rows], atol=1e-7)


@pytest.mark.parametrize("n_groups", [None, 2, 5, 40])
@pytest.mark.parametrize("zero_fraction", [0, 0.3])
def test_cholesky_solver_matches_spectral_solver(n_groups, zero_fraction):
    features, targets = make_problem(45, n_groups, zero_fraction)
    expected = solve_dual(features, targets, 2.0)
    actual = BorderedSystem(features @ features.T, targets, 2.0).solution
    assert_allclose(actual.held_out, expected.held_out, atol=1e-8)
    assert_allclose(actual.coefficients, expected.coefficients, atol=1e-8)
