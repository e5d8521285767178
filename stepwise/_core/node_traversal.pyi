from numpy import ndarray

from .leaf_output import LeafOutput

def traverse_nodes(
    nodes: ndarray,
    roots: ndarray,
    leaf_ids: ndarray,
    bitsets: ndarray,
    n_levels: ndarray,
    values: ndarray,
    leaf_output: LeafOutput,
    n_threads: int,
) -> None: ...
