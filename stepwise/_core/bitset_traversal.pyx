"""Bitset traversal, one tile of rows at a time, for small trees and many rows.

Sets of rows are stored as bitsets. Once the forest's predicates are evaluated on a tile, a node
partitions all of its rows in a few instructions.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memset

from .common cimport LANES, ZEROS, align_address, ints, noinline_void, simd_void, transpose_bits
from .leaf_output cimport TILE_TREES, LeafOutput, OutputBuffers, get_tile_height
from .predicates cimport SET_WORDS, TILE_HEIGHT, RowSet, SplitNode, SplitPredicates, evaluate_tile
from .table cimport TableView, skip_rows, view_table

import numpy as np

cdef enum:
    SET_VECTORS = SET_WORDS // LANES  # vectors in a set
    SLOT_BITS = 15  # bits in a slot index

MAX_NODES = (1 << SLOT_BITS) - 1  # in any one tree
TILE_ROWS = TILE_HEIGHT
NODE_COST = 12.0 / LANES  # estimated nanoseconds per node and tile


cdef inline void partition_rows(
    const SplitNode* splits, Py_ssize_t n_splits, const RowSet* row_sets, RowSet* slots
) noexcept nogil:
    cdef Py_ssize_t k, word
    cdef const RowSet* high
    cdef const RowSet* low
    cdef const RowSet* missing
    cdef RowSet left, right
    memset(slots, 0, sizeof(RowSet))
    memset(slots + 1, 0xFF, sizeof(RowSet))
    for k in range(n_splits):
        high, low = row_sets + splits[k].high, row_sets + splits[k].low
        missing = row_sets + splits[k].missing
        left = slots[splits[k].slot]
        for word in range(SET_WORDS):
            right.words[word] = left.words[word] & (
                high.words[word] | high[-1].words[word] & low.words[word] | missing.words[word]
            )
            left.words[word] ^= right.words[word]
        slots[splits[k].slot], slots[k + 2] = left, right


cdef inline void find_slots(ints* slots, Py_ssize_t n_slots, ints* row_slots) noexcept nogil:
    """Find the slot of each row in one vector, three bits at a time, by merging eight slots."""
    cdef ints planes[16]
    cdef ints bits[3]
    cdef ints merged
    cdef Py_ssize_t group, i, bit, plane = 0
    for i in range(16):
        planes[i] = ZEROS
    while n_slots > 1:
        for i in range(7):
            slots[(n_slots + i) * SET_VECTORS] = ZEROS
        n_slots = (n_slots + 7) >> 3
        bits[0] = bits[1] = bits[2] = ZEROS
        for group in range(n_slots):
            merged = ZEROS
            for i in range(8):
                merged |= slots[(8 * group + i) * SET_VECTORS]
                for bit in range(3):
                    if i >> bit & 1:
                        bits[bit] |= slots[(8 * group + i) * SET_VECTORS]
            slots[group * SET_VECTORS] = merged
        for bit in range(3):
            planes[plane + bit] = bits[bit]
        plane += 3
    transpose_bits(planes, 16)
    for i in range(16):
        row_slots[i * SET_VECTORS] = planes[i] & 0xFFFF
        row_slots[(16 + i) * SET_VECTORS] = planes[i] >> 16


cdef simd_void traverse_tree(
    const SplitNode* splits, Py_ssize_t n_splits, const RowSet* row_sets, RowSet* slots,
    int32_t* row_slots,
) noexcept nogil:
    cdef Py_ssize_t vector
    partition_rows(splits, n_splits, row_sets, slots)
    for vector in range(SET_VECTORS):
        find_slots(<ints*>slots + vector, n_splits + 2, <ints*>row_slots + vector)


cdef object gather_slot_values(SplitPredicates predicates, OutputBuffers output):
    """The values that each slot adds to a row's sums."""
    cdef double[:, ::1] values = np.zeros((len(predicates.leaf_ids), max(2, output.n_outputs)))
    cdef Py_ssize_t tree, slot, leaf, k
    for tree in range(output.n_trees):
        for slot in range(get_slot_base(predicates, tree) + 1, get_slot_base(predicates, tree + 1)):
            leaf = output.leaf_offsets[tree] + predicates.leaf_ids[slot]
            if output.means:
                values[slot, 0], values[slot, 1] = output.means[leaf], 1
            else:
                for k in range(output.n_outputs):
                    values[slot, k] = output.fractions[leaf * output.n_outputs + k]
    return values


cdef inline Py_ssize_t get_slot_base(SplitPredicates predicates, Py_ssize_t tree) noexcept nogil:
    return predicates.split_offsets[tree] + 2 * tree


cdef simd_void mask_in_bag(
    const uint8_t* in_bag, Py_ssize_t stride, Py_ssize_t n_rows, int32_t* row_slots
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n_rows):
        row_slots[row] &= -(in_bag[row * stride] == 0)


cdef noinline_void add_values(
    const double* values, const int32_t* row_slots, Py_ssize_t n_rows, Py_ssize_t n_outputs,
    double* sums,
) noexcept nogil:
    cdef Py_ssize_t row, k
    cdef const double* pair
    if n_outputs <= 2:
        for row in range(n_rows):
            pair = values + 2 * <Py_ssize_t>row_slots[row]
            sums[0], sums[1] = sums[0] + pair[0], sums[1] + pair[1]
            sums += n_outputs + 1
        return
    for row in range(n_rows):
        for k in range(n_outputs):
            sums[k] += values[row_slots[row] * n_outputs + k]
        sums += n_outputs + 1


cdef void traverse_tile(
    SplitPredicates predicates, TableView table, OutputBuffers output, const double* values,
    Py_ssize_t first_row, Py_ssize_t n_rows, RowSet* row_sets,
) noexcept nogil:
    cdef int32_t memory[TILE_TREES * (TILE_HEIGHT + SET_WORDS) + SET_WORDS]
    cdef int32_t* row_slots = <int32_t*>align_address(memory)
    cdef const int32_t* ids[TILE_TREES]
    cdef int32_t* leaves
    cdef Py_ssize_t tree, first, row, i, n_buffered = 0
    evaluate_tile(predicates, skip_rows(table, first_row), n_rows, row_sets)
    for tree in range(output.n_trees):
        first = predicates.split_offsets[tree]
        traverse_tree(
            predicates.splits + first, predicates.split_offsets[tree + 1] - first, row_sets,
            row_sets + predicates.n_row_sets, row_slots + n_buffered * (TILE_HEIGHT + SET_WORDS),
        )
        if output.in_bag:
            mask_in_bag(
                output.in_bag + first_row * output.row_stride + tree * output.tree_stride,
                output.row_stride, n_rows, row_slots,
            )
        if output.sums:
            add_values(
                values + get_slot_base(predicates, tree) * max(2, output.n_outputs), row_slots,
                n_rows, output.n_outputs, output.sums + first_row * (output.n_outputs + 1),
            )
            continue
        ids[n_buffered] = &predicates.leaf_ids[get_slot_base(predicates, tree)]
        n_buffered += 1
        if n_buffered == TILE_TREES or tree + 1 == output.n_trees:
            for row in range(n_rows):
                leaves = output.leaves + (first_row + row) * output.n_trees + tree + 1 - n_buffered
                for i in range(n_buffered):
                    leaves[i] = ids[i][row_slots[i * (TILE_HEIGHT + SET_WORDS) + row]]
            n_buffered = 0


def traverse_bitsets(
    SplitPredicates predicates not None, values, LeafOutput leaf_output not None, int n_threads
):
    """Find each row's leaf in each tree, and write the result to `leaf_output`."""
    cdef OutputBuffers output = leaf_output.buffers
    cdef TableView table = view_table(values)
    cdef double[:, ::1] slot_values = (
        gather_slot_values(predicates, output) if output.sums else np.empty((1, 1))
    )
    cdef uint32_t[:, ::1] row_sets = np.empty(
        (n_threads, (predicates.n_row_sets + predicates.max_slots + 8) * SET_WORDS), np.uint32
    )
    cdef Py_ssize_t tile, height = get_tile_height(output.n_rows, TILE_HEIGHT, n_threads)
    for tile in prange(
        (output.n_rows + height - 1) // height, nogil=True, num_threads=n_threads, schedule="static"
    ):
        traverse_tile(
            predicates, table, output, &slot_values[0, 0], tile * height,
            min(height, output.n_rows - tile * height),
            <RowSet*>align_address(&row_sets[threadid(), 0]),
        )
