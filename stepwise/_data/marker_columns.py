"""The position of selected markers in a test's training table, for reading new results."""

from dataclasses import dataclass

import numpy as np

from .._utils.validation import format_items
from .parsing import is_missing
from .raw_table import RawTable


@dataclass(frozen=True)
class ColumnSelection:
    indices: tuple[int, ...]  # of the selected columns, in increasing order
    n_columns: int  # of the training table
    names: tuple | None  # of all its columns

    def select_by_position(self, raw: RawTable) -> RawTable:
        """Return the selected columns of an unnamed table of the full or the reduced width."""
        if raw.n_columns == self.n_columns:
            return raw.select_columns(self.indices)
        if raw.n_columns != len(self.indices):
            raise ValueError(
                f"{raw.name} has {raw.n_columns} columns. Pass all {self.n_columns} training "
                f"columns, or the {len(self.indices)} in model.markers, at the indices "
                f"{format_items(self.indices)}."
            )
        return raw

    def find_tested_rows(self, raw: RawTable, selected_values: np.ndarray) -> np.ndarray:
        """Mask the rows of `raw` with a value in any training column, selected or not."""
        is_tested = ~np.isnan(selected_values).all(axis=1)
        if is_tested.all():
            return is_tested
        raw = raw.take(np.flatnonzero(~is_tested))
        if self.names is not None and raw.columns is not None:
            names = set(self.names)
            raw = raw.select_columns([i for i, name in enumerate(raw.columns) if name in names])
        if (values := raw.to_floats()) is not None:
            is_absent = np.isnan(values).T
        else:
            is_absent = [list(map(is_missing, raw.get_values(i))) for i in range(raw.n_columns)]
        is_tested[~is_tested] = ~np.all(is_absent, axis=0)
        return is_tested
