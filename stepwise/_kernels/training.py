"""LS-SVM training: encode each view, select a solver, and cache the results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data import NumericEncoder, Outcome, Table
from .._utils.parallel import iter_row_blocks
from .._utils.validation import check_dense
from .checks import check_kernel_matrix, check_kernel_size
from .cholesky import BorderedSystem
from .functions import (
    CallableKernel,
    ClinicalKernel,
    GaussianKernel,
    Kernel,
    LinearKernel,
    PrecomputedKernel,
)
from .machine import KernelMachine, KernelTerm, encode_centred, read_precomputed
from .spectral import solve_features, solve_kernel
from .targets import Solution, Targets
from .tuning import KernelSum, TuningObjective, evaluate_kernels

# Above this size a few Cholesky factorisations are faster, and respond sooner to Ctrl-C.
_MAX_EIGH_SAMPLES = 2_000
_MAX_TUNING_SAMPLES = 2_000  # subsample size for tuning the kernels of an approximate fit


@dataclass(frozen=True)
class View:
    columns: tuple[int, ...] | None  # None for all
    kernel: Kernel


@dataclass(frozen=True)
class SolverSettings:
    ridge: float | None
    class_weights: tuple[float, ...]
    standardize: bool
    search: str
    max_exact_samples: int
    n_landmarks: int
    seed: int


@dataclass(frozen=True)
class KernelFit:
    machine: KernelMachine
    held_out: np.ndarray
    ridge: float | np.ndarray  # one per view in late integration
    weights: np.ndarray


@dataclass(frozen=True)
class _EncodedView:
    view: View
    encoder: NumericEncoder | None
    kernel: Kernel
    matrix: np.ndarray


class TrainingSet:
    """A training set. With `cache`, models fitted to it reuse kernel matrices and whole fits."""

    def __init__(self, table: Table, outcome: Outcome, *, cache: bool = False) -> None:
        self.table, self.outcome = table, outcome
        self._cache: dict | None = {} if cache else None

    def make_targets(self, settings: SolverSettings) -> Targets:
        return Targets.from_labels(self.outcome, np.array(settings.class_weights))

    def fit(
        self, views: tuple[View, ...], weights: tuple[float, ...] | None, settings: SolverSettings
    ) -> KernelFit:
        """Fit one LS-SVM to the weighted sum of the views' kernels. Weights of None are tuned."""
        weights = (1.0,) if len(views) == 1 else weights
        fixed_weights = None if weights is None else np.array(weights)
        key = views, weights, settings
        return self._get_or_compute(key, lambda: self._fit(views, fixed_weights, settings))

    def _get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if self._cache is None:
            return compute()
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def _fit(
        self, views: tuple[View, ...], weights: np.ndarray | None, settings: SolverSettings
    ) -> KernelFit:
        targets, kernel_type = self.make_targets(settings), type(views[0].kernel)
        is_single_linear = len(views) == 1 and kernel_type is LinearKernel
        if is_single_linear and (settings.search == "gradient" or settings.ridge is not None):
            encoded = self._encode_view(views[0], settings)
            solution = solve_features(encoded.matrix, targets, settings.ridge)
            term = _make_term(encoded, encoded.kernel, None, solution.coefficients)
            return _assemble_fit([term], solution, np.ones(1))
        if len(self.table) > settings.max_exact_samples and kernel_type is not PrecomputedKernel:
            check_kernel_size(min(settings.n_landmarks, len(self.table)), "Lower n_landmarks.")
            encodings = [self._encode_view(view, settings) for view in views]
            return _fit_approximately(encodings, targets, weights, settings)
        check_kernel_size(
            len(self.table),
            "For a Nystroem approximation, pass features with a named or callable kernel, and set "
            "max_exact_samples below the number of samples.",
        )
        encodings, pairwise = zip(
            *(self._prepare_view(view, settings) for view in views), strict=True
        )
        kernels = [encoded.kernel for encoded in encodings]
        tuned, solution = _tune_kernels(kernels, pairwise, targets, weights, settings)
        terms = [
            _make_dual_term(encoded, kernel, factor * solution.coefficients)
            for encoded, kernel, factor in zip(encodings, tuned.kernels, tuned.factors, strict=True)
        ]
        # A single kernel's C refers to the unscaled kernel.
        ridge = tuned.ridge * (float(tuned.scales[0]) if len(views) == 1 else 1)
        return _assemble_fit(terms, replace(solution, ridge=ridge), tuned.weights)

    def _encode_view(self, view: View, settings: SolverSettings) -> _EncodedView:
        table = (
            self.table if view.columns is None else self.table.select_columns(list(view.columns))
        )
        kernel = view.kernel
        if isinstance(kernel, PrecomputedKernel):
            return _EncodedView(view, None, kernel, read_precomputed(table))
        weights = self.outcome.weights
        encode = partial(NumericEncoder.fit_transform, table, weights=weights)
        if isinstance(kernel, ClinicalKernel):
            encoder, matrix = encode(standardize=False)
            kernel = ClinicalKernel.fit(matrix[weights > 0], encoder.source_columns)
        elif isinstance(kernel, LinearKernel | GaussianKernel):  # both models are shift-invariant
            encoder, matrix = encode_centred(table, settings.standardize, weights)
        else:
            encoder, matrix = encode(standardize=settings.standardize)
        return _EncodedView(view, encoder, kernel, matrix)

    def _prepare_view(
        self, view: View, settings: SolverSettings
    ) -> tuple[_EncodedView, np.ndarray]:
        def compute() -> tuple[_EncodedView, np.ndarray]:
            encoded = self._encode_view(view, settings)
            return encoded, _compute_pairwise(encoded.kernel, encoded.matrix)

        return self._get_or_compute((view, settings.standardize), compute)


def _compute_pairwise(kernel: Kernel, matrix: np.ndarray) -> np.ndarray:
    pairwise = kernel.compute_pairwise(matrix, matrix)
    if isinstance(kernel, PrecomputedKernel | CallableKernel):
        check_kernel_matrix(pairwise)
    return pairwise


def _tune_kernels(
    kernels: list[Kernel],
    pairwise: Sequence[np.ndarray],
    targets: Targets,
    weights: np.ndarray | None,
    settings: SolverSettings,
) -> tuple[KernelSum, Solution]:
    tunes_only_ridge = len(kernels) == 1 and not kernels[0].needs_tuning and settings.ridge is None
    if tunes_only_ridge and settings.search == "gradient" and len(pairwise[0]) <= _MAX_EIGH_SAMPLES:
        solution = solve_kernel(kernels[0].transform_pairwise(pairwise[0]), targets, None)
        return KernelSum(kernels, np.ones(1), np.ones(1), solution.ridge), solution
    (rows,) = targets.weights.nonzero()
    all_active = targets.weights.all()
    active = pairwise if all_active else [matrix[np.ix_(rows, rows)] for matrix in pairwise]
    objective = TuningObjective(kernels, active, targets.take(rows), weights, settings.ridge)
    tuned, solution = objective.minimize_loss(settings.search, settings.seed)
    if not all_active:  # zero-weight rows need held-out values too
        kernel_matrix = tuned.combine_matrices(evaluate_kernels(tuned.kernels, pairwise))
        solution = BorderedSystem(kernel_matrix, targets, tuned.ridge).solution
    return tuned, solution


def _fit_approximately(
    views: list[_EncodedView],
    targets: Targets,
    weights: np.ndarray | None,
    settings: SolverSettings,
) -> KernelFit:
    """Tune the kernels on a random subset, then fit all samples on Nystroem features."""
    n_samples = len(targets.values)
    order = np.random.default_rng(settings.seed).permutation(np.flatnonzero(targets.weights))
    kernels, factors = [view.kernel for view in views], np.ones(1)
    if len(views) > 1 or kernels[0].needs_tuning:
        # Tuning on many more samples than landmarks would select too small a bandwidth.
        subset = order[: min(2 * settings.n_landmarks, _MAX_TUNING_SAMPLES)]
        pairwise = [_compute_pairwise(view.kernel, view.matrix[subset]) for view in views]
        kernel_sum, _ = _tune_kernels(kernels, pairwise, targets.take(subset), weights, settings)
        kernels, weights = kernel_sum.kernels, kernel_sum.weights
        factors = kernel_sum.factors if len(views) > 1 else factors
    feature_maps = [
        _FeatureMap(view, kernel, order[: settings.n_landmarks], factor)
        for view, kernel, factor in zip(views, kernels, factors, strict=True)
    ]
    end_offsets = np.cumsum([feature_map.n_features for feature_map in feature_maps])
    check_dense("The Nystroem features", n_samples, end_offsets[-1], "Lower n_landmarks.")
    features = np.empty((n_samples, end_offsets[-1]))
    for rows in iter_row_blocks(n_samples, settings.n_landmarks):
        view_features = [feature_map.transform_rows(rows) for feature_map in feature_maps]
        np.concatenate(view_features, axis=1, out=features[rows])
    solution = solve_features(features, targets, settings.ridge)
    split_weights = np.split(solution.coefficients, end_offsets[:-1])
    terms = list(map(_FeatureMap.make_term, feature_maps, split_weights, strict=True))
    assert weights is not None
    return _assemble_fit(terms, solution, weights)


class _FeatureMap:
    """Features whose inner products are `factor` times the kernel, within the landmarks' span."""

    def __init__(self, view: _EncodedView, kernel: Kernel, rows: np.ndarray, factor: float) -> None:
        self.view, self.kernel, self.sqrt_factor = view, kernel, np.sqrt(factor)
        self.landmarks, self.n_features = None, view.matrix.shape[1]
        if not isinstance(kernel, LinearKernel):  # a linear kernel's features are the columns
            self.landmarks = view.matrix[rows]
            gram = kernel.transform_pairwise(_compute_pairwise(kernel, self.landmarks))
            eigenvalues, eigenvectors = np.linalg.eigh(gram)
            eigenvalues[-1] = eigenvalues[-1] or 1.0  # a zero kernel keeps one zero feature
            is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1]
            scales = self.sqrt_factor / np.sqrt(eigenvalues[is_nonzero])
            self.whitening, self.n_features = eigenvectors[:, is_nonzero] * scales, len(scales)

    def transform_rows(self, rows: slice) -> np.ndarray:
        if self.landmarks is None:
            return self.sqrt_factor * self.view.matrix[rows]
        return self.kernel(self.view.matrix[rows], self.landmarks) @ self.whitening

    def make_term(self, weights: np.ndarray) -> KernelTerm:
        """Convert feature `weights` to coefficients of the landmarks, or of the columns."""
        weights = self.sqrt_factor * weights if self.landmarks is None else self.whitening @ weights
        return _make_term(self.view, self.kernel, self.landmarks, weights)


def _make_dual_term(encoded: _EncodedView, kernel: Kernel, dual: np.ndarray) -> KernelTerm:
    if isinstance(kernel, LinearKernel):
        return _make_term(encoded, kernel, None, encoded.matrix.T @ dual)
    return _make_term(encoded, kernel, None if encoded.encoder is None else encoded.matrix, dual)


def _make_term(
    encoded: _EncodedView, kernel: Kernel, support: np.ndarray | None, coefficients: np.ndarray
) -> KernelTerm:
    columns = None if encoded.view.columns is None else np.array(encoded.view.columns)
    coefficients = np.ascontiguousarray(coefficients.T)
    return KernelTerm(columns, encoded.encoder, kernel, support, coefficients)


def _assemble_fit(terms: list[KernelTerm], solution: Solution, weights: np.ndarray) -> KernelFit:
    machine = KernelMachine(tuple(terms), solution.intercepts)
    return KernelFit(machine, solution.held_out, solution.ridge, weights)
