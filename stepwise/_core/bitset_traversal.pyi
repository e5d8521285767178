from numpy import ndarray

from .leaf_output import LeafOutput
from .predicates import SplitPredicates

MAX_NODES: int
TILE_ROWS: int
NODE_COST: float

def traverse_bitsets(
    predicates: SplitPredicates, values: ndarray, leaf_output: LeafOutput, n_threads: int
) -> None: ...
