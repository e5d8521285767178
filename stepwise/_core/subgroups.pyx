"""Subgroup membership, and chi-squared statistics of many subgroups against their complements.

A condition is `low < value <= high` in one column, which NaN never satisfies.
"""

cimport cython
from cython cimport floating
from libc.stdint cimport int32_t
from libc.string cimport memset

from .common cimport simd_void

import numpy as np

cdef extern from *:
    """
    typedef double Sums __attribute__((vector_size(32), aligned(8)));
    """
    ctypedef double Sums  # a vector: excess, variance, count, and one unused lane


@cython.boundscheck(True)  # the columns may come from a file
def assign_subgroups(const floating[:, :] values, const double[:, :, ::1] subgroups):
    """Each row's first matching subgroup, else their count. A condition is (column, low, high)."""
    subgroup_indices = np.empty(values.shape[0], np.intp)
    cdef Py_ssize_t[::1] out = subgroup_indices
    cdef Py_ssize_t row, subgroup, i, first
    cdef double value
    cdef bint is_member
    for row in range(values.shape[0]):
        first = subgroups.shape[0]
        for subgroup in reversed(range(subgroups.shape[0])):
            is_member = True
            for i in range(subgroups.shape[1]):
                value = values[row, <Py_ssize_t>subgroups[subgroup, i, 0]]
                is_member &= (
                    (value > subgroups[subgroup, i, 1]) & (value <= subgroups[subgroup, i, 2])
                )
            first += is_member * (subgroup - first)
        out[row] = first
    return subgroup_indices


def bin_values(const floating[:, :] values, const double[::1] edges, const Py_ssize_t[::1] starts):
    """For each value, the index of the first edge that it does not exceed.

    A column's edges ascend from index `starts[column]` to `starts[column + 1]`.
    """
    cdef int32_t[:, ::1] bins = np.empty((values.shape[0], values.shape[1]), np.int32)
    cdef double[::1] column_values = np.empty(values.shape[0])
    cdef double[::1] bin_indices = np.empty(values.shape[0])
    cdef Py_ssize_t row, column, edge
    with nogil:
        for column in range(values.shape[1]):
            for row in range(values.shape[0]):
                column_values[row], bin_indices[row] = values[row, column], starts[column]
            for edge in range(starts[column], starts[column + 1]):
                count_above(&column_values[0], column_values.shape[0], edges[edge], &bin_indices[0])
            for row in range(values.shape[0]):
                bins[row, column] = <int32_t>bin_indices[row]
    return bins.base


cdef simd_void count_above(
    const double* values, Py_ssize_t n_rows, double edge, double* counts
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n_rows):
        counts[row] += 1.0 if values[row] > edge else 0.0


cdef simd_void accumulate_bins(
    const int32_t* bins, Py_ssize_t n_columns, const Sums* terms, const Py_ssize_t* rows,
    Py_ssize_t n_rows, Sums* sums, Py_ssize_t n_bins,
) noexcept nogil:
    """The cumulative sums over bins of the `terms` of `rows`."""
    cdef Py_ssize_t i, column
    cdef const int32_t* row_bins
    cdef Sums term
    memset(sums, 0, n_bins * sizeof(Sums))
    for i in range(n_rows):
        row_bins, term = bins + rows[i] * n_columns, terms[rows[i]]
        for column in range(n_columns):
            sums[row_bins[column]] += term
    for i in range(1, n_bins):
        sums[i] += sums[i - 1]


def compute_chi_squared(
    const int32_t[:, ::1] bins,
    Py_ssize_t n_bins,
    const double[:, ::1] terms,
    const Py_ssize_t[:, ::1] base_conditions,
    const Py_ssize_t[:, ::1] conditions,
    double total_variance,
    Py_ssize_t min_size,
):
    """The statistic for the conjunction of each of `base_conditions` with each of `conditions`.

    It is 0 if the subgroup or its complement has fewer than `min_size` rows. Conditions are
    (column, low, high) on the bins, so the cost per row depends on the columns and not on the
    conditions. `terms` holds each row's `Sums`. Results are in single precision, so that equivalent
    definitions of a subgroup tie.
    """
    cdef float[:, ::1] out = np.empty((base_conditions.shape[0], conditions.shape[0]), np.float32)
    cdef double[:, ::1] sums = np.empty((n_bins, 4))
    cdef Py_ssize_t[::1] rows = np.empty(bins.shape[0], np.intp)
    cdef Py_ssize_t base, condition, row, n_rows, column, low, high
    cdef double excess, variance, count
    with nogil:
        for base in range(base_conditions.shape[0]):
            n_rows, column = 0, base_conditions[base, 0]
            low, high = base_conditions[base, 1], base_conditions[base, 2]
            for row in range(bins.shape[0]):
                rows[n_rows] = row
                n_rows += (bins[row, column] > low) & (bins[row, column] <= high)
            accumulate_bins(
                &bins[0, 0], bins.shape[1], <const Sums*>&terms[0, 0], &rows[0], n_rows,
                <Sums*>&sums[0, 0], n_bins,
            )
            for condition in range(conditions.shape[0]):
                low, high = conditions[condition, 1], conditions[condition, 2]
                excess, variance = sums[high, 0] - sums[low, 0], sums[high, 1] - sums[low, 1]
                count = sums[high, 2] - sums[low, 2]
                # Break the tie between a subgroup and its complement in favour of the larger
                # effect.
                excess *= (
                    (1 + 0.001 * (excess > 0)) * (min_size <= count <= bins.shape[0] - min_size)
                )
                variance = max(variance * (1 - variance / total_variance), 1e-6 * total_variance)
                out[base, condition] = excess * excess / variance
    return out.base
