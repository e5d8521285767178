from numpy import ndarray

TILE_WIDTH: int

def rank_rows(values: ndarray, order: ndarray, ranks: ndarray, n_threads: int) -> None: ...
def bound_scores(
    tiles: ndarray, n_first: int, start: int, stop: int, bounds: ndarray, n_threads: int
) -> None: ...
def find_partners(
    tiles: ndarray,
    n_first: int,
    rank_shifts: ndarray,
    is_used: ndarray,
    genes: ndarray,
    scores: ndarray,
    partners: ndarray,
    n_threads: int,
) -> None: ...
