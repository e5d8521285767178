from numpy import ndarray

def assign_subgroups(values: ndarray, subgroups: ndarray) -> ndarray: ...
def bin_values(values: ndarray, edges: ndarray, starts: ndarray) -> ndarray: ...
def compute_chi_squared(
    bins: ndarray,
    n_bins: int,
    terms: ndarray,
    base_conditions: ndarray,
    conditions: ndarray,
    total_variance: float,
    min_size: int,
) -> ndarray: ...
