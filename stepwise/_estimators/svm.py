"""A support vector machine by scikit-learn's solver, tuned on one precomputed distance matrix."""

import math
from typing import Self

import numpy as np

from .._data import NumericEncoder, Outcome
from .._data.alignment import argsort_ids
from .._data.base_estimator import TableClassifier
from .._kernels.functions import GaussianKernel
from .._stats.calibration import Calibration, fit_multinomial_logit
from .._stats.splitting import Split
from .._utils.parallel import iter_row_blocks, limit_blas_threads
from .._utils.random import Seed, make_generator
from .._utils.typing import OutcomeLike, TableLike
from .base import drop_zero_weight_rows, make_inner_folds, skip_sklearn_validation, sum_log_loss

_GAMMA_GRID = (0.0625, 0.25, 1.0, 4.0)  # divided by the number of columns
_C_GRID = (0.25, 1.0, 4.0, 16.0, 64.0)
_MAX_SEARCH_SAMPLES = 600  # search time is at least quadratic in the sample count
_MIN_CALIBRATION_SAMPLES = 1_000  # no further folds are fitted once this many are held out
_MAX_SHARD_SIZE = 4_000  # samples for one SVM, whose kernel matrix then takes 128 MB
_MAX_SAMPLES = 100_000  # prediction time is linear in the training sample count


class SVMClassifier(TableClassifier):
    """An RBF support vector machine on standardised columns, tuned by cross-validation.

    The grid has ``gamma`` at 1/16, 1/4, 1 and 4 divided by the number of columns, and ``C`` at
    1/4, 1, 4, 16 and 64. Held-out decision values are calibrated by logistic regression, and the
    pair with the minimum log loss is selected. More than two classes are fitted one-versus-rest.
    Above 600 samples, the search uses a random subsample of 600. Above 4,000, the samples are
    partitioned into equal subsets of at most that size, whose SVMs are averaged, so that time and
    memory grow linearly. The model stores its support vectors, and accepts up to 100,000 samples.

    Parameters
    ----------
    cv : int
        The number of cross-validation folds.
    random_state : int, optional
        Seeds the fold assignment.

    Attributes
    ----------
    classes_ : array
    gamma_, C_ : float
        As in scikit-learn's ``SVC``.

    See Also
    --------
    LSSVMClassifier : A least-squares SVM with closed-form leave-one-out tuning.

    References
    ----------
    Cortes C, Vapnik V (1995). Support-vector networks. Machine Learning 20, 273-297.

    Examples
    --------
    >>> import stepwise as sw
    >>> _, genes, y = sw.datasets.make_cohort(200, molecular_strength=3, random_state=0)
    >>> svm = sw.SVMClassifier(random_state=0).fit(genes[:100], y[:100])
    >>> svm.score(genes[100:], y[100:]) > 0.8
    True
    """

    def __init__(self, *, cv: int = 5, random_state: Seed = None) -> None:
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Select gamma and C, and refit on all samples.

        Returns
        -------
        self
        """
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y))
        if len(table) > _MAX_SAMPLES:
            raise ValueError(
                f"X has {len(table):,} samples, but SVMClassifier allows at most {_MAX_SAMPLES:,}. "
                "Use 'logistic_l2' or 'forest'."
            )
        encoder, matrix = NumericEncoder.fit_transform(table, weights=outcome.weights)
        rng, n_shards = make_generator(self.random_state), math.ceil(len(table) / _MAX_SHARD_SIZE)
        with limit_blas_threads(), skip_sklearn_validation():
            gamma, C, calibration = _tune_svm(matrix, outcome, self.cv, n_shards, rng)
            shards = _make_shards(outcome, n_shards, rng)
            vectors, dual_coef, intercepts = _fit_averaged_svm(matrix, outcome, shards, gamma, C)
        self.encoder_, self.gamma_, self.C_, self.calibration_ = encoder, gamma, C, calibration
        self.support_vectors_, self.weights_, self.intercepts_ = vectors, dual_coef, intercepts
        self._set_fitted_attributes(table, outcome)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities from the calibrated decision values.

        Returns
        -------
        array (samples, classes)
        """
        table, vectors = self._read_table(X), self.support_vectors_
        scores = np.empty((len(table), len(self.classes_)))
        with limit_blas_threads():
            for rows in iter_row_blocks(len(table), max(vectors.shape)):
                matrix = self.encoder_.transform(table.take(rows))
                scores[rows] = _compute_kernel(matrix, vectors, self.gamma_) @ self.weights_
        return self.calibration_(scores + self.intercepts_)


def _compute_kernel(left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    kernel = GaussianKernel().compute_pairwise(left, right)
    kernel *= -gamma
    return np.exp(kernel, out=kernel)


def _tune_svm(
    matrix: np.ndarray, outcome: Outcome, cv: int, n_shards: int, rng: np.random.Generator
) -> tuple[float, float, Calibration]:
    """Return gamma, C and the calibration. In a large cohort, the search uses a subsample."""
    folds = make_inner_folds(outcome, cv, rng)
    if len(outcome) <= _MAX_SEARCH_SAMPLES or not folds:
        return _search_grid(matrix, outcome, folds)
    fraction, by_class = _MAX_SEARCH_SAMPLES / len(outcome), _shuffle_rows_by_class(outcome, rng)
    subsample = np.concatenate([rows[: max(round(fraction * len(rows)), 10)] for rows in by_class])
    search_outcome = outcome.take(subsample)
    search_folds = make_inner_folds(search_outcome, cv, rng)
    gamma, C, _ = _search_grid(matrix[subsample], search_outcome, search_folds)
    scores, test_rows = [], np.arange(0)
    for train, test in folds:  # calibration needs full-size SVMs, but only a few folds
        shards = [train[rows] for rows in _make_shards(outcome.take(train), n_shards, rng)]
        vectors, dual_coef, intercepts = _fit_averaged_svm(matrix, outcome, shards, gamma, C)
        for rows in iter_row_blocks(len(test), len(vectors)):
            kernel = _compute_kernel(matrix[test[rows]], vectors, gamma)
            scores.append(kernel @ dual_coef + intercepts)
        if len(test_rows := np.concatenate([test_rows, test])) >= _MIN_CALIBRATION_SAMPLES:
            break
    held_out = outcome.take(test_rows)
    return (
        gamma,
        C,
        fit_multinomial_logit([np.concatenate(scores)], held_out.codes, weights=held_out.weights),
    )


def _shuffle_rows_by_class(outcome: Outcome, rng: np.random.Generator) -> list[np.ndarray]:
    order = rng.permutation(argsort_ids(outcome.ids, len(outcome)))
    return [order[outcome.codes[order] == code] for code in np.unique(outcome.codes)]


def _make_shards(outcome: Outcome, n_shards: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Split the rows into stratified shards. A class with fewer rows than shards is repeated."""
    if n_shards == 1:
        return [np.arange(len(outcome))]
    by_class = _shuffle_rows_by_class(outcome, rng)
    return [
        np.concatenate([rows[shard % len(rows) :: n_shards] for rows in by_class])
        for shard in range(n_shards)
    ]


def _fit_averaged_svm(
    matrix: np.ndarray, outcome: Outcome, shards: list[np.ndarray], gamma: float, C: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the support vectors, dual coefficients and intercepts of the shards' mean SVM."""
    n_classes = len(outcome.classes)
    dual_coef, intercepts = np.zeros((len(matrix), n_classes)), np.zeros(n_classes)
    for rows in shards:
        X, y = matrix[rows], outcome.take(rows)
        shard_coef, shard_intercepts = _solve_dual(_compute_kernel(X, X, gamma), y, C)
        dual_coef[rows] += shard_coef
        intercepts += shard_intercepts
    dual_coef /= len(shards)
    is_support = dual_coef.any(axis=1)
    return matrix[is_support], dual_coef[is_support], intercepts / len(shards)


def _search_grid(
    matrix: np.ndarray, outcome: Outcome, folds: list[Split]
) -> tuple[float, float, Calibration]:
    gammas = np.divide(_GAMMA_GRID, matrix.shape[1]).tolist()
    if not folds:  # one patient in each class
        return gammas[0], _C_GRID[-1], Calibration(np.ones(1), np.zeros(len(outcome.classes)))
    distances = GaussianKernel().compute_pairwise(matrix, matrix)
    held_out = outcome.take(np.concatenate([test for _, test in folds]))
    candidates = []
    for gamma in gammas:
        kernel = np.exp(-gamma * distances)
        fold_scores = [_predict_held_out(kernel, outcome, *fold) for fold in folds]
        for C, scores in zip(_C_GRID, np.concatenate(fold_scores, axis=1), strict=True):
            calibration = fit_multinomial_logit([scores], held_out.codes, weights=held_out.weights)
            loss = sum_log_loss(calibration.compute_logits(scores), held_out)
            candidates.append((loss, (gamma, C, calibration)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _predict_held_out(
    kernel: np.ndarray, outcome: Outcome, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Return the decision values (C values, test samples, classes)."""
    train_kernel, test_kernel = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
    train_outcome, scores, is_at_bound = outcome.take(train), [], True
    for C in _C_GRID:
        if is_at_bound:  # once no coefficient is at its bound, a larger C has the same solution
            dual_coef, intercepts = _solve_dual(train_kernel, train_outcome, C)
            is_at_bound = bool((np.abs(dual_coef).max(axis=1) >= C * train_outcome.weights).any())
        scores.append(test_kernel @ dual_coef + intercepts)
    return np.array(scores)


def _solve_dual(kernel: np.ndarray, outcome: Outcome, C: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual coefficients (samples, classes) and the intercepts."""
    from sklearn.svm import SVC

    codes, n_classes = outcome.codes, len(outcome.classes)
    dual_coef, intercepts = np.zeros((len(codes), n_classes)), np.zeros(n_classes)
    for k in range(n_classes) if n_classes > 2 else [1]:
        svc = SVC(C=C, kernel="precomputed", random_state=0)
        svc.fit(kernel, codes == k, outcome.weights)
        dual_coef[svc.support_, k], intercepts[k] = svc.dual_coef_[0], svc.intercept_[0]
    return dual_coef, intercepts
