"""Encoding for models that require a numeric matrix without missing values."""

from dataclasses import dataclass

import numpy as np

from .._utils.validation import check_dense
from .table import Table


@dataclass(frozen=True)
class NumericEncoder:
    """One-hot encoding, mean imputation and optional standardization.

    Numeric, ordinal and binary columns come first, followed by the indicator columns.
    """

    n_levels: np.ndarray  # by input column; 0 if it is not one-hot encoded
    means: np.ndarray  # by output column
    scales: np.ndarray | None  # None disables both centring and scaling

    @classmethod
    def fit_transform(
        cls, table: Table, *, standardize: bool = True, weights: np.ndarray | None = None
    ) -> tuple[NumericEncoder, np.ndarray]:
        n_levels = table.schema.n_nominal_levels
        matrix = encode_one_hot(table.values, n_levels)
        if weights is not None and (weights == weights[0]).all():
            weights = None
        if weights is None:
            means = matrix.mean(axis=0)
        else:
            means = np.einsum("i,ij->j", weights, matrix) / weights.sum()
        if (has_missing := np.isnan(means)).any():
            values, row_weights = matrix[:, has_missing], 1 if weights is None else weights[:, None]
            totals = (row_weights * ~np.isnan(values)).sum(axis=0)
            means[has_missing] = np.nansum(row_weights * values, axis=0) / np.where(
                totals, totals, 1
            )
            np.copyto(matrix, means, where=np.isnan(matrix))
        if not standardize:
            return cls(n_levels, means, None), matrix
        matrix -= means
        if weights is None:
            scales = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
        else:
            scales = np.sqrt(np.einsum("i,ij,ij->j", weights / weights.sum(), matrix, matrix))
        # Scaling would amplify the rounding error of a constant column into a feature.
        scales[scales <= 1e-12 * np.abs(means)] = np.inf
        # Indicators are not scaled, because a rare category would dominate the other columns.
        scales[len(scales) - n_levels.sum() :] = 1
        matrix /= scales
        return cls(n_levels, means, scales), matrix

    @property
    def source_columns(self) -> np.ndarray:
        """For each output column, the index of its input column."""
        indicator_sources = np.repeat(np.arange(len(self.n_levels)), self.n_levels)
        return np.concatenate([np.flatnonzero(self.n_levels == 0), indicator_sources])

    def transform(self, table: Table) -> np.ndarray:
        matrix = encode_one_hot(table.values, self.n_levels)
        np.copyto(matrix, self.means, where=np.isnan(matrix))
        if self.scales is not None:
            matrix -= self.means
            matrix /= self.scales
        return matrix


def encode_one_hot(values: np.ndarray, n_levels: np.ndarray) -> np.ndarray:
    """Return a new float64 matrix with one-hot encoded categories. Missing values stay NaN."""
    (nominal_columns,) = n_levels.nonzero()
    if not len(nominal_columns):
        return np.array(values, np.float64, order="C")
    start = len(n_levels) - len(nominal_columns)
    n_outputs = start + int(n_levels.sum())
    check_dense("The one-hot encoded table", len(values), n_outputs, "Merge rare categories.")
    matrix = np.empty((len(values), n_outputs))
    matrix[:, :start] = values[:, n_levels == 0]
    for index in nominal_columns.tolist():
        codes, stop = values[:, index, None], start + n_levels[index]
        matrix[:, start:stop] = (codes == np.arange(stop - start)) + 0 * codes  # keeps NaN
        start = stop
    return matrix
