from numpy import ndarray

def flatten_tree(
    left: ndarray,
    right: ndarray,
    columns: ndarray,
    thresholds: ndarray,
    missing_left: ndarray,
    n_columns: int,
    root: int,
    nodes: ndarray,
    leaf_ids: ndarray,
) -> None: ...
