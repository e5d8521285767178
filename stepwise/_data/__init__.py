"""Input parsing: user data is validated and converted to a `Table` here, once."""

from .alignment import check_unique_ids, locate_rows, match_rows
from .encoding import NumericEncoder
from .labels import read_groups, read_labels
from .outcome import Outcome
from .outcome_parsing import read_outcome
from .raw_table import RawTable, read_raw_table
from .schema_inference import find_columns, read_training_table
from .table import Schema, Table

__all__ = [
    "NumericEncoder",
    "Outcome",
    "RawTable",
    "Schema",
    "Table",
    "check_unique_ids",
    "find_columns",
    "locate_rows",
    "match_rows",
    "read_groups",
    "read_labels",
    "read_outcome",
    "read_raw_table",
    "read_training_table",
]
