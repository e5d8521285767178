"""The least-squares support vector machine."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import Tags

from .._utils.random import Seed
from .base import KernelClassifier
from .checks import make_kernel
from .functions import Kernel, LinearKernel
from .training import KernelFit, SolverSettings, TrainingSet, View


class LSSVMClassifier(KernelClassifier):
    """A least-squares support vector machine (LS-SVM) with built-in hyperparameter tuning.

    With labels of -1 and +1 it solves ``(K + I / C) a + b = y`` with ``sum(a) = 0``, one class
    versus the rest if there are more than two. Leave-one-out values follow in closed form. Their
    squared error selects every parameter that is left at None, and they calibrate the
    probabilities. Categories are one-hot encoded, and missing values are imputed by the mean.

    Parameters
    ----------
    kernel : "linear", "polynomial", "rbf", "clinical", "precomputed" or callable
        ``"clinical"`` is Daemen's mean, over the columns, of ``1 - |x - z| / range``, or of
        ``x == z`` for categories. A callable takes two encoded matrices and returns the kernel
        values between their rows.
    C : float, optional
        The weight of errors, which the LS-SVM literature calls gamma.
    sigma2 : float, optional
        For ``"rbf"``, which is ``exp(-|x - z|^2 / (2 sigma2))``.
    degree : int
        For ``"polynomial"``, which is ``(x'z + offset) ** degree``.
    offset : float, optional
    class_weight : "balanced" or mapping, optional
    standardize : bool
        Whether to scale numeric columns to the training rows' mean and standard deviation.
    search : "gradient" or "annealing"
        ``"gradient"`` follows the exact gradient of the loss or, if only C is tuned, scans it from
        one eigendecomposition. ``"annealing"`` is coupled simulated annealing, then Nelder-Mead.
    max_exact_samples : int
        With more samples, a nonlinear kernel is tuned on up to 2,000 of them and replaced by its
        Nystroem approximation. The linear kernel is always exact.
    n_landmarks : int
        The number of random samples that span that approximation.
    random_state : int, optional
        For annealing and landmarks. Other fits are deterministic.

    Attributes
    ----------
    classes_ : array
    C_ : float
    kernel_ : object
        The kernel, with its ``sigma2`` or ``offset``.
    coef_ : array (1 or classes, encoded columns)
        The linear kernel's weights, for standardised columns and then indicators.
    held_out_decision_ : array
        The leave-one-out :meth:`raw_decision` of each training sample. Scaling and tuning use all
        samples, so these values are optimistic: evaluate the model by cross-validation.
    held_out_proba_ : array (samples, classes)
        The same values as probabilities.
    held_out_loss_ : float
        The weighted mean squared error of ``held_out_decision_``.

    See Also
    --------
    KernelIntegrationClassifier : An LS-SVM on several views.
    SVMClassifier : The hinge-loss support vector machine.

    References
    ----------
    Suykens JAK, Vandewalle J (1999). Least squares support vector machine classifiers. Neural
    Processing Letters 9, 293-300.

    Examples
    --------
    >>> import stepwise as sw
    >>> _, genes, y = sw.datasets.make_cohort(300, random_state=0)
    >>> model = sw.LSSVMClassifier("rbf").fit(genes[:200], y[:200])
    >>> model.score(genes[200:], y[200:]) > 0.65
    True
    >>> model.held_out_proba_.shape
    (200, 2)
    """

    def __init__(
        self,
        kernel: str | Callable = "linear",
        *,
        C: float | None = None,
        sigma2: float | None = None,
        degree: int = 2,
        offset: float | None = None,
        class_weight: str | Mapping | None = None,
        standardize: bool = True,
        search: str = "gradient",
        max_exact_samples: int = 4_000,
        n_landmarks: int = 1_000,
        random_state: Seed = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.sigma2 = sigma2
        self.degree = degree
        self.offset = offset
        self.class_weight = class_weight
        self.standardize = standardize
        self.search = search
        self.max_exact_samples = max_exact_samples
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    @property
    def kernel_(self) -> Kernel:
        return self.machine_.terms[0].kernel

    @property
    def coef_(self) -> np.ndarray:
        if not isinstance(self.kernel_, LinearKernel):
            raise AttributeError(f"coef_ requires kernel='linear'; got {self.kernel!r}.")
        return self.machine_.terms[0].coefficients

    def _fit_machine(
        self, training: TrainingSet, settings: SolverSettings
    ) -> tuple[KernelFit, dict[str, Any]]:
        kernel = make_kernel(
            self.kernel, sigma2=self.sigma2, degree=self.degree, offset=self.offset
        )
        fit = training.fit((View(None, kernel),), None, settings)
        return fit, {"C_": 1 / fit.ridge}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = not tags.input_tags.pairwise
        return tags
