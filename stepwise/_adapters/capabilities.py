"""Which tables and labels a third-party estimator accepts, according to its tags.

Tags of pipelines and most meta-estimators omit what their members accept, so those are traversed.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import check_array, get_tags
from sklearn.utils.multiclass import type_of_target

from .._data import Table
from .._data.base_estimator import TableEstimator
from .._utils.introspection import is_instance, is_search, list_estimators, list_members
from .._utils.typing import EstimatorLike, TableLike

_SUPPORTED_LIBRARIES = ("sklearn", "imblearn", "sksurv", "xgboost", "lightgbm", "catboost")
# Meta-estimators that forward X without validating it.
_FORWARDING_CLASSES = (
    ("sklearn.calibration", "CalibratedClassifierCV"),
    ("sklearn.ensemble", "StackingClassifier"),
    ("sklearn.ensemble", "VotingClassifier"),
    ("sklearn.model_selection", "FixedThresholdClassifier"),
    ("sklearn.model_selection", "TunedThresholdClassifierCV"),
    ("sklearn.multiclass", "OneVsRestClassifier"),
    ("sklearn.pipeline", "FeatureUnion"),
)
_INVALID_NAME_PATTERNS = {"xgboost": r"[\[\]<]", "lightgbm": r'[\[\]{}":,]'}
_BINARY_SCORERS = ("average_precision", "f1", "jaccard", "precision", "recall")  # pos_label=1


def has_reliable_tags(model: EstimatorLike) -> bool:
    """False if it contains a user-defined class, whose default tags say nothing about its code."""
    return all(
        isinstance(estimator, TableEstimator) or _get_library(estimator) in _SUPPORTED_LIBRARIES
        for estimator in list_estimators(model)
    )


def requires_label_codes(model: EstimatorLike, classes: np.ndarray) -> bool:
    """Whether the labels must be replaced by integers from 0."""
    if type_of_target(classes) not in ("binary", "multiclass"):
        return True
    labels = classes.tolist()
    return labels != list(range(len(labels))) and any(
        is_instance(estimator, "xgboost", "XGBModel")
        or (
            is_instance(estimator, "sklearn.model_selection", "TunedThresholdClassifierCV")
            and estimator.scoring in _BINARY_SCORERS
            and 1 not in labels
        )
        for estimator in list_estimators(model)
    )


def accepts_missing_values(model: EstimatorLike) -> bool:
    for consumer in _iter_consumers(model, is_last=is_imputer):
        tags = get_tags(consumer)
        # These convert X to an array, but leave NaN to their members.
        forwards_nan = getattr(consumer, "estimator", None) is not None and (
            _is_bagging(consumer)
            or is_instance(consumer, "sklearn.multiclass", "OneVsOneClassifier")
            or hasattr(consumer, "get_support")
        )
        if not (tags.input_tags.allow_nan or tags.no_validation or forwards_nan):
            return False
    return True


def accepts_container(model: EstimatorLike, X: TableLike, table: Table) -> bool:
    """Whether it accepts the container type, column types and names of `X`, the original table."""
    if sparse.issparse(X):
        return _accepts_sparse(model, has_missing=bool(np.isnan(table.values).any()))
    # A sampler returns a table of the same type; a transformer returns numbers.
    consumers = _iter_consumers(model, is_last=lambda step: not hasattr(step, "fit_resample"))
    return all(_accepts_columns(consumer, X, table) for consumer in consumers)


def has_catboost_categories(estimator: EstimatorLike) -> bool:
    return is_instance(estimator, "catboost", "CatBoost") and any(
        name in estimator.get_params() for name in ("cat_features", "text_features")
    )


def is_imputer(step: EstimatorLike) -> bool:
    if isinstance(step, Pipeline | FeatureUnion):
        return any(map(is_imputer, list_members(step)))
    return hasattr(step, "add_indicator")


def _is_bagging(estimator: EstimatorLike) -> bool:
    return is_instance(estimator, "sklearn.ensemble", "BaggingClassifier")


def _get_library(estimator: EstimatorLike) -> str:
    return type(estimator).__module__.partition(".")[0]


def _iter_consumers(
    model: EstimatorLike, is_last: Callable[[EstimatorLike], bool]
) -> Iterator[EstimatorLike]:
    """The estimators that validate X. A pipeline is followed up to the step that `is_last`."""
    if isinstance(model, Pipeline):
        for step in list_members(model):
            yield from _iter_consumers(step, is_last)
            if is_last(step):
                break
        return
    members = list_members(model)
    if hasattr(model, "stack_method"):  # its final estimator receives X only with passthrough
        members = [member for member in members if member is not model.final_estimator]
        if model.passthrough:
            final = model.final_estimator
            members.append(LogisticRegression() if final is None else final)
    is_forwarding = (
        is_search(model)
        or is_instance(model, "sksurv.metrics", "_ScoreOverrideMixin")
        or any(is_instance(model, *name) for name in _FORWARDING_CLASSES)
    )
    if not (members and is_forwarding):
        yield model
    for member in members:
        yield from _iter_consumers(member, is_last)


def _accepts_sparse(model: EstimatorLike, *, has_missing: bool) -> bool:
    def returns_dense(step: EstimatorLike) -> bool:
        return type(step).__module__.startswith("sklearn.decomposition")

    # scikit-learn's trees accept NaN in dense input only.
    if has_missing and any(
        hasattr(consumer, "ccp_alpha") or (_is_bagging(consumer) and consumer.estimator is None)
        for consumer in _iter_consumers(model, is_imputer)
    ):
        return False
    return all(
        get_tags(consumer).input_tags.sparse for consumer in _iter_consumers(model, returns_dense)
    )


def _accepts_columns(estimator: EstimatorLike, X: TableLike, table: Table) -> bool:
    if isinstance(estimator, TableEstimator):
        return True
    library, names = _get_library(estimator), table.schema.names or ()
    if library in _INVALID_NAME_PATTERNS:
        if any(re.search(_INVALID_NAME_PATTERNS[library], str(name)) for name in names):
            return False
    elif library != "catboost" and len({isinstance(name, str) for name in names}) > 1:
        return False
    if hasattr(estimator, "fit_resample") and table.schema.library not in (None, "pandas"):
        return False
    text_columns = (
        table.source.find_text_columns() if table.source else list(table.schema.categories)
    )
    tags = get_tags(estimator)
    # XGBoost sets these tags, but rejects text.
    accepts_text = library != "xgboost" and (tags.input_tags.string or tags.no_validation)
    if not text_columns or accepts_text or has_catboost_categories(estimator):
        return True
    dtypes = [str(dtype).lower() for dtype in getattr(X, "dtypes", ())]
    categorical = {i for i, dtype in enumerate(dtypes) if dtype.startswith(("categor", "enum"))}
    if library in _INVALID_NAME_PATTERNS and dtypes:
        # Of polars' types, XGBoost accepts only Enum, and LightGBM crashes on both.
        supported = ["u?int", "float", "bool"]
        if getattr(estimator, "enable_categorical", True):
            supported += ["category", "enum"] if library == "xgboost" else ["category"]
        return all(re.match("|".join(supported), dtypes[i]) for i in text_columns)
    if _is_bagging(estimator) and isinstance(estimator.estimator, TableEstimator):
        return "category" not in dtypes or _is_convertible_to_float(X)  # text passes as objects
    if library == "catboost" and categorical:
        return False
    if (declared := getattr(estimator, "categorical_features", None)) is not None:
        if not isinstance(declared, str):
            return True
        text_columns = [i for i in text_columns if i not in categorical]
    return not text_columns or _is_convertible_to_float(
        table.select_columns(text_columns).restore_input()
    )


def _is_convertible_to_float(X: TableLike) -> bool:
    """Numbers stored as text or as categories are numbers to scikit-learn."""
    try:
        check_array(X, dtype=np.float64, ensure_all_finite=False)
    except TypeError, ValueError:
        return False
    return True
