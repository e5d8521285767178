"""Box-constrained minimisation, by L-BFGS-B or by simulated annealing."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

_N_CHAINS = 5
_N_STEPS = 20


def minimize_lbfgs(
    loss_and_gradient: Callable, start: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Run L-BFGS-B until the relative improvement per iteration falls below 2e-5."""
    scale = 0.0

    def compute_scaled_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale
        loss, gradient = loss_and_gradient(point)
        # The first step's length is the gradient norm, so normalise the initial gradient to 1.
        scale = scale or max(float(np.linalg.norm(gradient)), 1e-9)
        return loss / scale, gradient / scale

    options = {"ftol": 2e-5, "gtol": 1e-4, "maxfun": 60}
    return minimize(
        compute_scaled_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x


def minimize_annealing_simplex(
    loss: Callable, bounds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Run coupled simulated annealing, then Nelder-Mead from its best point, as in the paper."""
    start = minimize_annealing(loss, bounds, rng)
    step_signs = np.where(start < bounds.mean(axis=1), 1.0, -1.0)
    simplex = np.vstack([start, start + np.diag(step_signs)])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1e-5, "maxfev": 50 * len(start)}
    return minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options).x


def minimize_annealing(loss: Callable, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Coupled simulated annealing with variance control (Xavier-de-Souza and others 2010).

    The probabilities of accepting a worse point sum to 1 over the chains, and are highest for the
    chains of highest loss. The temperature is adjusted to keep their variance near its maximum.
    """
    lower_bounds, ranges = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
    points = rng.random((_N_CHAINS, len(bounds)))
    losses = np.array([loss(lower_bounds + ranges * point) for point in points])
    best_point, min_loss = points[losses.argmin()].copy(), losses.min()
    temperature = losses.std() / 10 or 1.0
    target_variance = 0.99 * (_N_CHAINS - 1) / _N_CHAINS**2
    for step in range(1, _N_STEPS + 1):
        acceptance_proba = softmax(losses / temperature)
        proposals = points + rng.standard_cauchy(points.shape) / (2 * step)
        proposals = np.abs((proposals + 1) % 2 - 1)  # reflected into the unit box
        proposal_losses = np.array(
            [loss(lower_bounds + ranges * proposal) for proposal in proposals]
        )
        if proposal_losses.min() < min_loss:
            best_point, min_loss = proposals[proposal_losses.argmin()], proposal_losses.min()
        is_accepted = (proposal_losses <= losses) | (rng.random(_N_CHAINS) < acceptance_proba)
        points[is_accepted], losses[is_accepted] = (
            proposals[is_accepted],
            proposal_losses[is_accepted],
        )
        temperature *= 0.95 if acceptance_proba.var() < target_variance else 1.05
    return lower_bounds + ranges * best_point
