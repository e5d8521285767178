"""Linear interpolation on a grid of risks: of transition probabilities, and of value tables."""

cimport cython

from .common cimport simd_void

import numpy as np

cdef struct GridPosition:
    Py_ssize_t low  # index of the lower grid point
    double fraction  # of the distance to the next point


cdef inline GridPosition locate_on_grid(
    const double* grid, Py_ssize_t n_points, double risk
) noexcept nogil:
    """Branchless binary search in the ascending `grid`. `risk` is clamped to its range."""
    cdef Py_ssize_t low = 0, n_remaining = n_points - 1, half
    while n_remaining > 1:
        half = n_remaining // 2
        low = low + half if grid[low + half] <= risk else low
        n_remaining -= half
    return GridPosition(
        low, min(max((risk - grid[low]) / (grid[low + 1] - grid[low] + 1e-300), 0), 1)
    )


def distribute_proba(
    const double[:, :, ::1] proba, const double[:, :, ::1] risks, const double[::1] grid
):
    """Convert `proba` from (subgroups, results, starts) to (subgroups, starts, grid points).

    Each probability is divided between the two grid points around its entry in `risks`.
    """
    cdef double[:, :, ::1] grid_proba = np.zeros((risks.shape[0], risks.shape[2], grid.shape[0]))
    cdef Py_ssize_t subgroup, result, start
    cdef GridPosition position
    cdef double mass
    if grid.shape[0] < 2:
        raise ValueError(f"grid must have at least 2 points; got {grid.shape[0]}.")
    with nogil:
        for subgroup in range(risks.shape[0]):
            for result in range(risks.shape[1]):
                for start in range(risks.shape[2]):
                    position = locate_on_grid(
                        &grid[0], grid.shape[0], risks[subgroup, result, start]
                    )
                    mass = proba[subgroup, result, start]
                    grid_proba[subgroup, start, position.low] += mass * (1 - position.fraction)
                    grid_proba[subgroup, start, position.low + 1] += mass * position.fraction
    return grid_proba.base


cdef simd_void update_best_row(
    const double* lower_values, double fraction, Py_ssize_t n_multipliers, Py_ssize_t test,
    Py_ssize_t* best_tests, double* best_values,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double value
    for i in range(n_multipliers):
        value = lower_values[i] + fraction * (lower_values[n_multipliers + i] - lower_values[i])
        if value > best_values[i]:
            best_tests[i], best_values[i] = test, value


def update_best_tests(
    const double[:, :, ::1] table,
    const Py_ssize_t[::1] subgroup_indices,
    const double[:] risks,
    const double[::1] grid,
    Py_ssize_t test,
    Py_ssize_t[:, ::1] best_tests,
    double[:, ::1] best_values,
):
    """Interpolate `table` (subgroups, points, multipliers) at `risks`, and update the maxima."""
    cdef Py_ssize_t row
    cdef const double* lower_values
    cdef GridPosition position
    if not (2 <= grid.shape[0] == table.shape[1] and table.shape[2] == best_values.shape[1]):
        raise ValueError(
            f"table must have {grid.shape[0]} grid points (at least 2) and {best_values.shape[1]} "
            f"price multipliers; got {table.shape[1]} and {table.shape[2]}."
        )
    with nogil:
        for row in range(best_values.shape[0]):
            position = locate_on_grid(&grid[0], grid.shape[0], risks[row])
            with cython.boundscheck(True):  # the table may come from a file
                lower_values = &table[subgroup_indices[row], position.low, 0]
            update_best_row(
                lower_values, position.fraction, best_values.shape[1], test, &best_tests[row, 0],
                &best_values[row, 0],
            )
