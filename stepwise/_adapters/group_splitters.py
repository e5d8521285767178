"""Passing `groups` to the cross-validation splitters inside a third-party estimator."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.pipeline import Pipeline

from .._utils.introspection import list_estimators
from .._utils.typing import EstimatorLike


def requires_group_routing(model: EstimatorLike) -> bool:
    """Whether a group splitter sees only some of the rows, so that its splits cannot be bound."""
    bound_ids = set(map(id, _iter_full_data_steps(model)))
    return any(
        _has_group_splitter(estimator) and id(estimator) not in bound_ids
        for estimator in list_estimators(model)
    )


@contextmanager
def bind_group_splits(
    model: EstimatorLike, y: np.ndarray, groups: np.ndarray | None
) -> Iterator[None]:
    """Replace each group splitter by its splits, since most estimators' `fit` takes no `groups`.

    The splitters are restored on exit, so the fitted estimator stores no row indices.
    """
    steps = [] if groups is None else filter(_has_group_splitter, _iter_full_data_steps(model))
    splitters = [(step, step.cv) for step in steps]
    for step, splitter in splitters:
        step.cv = list(splitter.split(np.empty((len(y), 1)), y, groups))
    try:
        yield
    finally:
        for step, splitter in splitters:
            step.cv = splitter


def _has_group_splitter(estimator: EstimatorLike) -> bool:
    splitter = vars(estimator).get("cv")  # not a frozen estimator's, which is never refitted
    routing = getattr(splitter, "get_metadata_routing", None)
    return bool(routing and routing().consumes("split", ["groups"]))


def _iter_full_data_steps(model: EstimatorLike) -> Iterator[EstimatorLike]:
    """The model or, for a pipeline, the steps that are fitted on exactly its rows."""
    if not isinstance(model, Pipeline):
        yield model
        return
    for _, step in model.steps:
        if hasattr(step, "fit"):
            yield from _iter_full_data_steps(step)
        if hasattr(step, "fit_resample"):
            return
