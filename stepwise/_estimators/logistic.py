"""Logistic regression by scikit-learn's solvers, after reducing the problem's dimension."""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import expit

from .._data import NumericEncoder, Outcome
from .._stats.splitting import Split
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed
from .._utils.typing import EstimatorLike, OutcomeLike, TableLike
from .base import (
    LinearClassifier,
    drop_zero_weight_rows,
    make_inner_folds,
    skip_sklearn_validation,
    sum_log_loss,
)

type LinearParams = tuple[np.ndarray, np.ndarray]  # coefficients (columns, classes), intercepts

_MIN_L2_STRENGTH = 1e-4  # keeps an unpenalised fit finite when the classes are separable
_L2_GRID = np.geomspace(10, 1e-5, 13)  # times samples x columns
_L1_GRID = np.geomspace(1, 0.01, 16)  # times the minimum strength that zeroes all coefficients
_MAX_STEPS_WITHOUT_IMPROVEMENT = 3
_GRAM_BREAK_EVEN_SAMPLES = 1_000  # above this, a Gram matrix is faster only in much wider tables
_INTERCEPT_SCALING = 10  # liblinear penalises the intercept; scaling makes that negligible

# liblinear shuffles with one global generator, so concurrent fits would not be reproducible.
_locks = {"liblinear": threading.Lock()}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _locks.update(liblinear=threading.Lock()))


class LogisticClassifier(LinearClassifier):
    """Logistic regression on standardised columns, with its penalty tuned by cross-validation.

    It minimises the summed log loss plus ``strength * sum(w**2) / 2`` or ``strength * sum(|w|)``.
    The search goes from strong to weak penalties, and stops three steps after the minimum
    held-out log loss. With more than two classes, the lasso is fitted one-versus-rest.

    Parameters
    ----------
    penalty : None, "l1" or "l2"
        None applies only an L2 penalty of 0.0001, so that separable classes have a solution.
    cv : int
        The number of cross-validation folds.
    random_state : int, optional
        Seeds the fold assignment.

    Attributes
    ----------
    classes_ : array
    strength_ : float
        The penalty strength; scikit-learn's ``1 / C``.
    coefficients_ : pandas.DataFrame (1 + encoded columns, classes - 1)
        The intercept, and the log odds ratio against the first class per unit of each column.
    selected_features_ : list
        The names, or else indices, of the columns with a nonzero coefficient.

    See Also
    --------
    ShrunkenCentroidClassifier : Another sparse linear classifier.

    References
    ----------
    Tibshirani R (1996). Regression shrinkage and selection via the lasso. Journal of the Royal
    Statistical Society B 58, 267-288.

    Examples
    --------
    >>> import stepwise as sw
    >>> _, genes, y = sw.datasets.make_cohort(100, molecular_strength=3, random_state=0)
    >>> lasso = sw.LogisticClassifier("l1", random_state=0).fit(genes, y)
    >>> 0 < len(lasso.selected_features_) < 50
    True
    """

    def __init__(
        self, penalty: str | None = "l2", *, cv: int = 5, random_state: Seed = None
    ) -> None:
        self.penalty = penalty
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Select the penalty strength, and refit on all samples.

        Returns
        -------
        self
        """
        if self.penalty not in (None, "l1", "l2"):
            raise ValueError(f"penalty must be None, 'l1' or 'l2'; got {self.penalty!r}.")
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y))
        folds = make_inner_folds(outcome, self.cv, self.random_state)
        encoder, matrix = NumericEncoder.fit_transform(table, weights=outcome.weights)
        with limit_blas_threads(), skip_sklearn_validation():
            if self.penalty == "l1":
                strength, params = _tune_lasso(matrix, outcome, folds)
            else:
                scale = outcome.weights.sum() * matrix.shape[1]
                grid = _L2_GRID * scale if self.penalty else np.array([_MIN_L2_STRENGTH])
                strength, params = _tune_ridge(matrix, outcome, folds, grid)
        self.encoder_, self.strength_, (self.weights_, self.intercepts_) = encoder, strength, params
        self._set_fitted_attributes(table, outcome)
        return self


def _select_strength(
    fit_path: Callable[..., Iterator[LinearParams]],
    matrix: np.ndarray,
    outcome: Outcome,
    folds: list[Split],
    strengths: np.ndarray,
) -> int:
    """Return the index of the best strength. The folds' paths advance together, to stop early."""
    if len(strengths) == 1:
        return 0
    paths = [fit_path(matrix[train], outcome.take(train), strengths, 1e-3) for train, _ in folds]
    test_sets = [(matrix[test], outcome.take(test)) for _, test in folds]
    best_index, min_loss = 0, np.inf
    for index, params in enumerate(zip(*paths, strict=True)):
        loss = sum(
            sum_log_loss(X_test @ coef + intercepts, y_test)
            for (coef, intercepts), (X_test, y_test) in zip(params, test_sets, strict=True)
        )
        if loss < min_loss:
            best_index, min_loss = index, loss
        elif index == best_index + _MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    return best_index


def _tune_ridge(
    matrix: np.ndarray, outcome: Outcome, folds: list[Split], strengths: np.ndarray
) -> tuple[float, LinearParams]:
    n_rows, n_columns = matrix.shape
    if n_columns <= n_rows * max(1, n_rows / _GRAM_BREAK_EVEN_SAMPLES) or not matrix.any():
        strengths = strengths[_select_strength(fit_ridge_path, matrix, outcome, folds, strengths) :]
        return float(strengths[0]), next(fit_ridge_path(matrix, outcome, strengths, 1e-6))
    # The coefficients lie in the span of the samples, so a factor of the Gram matrix is equivalent.
    gram = matrix @ matrix.T
    factor, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-10 * gram.max(), lower=True)
    factor, order = np.tril(factor[:, :rank]), pivots - 1
    strength, (coef, intercepts) = _tune_ridge(factor[order.argsort()], outcome, folds, strengths)
    dual_coef = np.zeros((n_rows, coef.shape[1]))
    dual_coef[order[:rank]] = solve_triangular(factor[:rank], coef, trans="T", lower=True)
    return strength, ((dual_coef.T @ matrix).T, intercepts)


def _tune_lasso(
    matrix: np.ndarray, outcome: Outcome, folds: list[Split]
) -> tuple[float, LinearParams]:
    # The columns are centred, so this is the largest gradient of the intercept-only model.
    max_gradient = np.abs((outcome.indicators.T * outcome.weights) @ matrix).max()
    strengths = _L1_GRID * max(max_gradient, 1e-6)
    strengths = strengths[_select_strength(fit_lasso_path, matrix, outcome, folds, strengths) :]
    return float(strengths[0]), next(fit_lasso_path(matrix, outcome, strengths, 1e-5))


def fit_ridge_path(
    matrix: np.ndarray, outcome: Outcome, strengths: np.ndarray, tol: float
) -> Iterator[LinearParams]:
    """Yield a warm-started fit for each strength."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(tol=tol, max_iter=10_000, warm_start=True)
    for strength in strengths:
        _set_strength(model, strength).fit(matrix, outcome.codes, outcome.weights)
        yield _expand_binary_params(model.coef_.T, model.intercept_)


def fit_lasso_path(
    matrix: np.ndarray, outcome: Outcome, strengths: np.ndarray, tol: float
) -> Iterator[LinearParams]:
    """Yield a one-versus-rest fit for each strength."""
    codes, weights = outcome.codes, outcome.weights
    classes = range(codes.max() + 1) if codes.max() > 1 else [1]
    paths = [_fit_binary_lasso_path(matrix, codes == k, weights, strengths, tol) for k in classes]
    for params in zip(*paths, strict=True):
        coef, intercepts = zip(*params, strict=True)
        yield _expand_binary_params(np.column_stack(coef), np.array(intercepts))


def _fit_binary_lasso_path(
    matrix: np.ndarray, y: np.ndarray, weights: np.ndarray, strengths: np.ndarray, tol: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Grow an active set by gradient magnitude until all columns satisfy the KKT conditions."""
    coef = np.zeros(matrix.shape[1])
    intercept = np.log(weights[y].sum() / weights[~y].sum())
    gradients = np.abs(weights * (y - expit(intercept)) @ matrix)
    for strength in strengths:
        active = coef != 0
        is_solved = not active.any()
        while not is_solved or gradients[~active].max(initial=0) > strength * (1 + tol):
            size = min(len(gradients), int(1.5 * active.sum()) + 40)
            active[np.argpartition(-np.where(active, np.inf, gradients), size - 1)[:size]] = True
            columns, coef = matrix[:, active], np.zeros_like(coef)
            coef[active], intercept = _solve_lasso(columns, y, weights, strength, tol)
            residuals = y - expit(columns @ coef[active] + intercept)
            gradients = np.abs(weights * residuals @ matrix)
            is_solved = True
        yield coef, intercept


def _solve_lasso(
    matrix: np.ndarray, y: np.ndarray, weights: np.ndarray, strength: float, tol: float
) -> tuple[np.ndarray, float]:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(l1_ratio=1, tol=tol, max_iter=10_000, random_state=0)
    if model.solver != "auto":  # scikit-learn 1.10 selects a solver, and deprecates liblinear
        model.solver, model.intercept_scaling = "liblinear", _INTERCEPT_SCALING
    with _locks["liblinear"]:
        _set_strength(model, strength).fit(matrix, y, weights)
    return model.coef_[0], model.intercept_[0]


def _set_strength(model: EstimatorLike, strength: float) -> EstimatorLike:
    if hasattr(model, "alpha"):  # from scikit-learn 1.10
        model.alpha = strength
    else:
        model.C = 1 / strength
    return model


def _expand_binary_params(coef: np.ndarray, intercepts: np.ndarray) -> LinearParams:
    """Give a binary model one logit for each class, the first being 0."""
    return (coef, intercepts) if len(intercepts) > 1 else (coef * [0, 1], intercepts * [0, 1])
