"""Base classes that parse tables and labels for the scikit-learn estimators."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._utils.typing import OutcomeLike, TableLike, VectorLike
from .leakage import warn_outcome_leakage
from .outcome import Outcome
from .outcome_parsing import read_outcome
from .schema_inference import read_training_table
from .table import Schema, Table


class TableEstimator(BaseEstimator):
    """An estimator that accepts any table, and an encoded `Table` without copying it.

    `fit` calls `_read_training_data` first and `_set_fitted_attributes` last, so a failed fit
    leaves the estimator unchanged.
    """

    def _read_training_data(
        self,
        X: TableLike,
        y: OutcomeLike,
        categorical_features: Sequence = (),
        *,
        sample_weight: VectorLike = None,
        groups: VectorLike = None,
        horizon: float | None = None,
    ) -> tuple[Table, Outcome]:
        table = read_training_table(X, "X", categorical_features)
        outcome = read_outcome(
            y, [(table, "X")], sample_weight=sample_weight, groups=groups, horizon=horizon
        )
        if not isinstance(X, Table):
            warn_outcome_leakage(table, outcome, "X")
        return table, outcome

    def _set_fitted_attributes(self, table: Table, outcome: Outcome) -> None:
        self.schema_: Schema = table.schema
        self.classes_ = outcome.classes

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _read_table(self, X: TableLike) -> Table:
        self._check_fitted()
        return self.schema_.read_table(X, "X", type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not all(isinstance(name, str) for name in self.schema_.names or [None]):
            raise AttributeError(
                "feature_names_in_ requires fitting on X with string column names."
            )
        return np.array(self.schema_.names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags


class TableClassifier(ClassifierMixin, TableEstimator):
    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the most probable class.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def compute_class_weights(class_weight: str | Mapping | None, outcome: Outcome) -> np.ndarray:
    """Return one weight per class, from None, "balanced" or a mapping from labels."""
    if class_weight is None:
        return np.ones(len(outcome.classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = outcome.class_totals
        return totals.sum() / (len(totals) * np.where(totals, totals, outcome.weights.mean()))
    classes = outcome.classes.tolist()
    if isinstance(class_weight, Mapping) and (
        set(class_weight) <= set(classes) or set(classes) <= set(class_weight)
    ):
        weights = np.array([class_weight.get(label, 1) for label in classes], np.float64)
        if np.isfinite(weights).all() and weights.min() > 1e-12 * weights.max() > 0:
            return weights
    raise ValueError(
        f"class_weight must be None, 'balanced', or a mapping from the classes {classes} to "
        f"positive numbers; got {class_weight!r}."
    )
