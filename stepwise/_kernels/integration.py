"""Early, intermediate and late integration of several views."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import nnls

from .._data.views import locate_views
from .._utils.random import Seed
from .._utils.validation import check_choice, format_items
from .base import KernelClassifier
from .checks import make_kernel
from .functions import Kernel, PrecomputedKernel
from .machine import KernelMachine
from .targets import Targets
from .training import KernelFit, SolverSettings, TrainingSet, View

_KERNEL_PARAMETERS = ("sigma2", "degree", "offset")
_STANDARD_KERNELS = ("linear", "polynomial", "rbf")


class KernelIntegrationClassifier(KernelClassifier):
    """An LS-SVM on several views of the same samples, such as clinical data and genes.

    Parameters
    ----------
    views : mapping
        Each view's columns of X, by name or index. :func:`join_views` builds both.
    strategy : "early", "intermediate" or "late"
        Early joins the columns under one kernel. Intermediate adds the views' kernels, each scaled
        to a variance of 1. Late fits each view alone and adds their decision values.
    kernels : str, callable or mapping
        One kernel for all views, or one for each by name: any that :class:`LSSVMClassifier` takes
        but ``"precomputed"``.
    weights : "equal", "learned" or mapping
        The views' weights, which sum to 1. Learned weights minimise the leave-one-out loss. Early
        integration is unweighted.
    kernel_params : mapping, optional
        By view, any of ``sigma2``, ``degree`` and ``offset``, as in ``{"genes": {"sigma2": 40}}``.
        The degree is 2 unless it is given, and the others are tuned.
    C : float, optional
    class_weight : "balanced" or mapping, optional
    standardize : bool
    search : "gradient" or "annealing"
    max_exact_samples : int
    n_landmarks : int
    random_state : int, optional
        This and the six preceding parameters are as in :class:`LSSVMClassifier`.

    Attributes
    ----------
    classes_ : array
    weights_ : dict
        By view.
    kernels_ : dict
        By view, with their tuned parameters.
    C_ : dict
        By view. They differ only in late integration.
    held_out_decision_ : array
    held_out_proba_ : array (samples, classes)
    held_out_loss_ : float
        The leave-one-out results, as in :class:`LSSVMClassifier`.

    See Also
    --------
    LSSVMClassifier : The single-view classifier.
    integration_models : A standard set of configurations for two views.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, genes, y = sw.datasets.make_cohort(200, random_state=0)
    >>> X, views = sw.join_views(clinical=clinical, genes=genes)
    >>> model = sw.KernelIntegrationClassifier(
    ...     views, kernels={"clinical": "clinical", "genes": "linear"}, weights="learned"
    ... ).fit(X, y)
    >>> list(model.weights_), round(sum(model.weights_.values()), 9)
    (['clinical', 'genes'], 1.0)
    """

    def __init__(
        self,
        views: Mapping | None = None,
        *,
        strategy: str = "intermediate",
        kernels: str | Callable | Mapping = "rbf",
        weights: str | Mapping = "equal",
        kernel_params: Mapping | None = None,
        C: float | None = None,
        class_weight: str | Mapping | None = None,
        standardize: bool = True,
        search: str = "gradient",
        max_exact_samples: int = 4_000,
        n_landmarks: int = 1_000,
        random_state: Seed = None,
    ) -> None:
        self.views = views
        self.strategy = strategy
        self.kernels = kernels
        self.weights = weights
        self.kernel_params = kernel_params
        self.C = C
        self.class_weight = class_weight
        self.standardize = standardize
        self.search = search
        self.max_exact_samples = max_exact_samples
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _fit_machine(
        self, training: TrainingSet, settings: SolverSettings
    ) -> tuple[KernelFit, dict[str, Any]]:
        check_choice("strategy", self.strategy, ("early", "intermediate", "late"))
        schema = training.table.schema
        columns = locate_views(self.views, schema.names, schema.n_columns)
        names = list(columns)
        views = tuple(
            View(tuple(columns[name]), self._make_view_kernel(name, names)) for name in names
        )
        weights = self._resolve_weights(names)
        if self.strategy == "late":
            fits = [training.fit((view,), None, settings) for view in views]
            fit = _combine_fits(fits, weights, training.make_targets(settings))
        else:
            views = self._concatenate_views(views) if self.strategy == "early" else views
            fit = training.fit(views, weights, settings)

        def map_to_views(values: Any) -> dict:
            return dict(zip(names, np.broadcast_to(values, len(names)).tolist(), strict=True))

        return fit, {
            "weights_": map_to_views(1 / len(names) if self.strategy == "early" else fit.weights),
            "kernels_": map_to_views([term.kernel for term in fit.machine.terms]),
            "C_": map_to_views(1 / fit.ridge),
        }

    def _make_view_kernel(self, name: str, names: list[str]) -> Kernel:
        spec = self.kernels
        if isinstance(spec, Mapping):
            spec = _check_view_mapping("kernels", spec, names)[name]
        params_by_view = _check_view_mapping(
            "kernel_params", self.kernel_params or {}, names, require_all=False
        )
        parameters = params_by_view.get(name, {})
        if not (isinstance(parameters, Mapping) and set(parameters) <= set(_KERNEL_PARAMETERS)):
            raise ValueError(
                f"kernel_params[{name!r}] must map any of {format_items(_KERNEL_PARAMETERS)} to a "
                f"value; got {parameters!r}."
            )
        kernel = make_kernel(spec, f"The kernel of view {name!r}", **parameters)
        if isinstance(kernel, PrecomputedKernel):
            raise ValueError(
                f"The kernel of view {name!r} cannot be 'precomputed', because cross-validation "
                "cannot split it. Pass a callable, or pass the summed matrices to LSSVMClassifier."
            )
        return kernel

    def _resolve_weights(self, names: list[str]) -> tuple[float, ...] | None:
        """Return the views' weights, or None if they are to be learned."""
        if not isinstance(self.weights, Mapping):
            check_choice("weights, unless it is a mapping,", self.weights, ("equal", "learned"))
            return (1 / len(names),) * len(names) if self.weights == "equal" else None
        weights = [_check_view_mapping("weights", self.weights, names)[name] for name in names]
        is_valid = all(isinstance(weight, Real) and float(weight) >= 0 for weight in weights)
        if not (is_valid and abs(sum(weights) - 1) < 1e-6):
            raise ValueError(
                f"weights must be numbers of at least 0 that sum to 1; got {self.weights!r}."
            )
        return tuple(map(float, weights))

    def _concatenate_views(self, views: tuple[View, ...]) -> tuple[View, ...]:
        if self.weights != "equal" or any(view.kernel != views[0].kernel for view in views):
            raise ValueError(
                "Early integration uses one kernel for all columns, so kernels, kernel_params and "
                "weights must be equal across views. Use strategy='intermediate' or 'late'."
            )
        columns = dict.fromkeys(column for view in views for column in view.columns or ())
        return (View(tuple(columns), views[0].kernel),)


def _check_view_mapping(
    parameter: str, mapping: Any, names: list[str], *, require_all: bool = True
) -> Mapping:
    if not isinstance(mapping, Mapping):
        raise ValueError(
            f"{parameter} must be a mapping with keys {format_items(names)}; got {mapping!r}."
        )
    if unknown := [name for name in mapping if name not in names]:
        raise ValueError(
            f"{parameter} contains unknown view(s) {format_items(unknown)}; expected "
            f"{format_items(names)}."
        )
    if require_all and (missing := [name for name in names if name not in mapping]):
        raise ValueError(
            f"{parameter} is missing view(s) {format_items(missing)}. Add an entry for each."
        )
    return mapping


def _combine_fits(
    fits: list[KernelFit], fixed_weights: tuple[float, ...] | None, targets: Targets
) -> KernelFit:
    held_out = np.stack([fit.held_out for fit in fits], axis=-1)
    weights = np.array(fixed_weights) if fixed_weights else _fit_view_weights(held_out, targets)
    terms = tuple(
        replace(term, coefficients=weight * term.coefficients)
        for weight, fit in zip(weights, fits, strict=True)
        for term in fit.machine.terms
    )
    machine = KernelMachine(terms, weights @ [fit.machine.intercepts for fit in fits])
    return KernelFit(machine, held_out @ weights, np.array([fit.ridge for fit in fits]), weights)


def _fit_view_weights(held_out: np.ndarray, targets: Targets) -> np.ndarray:
    """Return the weights on the simplex that exactly minimise the squared error.

    Because the weights sum to 1, the errors of the combination are the combination of the errors.
    Those are homogeneous in the weights, so a soft sum-to-one constraint changes only the norm of
    the solution.
    """
    sqrt_weights = np.sqrt(targets.weights / targets.weights.sum())
    errors = (targets.values[:, :, None] - held_out) * sqrt_weights[:, None, None]
    system = np.vstack([errors.reshape(-1, held_out.shape[-1]), np.ones(held_out.shape[-1])])
    weights, _ = nnls(system, np.append(np.zeros(len(system) - 1), 1))
    return weights / weights.sum()


def integration_models(views: Mapping, **options: Any) -> dict[str, KernelIntegrationClassifier]:
    """Build the kernel-integration paper's 33 models for two views, for :func:`compare`.

    With the linear, polynomial and RBF kernels they are: each view alone (6), early (3),
    intermediate (3), weighted intermediate (3), late for each pair of kernels (9), and weighted
    late (9). A pair of kernels is named in the order of the views.

    Parameters
    ----------
    views : mapping
        The columns of each of two views.
    **options
        For every :class:`KernelIntegrationClassifier`, such as ``search="annealing"``.

    Returns
    -------
    dict
        The 33 unfitted :class:`KernelIntegrationClassifier` instances, by name.

    See Also
    --------
    compare : Cross-validate several classifiers on the same folds.

    Examples
    --------
    >>> import stepwise as sw
    >>> models = sw.integration_models({"clinical": [0, 1], "genes": [2, 3, 4]})
    >>> len(models), list(models)[0], list(models)[-1]
    (33, 'clinical linear', 'weighted late rbf + rbf')
    """
    if not isinstance(views, Mapping) or len(views) != 2:
        raise ValueError(f"views must map two names to their columns of X; got {views!r}.")
    weightings = [("", "equal"), ("weighted ", "learned")]
    settings: dict[str, dict] = {}
    for name, kernel in product(views, _STANDARD_KERNELS):
        settings[f"{name} {kernel}"] = {"views": {name: views[name]}, "kernels": kernel}
    for kernel in _STANDARD_KERNELS:
        settings[f"early {kernel}"] = {"strategy": "early", "kernels": kernel}
    for (prefix, weights), kernel in product(weightings, _STANDARD_KERNELS):
        settings[f"{prefix}intermediate {kernel}"] = {"kernels": kernel, "weights": weights}
    for (prefix, weights), *pair in product(weightings, _STANDARD_KERNELS, _STANDARD_KERNELS):
        kernels = dict(zip(views, pair, strict=True))
        name = f"{prefix}late {pair[0]} + {pair[1]}"
        settings[name] = {"strategy": "late", "kernels": kernels, "weights": weights}
    common_options: dict[str, Any] = {"views": views, **options}
    return {
        name: KernelIntegrationClassifier(**common_options | overrides)
        for name, overrides in settings.items()
    }
