"""Nearest shrunken centroids."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._data import NumericEncoder
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed
from .._utils.typing import OutcomeLike, TableLike
from .base import LinearClassifier, drop_zero_weight_rows, make_inner_folds

_N_THRESHOLDS = 30


class ShrunkenCentroidClassifier(LinearClassifier):
    """Nearest shrunken centroids, or PAM (Tibshirani, Hastie, Narasimhan and Chu 2002).

    Soft thresholding shrinks each class centroid towards the overall centroid, which eliminates
    most genes. Of 30 thresholds, the highest with the minimum cross-validated error is selected.
    The centroids equal those of scikit-learn's ``NearestCentroid``, but each fold computes them
    once for all thresholds.

    Parameters
    ----------
    cv : int
        The number of cross-validation folds.
    random_state : int, optional
        Seeds the fold assignment.

    Attributes
    ----------
    classes_ : array
    threshold_ : float
    coefficients_ : pandas.DataFrame (1 + encoded columns, classes - 1)
        The intercept, and the log odds ratio against the first class per unit of each column.
    selected_features_ : list
        The names, or else indices, of the columns with a nonzero coefficient.

    See Also
    --------
    LogisticClassifier : With ``penalty="l1"``, another sparse linear classifier.

    References
    ----------
    Tibshirani R, Hastie T, Narasimhan B, Chu G (2002). Diagnosis of multiple cancer types by
    shrunken centroids of gene expression. PNAS 99, 6567-6572.

    Examples
    --------
    >>> import stepwise as sw
    >>> _, genes, y = sw.datasets.make_cohort(200, molecular_strength=3, random_state=0)
    >>> pam = sw.ShrunkenCentroidClassifier(random_state=0).fit(genes[:100], y[:100])
    >>> pam.score(genes[100:], y[100:]) > 0.8
    True
    """

    def __init__(self, *, cv: int = 5, random_state: Seed = None) -> None:
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Select the threshold, and apply it to the centroids of all samples.

        Returns
        -------
        self
        """
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y))
        folds = make_inner_folds(outcome, self.cv, self.random_state)
        encoder, matrix = NumericEncoder.fit_transform(
            table, standardize=False, weights=outcome.weights
        )
        matrix -= encoder.means  # avoids cancellation in the sums of squares
        weighted_indicators = outcome.indicators * outcome.weights[:, None]
        with limit_blas_threads():
            moments = _compute_moments(matrix, weighted_indicators)
            centroids = Centroids.from_moments(*moments)
            thresholds = np.linspace(np.abs(centroids.t_scores).max(), 0, _N_THRESHOLDS)
            errors = np.zeros(_N_THRESHOLDS)
            for _, test in folds:
                test_moments = _compute_moments(matrix[test], weighted_indicators[test])
                train_moments = map(np.subtract, moments, test_moments, strict=True)
                predicted = Centroids.from_moments(*train_moments).predict(matrix[test], thresholds)
                errors += ((predicted != outcome.codes[test]) * outcome.weights[test]).sum(axis=1)
            threshold = float(thresholds[errors.round(9).argmin()])
            coef, intercepts = centroids.compute_coefficients(threshold)
            intercepts -= coef @ encoder.means
        self.encoder_, self.threshold_ = encoder, threshold
        self.weights_, self.intercepts_ = coef.T, intercepts
        self._set_fitted_attributes(table, outcome)
        return self


def _compute_moments(matrix: np.ndarray, weighted_indicators: np.ndarray) -> tuple[np.ndarray, ...]:
    squares = np.einsum("i,ij,ij->j", weighted_indicators.sum(axis=1), matrix, matrix)
    return weighted_indicators.sum(axis=0), weighted_indicators.T @ matrix, squares


@dataclass(frozen=True)
class Centroids:
    """Centroid k is `mean + pooled_std * se_factors[k] * t_scores[k]`."""

    class_counts: np.ndarray  # (classes)
    mean: np.ndarray  # (genes)
    pooled_std: np.ndarray  # (genes) within-class standard deviations, plus their median
    se_factors: np.ndarray  # (classes, 1) standard errors at unit variance
    t_scores: np.ndarray  # (classes, genes)

    @classmethod
    def from_moments(cls, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Self:
        n_samples = counts.sum()
        mean, centroids = sums.sum(axis=0) / n_samples, sums / counts[:, None]
        # The lower bound keeps t finite for a gene that is constant within each class.
        within_ss = np.maximum(squares - (sums * centroids).sum(axis=0), 1e-12 * np.abs(squares))
        std = np.sqrt(within_ss / max(n_samples - len(counts), 1))
        std += np.median(std)
        std[std <= 1e-12 * np.abs(mean)] = np.inf
        se_factors = np.sqrt(1 / counts - 1 / n_samples)[:, None]
        return cls(counts, mean, std, se_factors, (centroids - mean) / (se_factors * std))

    def compute_coefficients(
        self, threshold: float, genes: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (classes, genes) and intercepts after soft thresholding."""
        t_scores = self.t_scores[:, genes]
        offsets = self.se_factors * (t_scores - t_scores.clip(-threshold, threshold))
        coef = offsets / self.pooled_std[genes]
        distances = np.einsum("kj,kj->k", offsets, offsets)
        return coef, np.log(self.class_counts) - coef @ self.mean[genes] - distances / 2

    def predict(self, matrix: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return class codes (thresholds, samples), using only the genes above each threshold."""
        max_abs_t = np.abs(self.t_scores).max(axis=0)
        order = np.argsort(-max_abs_t)
        sorted_genes = matrix.T[order]
        predicted = []
        for threshold in thresholds:
            n_active = np.count_nonzero(max_abs_t > threshold)
            coef, intercepts = self.compute_coefficients(threshold, order[:n_active])
            predicted.append((coef @ sorted_genes[:n_active] + intercepts[:, None]).argmax(axis=0))
        return np.array(predicted)
