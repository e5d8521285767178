import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.optimize import approx_fprime
from scipy.stats import ortho_group
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import stepwise as sw
from stepwise._kernels.reduction import compute_objective

BOUNDARIES = {
    "ring": lambda a, b: a**2 + b**2 > 1.4,
    "crossed": lambda a, b: a * b > 0,
    "quadrants": lambda a, b: 2 * (a > 0) + (b > 0),
}


def make_data(boundary, n_samples=300, n_columns=12):
    X = np.random.default_rng(0).normal(size=(n_samples, n_columns))
    plane = ortho_group.rvs(n_columns, random_state=0)[:, :2]
    return X, BOUNDARIES[boundary](*(X @ plane).T), plane


@parametrize_with_checks([sw.KernelDimensionReduction(1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_fit_recovers_true_subspace(boundary):
    X, y, plane = make_data(boundary)
    initial, optimized = (
        sw.KernelDimensionReduction(max_iter=max_iter, standardize=False).fit(X, y)
        for max_iter in (0, 100)
    )
    assert np.degrees(subspace_angles(optimized.components_.T, plane).max()) < 12
    assert optimized.objective_ < initial.objective_
    np.testing.assert_allclose(
        optimized.components_ @ optimized.components_.T, np.eye(2), atol=1e-12
    )


def test_objective_matches_trace_and_finite_differences():
    X, y, _ = make_data("quadrants", 40, 5)
    basis = np.random.default_rng(1).normal(size=(5, 2))
    centring = np.eye(40) - 1 / 40
    arguments = (X, centring @ np.eye(4)[y], 1.5, 0.02)
    value, gradient = compute_objective(basis, *arguments)

    classes = centring @ (y[:, None] == y) @ centring
    projected = centring @ rbf_kernel(X @ basis, gamma=1 / 3) @ centring
    trace = np.trace(classes @ np.linalg.inv(projected + 40 * 0.02 * np.eye(40)))
    assert value == pytest.approx(trace * 40 * 0.02 / np.trace(classes), rel=1e-10)
    differences = approx_fprime(
        basis.ravel(), lambda b: compute_objective(b.reshape(5, 2), *arguments)[0]
    )
    np.testing.assert_allclose(gradient.ravel(), differences, atol=1e-6)


def test_wide_noise_is_separated_in_training():
    X, y = np.random.default_rng(0).normal(size=(40, 3000)), np.arange(40) % 2
    first_component = sw.KernelDimensionReduction().fit_transform(X, y)[:, 0]
    assert abs(np.corrcoef(first_component, y)[0, 1]) > 0.95


@pytest.mark.parametrize("n_components", [2, 3])
def test_plot_has_one_series_per_class(n_components):
    X, y, _ = make_data("quadrants", 60, 5)
    reduction = sw.KernelDimensionReduction(n_components).fit(X, y)
    ax = reduction.plot(X[y > 0], y[y > 0])
    assert (ax.name == "3d") == (n_components == 3)
    assert [series.get_label() for series in ax.collections] == ["1", "2", "3"]
    np.testing.assert_allclose(
        ax.collections[0].get_offsets(), reduction.transform(X[y == 1])[:, :2]
    )
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("options", "n_samples", "message"),
    [
        ({"n_components": 6}, 30, "at most 5"),
        ({"epsilon": 0}, 30, "epsilon must be"),
        ({}, 10_001, "random subset"),
    ],
)
def test_invalid_parameter_is_rejected(options, n_samples, message):
    with pytest.raises(ValueError, match=message):
        sw.KernelDimensionReduction(**options).fit(*make_data("ring", n_samples, 5)[:2])
