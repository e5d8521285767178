"""Classifiers by preset name."""

from collections.abc import Callable
from functools import partial

from .._data.base_estimator import TableClassifier
from .._forest.classifier import ForestClassifier
from .._kernels.lssvm import LSSVMClassifier
from .._utils.typing import EstimatorLike
from .._utils.validation import check_choice
from .blend import BlendClassifier
from .centroids import ShrunkenCentroidClassifier
from .experts import GATES, MixtureOfExpertsClassifier
from .logistic import LogisticClassifier
from .pls_forest import PLSForestClassifier
from .svm import SVMClassifier
from .top_pairs import TopScoringPairClassifier
from .tuned_forest import TunedForestClassifier

_make_plsrf = partial(PLSForestClassifier, standardize=False)

# The stepwise paper's classifiers and comparators.
PRESETS: dict[str, Callable[[], TableClassifier]] = {
    "logistic": partial(LogisticClassifier, None),
    "logistic_l1": partial(LogisticClassifier, "l1"),
    "logistic_l2": partial(LogisticClassifier, "l2"),
    "svm": SVMClassifier,
    "pam": ShrunkenCentroidClassifier,
    "forest_tuned": TunedForestClassifier,
    "tsp": TopScoringPairClassifier,
    "ktsp": partial(TopScoringPairClassifier, (1, 3, 5, 7, 9)),
    "plsrf_x": partial(_make_plsrf, use_clinical=False),
    "plsrf_x_pv": partial(_make_plsrf, use_clinical=False, prevalidate=True),
    "plsrf_xz": partial(_make_plsrf, use_clinical=True),
    "plsrf_xz_pv": partial(_make_plsrf, use_clinical=True, prevalidate=True),
    **{
        f"experts_{gate}{suffix}": partial(MixtureOfExpertsClassifier, gate, selection=selection)
        for gate in GATES
        for suffix, selection in [("", "t_test"), ("_forest", "forest"), ("_spls", "spls")]
    },
}


_CLASSIFIER_FACTORIES: dict[str, Callable[[], EstimatorLike]] = {
    "blend": BlendClassifier,
    "forest": ForestClassifier,
    "lssvm": LSSVMClassifier,
    **PRESETS,
}


def make_named_classifier(name: str, argument_name: str) -> EstimatorLike:
    check_choice(argument_name, name, _CLASSIFIER_FACTORIES)
    return _CLASSIFIER_FACTORIES[name]()


def make_classifier(name: str) -> EstimatorLike:
    """Create a classifier from one of the preset names that :func:`fit` accepts.

    Returns
    -------
    estimator
        A new, unfitted scikit-learn classifier.

    See Also
    --------
    compare : Cross-validate several classifiers on the same folds.

    Examples
    --------
    >>> import stepwise as sw
    >>> sw.make_classifier("forest")
    ForestClassifier()
    """
    return make_named_classifier(name, "name")
