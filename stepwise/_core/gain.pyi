from numpy import ndarray

from .index import CooccurrenceIndex

def compute_neighbor_gains(
    index: CooccurrenceIndex,
    leaves: ndarray,
    self_indices: ndarray,
    odds: ndarray,
    actions: ndarray,
    result_likelihoods: ndarray,
    result_actions: ndarray,
    losses: ndarray,
    n_threads: int,
) -> ndarray: ...
