"""Selection of marker panels, and of the mixtures' genes. All return column indices, best first."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._data import Outcome, Schema, Table
from .._forest.classifier import ForestClassifier
from .._kernels.functions import compute_gram_matrix
from .._kernels.targets import Targets
from .._utils import defaults
from .rank_ridge import normalize_weights, solve_linear

_MAX_ITERATIONS = 100
_GRAM_BATCH_SIZE = 16  # rows of the Gram matrix that cost about as much as one


@dataclass(frozen=True)
class ProjectionSelector:
    """Forward selection of the columns that best reproduce a regression on all columns.

    That reference fit is less noisy than the outcome (Piironen, Paasiniemi and Vehtari 2020). Only
    it depends on the outcome, so all training sets share the features' Gram matrix.
    """

    features: np.ndarray  # (samples, features), centered and scaled by the root of the weights
    source_columns: np.ndarray  # by feature; the features of a column are selected together
    scores: np.ndarray  # (training sets, outputs, features): inner products with the reference
    norms: np.ndarray  # by feature
    _gram_rows: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        source_columns: np.ndarray,
        targets: Sequence[Targets],
        training_masks: np.ndarray,
    ) -> Self:
        """Fit the references on each of the (training sets, samples) masks. Overwrites `features`.

        Each of `targets` holds working residuals and their precisions, so that several are summed
        on the scale of the deviance. See `apply_slopes` for a multiplier on the features.
        """
        gram = compute_gram_matrix(features) if features.shape[1] >= len(features) else None
        coef = np.array([
            np.hstack([_fit_reference(features, target, mask, gram) for target in targets]).T
            for mask in training_masks
        ])  # fmt: skip
        weights = np.mean([normalize_weights(target).weights for target in targets], axis=0)
        features -= weights @ features / weights.sum()
        features *= np.sqrt(weights / weights.sum())[:, None]
        scores = (coef.reshape(-1, coef.shape[2]) @ features.T @ features).reshape(coef.shape)
        return cls(features, source_columns, scores, np.einsum("ij,ij->j", features, features))

    def select_columns(self, n_columns: int) -> np.ndarray:
        """Return (training sets, `n_columns`) indices. A smaller selection is a prefix."""
        return np.array([self._select_forward(scores.copy(), n_columns) for scores in self.scores])

    def _select_forward(self, scores: np.ndarray, n_columns: int) -> list[int]:
        """A pivoted Cholesky decomposition, in which `scores` and `norms` become partial ones."""
        norms = self.norms + (defaults.SELECTION_L2_PENALTY * self.norms.mean() or 1)
        max_features = np.sort(np.bincount(self.source_columns))[-n_columns:].sum()
        factor, rank = np.empty((max_features, len(norms))), 0
        selected: list[int] = []
        for _ in range(n_columns):
            gains = np.square(scores).sum(axis=0) / norms
            column_gains = np.bincount(self.source_columns, gains)
            column_gains[selected] = -1
            selected.append(int(column_gains.argmax()))
            for feature in np.flatnonzero(self.source_columns == selected[-1]).tolist():
                scale, previous = np.sqrt(norms[feature]), factor[:rank]
                row = (self._get_gram_row(feature, gains) - previous[:, feature] @ previous) / scale
                scores -= np.outer(scores[:, feature] / scale, row)
                scores[:, feature], row[feature] = 0, 0
                norms -= row**2
                factor[rank], rank = row, rank + 1
        return selected

    def _get_gram_row(self, feature: int, gains: np.ndarray) -> np.ndarray:
        """On a cache miss, also compute the rows of the features with the highest `gains`."""
        if feature not in self._gram_rows:
            likely = _select_top_k(gains, _GRAM_BATCH_SIZE).tolist()
            batch = sorted({feature, *likely} - self._gram_rows.keys())
            rows = self.features[:, batch].T @ self.features
            self._gram_rows.update(zip(batch, rows, strict=True))
        return self._gram_rows[feature]


def _fit_reference(
    features: np.ndarray, targets: Targets, is_training: np.ndarray, gram: np.ndarray | None
) -> np.ndarray:
    """Return (features, outputs) coefficients, scaled by the root of the mean precision."""
    weights = targets.weights * is_training
    if np.count_nonzero(weights) < 2:
        return np.zeros((features.shape[1], targets.values.shape[1]))
    precision = targets.weights.mean()
    targets = replace(
        targets, weights=weights / precision, ridge_prior=defaults.RANK_RIDGE_PRIOR_PENALTY
    )
    if gram is None:
        features, targets = features[weights > 0], targets.take(weights > 0)
    return np.sqrt(precision) * solve_linear(features, targets, gram).coefficients


def apply_slopes(targets: Targets, slopes: np.ndarray | float) -> Targets:
    """The equivalent targets if each sample's features are multiplied by its entry of `slopes`."""
    values = targets.values.T / np.where(slopes == 0, 1, slopes)
    return replace(targets, values=values.T, weights=targets.weights * slopes**2)


def select_by_t_test(genes: np.ndarray, outcome: Outcome, n_genes: int) -> np.ndarray:
    """Select the standardised genes with the largest pooled t, or F for more than two classes."""
    indicators = outcome.indicators.T * outcome.weights
    between_ss = ((indicators @ genes) ** 2 / indicators.sum(axis=1)[:, None]).sum(axis=0)
    total_ss = np.einsum("i,ij,ij->j", outcome.weights, genes, genes)
    return _select_top_k(between_ss / np.maximum(total_ss, 1e-12), n_genes)  # monotonic in F


def select_by_forest(
    genes: np.ndarray, outcome: Outcome, n_genes: int, seed: int, n_threads: int | None
) -> np.ndarray:
    """Select the genes with the largest impurity importance."""
    forest = ForestClassifier(random_state=seed, n_threads=n_threads)
    forest.fit(Table(genes, Schema(genes.shape[1])), replace(outcome, ids=None))
    return _select_top_k(forest.feature_importances_, n_genes)


def select_by_sparse_pls(genes: np.ndarray, responses: np.ndarray, n_genes: int) -> np.ndarray:
    """Select the centred genes of the first sparse PLS component (Le Cao et al. 2008)."""
    covariances = responses.T @ genes
    direction = np.linalg.eigh(covariances @ covariances.T)[1][:, -1]
    for _ in range(_MAX_ITERATIONS):
        loadings = direction @ covariances
        active = _select_top_k(np.abs(loadings), n_genes)
        cutoff = np.abs(np.delete(loadings, active)).max(initial=0)
        previous = direction
        direction = covariances[:, active] @ (loadings[active] - cutoff * np.sign(loadings[active]))
        direction /= np.linalg.norm(direction) or 1
        if not direction.any() or np.abs(direction - previous).max() < 1e-9:
            break
    return active


def _select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:k]
