"""Parsing of labels or follow-up, weights and groups, and their alignment with the tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._utils.typing import ColumnName, Label, OutcomeLike, TableLike, VectorLike
from .._utils.validation import format_items
from .alignment import Samples, align_tables
from .class_order import has_evident_order
from .follow_up import FOLLOW_UP_COLUMNS, check_events, read_follow_up, split_follow_up
from .labels import encode_labels, factorize_vector, find_positive_class, recode_labels, wrap_labels
from .outcome import Outcome
from .raw_table import RawTable, read_nonnegative_values, read_raw_table, read_vector
from .table import Table


def read_outcome(
    y: OutcomeLike,
    tables: Sequence[tuple[Samples, str]],
    *,
    groups: VectorLike = None,
    sample_weight: VectorLike = None,
    pos_label: Label = None,
    horizon: float | None = None,
    id_column: ColumnName = None,
    classes: np.ndarray | None = None,
) -> Outcome:
    """Parse the outcome and align it with `tables`: (table, name) pairs in one row order.

    `classes` are those of a fitted model, and need not all occur. An `Outcome` is only aligned.
    """
    if isinstance(y, Outcome):
        y = y.align_rows(tables[0][0], (tables[0][1], "y"))
        y.check_classes("y")
        return y
    if horizon is None:
        vectors = {"labels": wrap_labels(y, "y", id_column)}
    else:
        vectors = split_follow_up(y, id_column)
    for name, vector in (("groups", groups), ("sample_weight", sample_weight)):
        if vector is not None:
            vectors[name] = read_vector(vector, name, id_column)
    inputs = [(raw, "y" if key in FOLLOW_UP_COLUMNS else raw.name) for key, raw in vectors.items()]
    ids, row_orders = align_tables([*tables, *inputs])
    for (key, raw), rows in zip(list(vectors.items()), row_orders[len(tables) :], strict=True):
        vectors[key] = raw if rows is None else raw.take(rows)

    if horizon is None:
        outcome = encode_labels(vectors["labels"])
        outcome = outcome if classes is None else recode_labels(outcome, classes, "y")
    else:
        outcome = read_follow_up(vectors["time"], vectors["event"], vectors.get("entry"), horizon)
    positive = find_positive_class(outcome.classes, pos_label)
    if horizon is not None and positive != 1:
        raise ValueError(
            f"With horizon, pos_label must be 1 (the event) or None; got {pos_label!r}."
        )
    group_labels = None if groups is None else factorize_vector(vectors["groups"])
    outcome = replace(
        outcome,
        ids=ids,
        positive=positive,
        has_evident_order=horizon is not None or has_evident_order(y, outcome.classes),
        groups=None if group_labels is None else group_labels.codes,
        group_names=None if group_labels is None else group_labels.classes,
        sample_weights=None if sample_weight is None else _read_weights(vectors["sample_weight"]),
    ).drop_trivial_fields()
    if classes is None:
        check_events(outcome)
        outcome.check_classes("y")
    return outcome


def read_subgroup_values(by: str | VectorLike, table: Table, clinical: TableLike) -> np.ndarray:
    """Return each sample's value of the subgroup variable `by`. `table` encodes `clinical`."""
    if isinstance(by, str):
        raw = read_raw_table(clinical, "clinical", id_column=table.schema.id_column)
        if by not in (raw.columns or ()):
            raise ValueError(
                f"by={by!r} is not a column of clinical. Pass one value per patient, or one of its "
                f"columns ({format_items(raw.columns or (), 10) or 'unnamed'})."
            )
        column = read_vector(
            raw.get_values(raw.locate_columns([by])[0]), f"Column {by!r} of clinical"
        )
        return factorize_vector(replace(column, ids=table.ids)).values
    vector = read_vector(by, "by", table.schema.id_column)
    _, (_, rows) = align_tables([(table, "clinical"), (vector, "by")])
    return factorize_vector(vector if rows is None else vector.take(rows)).values


def _read_weights(vector: RawTable) -> np.ndarray:
    weights = read_nonnegative_values(vector, "non-negative weights")
    if not weights.any():
        raise ValueError("sample_weight is zero for every sample. Pass a positive weight.")
    return weights
