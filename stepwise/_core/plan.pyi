from numpy import ndarray

def distribute_proba(proba: ndarray, risks: ndarray, grid: ndarray) -> ndarray: ...
def update_best_tests(
    table: ndarray,
    subgroup_indices: ndarray,
    risks: ndarray,
    grid: ndarray,
    test: int,
    best_tests: ndarray,
    best_values: ndarray,
) -> None: ...
