from numpy import ndarray

def mark_drawn(seeds: ndarray, n_drawn: int, drawn: ndarray) -> None: ...
def grow_trees(
    values: ndarray,
    ranks: ndarray,
    n_levels: ndarray,
    has_empty: ndarray,
    column_order: ndarray,
    unit_starts: ndarray | None,
    row_of_patient: ndarray,
    weights: ndarray | None,
    targets: ndarray | None,
    row_classes: ndarray,
    class_weights: ndarray,
    n_drawn: int,
    most_rows: int,
    most_leaves: int,
    n_tried: int,
    at_random: bool,
    min_leaf: int,
    max_depth: int,
    seeds: ndarray,
    in_bag: ndarray,
    importances: ndarray,
    first_node: int,
    first_word: int,
    n_threads: int,
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]: ...
