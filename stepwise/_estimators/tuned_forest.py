"""A forest with `max_features` and `min_samples_leaf` tuned by out-of-bag error."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np

from .._data.base_estimator import TableClassifier
from .._forest.classifier import ForestClassifier
from .._utils.random import Seed, draw_seed, make_generator
from .._utils.typing import OutcomeLike, TableLike
from .._utils.validation import MAX_TREES, check_count

_MAX_FEATURES_FACTORS = (0.5, 1, 2)  # times the square root of the number of columns
_LEAF_SIZES = (1, 5, 15)
_MAX_SEARCH_TREES = 200
_SEARCH_PREDICTION_COUNT = 200_000  # samples x trees; sufficient to rank the candidates
_MIN_SEARCH_TREES = 20  # nearly every sample is then out of bag for at least one tree


class TunedForestClassifier(TableClassifier):
    """A :class:`ForestClassifier` with the parameters that minimise the out-of-bag Brier score.

    Candidate forests of up to 200 trees have ``max_features`` at 0.5, 1 and 2 times the square
    root of the number of columns, and ``min_samples_leaf`` at 1, 5 and 15. From 2,000 samples, each
    candidate is two smaller, independent forests. The product of their residuals replaces the
    squared residual, so that Monte Carlo variance does not penalise small leaves.

    Parameters
    ----------
    n_estimators, categorical_features, random_state, n_threads
        As for :class:`ForestClassifier`.

    Attributes
    ----------
    classes_ : array
    forest_ : ForestClassifier
        Fitted with the selected parameters.

    See Also
    --------
    ForestClassifier : The same forest with fixed parameters.

    References
    ----------
    Breiman L (2001). Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, _, y = sw.datasets.make_cohort(300, random_state=0)
    >>> sw.TunedForestClassifier(random_state=0).fit(clinical, y).forest_.min_samples_leaf > 1
    True
    """

    def __init__(
        self,
        n_estimators: int = 500,
        *,
        categorical_features: Sequence | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: TableLike, y: OutcomeLike) -> Self:
        """Fit the candidate forests, and refit the best with ``n_estimators`` trees.

        Returns
        -------
        self
        """
        nominal = () if self.categorical_features is None else self.categorical_features
        table, outcome = self._read_training_data(X, y, nominal)
        n_trees = check_count("n_estimators", self.n_estimators, max_value=MAX_TREES)
        rng, targets = make_generator(self.random_state), outcome.indicators
        seeds, n_search_trees = [draw_seed(rng)], min(n_trees, _MAX_SEARCH_TREES)
        n_required_trees = max(_SEARCH_PREDICTION_COUNT // len(table), 2 * _MIN_SEARCH_TREES)
        if 2 * n_required_trees <= n_search_trees:
            seeds, n_search_trees = [*seeds, draw_seed(rng)], n_required_trees // 2

        def fit_forest(
            n_estimators: int, seed: int, max_features: int, leaf_size: int, *, oob_score: bool
        ) -> ForestClassifier:
            return ForestClassifier(
                n_estimators,
                max_features=max_features,
                min_samples_leaf=leaf_size,
                oob_score=oob_score,
                random_state=seed,  # common bootstrap samples make the comparison paired
                n_threads=self.n_threads,
            ).fit(table, outcome)

        def compute_brier_score(params: tuple[int, int]) -> float:
            forests = (fit_forest(n_search_trees, seed, *params, oob_score=True) for seed in seeds)
            residuals = [forest.oob_decision_function_ - targets for forest in forests]
            return outcome.weights @ (residuals[0] * residuals[-1]).sum(axis=1)

        n_columns = table.schema.n_columns
        counts = (int(factor * n_columns**0.5) for factor in _MAX_FEATURES_FACTORS)
        max_features_grid = sorted({min(max(1, count), n_columns) for count in counts})
        best_params = min(product(max_features_grid, _LEAF_SIZES), key=compute_brier_score)
        self.forest_ = fit_forest(n_trees, seeds[0], *best_params, oob_score=False)
        self._set_fitted_attributes(table, outcome)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities with the selected forest.

        Returns
        -------
        array (samples, classes)
        """
        table = self._read_table(X)
        return self.forest_.predict_proba(table)
