from numpy import ndarray

def hash_leaves(leaves: ndarray) -> ndarray: ...

class Index:
    n_samples: int
    n_groups: int
    n_trees: int
    work: float
    listing_work: float
    def __init__(
        self,
        leaves: ndarray,
        n_leaves: ndarray,
        group_of: ndarray,
        group_starts: ndarray,
        samples: ndarray,
        n_threads: int,
    ) -> None: ...
