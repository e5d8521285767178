from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memset

from .index cimport CooccurrenceIndex


# One thread's memory. `counts` is all zero between rows.
cdef struct CooccurrenceCounts:
    int32_t* counts  # (groups) trees in which the group shares the row's leaf
    int32_t* groups  # those with a nonzero count
    uint32_t* ranges  # (trees, 2) the row's leaves, as ranges of the index's `members`
    uint32_t* bitmaps  # (trees) or as bitmaps
    int32_t* members  # the contents of those ranges, concatenated
    Py_ssize_t n_nonzero


cdef object allocate_counts(CooccurrenceIndex index, int n_threads)
cdef CooccurrenceCounts init_counts(CooccurrenceIndex index, int32_t* memory) noexcept nogil
cdef void count_row(
    CooccurrenceIndex index, const int32_t* leaves, CooccurrenceCounts* counter
) noexcept nogil
cdef void compute_row_weights(
    CooccurrenceIndex index, const int32_t* leaves, Py_ssize_t n_excluded,
    CooccurrenceCounts* counter, double* weights,
) noexcept nogil


cdef inline void clear_counts(CooccurrenceCounts* counter) noexcept nogil:
    cdef Py_ssize_t i
    if 16 * counter.n_nonzero > counter.groups - counter.counts:
        memset(counter.counts, 0, (counter.groups - counter.counts) * sizeof(int32_t))
    else:
        for i in range(counter.n_nonzero):
            counter.counts[counter.groups[i]] = 0
