"""A forest on PLS components of the genes, and on the clinical columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._data import Outcome, Schema, Table
from .._data.base_estimator import TableClassifier
from .._forest.classifier import ForestClassifier
from .._kernels.machine import encode_centred
from .._stats.splitting import Split
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed, draw_seed, make_generator
from .._utils.typing import OutcomeLike, TableLike
from .base import (
    check_candidates,
    drop_zero_weight_rows,
    make_inner_folds,
    select_columns,
    split_views,
)


class PLSForestClassifier(TableClassifier):
    """PLS components of the genes in a random forest (Boulesteix, Porzelius and Daumer 2008).

    A forest is fitted for each number of components, and the smallest number with the minimum
    out-of-bag error is selected. The R package MAclinical uses conditional inference trees; this
    class uses :class:`ForestClassifier`.

    PLS is supervised, so on the training samples even components of pure noise separate the
    classes, and the forest prefers them to the clinical columns. Pre-validation computes each
    training sample's components in a fold that holds it out.

    Parameters
    ----------
    n_components : int or list of int
        The candidate numbers. 0 means the clinical columns alone, and is skipped without them.
    prevalidate : bool
    standardize : bool
        Whether to scale each gene to unit variance. The paper and the ``"plsrf"`` presets only
        centre the genes, so a few genes with high variance can dominate the components.
    views : dict, optional
        The ``"clinical"`` and the ``"molecular"`` columns of X, as from :func:`join_views`.
        By default all are molecular.
    use_clinical : bool, optional
        True requires clinical columns, and False ignores them. By default any are used.
    cv : int
        The number of pre-validation folds.
    n_estimators, min_samples_leaf, random_state, n_threads
        As for :class:`ForestClassifier`.

    Attributes
    ----------
    classes_ : array
    n_components_ : int
    oob_errors_ : dict
        By number of components. Without pre-validation, they are strongly optimistic.
    weights_ : array (genes, components)
    forest_ : ForestClassifier
        Its columns are the clinical ones, then the components.

    See Also
    --------
    MixtureOfExpertsClassifier : Another classifier of clinical and molecular columns together.

    References
    ----------
    Boulesteix A-L, Porzelius C, Daumer M (2008). Microarray-based classification and clinical
    predictors: on combined classifiers and additional predictive value. Bioinformatics 24,
    1698-1706.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, genes, y = sw.datasets.make_cohort(200, molecular_strength=3, random_state=0)
    >>> X, views = sw.join_views(clinical=clinical, molecular=genes)
    >>> model = sw.PLSForestClassifier(prevalidate=True, views=views, random_state=0).fit(X, y)
    >>> model.oob_errors_[1] < model.oob_errors_[0]
    True
    """

    def __init__(
        self,
        n_components: int | Sequence[int] = (0, 1, 2, 3),
        *,
        prevalidate: bool = False,
        standardize: bool = True,
        views: dict | None = None,
        use_clinical: bool | None = None,
        cv: int = 10,
        n_estimators: int = 500,
        min_samples_leaf: int = 5,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.prevalidate = prevalidate
        self.standardize = standardize
        self.views = views
        self.use_clinical = use_clinical
        self.cv = cv
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Fit the components, and a forest for each candidate number of them.

        Returns
        -------
        self
        """
        table, outcome = drop_zero_weight_rows(*self._read_training_data(X, y))
        clinical, molecular = self._split_views(table.schema)
        gene_table = select_columns(table, molecular)
        encoder, matrix = encode_centred(gene_table, self.standardize, outcome.weights)
        counts = self._list_component_counts(len(clinical), min(matrix.shape))
        rng = make_generator(self.random_state)
        seed = draw_seed(rng)
        folds = make_inner_folds(outcome, self.cv, rng) if self.prevalidate else []
        with limit_blas_threads():
            components = fit_components(matrix, outcome, max(*counts, 1), folds)

        forests = {
            count: ForestClassifier(
                self.n_estimators,
                min_samples_leaf=self.min_samples_leaf,
                oob_score=True,
                random_state=seed,
                n_threads=self.n_threads,
            ).fit(_join_features(table, clinical, components.scores[:, :count]), outcome)
            for count in counts
        }
        self.oob_errors_ = {count: 1 - forest.oob_score_ for count, forest in forests.items()}
        self.n_components_ = min(counts, key=self.oob_errors_.__getitem__)
        self.forest_ = forests[self.n_components_]
        self.weights_ = components.weights[:, : self.n_components_].copy()
        self.encoder_, self.clinical_columns_, self.gene_columns_ = encoder, clinical, molecular
        self._set_fitted_attributes(table, outcome)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities with the selected forest.

        Returns
        -------
        array (samples, classes)
        """
        table = self._read_table(X)
        matrix = self.encoder_.transform(select_columns(table, self.gene_columns_))
        if self.encoder_.scales is None:  # loaded from file format 1
            matrix -= self.encoder_.means
        with limit_blas_threads():
            scores = matrix @ self.weights_
        return self.forest_.predict_proba(_join_features(table, self.clinical_columns_, scores))

    def _split_views(self, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        clinical, molecular = split_views(self.views, schema)
        if self.use_clinical and not len(clinical):
            raise ValueError(
                "use_clinical=True requires clinical columns, but views defines none. In fit or "
                "evaluate, pass second_stage='joint'. Otherwise, pass the views from "
                "join_views(clinical=..., molecular=...)."
            )
        return clinical if self.use_clinical in (None, True) else clinical[:0], molecular

    def _list_component_counts(self, n_clinical: int, max_count: int) -> list[int]:
        candidates = check_candidates("n_components", self.n_components, min_count=0)
        if counts := sorted({min(count, max_count) for count in candidates if count or n_clinical}):
            return counts
        raise ValueError(
            "n_components must be at least 1 when there are no clinical columns; got "
            f"{self.n_components!r}."
        )


def _join_features(table: Table, clinical: np.ndarray, scores: np.ndarray) -> Table:
    return select_columns(table, clinical).join_columns(Table(scores, Schema(scores.shape[1])))


@dataclass(frozen=True)
class PLSComponents:
    weights: np.ndarray  # (genes, components), each with unit norm
    scores: np.ndarray  # (samples, components) of the training samples


def fit_components(
    centered: np.ndarray, outcome: Outcome, n_components: int, folds: list[Split]
) -> PLSComponents:
    """Fit the weights on all samples. A held-out sample's scores come from its fold's fit."""
    sample_weights = np.tile(outcome.weights, (1 + len(folds), 1))
    for fit_index, (_, test) in enumerate(folds, 1):
        sample_weights[fit_index, test] = 0
    weights, scores = _fit_simpls(centered, outcome.indicators, sample_weights, n_components)
    training_scores = scores[sample_weights.argmin(axis=0), :, np.arange(len(outcome))]
    return PLSComponents(np.ascontiguousarray(weights.T), training_scores)


def _fit_simpls(
    matrix: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, n_components: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first fit's weights (components, genes), and scores (fits, components, samples).

    `sample_weights` has shape (fits, samples). All fits share each pass over `matrix`: multiplying
    by a vector that is centred on a fit's rows, and 0 elsewhere, centres the matrix implicitly.
    """
    n_fits, n_samples = sample_weights.shape
    fractions = sample_weights / sample_weights.sum(axis=1, keepdims=True)
    residuals = (targets.T - (fractions @ targets)[:, :, None]) * sample_weights[:, None]
    covariances = (residuals.reshape(-1, n_samples) @ matrix).reshape(n_fits, -1, matrix.shape[1])
    min_norm = 1e-10 * np.sqrt(n_samples) * np.linalg.norm(matrix)
    weights, scores = [], []
    loadings: list[np.ndarray] = []
    for _ in range(n_components):
        contrasts = np.linalg.eigh(covariances @ covariances.swapaxes(1, 2))[1][:, :, -1]
        # An eigenvector's sign is arbitrary, and pooled scores need the same sign in all fits.
        reference = contrasts[0] * np.copysign(1, contrasts[0, -1])
        contrasts *= np.copysign(1, contrasts @ reference)[:, None]
        weight = _normalize_rows((contrasts[:, None] @ covariances)[:, 0], min_norm)
        score = weight @ matrix.T
        score -= (score * fractions).sum(axis=1, keepdims=True)
        weights.append(weight[0])
        scores.append(score)
        if len(scores) < n_components:
            loading = (score * sample_weights) @ matrix
            for previous in loadings:
                loading -= previous * (previous * loading).sum(axis=1, keepdims=True)
            loadings.append(loading := _normalize_rows(loading, 0))
            covariances -= (covariances @ loading[:, :, None]) * loading[:, None]
    return np.array(weights), np.stack(scores, axis=1)


def _normalize_rows(matrix: np.ndarray, min_norm: float) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / np.where(norms > min_norm, norms, np.inf)[:, None]
