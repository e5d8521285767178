import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.datasets import load_wine, make_classification, make_moons

import stepwise as sw
from stepwise._kernels.functions import GaussianKernel, LinearKernel, PolynomialKernel
from stepwise._kernels.search import minimize_annealing, minimize_annealing_simplex
from stepwise._kernels.targets import Targets
from stepwise._kernels.tuning import TuningObjective

PROBLEMS = {
    "moons": make_moons(120, noise=0.25, random_state=0),
    "clusters": make_classification(120, 12, n_informative=5, random_state=0),
    "wine": load_wine(return_X_y=True),
}


@pytest.mark.parametrize("n_groups", [None, 2, 12])
@pytest.mark.parametrize("ridge", [None, 0.3])
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize(
    "kernels",
    [
        [GaussianKernel()],
        [PolynomialKernel(3)],
        [LinearKernel(), GaussianKernel(), PolynomialKernel()],
    ],
)
def test_loss_gradient_matches_finite_differences(kernels, n_outputs, ridge, n_groups):
    rng = np.random.default_rng(0)
    signs, weights = rng.choice([-1.0, 1], (25, n_outputs)), rng.uniform(0.5, 2, 25)
    targets = Targets(signs, weights, n_groups and 3 * rng.integers(n_groups, size=25))
    views = rng.normal(size=(len(kernels), 25, 4))
    pairwise = [
        kernel.compute_pairwise(view, view) for kernel, view in zip(kernels, views, strict=True)
    ]
    tuning_objective = TuningObjective(kernels, pairwise, targets, None, ridge)
    point = tuning_objective.start + rng.normal(size=len(tuning_objective.start))
    np.testing.assert_allclose(
        tuning_objective.compute_loss_and_gradient(point)[1],
        approx_fprime(point, tuning_objective.compute_loss, 1e-6),
        rtol=1e-4,
        atol=1e-6,
    )


def test_annealing_uses_105_evaluations_and_finds_global_minimum():
    bounds, evaluated_points = np.array([[-5.0, 5], [-5, 5]]), []

    def compute_bimodal_loss(point):
        evaluated_points.append(point)
        return min(np.sum((point - 3) ** 2), 4 + np.sum((point + 1) ** 2))

    minimize_annealing(compute_bimodal_loss, bounds, np.random.default_rng(0))
    assert len(evaluated_points) == 105
    assert np.abs(evaluated_points).max() <= 5
    minima = [
        minimize_annealing_simplex(compute_bimodal_loss, bounds, np.random.default_rng(seed))
        for seed in range(20)
    ]
    assert np.mean(np.abs(np.array(minima) - 3).max(axis=1) < 0.05) >= 0.8


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_gradient_search_matches_annealing_loss(problem, kernel):
    default, annealed = (
        sw.LSSVMClassifier(kernel, search=search, random_state=0).fit(*PROBLEMS[problem])
        for search in ("gradient", "annealing")
    )
    assert default.held_out_loss_ == pytest.approx(annealed.held_out_loss_, rel=2e-3)


@pytest.mark.parametrize("search", ["gradient", "annealing"])
def test_tuned_parameters_reproduce_model(search):
    X, y = PROBLEMS["moons"]
    tuned = sw.LSSVMClassifier("rbf", search=search, random_state=0).fit(X, y)
    fixed = sw.LSSVMClassifier("rbf", C=tuned.C_, sigma2=tuned.kernel_.sigma2).fit(X, y)
    np.testing.assert_allclose(fixed.raw_decision(X), tuned.raw_decision(X), atol=1e-8)


def test_annealing_is_reproducible_by_seed():
    first_C, repeated_C, other_seed_C = (
        sw.LSSVMClassifier("rbf", search="annealing", random_state=seed).fit(*PROBLEMS["moons"]).C_
        for seed in (0, 0, 1)
    )
    assert first_C == repeated_C != other_seed_C
