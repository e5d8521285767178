"""Leaf IDs of any forest: traversed in the core if supported, otherwise by the model's API."""

import sys
from functools import cache
from weakref import WeakKeyDictionary

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from .._core.flatten import flatten_tree
from .._data import Schema, Table
from .._data.table import find_model_columns
from .._utils.introspection import is_fitted, is_instance, iter_wrapped_estimators
from .._utils.typing import EstimatorLike, TableLike
from .classifier import ForestClassifier
from .index import parse_leaf_ids
from .trees import Trees, make_default_bitsets

_flattened_cache: WeakKeyDictionary = WeakKeyDictionary()


def leaf_ids(forest: EstimatorLike, X: TableLike, *, n_threads: int | None = None) -> np.ndarray:
    """Find each sample's leaf in each tree. The result equals the forest's own ``apply``.

    :class:`ForestClassifier` and scikit-learn's random forests, extra trees, single trees and
    gradient boosting are flattened once and traversed in compiled code. Other models use their own
    method: LightGBM, XGBoost, CatBoost, or any model with ``apply``. The forest may be frozen, the
    last step of a pipeline, or the best estimator of a hyperparameter search.

    Parameters
    ----------
    forest : fitted model
    X : table (samples, columns)
    n_threads : int, optional

    Returns
    -------
    int32 array (samples, trees)

    See Also
    --------
    proximity, nearest_neighbors : Functions of these leaf IDs.

    Examples
    --------
    >>> import stepwise as sw
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit([[1], [2], [3]], [0, 0, 1])
    >>> sw.leaf_ids(tree, [[0], [9]]).tolist()
    [[1], [2]]
    """
    if hasattr(forest, "fit") and not is_fitted(forest):
        raise NotFittedError(
            f"forest ({type(forest).__name__}) is not fitted. Call its fit method first."
        )
    *wrappers, forest = iter_wrapped_estimators(forest)
    for pipeline in (wrapper for wrapper in wrappers if isinstance(wrapper, Pipeline)):
        X = _select_fitted_columns(pipeline, X)
        for _, step in pipeline.steps[:-1]:
            if hasattr(step, "transform"):  # resamplers apply only during fit
                X = step.transform(X)
    if isinstance(forest, ForestClassifier):
        values = forest.schema_.read_table(X, "X", "the forest").values
        return forest.forest_.trees.find_leaves(values, n_threads)
    if (flattened := _get_flattened_trees(forest)) is not None:
        trees, schema = flattened
        return trees.find_leaves(schema.read_table(X, "X", "the forest").values, n_threads)
    return _call_model_apply(forest, _select_fitted_columns(forest, X))


def find_table_leaves(forest: EstimatorLike, table: Table, n_threads: int | None) -> np.ndarray:
    """Like `leaf_ids` for an encoded table, which is decoded first if necessary."""
    table = table.select_model_columns(forest)
    is_numeric = not table.schema.categories
    if is_numeric and is_fitted(forest) and (flattened := _get_flattened_trees(forest)):
        trees, schema = flattened
        if schema.n_columns == table.schema.n_columns:  # encoding left the values unchanged
            return trees.find_leaves(table.values, n_threads)
    leaves = leaf_ids(forest, table.restore_input(), n_threads=n_threads)
    return parse_leaf_ids(leaves, "The leaf IDs of forest")


def _select_fitted_columns(model: EstimatorLike, X: TableLike) -> TableLike:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X
    indices, _ = find_model_columns(model, tuple(frame.columns))
    return X if indices is None else frame[:, indices].to_native()


def _call_model_apply(forest: EstimatorLike, X: TableLike) -> np.ndarray:
    if hasattr(forest, "apply"):
        leaves = forest.apply(X)
    elif hasattr(forest, "calc_leaf_indexes"):
        leaves = forest.calc_leaf_indexes(X)
    elif any(is_instance(forest, "lightgbm", name) for name in ("LGBMModel", "Booster")):
        leaves = forest.predict(X, pred_leaf=True)
    elif is_instance(forest, "xgboost", "Booster"):
        matrix = sys.modules["xgboost"].DMatrix(X, enable_categorical=True)
        leaves = forest.predict(matrix, pred_leaf=True)
    else:
        raise TypeError(
            f"forest must be a fitted tree model with an apply method; got {type(forest).__name__}."
        )
    return np.ascontiguousarray(np.reshape(leaves, (len(leaves), -1)), np.int32)


@cache
def _get_supported_types() -> tuple[type, ...]:
    from sklearn import ensemble, tree

    return (
        tree.DecisionTreeClassifier, tree.DecisionTreeRegressor,
        tree.ExtraTreeClassifier, tree.ExtraTreeRegressor,
        ensemble.RandomForestClassifier, ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor,
        ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor,
    )  # fmt: skip


def _get_flattened_trees(forest: EstimatorLike) -> tuple[Trees, Schema] | None:
    if type(forest) not in _get_supported_types():  # a subclass may override traversal
        return None
    estimators = getattr(forest, "estimators_", [forest])
    estimators = estimators.ravel() if isinstance(estimators, np.ndarray) else estimators
    trees = [estimator.tree_ for estimator in estimators]
    # Keyed by the first estimator, which shallow copies of the forest also hold.
    cached_trees, flattened = _flattened_cache.get(estimators[0], (None, None))
    if cached_trees != trees:  # refitting creates new tree objects
        if any(getattr(estimator, "is_categorical_", None) is not None for estimator in estimators):
            return None
        names = getattr(forest, "feature_names_in_", None)
        schema = Schema(forest.n_features_in_, None if names is None else tuple(names))
        flattened = _flatten_trees(trees, schema.n_levels), schema
        _flattened_cache[estimators[0]] = trees, flattened
    return flattened


def _flatten_trees(trees: list, n_levels: np.ndarray) -> Trees:
    end_offsets = np.cumsum([tree.node_count for tree in trees])
    roots = np.concatenate([[0], end_offsets[:-1]]).astype(np.int32)
    nodes = np.empty((end_offsets[-1], 4), np.int32)
    node_leaf_ids = np.empty(len(nodes), np.int32)
    for tree, root in zip(trees, roots.tolist(), strict=True):
        flatten_tree(
            tree.children_left, tree.children_right, tree.feature, tree.threshold,
            tree.missing_go_to_left, len(n_levels), root, nodes, node_leaf_ids,
        )  # fmt: skip
    return Trees(nodes, roots, node_leaf_ids, make_default_bitsets(n_levels), n_levels)
