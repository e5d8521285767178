"""The leave-one-out loss of a weighted sum of kernels, as a function of its free parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from .._utils import defaults
from .checks import SingularKernelError
from .cholesky import BorderedSystem
from .functions import Kernel, compute_kernel_scale, compute_variance
from .search import minimize_annealing_simplex, minimize_lbfgs
from .targets import Solution, Targets

_PARAMETER_RANGE = (1e-3, 1e3)  # relative to the kernel's parameter scale
_ODDS_RANGE = (1e-3, 1e3)  # a view's weight divided by the first view's
# Initial points for L-BFGS-B, as multiples of the ridge and kernel parameter scales.
_INITIAL_MULTIPLIERS = [(1, 1), (1, 10), (10, 10), (0.03, 0.2), (0.03, 3), (0.1, 0.03)]
_SINGULAR_LOSS = 1e3  # an uninformative model has a loss of about 1


@dataclass(frozen=True)
class KernelSum:
    """The kernel is the sum of weights[v] * kernels[v] / scales[v]."""

    kernels: list[Any]
    weights: np.ndarray
    scales: np.ndarray
    ridge: float

    @property
    def factors(self) -> np.ndarray:
        return self.weights / self.scales

    def combine_matrices(self, matrices: list[np.ndarray]) -> np.ndarray:
        """Return the weighted sum of the kernels' `matrices`, as a new array."""
        total = np.multiply(matrices[0], self.factors[0], order="C")
        for factor, matrix in zip(self.factors[1:], matrices[1:], strict=True):
            total += factor * matrix
        return total


def evaluate_kernels(kernels: list[Kernel], pairwise: Sequence[np.ndarray]) -> list[np.ndarray]:
    pairs = zip(kernels, pairwise, strict=True)
    return [kernel.transform_pairwise(matrix) for kernel, matrix in pairs]


class TuningObjective:
    """A point holds the logarithms of the free ridge, kernel parameters and weight odds.

    Each kernel is scaled to unit variance. This makes views comparable and the optimal ridge nearly
    independent of the kernel parameter, which improves the conditioning of the search. A single
    kernel with a fixed C is not scaled, so that C keeps its meaning.
    """

    def __init__(
        self,
        kernels: list[Any],
        pairwise: Sequence[np.ndarray],
        targets: Targets,
        weights: np.ndarray | None,
        ridge: float | None,
    ) -> None:
        self.kernels, self.pairwise, self.targets = kernels, pairwise, targets
        self.weights, self.ridge = weights, ridge
        self.is_scaled = len(kernels) > 1 or ridge is None
        self.tunable_views = [view for view, kernel in enumerate(kernels) if kernel.needs_tuning]
        n_odds = len(kernels) - 1 if weights is None else 0
        scales, ranges = [], []
        if ridge is None:
            scales.append(targets.weights.sum() / targets.n_units)
            ranges.append(defaults.RIDGE_PENALTY_RANGE)
        for view in self.tunable_views:
            scales.append(kernels[view].estimate_parameter_scale(pairwise[view]) or 1.0)
            ranges.append(_PARAMETER_RANGE)
        self.start = np.log(scales + [1.0] * n_odds)
        self.bounds = self.start[:, None] + np.log(ranges + [_ODDS_RANGE] * n_odds).reshape(-1, 2)
        self._min_loss = np.inf
        self._best_result: tuple[KernelSum, Solution] | None = None

    def minimize_loss(self, search: str, seed: int) -> tuple[KernelSum, Solution]:
        """Run the search and return the best solution that it evaluated."""
        if not len(self.start):
            self.compute_loss(self.start)
        elif search == "annealing":
            minimize_annealing_simplex(self.compute_loss, self.bounds, np.random.default_rng(seed))
        else:
            start = min(self._make_initial_points(), key=self.compute_loss)
            minimize_lbfgs(self.compute_loss_and_gradient, start, self.bounds)
        if self._best_result is None:
            raise SingularKernelError
        return self._best_result

    def compute_loss(self, point: np.ndarray) -> float:
        system = self._solve_system(*self._build_kernel_sum(point))
        return _SINGULAR_LOSS if system is None else system.loss

    def compute_loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        kernel_sum, matrices = self._build_kernel_sum(point)
        if (system := self._solve_system(kernel_sum, matrices)) is None:
            return _SINGULAR_LOSS, np.zeros(len(point))
        matrix_gradient, sample_weights = system.compute_gradient(), self.targets.weights
        factors, scales = kernel_sum.factors, kernel_sum.scales
        factor_gradient = factors * [np.vdot(matrix_gradient, matrix) for matrix in matrices]
        gradient = []  # like factor_gradient, with respect to logarithms
        if self.ridge is None:
            gradient.append(kernel_sum.ridge * (matrix_gradient.diagonal() / sample_weights).sum())
        for view in self.tunable_views:
            kernel = kernel_sum.kernels[view]
            derivative = kernel.compute_log_derivative(self.pairwise[view], matrices[view])
            gradient.append(factors[view] * np.vdot(matrix_gradient, derivative))
            if self.is_scaled:
                scale_derivative = compute_variance(derivative, sample_weights) / scales[view]
                gradient[-1] -= scale_derivative * factor_gradient[view]
        if self.weights is None:
            gradient.extend((factor_gradient - kernel_sum.weights * factor_gradient.sum())[1:])
        return system.loss, np.array(gradient)

    def _make_initial_points(self) -> list[np.ndarray]:
        """Return several points, to avoid local minima. Each costs a third of an iteration."""
        n_odds = len(self.start) - len(self.tunable_views) - (self.ridge is None)
        multipliers = dict.fromkeys(
            (ridge,) * (self.ridge is None) + (parameter,) * len(self.tunable_views) + (1,) * n_odds
            for ridge, parameter in _INITIAL_MULTIPLIERS
        )
        return [self.start + np.log(multiplier) for multiplier in multipliers]

    def _build_kernel_sum(self, point: np.ndarray) -> tuple[KernelSum, list[np.ndarray]]:
        log_values = iter(point.tolist())
        ridge = float(np.exp(next(log_values))) if self.ridge is None else self.ridge
        kernels = list(self.kernels)
        for view in self.tunable_views:
            kernels[view] = kernels[view].replace_parameter(float(np.exp(next(log_values))))
        weights = softmax(np.array([0, *log_values])) if self.weights is None else self.weights
        matrices, scales = evaluate_kernels(kernels, self.pairwise), np.ones(len(kernels))
        if self.is_scaled:
            scales[:] = [compute_kernel_scale(matrix, self.targets.weights) for matrix in matrices]
        return KernelSum(kernels, weights, scales, ridge), matrices

    def _solve_system(
        self, kernel_sum: KernelSum, matrices: list[np.ndarray]
    ) -> BorderedSystem | None:
        kernel_matrix = kernel_sum.combine_matrices(matrices)
        try:
            system = BorderedSystem(kernel_matrix, self.targets, kernel_sum.ridge)
        except SingularKernelError:
            return None
        if system.loss < self._min_loss:
            self._min_loss, self._best_result = system.loss, (kernel_sum, system.solution)
        return system
