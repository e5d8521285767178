from numpy import ndarray

class SplitPredicates:
    def __init__(
        self, nodes: ndarray, roots: ndarray, leaf_ids: ndarray, bitsets: ndarray, n_levels: ndarray
    ) -> None: ...
