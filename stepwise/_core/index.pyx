"""An inverted index from leaves to reference samples.

Every leaf lists its members, so a query's cost is proportional to its neighbour count. A large leaf
also has a bitmap. A small reference set has neither, and stores its leaf IDs as bytes.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from .common cimport CACHE_LINE, LANES, align_address, ints, mix_bits, simd_void
from .compare cimport COMPARE_WIDTH, NO_ID, UNKNOWN_ID, narrow_ids

import numpy as np

cdef enum:
    TREE_BLOCK = 16  # a cache line of leaf IDs
    MAX_DENSE_GROUPS = 80 * LANES  # above this, lists and bitmaps are faster


cdef simd_void hash_row(
    const int32_t* ids, const uint64_t* salts, Py_ssize_t n_trees, uint64_t* result
) noexcept nogil:
    cdef Py_ssize_t tree
    cdef uint64_t total = 0
    for tree in range(n_trees):
        total += salts[tree] * <uint32_t>ids[tree]
    result[0] = total


def hash_leaves(const int32_t[:, ::1] leaves):
    """A 64-bit hash of each row. A weighted sum is fast, and sufficient for small integers."""
    cdef uint64_t[::1] hashes = np.empty(leaves.shape[0], np.uint64)
    cdef uint64_t[::1] salts = np.empty(leaves.shape[1], np.uint64)
    cdef Py_ssize_t row, tree
    for tree in range(leaves.shape[1]):
        salts[tree] = mix_bits(tree + 1)
    with nogil:
        for row in range(leaves.shape[0]):
            hash_row(&leaves[row, 0], &salts[0], leaves.shape[1], &hashes[row])
    return hashes.base


@cython.final
@cython.auto_pickle(False)
cdef class CooccurrenceIndex:
    def __init__(
        self,
        const int32_t[:, ::1] leaves,
        const int64_t[::1] n_leaves,
        const int32_t[::1] sample_groups,
        const int32_t[::1] group_starts,
        const int32_t[::1] samples,
        bint allow_dense,
        int n_threads,
    ):
        """Index `leaves` (samples, trees), whose IDs in each tree are below its `n_leaves`."""
        self.n_samples, self.n_trees = leaves.shape[0], leaves.shape[1]
        self.n_groups = group_starts.shape[0] - 1
        self.n_blocks = (self.n_groups + BLOCK_SIZE - 1) // BLOCK_SIZE
        self.sample_groups, self.group_starts, self.samples = sample_groups, group_starts, samples
        self.leaf_offsets = np.concatenate([[0], np.cumsum(np.add(n_leaves, 2))])
        self.is_dense, self.compact_ids = allow_dense and self.n_groups <= MAX_DENSE_GROUPS, None
        if self.is_dense and np.max(n_leaves) > UNKNOWN_ID:
            self.is_dense = renumber_leaves(self, leaves)
        if self.is_dense:
            write_ids(self, leaves)
        else:
            write_lists(self, leaves, n_threads)


cdef bint renumber_leaves(CooccurrenceIndex index, const int32_t[:, ::1] leaves) except -1:
    """Renumber occupied leaves (scikit-learn's IDs have gaps). Return whether bytes suffice."""
    cdef uint8_t[::1] compact_ids = np.zeros(index.leaf_offsets[index.n_trees], np.uint8)
    cdef const int64_t* leaf_offsets = &index.leaf_offsets[0]
    cdef Py_ssize_t group, sample, tree, leaf, n_occupied, is_occupied
    for group in range(index.n_groups):
        sample = index.samples[index.group_starts[group]]
        for tree in range(leaves.shape[1]):
            leaf = leaves[sample, tree]
            compact_ids[find_leaf(leaf_offsets + tree, leaf)] = leaf >= 0
    for tree in range(index.n_trees):
        n_occupied = 0
        for leaf in range(leaf_offsets[tree], leaf_offsets[tree + 1]):
            is_occupied = compact_ids[leaf]
            compact_ids[leaf] = n_occupied if is_occupied else NO_ID
            n_occupied += is_occupied
        if n_occupied > UNKNOWN_ID:
            return False
    index.compact_ids = compact_ids
    return True


cdef void write_ids(CooccurrenceIndex index, const int32_t[:, ::1] leaves):
    cdef Py_ssize_t group, n_blocks = (index.n_groups + COMPARE_WIDTH - 1) // COMPARE_WIDTH
    cdef int32_t[::1] buffer = np.empty(index.n_trees, np.int32)
    cdef const int32_t* ids
    index.ids = np.full((n_blocks, index.n_trees, COMPARE_WIDTH), NO_ID, np.uint8)
    for group in range(index.n_groups):
        ids = get_compact_ids(
            index, &leaves[index.samples[index.group_starts[group]], 0], &buffer[0]
        )
        narrow_ids(ids, index.n_trees, group, &index.ids[0, 0, 0])
    index.query_cost = 0.6 * n_blocks * index.n_trees + index.n_groups


cdef void write_lists(CooccurrenceIndex index, const int32_t[:, ::1] leaves, int n_threads):
    cdef uint32_t[:, ::1] records = np.zeros((index.leaf_offsets[index.n_trees], 2), np.uint32)
    index.leaves = <Leaf*>&records[0, 0]
    index.leaf_sizes = np.zeros(records.shape[0], np.int32)
    index.members = np.empty(index.n_groups * index.n_trees + COPY_WIDTH, np.int32)

    cdef int32_t[:, :, ::1] columns = np.empty((n_threads, TREE_BLOCK, index.n_groups), np.int32)
    cdef int32_t[:, ::1] positions = np.empty((n_threads, index.n_groups), np.int32)
    cdef Py_ssize_t first, tree, group, sample
    cdef int64_t n_pairs = 0
    for first in prange(0, index.n_trees, TREE_BLOCK, nogil=True, num_threads=n_threads):
        for group in range(index.n_groups):
            sample = index.samples[index.group_starts[group]]
            for tree in range(min(TREE_BLOCK, index.n_trees - first)):
                columns[threadid(), tree, group] = leaves[sample, first + tree]
        for tree in range(min(TREE_BLOCK, index.n_trees - first)):
            n_pairs += list_members(
                index, first + tree, &columns[threadid(), tree, 0], &positions[threadid(), 0]
            )

    cdef Py_ssize_t size = assign_bitmaps(index) * index.n_blocks * LANES + CACHE_LINE
    cdef int32_t[::1] bits = np.zeros(size, np.int32)
    index.bitmaps = <ints*>align_address(&bits[0])
    index.memory = records, bits
    for tree in prange(index.n_trees, nogil=True, num_threads=n_threads):
        write_bitmaps(index, tree)
    index.list_query_cost = 0.4 * n_pairs / index.n_groups + 5 * index.n_trees
    index.query_cost = min(index.list_query_cost, (index.n_groups / 400 + 3) * index.n_trees)
    index.query_cost += min(index.list_query_cost, index.n_groups)


cdef int64_t list_members(
    CooccurrenceIndex index, Py_ssize_t tree, const int32_t* ids, int32_t* positions
) noexcept nogil:
    """List the groups in each leaf by a counting sort. Return how many pairs share a leaf."""
    cdef Leaf* leaves = index.leaves + index.leaf_offsets[tree]
    cdef int32_t* sizes = &index.leaf_sizes[index.leaf_offsets[tree]]
    cdef int32_t* members = &index.members[0]
    cdef const int32_t* group_starts = &index.group_starts[0]
    cdef Py_ssize_t group, leaf
    cdef uint32_t size, end = tree * index.n_groups
    cdef int64_t n_pairs = 0
    for group in range(index.n_groups):
        if ids[group] >= 0:
            positions[group] = leaves[ids[group]].start
            leaves[ids[group]].start = positions[group] + 1
            sizes[ids[group]] += group_starts[group + 1] - group_starts[group]
    for leaf in range(index.leaf_offsets[tree + 1] - index.leaf_offsets[tree]):
        size, leaves[leaf].start = leaves[leaf].start, end
        n_pairs += <int64_t>size * size
        end += size
    for group in range(index.n_groups):
        if ids[group] >= 0:
            members[leaves[ids[group]].start + positions[group]] = group
    return n_pairs


cdef Py_ssize_t assign_bitmaps(CooccurrenceIndex index) noexcept nogil:
    """Assign a bitmap index to each large leaf, and return the number of bitmaps."""
    cdef Py_ssize_t tree, leaf
    cdef uint32_t n_bitmaps = 1, is_large, max_list_size = get_max_list_size(index)
    for tree in range(index.n_trees):
        for leaf in range(index.leaf_offsets[tree], index.leaf_offsets[tree + 1] - 1):
            is_large = index.leaves[leaf + 1].start - index.leaves[leaf].start > max_list_size
            index.leaves[leaf].bitmap = n_bitmaps * is_large
            n_bitmaps += is_large
    return n_bitmaps


cdef void write_bitmaps(CooccurrenceIndex index, Py_ssize_t tree) noexcept nogil:
    cdef Py_ssize_t leaf, member
    cdef uint32_t group
    cdef uint32_t* words
    for leaf in range(index.leaf_offsets[tree], index.leaf_offsets[tree + 1] - 1):
        if index.leaves[leaf].bitmap:
            words = <uint32_t*>(index.bitmaps + index.leaves[leaf].bitmap * index.n_blocks)
            for member in range(index.leaves[leaf].start, index.leaves[leaf + 1].start):
                group = index.members[member]
                words[group // BLOCK_SIZE * LANES + group % LANES] |= 1U << (group // LANES % 32)
