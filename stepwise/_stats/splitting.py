"""Splitting samples into folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from .._data import Outcome
from .._utils.validation import check_count

type Split = tuple[np.ndarray, np.ndarray]  # training rows, held-out rows


def make_stratified_splits(
    outcome: Outcome, n_folds: int, generator: np.random.Generator
) -> list[Split]:
    """Shuffle each class, and assign its samples, or whole groups, to folds round-robin.

    Zero-weight samples are assigned last. The number of folds is at most the number of groups.
    If there is only one group, its patients are the units.
    """
    strata = outcome.codes + len(outcome.classes) * (outcome.weights == 0)
    units, sizes = np.arange(len(outcome)), np.ones(len(outcome))
    if outcome.groups is not None:
        units, strata, sizes = _stratify_groups(outcome, strata)
    n_units = len(strata)
    n_folds = min(n_folds, n_units)
    # Groups of similar size go to different folds, but in an order that differs between repeats.
    order = np.lexsort((generator.random(n_units), -np.floor(np.log2(sizes)), strata))
    folds = np.empty(n_units, np.intp)
    folds[order] = np.arange(n_units) % n_folds
    folds = folds[units]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def _stratify_groups(outcome: Outcome, strata: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each sample's group, and each group's rarest stratum and number of patients in it."""
    _, first_rows, units = np.unique(outcome.fold_units, return_index=True, return_inverse=True)
    units = np.argsort(np.argsort(first_rows))[units]  # by first row, independent of group labels
    counts = np.zeros((len(first_rows), 2 * len(outcome.classes)))
    np.add.at(
        counts, (units, strata), 1 / np.bincount(outcome.patient_index)[outcome.patient_index]
    )
    is_unlabelled = np.arange(counts.shape[1]) >= len(outcome.classes)
    frequencies = counts.sum(axis=0) + len(outcome) * is_unlabelled
    rarest_strata = np.where(counts > 0, frequencies, np.inf).argmin(axis=1)
    return units, rarest_strata, np.maximum(counts[np.arange(len(counts)), rarest_strata], 1)


def make_splits(
    cv: Any,
    repeats: int,
    outcome: Outcome,
    order: np.ndarray,
    generator: np.random.Generator,
) -> list[Split]:
    """Splits from a number of folds, a scikit-learn splitter, or a list of splits.

    Only a number of folds is repeated. Training rows are sorted by `order`.
    """
    if not isinstance(cv, Integral):
        splits = _validate_splits(cv, outcome)
        ranks = np.argsort(order)
        return [(train[np.argsort(ranks[train])], held_out) for train, held_out in splits]
    n_folds = check_count("cv", cv, min_value=2)
    outcome.check_classes("y", n_folds, f"{n_folds} folds")
    if outcome.groups is not None and len(np.unique(outcome.groups)) < 2:
        raise ValueError(
            "groups has only one value, but grouped cross-validation needs at least 2. "
            "Pass groups=None."
        )
    ordered, splits = outcome.take(order), []
    for _ in range(check_count("repeats", repeats)):
        splits += make_stratified_splits(ordered, n_folds, generator)
    if outcome.groups is not None:
        splits = _validate_splits(splits, ordered)  # a class may occur in too few groups
    return [(order[train], order[held_out]) for train, held_out in splits]


def _validate_splits(cv: Any, outcome: Outcome) -> list[Split]:
    rows, groups = np.arange(len(outcome)), outcome.groups
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a number of folds, a splitter or a list of splits; got {cv!r}."
        )
    if hasattr(cv, "split"):
        cv = cv.split(rows[:, None], outcome.codes, *([] if groups is None else [groups]))
    splits = [(rows[train], rows[held_out]) for train, held_out in cv if len(held_out)]
    if not splits:
        raise ValueError("cv yields no split with held-out samples. Pass at least one.")
    units, unit_name = outcome.sampling_units, "samples" if groups is None else "groups"
    for split_index, (train, held_out) in enumerate(splits):
        if np.isin(units[held_out], units[train]).any():
            raise ValueError(
                f"Split {split_index} of cv has the same {unit_name} in "
                "its training and held-out sets. Use a splitter that keeps them disjoint."
            )
        outcome.take(train).check_classes(
            f"y in the training set of split {split_index}", 2, "a fit"
        )
    return splits
