"""Validation of kernels and their parameters."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from .._utils.validation import check_choice, check_count
from .functions import (
    CallableKernel,
    ClinicalKernel,
    GaussianKernel,
    Kernel,
    LinearKernel,
    PolynomialKernel,
    PrecomputedKernel,
)

MAX_KERNEL_ROWS = 10_000  # tuning stores about seven such matrices, of 0.75 GiB each


class SingularKernelError(ValueError):
    def __init__(self, *_: Any) -> None:
        super().__init__(
            "The kernel matrix is singular and C is too large to regularise it. Lower C, or set "
            "C=None to tune it."
        )


def check_positive(name: str, value: Any, minimum: float = 1e-100) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and minimum <= float(value) < 1e100):
        requirement = "positive number" if minimum == 1e-100 else f"number of at least {minimum}"
        raise ValueError(f"{name} must be a finite {requirement}; got {value!r}.")
    return float(value)


def make_kernel(
    kernel: Any, name: str = "kernel", *, sigma2: Any = None, degree: Any = 2, offset: Any = None
) -> Kernel:
    if callable(kernel):
        return CallableKernel(kernel)
    kernels = {
        "linear": LinearKernel(),
        "polynomial": PolynomialKernel(
            check_count("degree", degree, max_value=10),
            None if offset is None else check_positive("offset", offset, minimum=0),
        ),
        "rbf": GaussianKernel(None if sigma2 is None else check_positive("sigma2", sigma2)),
        "clinical": ClinicalKernel(),
        "precomputed": PrecomputedKernel(),
    }
    check_choice(f"{name}, unless it is a function,", kernel, kernels)
    return kernels[kernel]


def check_kernel_size(n_rows: int, hint: str) -> None:
    if n_rows > MAX_KERNEL_ROWS:
        raise ValueError(
            f"A dense kernel matrix of {n_rows:,} x {n_rows:,} exceeds the limit of "
            f"{MAX_KERNEL_ROWS:,} rows. {hint}"
        )


def check_kernel_matrix(matrix: np.ndarray) -> None:
    """Check that a user's kernel is symmetric and positive semidefinite, to single precision."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            "With kernel='precomputed', X must be the square matrix of kernel values between "
            f"the training samples; got shape {matrix.shape}."
        )
    tolerance = 1e-6 * np.abs(matrix).max() or 1.0
    if (asymmetry := np.abs(matrix - matrix.T).max()) > 10 * tolerance:
        raise ValueError(
            f"The kernel matrix is not symmetric: max |K - K.T| is {asymmetry:.3g}. kernel must "
            "satisfy k(x, z) = k(z, x)."
        )
    jittered = np.array(matrix, order="F")
    jittered.flat[:: len(matrix) + 1] += tolerance * np.sqrt(len(matrix))
    if dpotrf(jittered, overwrite_a=True)[1]:
        raise ValueError(
            "The kernel matrix is indefinite: it has negative eigenvalues. Pass a positive "
            "semidefinite similarity, not a distance, or set its negative eigenvalues to zero."
        )
