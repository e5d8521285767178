"""Base class and helpers that the estimators share: views, weights and inner cross-validation."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from scipy.special import softmax
from sklearn import config_context

from .._data import NumericEncoder, Outcome, Schema, Table
from .._data.alignment import argsort_ids
from .._data.base_estimator import TableClassifier
from .._data.output import make_frame
from .._data.views import locate_views
from .._stats.splitting import Split, make_stratified_splits
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed, make_generator
from .._utils.typing import DataFrame, TableLike
from .._utils.validation import check_count, format_items

_MAX_MEAN_COPIES = 4  # of a row, in resample_rows


class LinearClassifier(TableClassifier):
    """A classifier whose logits are linear in the encoded columns."""

    encoder_: NumericEncoder
    weights_: np.ndarray  # (encoded columns, classes)
    intercepts_: np.ndarray  # (classes)

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities.

        Returns
        -------
        array (samples, classes)
        """
        table = self._read_table(X)
        with limit_blas_threads():
            logits = self.encoder_.transform(table) @ self.weights_ + self.intercepts_
        return softmax(logits, axis=1)

    @property
    def selected_features_(self) -> list:
        column_indices = self.encoder_.source_columns[self.weights_.any(axis=1)]
        return self.schema_.get_column_names(np.unique(column_indices))

    @property
    def coefficients_(self) -> DataFrame:
        """The log odds ratios of each class against the first, per unit of each column."""
        encoder, schema = self.encoder_, self.schema_
        coef = self.weights_[:, 1:] - self.weights_[:, :1]
        intercepts = self.intercepts_[1:] - self.intercepts_[0]
        if encoder.scales is not None:
            coef = coef / encoder.scales[:, None]
            intercepts = intercepts - encoder.means @ coef
        labels, order = ["(intercept)"], np.argsort(encoder.source_columns, kind="stable")
        for index, name in enumerate(schema.get_column_names(range(schema.n_columns))):
            levels = schema.categories[index].levels if schema.n_levels[index] else ()
            levels = levels if encoder.n_levels[index] else levels[-1:]  # binary: one indicator
            labels += [f"{name}={level}" for level in levels] or [name]
        columns = zip(
            self.classes_[1:].tolist(), np.vstack([intercepts, coef[order]]).T, strict=True
        )
        return make_frame(dict(columns), ids=np.fromiter(labels, object))


def split_views(views: dict | None, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the clinical and molecular column indices. With `views=None`, all are molecular."""
    if views is None:
        return np.arange(0), np.arange(schema.n_columns)
    indices = locate_views(views, schema.names, schema.n_columns)
    if set(indices) - {"clinical"} != {"molecular"}:
        raise ValueError(
            f"views must have the keys 'clinical' and 'molecular'; got {format_items([*indices])}. "
            "Build it with X, views = join_views(clinical=..., molecular=...)."
        )
    clinical, molecular = (np.array(indices.get(v, []), np.intp) for v in ("clinical", "molecular"))
    if len(overlap := np.intersect1d(clinical, molecular)):
        raise ValueError(
            f"views has columns in both views: {format_items(schema.get_column_names(overlap))}. "
            "Assign each column to either 'clinical' or 'molecular'."
        )
    return clinical, molecular


def select_columns(table: Table, indices: np.ndarray) -> Table:
    """Select columns, without a copy if `indices` lists all of them in order."""
    if np.array_equal(indices, np.arange(table.schema.n_columns)):
        return table
    return table.select_columns(indices.tolist())


def drop_zero_weight_rows(table: Table, outcome: Outcome) -> tuple[Table, Outcome]:
    """Keep the samples with positive weight, and scale the weights to the effective sample size.

    Follow-up is discarded: these estimators use it only through the censoring weights.
    """
    if not outcome.is_weighted and outcome.groups is None:
        return table, outcome
    weights = outcome.normalize_weights(outcome.weights)
    outcome = replace(outcome, horizon=None, times=None, events=None, censoring_weights=None)
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    return table.take(rows), replace(outcome, sample_weights=weights).take(rows)


def resample_rows(weights: np.ndarray, offset: float) -> np.ndarray:
    """Return row indices, repeated in proportion to positive `weights` by systematic resampling.

    `offset` is uniform on [0, 1). Small integer multiples of the minimum weight are exact.
    """
    counts = weights / weights.min()
    if not np.allclose(counts, counts.round()) or counts.mean() > _MAX_MEAN_COPIES:
        counts *= _MAX_MEAN_COPIES / counts.mean()
    return _repeat_rows(counts, offset)


def resample_rows_by_class(
    weights: np.ndarray, codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Resample systematically, so that each row and each class is within 1 of its expected count.

    Copies of a row are adjacent, so unshuffled cross-validation keeps them in one fold.
    """
    order = np.argsort(codes, kind="stable")
    return np.sort(order[_repeat_rows(weights[order] / weights.mean(), rng.random())])


def _repeat_rows(expected_counts: np.ndarray, offset: float) -> np.ndarray:
    """Repeat row indices so that each contiguous range is within 1 of its expected count."""
    stops = np.floor(np.cumsum(expected_counts).round(6) + offset).astype(np.intp)
    return np.repeat(np.arange(len(expected_counts)), np.diff(stops, prepend=0))


def make_inner_folds(outcome: Outcome, cv: int, random_state: Seed) -> list[Split]:
    """Make stratified folds that all train on every class: its only group is never held out."""
    n_folds = check_count("cv", cv, min_value=2)
    order = argsort_ids(outcome.ids, len(outcome))
    in_class = outcome.indicators * (outcome.weights > 0)[:, None] > 0
    units = outcome.fold_units
    units_by_class = [np.unique(units[mask]) for mask in in_class.T]
    is_fixed = np.isin(units[order], [ids[0] for ids in units_by_class if len(ids) == 1])
    fixed_rows, rows = order[is_fixed], order[~is_fixed]
    splits = make_stratified_splits(outcome.take(rows), n_folds, make_generator(random_state))
    folds = [(np.concatenate([rows[train], fixed_rows]), rows[test]) for train, test in splits]
    is_present = in_class.any(axis=0)
    return [(train, test) for train, test in folds if in_class[train].any(axis=0)[is_present].all()]


def check_candidates(name: str, counts: int | Iterable[int], min_count: int = 1) -> list[int]:
    """Validate one integer or several, and return them as a sorted list."""
    candidates: list = list(counts) if isinstance(counts, Iterable) else []
    return sorted({check_count(name, count, min_count) for count in candidates or [counts]})


def sum_log_loss(logits: np.ndarray, outcome: Outcome) -> float:
    true_class_logits = logits[np.arange(len(outcome)), outcome.codes]
    return float(outcome.weights @ (np.logaddexp.reduce(logits, axis=1) - true_class_logits))


def skip_sklearn_validation() -> AbstractContextManager:
    """Disable scikit-learn's input validation, which takes longer than a small fit."""
    return config_context(assume_finite=True, skip_parameter_validation=True)
