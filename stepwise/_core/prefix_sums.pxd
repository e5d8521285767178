# Split search in a node with a single non-constant column, such as age among a few binary columns.
#
# Its rows are sorted once and their statistics accumulated. Every descendant is then a range of
# these prefix sums, and needs no sorting, histogram or partitioning.

from libc.stdint cimport int32_t, uint64_t

from .common cimport LANE_INDICES, LANES, ZEROS, count_trailing_zeros, get_lane, int32x4, ints
from .split cimport NodeRows, score_cuts, select_best

cdef struct PrefixSums:
    int32_t* keys  # distinct, ascending
    int32_t* cumulative[3]  # exclusive sums by key: patients, and the draws of two classes
    # Buffers indexed by key, all zero between uses.
    int32x4* key_stats
    uint64_t* key_bitset  # one bit per key


cdef inline int32_t build_prefix_sums(
    const NodeRows* node, const int32_t* keys, int32_t low, int32_t high, const PrefixSums* prefix
) noexcept nogil:
    """Fill `prefix` from the `row_stats` of a two-class node. Return the number of keys."""
    cdef Py_ssize_t i, k, key, size = 0
    cdef uint64_t bits
    cdef int32x4 total = node.row_stats[node.size], zero = total
    for i in range(node.size):
        key = keys[i]
        prefix.key_stats[key] += node.row_stats[i]
        prefix.key_bitset[key >> 6] |= 1ULL << (key & 63)
    for i in range(low >> 6, (high >> 6) + 1):
        bits, prefix.key_bitset[i] = prefix.key_bitset[i], 0
        while bits:
            prefix.keys[size] = key = 64 * i + count_trailing_zeros(bits)
            total += prefix.key_stats[key]
            prefix.key_stats[key] = zero
            bits &= bits - 1
            size += 1
            for k in range(3):
                prefix.cumulative[k][size] = get_lane(total, k)
    return size


cdef inline int32_t sum_range(
    const PrefixSums* prefix, Py_ssize_t statistic, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    return prefix.cumulative[statistic][stop] - prefix.cumulative[statistic][start]


cdef inline void set_range_totals(
    const PrefixSums* prefix, int32_t start, int32_t stop, NodeRows* node
) noexcept nogil:
    """Set the totals of `node`. It keeps both classes, even if one has a total of 0."""
    cdef Py_ssize_t k
    node.n_patients = sum_range(prefix, 0, start, stop)
    for k in range(2):
        node.class_totals[k] = node.class_weights[k] * sum_range(prefix, 1 + k, start, stop)
    node.weight = node.class_totals[0] + node.class_totals[1]


cdef inline int32_t find_range_cut(
    const NodeRows* node, const PrefixSums* prefix, int32_t start, int32_t stop, int32_t* score
) noexcept nogil:
    """The start index of the right side of the best cut, or -1 if no cut exceeds `score`."""
    cdef ints left_stats[3]
    cdef ints scores, is_better, best = ZEROS, indices = ZEROS
    cdef int32_t index = start + 1
    cdef Py_ssize_t k
    while index < stop:
        for k in range(3):
            left_stats[k] = (
                (<const ints*>(prefix.cumulative[k] + index))[0] - prefix.cumulative[k][start]
            )
        score_cuts(node, 2, left_stats, &scores)
        scores &= (LANE_INDICES + (index - stop)) >> 31
        is_better = (best - scores) >> 31
        best ^= (best ^ scores) & is_better
        indices ^= (indices ^ index) & is_better
        index += LANES
    indices += LANE_INDICES
    return select_best(&best, &indices, score)
