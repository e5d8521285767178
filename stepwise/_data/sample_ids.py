"""Parsing, classification and formatting of sample IDs."""

import re

import numpy as np

from .._utils.typing import ColumnName, Label, VectorLike
from .._utils.validation import format_items
from .parsing import is_missing

_ID_NAME_PATTERN = re.compile(
    r"(^|[^a-z0-9])(id|mrn|eid|seqn|barcode|accession|index|row|record|patient|sample|subject|case"
    r"|participant)[ _.]?(id|no|nr|num|number|code|name)?\W*$|^(id[^a-z0-9]|unnamed)"
    r"|(?-i:[a-z]I[dD])$",
    re.IGNORECASE,
)


class NamedIds(np.ndarray):
    """IDs that keep the name of their column, as a pandas index does."""

    name: ColumnName

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        self.name = getattr(source, "name", None)


def read_ids(values: list, column: ColumnName, name: str, library: str | None) -> VectorLike:
    if missing_rows := [row for row, value in enumerate(values) if is_missing(value)]:
        raise ValueError(
            f"Column {column!r} of {name} has missing IDs in rows {format_items(missing_rows)}. "
            "Assign an ID to each sample, or drop these rows."
        )
    ids = make_id_array(values).view(NamedIds)
    ids.name = column
    return to_pandas_index(ids) if library == "pandas" else ids


def to_pandas_index(ids: VectorLike) -> VectorLike:
    """Convert `NamedIds` to a named pandas index. Other inputs are returned unchanged."""
    import pandas as pd

    return pd.Index(np.asarray(ids), name=ids.name) if isinstance(ids, NamedIds) else ids


def make_id_array(values: list) -> np.ndarray:
    if all(is_integer(value) and abs(value) < 2**63 for value in values):
        return np.array(values, np.int64)
    return np.fromiter(
        (value.strip() if isinstance(value, str) else value for value in values), object
    )


def is_integer(value: Label) -> bool:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    return is_number and not isinstance(value, bool) and float(value).is_integer()


def is_id_name(name: ColumnName) -> bool:
    return isinstance(name, str) and _ID_NAME_PATTERN.search(name) is not None


def is_text_index(ids: VectorLike) -> bool:
    return ids is not None and len(ids) > 0 and not is_integer(ids[0])


def is_default_index(ids: VectorLike) -> bool:
    """Whether `ids` equal the default pandas index: unnamed, and 0, 1, 2, ..."""
    is_unnamed = getattr(ids, "name", None) is None
    return is_unnamed and not is_text_index(ids) and np.array_equal(ids, np.arange(len(ids)))


def format_sample_ids(ids: VectorLike, rows: np.ndarray) -> str:
    """Format `rows` for a message: as sample IDs if available, otherwise as row indices."""
    return f"rows {format_items(rows)}" if ids is None else f"samples {format_items(ids[rows])}"
