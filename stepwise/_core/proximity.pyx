"""Forest proximities as a dense matrix, a sparse matrix, or the k nearest neighbours."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from .common cimport count_ones, simd_void
from .count cimport CooccurrenceCounts, allocate_counts, clear_counts, count_row, init_counts
from .index cimport CooccurrenceIndex

import numpy as np


cdef void write_dense_row(
    CooccurrenceIndex index, const CooccurrenceCounts* counter, const double* fractions, double* row
) noexcept nogil:
    """Write the proximities to `row`, which must be zero."""
    cdef const int32_t* sample_groups = &index.sample_groups[0]
    cdef Py_ssize_t i, group, member
    if index.n_groups == index.n_samples:  # group indices equal sample indices
        for i in range(counter.n_nonzero):
            row[counter.groups[i]] = fractions[counter.counts[counter.groups[i]]]
    elif 4 * counter.n_nonzero < index.n_groups:
        for i in range(counter.n_nonzero):
            group = counter.groups[i]
            for member in range(index.group_starts[group], index.group_starts[group + 1]):
                row[index.samples[member]] = fractions[counter.counts[group]]
    else:
        for i in range(index.n_samples):
            row[i] = fractions[counter.counts[sample_groups[i]]]


def fill_dense(
    CooccurrenceIndex index, const int32_t[:, ::1] leaves, double[:, ::1] matrix, int n_threads
):
    cdef int32_t[:, ::1] memory = allocate_counts(index, n_threads)
    cdef double[::1] fractions = np.arange(index.n_trees + 1) / index.n_trees
    cdef Py_ssize_t row
    cdef CooccurrenceCounts counter
    for row in prange(leaves.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        counter = init_counts(index, &memory[threadid(), 0])
        count_row(index, &leaves[row, 0], &counter)
        write_dense_row(index, &counter, &fractions[0], &matrix[row, 0])
        clear_counts(&counter)


cdef Py_ssize_t write_entries(
    CooccurrenceIndex index, const CooccurrenceCounts* counter, const double* fractions,
    int32_t* columns, double* values,
) noexcept nogil:
    cdef Py_ssize_t i, group, member, position = 0
    if index.n_groups == index.n_samples:  # group indices equal sample indices
        for i in range(counter.n_nonzero):
            columns[i], values[i] = counter.groups[i], fractions[counter.counts[counter.groups[i]]]
        return counter.n_nonzero
    for i in range(counter.n_nonzero):
        group = counter.groups[i]
        for member in range(index.group_starts[group], index.group_starts[group + 1]):
            columns[position], values[position] = (
                index.samples[member], fractions[counter.counts[group]]
            )
            position += 1
    return position


def list_entries(
    CooccurrenceIndex index,
    const int32_t[:, ::1] leaves,
    int32_t[:, ::1] columns,
    double[:, ::1] values,
    int n_threads,
):
    """Write each row's nonzero proximities at the start of a dense row. Return their counts."""
    cdef int32_t[:, ::1] memory = allocate_counts(index, n_threads)
    cdef double[::1] fractions = np.arange(index.n_trees + 1) / index.n_trees
    cdef int64_t[::1] sizes = np.empty(leaves.shape[0], np.int64)
    cdef Py_ssize_t row
    cdef CooccurrenceCounts counter
    for row in prange(leaves.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        counter = init_counts(index, &memory[threadid(), 0])
        count_row(index, &leaves[row, 0], &counter)
        sizes[row] = write_entries(
            index, &counter, &fractions[0], &columns[row, 0], &values[row, 0]
        )
        clear_counts(&counter)
    return sizes.base


def pack_entries(
    const int32_t[:, ::1] row_columns,
    const double[:, ::1] row_values,
    const int64_t[::1] starts,
    int32_t[::1] columns,
    double[::1] values,
    int n_threads,
):
    """Copy the output of `list_entries` into CSR arrays, which need one element of padding."""
    cdef Py_ssize_t row, size
    for row in prange(starts.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="static"):
        size = starts[row + 1] - starts[row]
        memcpy(&columns[starts[row]], &row_columns[row, 0], size * sizeof(int32_t))
        memcpy(&values[starts[row]], &row_values[row, 0], size * sizeof(double))


cdef inline void replace_heap_min(uint64_t* heap, Py_ssize_t size, uint64_t key) noexcept nogil:
    cdef Py_ssize_t position = 0, child = 1
    while child < size:
        child += child + 1 < size and heap[child + 1] < heap[child]
        if key <= heap[child]:
            break
        heap[position] = heap[child]
        position, child = child, 2 * child + 1
    heap[position] = key


cdef inline void select_nearest(
    CooccurrenceIndex index, const CooccurrenceCounts* counter, uint64_t* heap, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t i, member, group, sample = 0
    cdef uint64_t key
    for i in range(counter.n_nonzero):
        group = counter.groups[i]
        for member in range(index.group_starts[group], index.group_starts[group + 1]):
            key = (<uint64_t>counter.counts[group] << 32) | (UINT32_MAX - index.samples[member])
            if key < heap[0]:
                break
            replace_heap_min(heap, k, key)
    while heap[0] == 0:  # fewer than k neighbours: add the first samples with a count of 0
        if counter.counts[index.sample_groups[sample]] == 0:
            replace_heap_min(heap, k, UINT32_MAX - sample)
        sample += 1


def find_nearest(
    CooccurrenceIndex index, const int32_t[:, ::1] leaves, uint64_t[:, ::1] keys, int n_threads
):
    """Fill zeroed `keys` (rows, k) with count << 32 | ~sample for the k nearest, in no order."""
    cdef int32_t[:, ::1] memory = allocate_counts(index, n_threads)
    cdef Py_ssize_t row
    cdef CooccurrenceCounts counter
    for row in prange(leaves.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        counter = init_counts(index, &memory[threadid(), 0])
        count_row(index, &leaves[row, 0], &counter)
        select_nearest(index, &counter, &keys[row, 0], keys.shape[1])
        clear_counts(&counter)


cdef simd_void count_common_bits(
    const uint64_t* first, const uint64_t* second, Py_ssize_t n_words, Py_ssize_t* count
) noexcept nogil:
    cdef Py_ssize_t word
    count[0] = 0
    for word in range(n_words):
        count[0] += count_ones(first[word] & second[word])


def rescale_out_of_bag(
    const uint64_t[:, ::1] row_bits,
    const uint64_t[:, ::1] column_bits,
    const int64_t[::1] row_starts,
    const int32_t[::1] columns,
    double[::1] values,
    Py_ssize_t n_trees,
    int n_threads,
):
    """Convert fractions of all trees to fractions of the trees with both samples out of bag."""
    cdef Py_ssize_t row, position, n_common
    for row in prange(row_bits.shape[0], nogil=True, num_threads=n_threads):
        for position in range(row_starts[row], row_starts[row + 1]):
            n_common = 0
            count_common_bits(
                &row_bits[row, 0], &column_bits[columns[position], 0], row_bits.shape[1], &n_common
            )
            values[position] = <double><Py_ssize_t>(values[position] * n_trees + 0.5) / n_common
