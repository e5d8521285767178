"""Kernel functions, evaluated in two steps so that tuning repeats only the cheap one.

`compute_pairwise` returns the parameter-free inner products or distances, and `transform_pairwise`
maps them to kernel values. A tunable kernel also implements `replace_parameter`,
`estimate_parameter_scale` and `compute_log_derivative`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .._utils.parallel import iter_row_blocks


class Kernel:
    @property
    def needs_tuning(self) -> bool:
        return False

    def compute_pairwise(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        return compute_gram_matrix(rows) if rows is other_rows else rows @ other_rows.T

    def transform_pairwise(self, pairwise: np.ndarray) -> np.ndarray:
        return pairwise

    def __call__(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        return self.transform_pairwise(self.compute_pairwise(rows, other_rows))


@dataclass(frozen=True)
class LinearKernel(Kernel):
    """x'z."""


@dataclass(frozen=True)
class PolynomialKernel(Kernel):
    """(x'z + offset) ** degree."""

    degree: int = 2
    offset: Any = None

    @property
    def needs_tuning(self) -> bool:
        return self.offset is None

    def replace_parameter(self, offset: float) -> PolynomialKernel:
        return replace(self, offset=offset)

    def estimate_parameter_scale(self, pairwise: np.ndarray) -> float:
        return float(pairwise.diagonal().mean())

    def transform_pairwise(self, pairwise: np.ndarray) -> np.ndarray:
        bases = pairwise + self.offset
        if bases.max() > 1e150 ** (1 / self.degree):
            raise ValueError(
                f"The polynomial kernel overflows: degree={self.degree} with x'z + offset up to "
                f"{bases.max():.3g}. Set standardize=True, or lower degree."
            )
        return _raise_to_power(bases, self.degree)

    def compute_log_derivative(self, pairwise: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the derivative of `values` with respect to log(offset)."""
        return self.degree * self.offset * _raise_to_power(pairwise + self.offset, self.degree - 1)


@dataclass(frozen=True)
class GaussianKernel(Kernel):
    """exp(-|x - z|^2 / (2 sigma2))."""

    sigma2: Any = None

    @property
    def needs_tuning(self) -> bool:
        return self.sigma2 is None

    def replace_parameter(self, sigma2: float) -> GaussianKernel:
        return replace(self, sigma2=sigma2)

    def estimate_parameter_scale(self, pairwise: np.ndarray) -> float:
        return float(pairwise.mean()) / 2

    def compute_pairwise(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        distances = super().compute_pairwise(rows, other_rows)
        distances *= -2
        distances += np.einsum("ij,ij->i", rows, rows)[:, None]
        distances += np.einsum("ij,ij->i", other_rows, other_rows)
        return np.maximum(distances, 0, out=distances)

    def transform_pairwise(self, pairwise: np.ndarray) -> np.ndarray:
        values = pairwise * (-0.5 / self.sigma2)
        # Products of smaller values underflow, which slows LAPACK severely.
        np.maximum(values, -60, out=values)
        return np.exp(values, out=values)

    def compute_log_derivative(self, pairwise: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the derivative of `values` with respect to log(sigma2)."""
        derivative = pairwise * values
        derivative *= 0.5 / self.sigma2
        return derivative


@dataclass(frozen=True)
class ClinicalKernel(Kernel):
    """Daemen's mean, over columns, of 1 - |x - z| / range, or of [x = z] for categories.

    Values are clipped to the training range. Constant columns are excluded from the mean.
    """

    minima: Any = None
    maxima: Any = None
    scale_factors: Any = None  # scale the city-block distance to [0, 1]

    @classmethod
    def fit(cls, matrix: np.ndarray, sources: np.ndarray) -> ClinicalKernel:
        """`sources` maps each encoded column to its input column; indicators have the same one."""
        minima, maxima = matrix.min(axis=0), matrix.max(axis=0)
        is_variable = maxima - minima > 1e-12 * np.abs(maxima)
        # Samples of different categories differ in two indicators.
        ranges = np.where(np.bincount(sources)[sources] > 1, 2, maxima - minima)
        factors = np.zeros(len(ranges))
        factors[is_variable] = 1 / (ranges[is_variable] * len(set(sources[is_variable])))
        return cls(minima, maxima, factors)

    def compute_pairwise(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        scaled = (
            matrix.clip(self.minima, self.maxima) * self.scale_factors
            for matrix in (rows, other_rows)
        )
        return np.maximum(1 - cdist(*scaled, "cityblock"), 0)


@dataclass(frozen=True)
class PrecomputedKernel(Kernel):
    """Each row holds its kernel values with the training samples."""

    def compute_pairwise(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        return rows


@dataclass(frozen=True)
class CallableKernel(Kernel):
    function: Callable

    def compute_pairwise(self, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        values = np.array(self.function(rows, other_rows), np.float64)
        shape = (len(rows), len(other_rows))
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(
                "A callable kernel must return a finite value for each pair of rows, with shape "
                f"{shape}; got shape {values.shape} with "
                f"{np.count_nonzero(~np.isfinite(values))} non-finite value(s)."
            )
        return values


def compute_variance(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the total weighted variance of the samples in a kernel matrix's feature space."""
    fractions = weights / weights.sum()
    return float(fractions @ (values.diagonal() - values @ fractions))


def compute_kernel_scale(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the divisor that gives a kernel matrix unit variance, unless it is constant."""
    mean_diagonal = abs(float(values.diagonal().mean()))
    total_variance = compute_variance(values, weights)
    return total_variance if total_variance > 1e-12 * mean_diagonal else mean_diagonal or 1.0


def _raise_to_power(base: np.ndarray, degree: int) -> np.ndarray:
    """Multiply repeatedly: for degree > 2, NumPy calls the slower pow() on each element."""
    result = np.ones_like(base) if degree == 0 else base
    for _ in range(degree - 1):
        result = result * base
    return result


def compute_gram_matrix(rows: np.ndarray) -> np.ndarray:
    """rows @ rows.T."""
    column_blocks = (
        rows[:, columns] for columns in iter_row_blocks(rows.shape[1], min(len(rows), 1024))
    )
    first_block = next(column_blocks)
    gram = first_block @ first_block.T
    for block in column_blocks:
        gram += block @ block.T
    return gram
