from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from .common cimport LANES, ints

cdef enum:
    BLOCK_SIZE = 32 * LANES  # groups in one vector of bits
    COPY_WIDTH = 16  # members per copy, regardless of the list's length
    BITS_PER_MEMBER = 170  # bitmap bits that cost as much to add as one list member
    UNCACHED_BITS_PER_MEMBER = 40  # the same, when the bitmaps are too large for the cache
    MAX_CACHED_GROUPS = 8000


# A member list ends at the next leaf's `start`. Each tree's leaves are followed by an empty leaf
# for unknown IDs, and a sentinel.
cdef struct Leaf:
    uint32_t start  # of its groups, in `members`
    uint32_t bitmap  # index of the same groups as a bitmap; 0 for a small leaf


# The reference samples, with identical rows of leaves merged into groups.
cdef class CooccurrenceIndex:
    cdef readonly Py_ssize_t n_samples, n_groups, n_trees
    cdef readonly double query_cost, list_query_cost  # estimated ns; the latter without bitmaps
    cdef readonly bint is_dense  # if so, it has `ids` instead of lists and bitmaps
    cdef Py_ssize_t n_blocks  # in a bitmap
    cdef const int32_t[::1] sample_groups  # (samples)
    cdef const int32_t[::1] group_starts  # (groups + 1) into `samples`
    cdef const int32_t[::1] samples  # by group
    cdef uint8_t[:, :, ::1] ids  # see compare.pxd
    cdef uint8_t[::1] compact_ids  # (leaves), or None if the original IDs fit in a byte
    cdef const int64_t[::1] leaf_offsets  # (trees + 1) into `leaves`
    cdef int32_t[::1] leaf_sizes  # in samples
    cdef int32_t[::1] members  # groups, by leaf
    cdef Leaf* leaves
    cdef ints* bitmaps  # (bitmaps, n_blocks); the first is empty
    cdef object memory  # owns the buffers of `leaves` and `bitmaps`


cdef inline Py_ssize_t get_max_list_size(CooccurrenceIndex index) noexcept nogil:
    cdef bint is_cached = index.n_groups <= MAX_CACHED_GROUPS
    return 1 + index.n_groups // (BITS_PER_MEMBER if is_cached else UNCACHED_BITS_PER_MEMBER)


cdef inline Py_ssize_t find_leaf(const int64_t* leaf_offset, uint32_t leaf_id) noexcept nogil:
    """The leaf's index in `index.leaves`, given its tree's entry in `index.leaf_offsets`."""
    return min(leaf_offset[0] + leaf_id, leaf_offset[1] - 2)


cdef inline const int32_t* get_compact_ids(
    CooccurrenceIndex index, const int32_t* ids, int32_t* buffer
) noexcept nogil:
    cdef const int64_t* leaf_offsets = &index.leaf_offsets[0]
    cdef Py_ssize_t tree
    if index.compact_ids is None:
        return ids
    cdef const uint8_t* compact_ids = &index.compact_ids[0]
    for tree in range(index.n_trees):
        buffer[tree] = compact_ids[find_leaf(leaf_offsets + tree, ids[tree])]
    return buffer
