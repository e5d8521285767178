"""Conversion of results to data frames and text tables."""

import narwhals.stable.v2 as nw
import numpy as np

from .._utils.typing import DataFrame, VectorLike
from .raw_table import Backend
from .sample_ids import to_pandas_index


def make_frame(columns: dict, library: Backend = None, ids: VectorLike = None) -> DataFrame:
    """Build a data frame of the input's `library`; pandas by default."""
    if library not in (None, "pandas"):
        if ids is not None:
            columns = {getattr(ids, "name", None) or "sample_id": ids} | columns
        lists = {name: np.asarray(column).tolist() for name, column in columns.items()}
        return nw.from_dict(lists, backend=library).to_native()
    import pandas as pd

    return pd.DataFrame(columns, index=to_pandas_index(ids))


def format_table(columns: dict[str, list[str]]) -> str:
    """Format a text table, with the first column left-aligned and the others right-aligned."""
    text_columns = [[name, *column] for name, column in columns.items()]
    padded = [
        [(text.rjust if index else text.ljust)(max(map(len, column))) for text in column]
        for index, column in enumerate(text_columns)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
