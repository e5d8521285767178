from numpy import ndarray

def hash_leaves(leaves: ndarray) -> ndarray: ...

class CooccurrenceIndex:
    n_samples: int
    n_groups: int
    n_trees: int
    is_dense: bool
    query_cost: float
    list_query_cost: float
    def __init__(
        self,
        leaves: ndarray,
        n_leaves: ndarray,
        sample_groups: ndarray,
        group_starts: ndarray,
        samples: ndarray,
        allow_dense: bool,
        n_threads: int,
    ) -> None: ...
