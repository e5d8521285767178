from numpy import ndarray

from .index import CooccurrenceIndex

def fill_dense(
    index: CooccurrenceIndex, leaves: ndarray, matrix: ndarray, n_threads: int
) -> None: ...
def list_entries(
    index: CooccurrenceIndex, leaves: ndarray, columns: ndarray, values: ndarray, n_threads: int
) -> ndarray: ...
def pack_entries(
    row_columns: ndarray,
    row_values: ndarray,
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    n_threads: int,
) -> None: ...
def find_nearest(
    index: CooccurrenceIndex, leaves: ndarray, keys: ndarray, n_threads: int
) -> None: ...
def rescale_out_of_bag(
    row_bits: ndarray,
    column_bits: ndarray,
    row_starts: ndarray,
    columns: ndarray,
    values: ndarray,
    n_trees: int,
    n_threads: int,
) -> None: ...
