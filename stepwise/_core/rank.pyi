from numpy import ndarray

from .index import CooccurrenceIndex

def sum_from_matrix(
    proximities: ndarray,
    order: ndarray,
    samples: ndarray,
    self_indices: ndarray,
    n_neighbors: int,
    harmonic_numbers: ndarray,
    average_ties: bool,
    sums: ndarray,
    ranks: ndarray | None,
    n_threads: int,
) -> None: ...
def sum_from_leaves(
    index: CooccurrenceIndex,
    leaves: ndarray,
    samples: ndarray,
    groups: ndarray,
    self_indices: ndarray,
    self_first: bool,
    n_neighbors: int,
    harmonic_numbers: ndarray | None,
    average_ties: bool,
    n_threads: int,
) -> ndarray: ...
