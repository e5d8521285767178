"""A forest's distinct split predicates, and the rows of a tile that satisfy each.

A column with few thresholds is compared with each. With many, each value is ranked among them, and
the rank is split into two digits. The sets of rows that reach each value of a digit then determine
all n predicates, from only about 2 * sqrt(n) sets.
"""

cimport cython
from libc.stdint cimport INT32_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .common cimport (
    LANES,
    Node,
    align_address,
    bit_length,
    count_trailing_zeros,
    noinline_void,
    simd_void,
)
from .table cimport TableView, encode_level, read_column

import numpy as np

cdef enum:
    MAX_DIRECT_THRESHOLDS = 16 * LANES  # per column; above this, ranking is faster
    BYTE_ROWS = 8 * SET_WORDS  # rows that fill a byte of each word of a set
    N_INTERLEAVED = 8  # searches whose steps are interleaved

cdef enum PredicateKind:
    IS_ABOVE
    IS_MISSING
    IS_IN_SET


cdef inline uint32_t float_to_key(float value) noexcept nogil:
    """An order-preserving integer key, with NaN first."""
    cdef uint32_t bits
    value += 0  # -0 becomes 0
    memcpy(&bits, &value, sizeof(float))
    return (bits ^ (-(bits >> 31) | <uint32_t>INT32_MIN)) * (value == value)


cdef inline float key_to_float(uint32_t key) noexcept nogil:
    cdef float value
    key ^= (key >> 31) - 1 | <uint32_t>INT32_MIN
    memcpy(&value, &key, sizeof(float))
    return value


@cython.final
@cython.auto_pickle(False)
cdef class SplitPredicates:
    def __init__(
        self,
        const int32_t[:, ::1] nodes,
        const int32_t[::1] roots,
        const int32_t[::1] leaf_ids,
        const uint32_t[::1] bitsets,
        const int32_t[::1] n_levels,
    ):
        """Convert a forest for `traverse_bitsets`. All `n_levels` must be below 32."""
        cdef const Node* node_array = <const Node*>&nodes[0, 0]
        cdef int32_t[::1] internal = np.empty(nodes.shape[0] + 1, np.int32)
        cdef Py_ssize_t index, tree, column, first = 0, n_splits = 0
        self.n_columns, self.split_offsets = n_levels.shape[0], np.zeros(len(roots) + 1, np.int64)
        for tree in range(roots.shape[0]):
            for index in range(
                roots[tree], roots[tree + 1] if tree + 1 < len(roots) else len(nodes)
            ):
                internal[n_splits] = index
                n_splits += node_array[index].child != index
            self.split_offsets[tree + 1] = n_splits
            self.max_slots = max(self.max_slots, n_splits - self.split_offsets[tree] + 2)
        cdef uint32_t[::1] splits = np.empty(4 * n_splits + 1, np.uint32)
        cdef int64_t[::1] columns = np.zeros(
            self.n_columns * sizeof(ColumnPredicates) // 8, np.int64
        )
        self.splits, self.columns = <SplitNode*>&splits[0], <ColumnPredicates*>&columns[0]
        self.memory = splits, columns
        self.operands = np.empty(2 * n_splits + 1, np.uint32)
        self.leaf_ids = np.zeros(n_splits + 2 * len(roots), np.int32)
        assign_slots(self, node_array, roots, leaf_ids, &internal[0])

        cdef int64_t[::1] ends = np.zeros(self.n_columns + 1, np.int64)
        cdef uint64_t[::1] keys = sort_predicates(
            self, node_array, bitsets, n_levels, internal[:n_splits], ends
        )
        self.n_row_sets = 1
        for column in range(self.n_columns):
            self.columns[column].first_operand = 2 * first
            self.columns[column].n_levels = n_levels[column]
            list_predicates(self, self.columns + column, &keys[first], ends[column] - first)
            first = ends[column]


cdef object sort_predicates(
    SplitPredicates self, const Node* nodes, const uint32_t[::1] bitsets,
    const int32_t[::1] n_levels, int32_t[::1] internal, int64_t[::1] ends,
):
    """The keys predicate << 32 | split, sorted within each column. Overwrites `internal`."""
    cdef uint64_t[::1] keys = np.empty(len(internal), np.uint64)
    cdef uint64_t[::1] by_column = np.empty(len(internal) + 1, np.uint64)
    cdef Py_ssize_t i, column
    cdef Node node
    cdef uint64_t predicate
    for i in range(internal.shape[0]):
        node = nodes[internal[i]]
        predicate = (
            bitsets[node.bitset_start] if n_levels[node.column] else float_to_key(node.threshold)
        )
        keys[i], internal[i] = predicate << 32 | i, node.column
        self.splits[i].missing = bitsets[node.bitset_start] & 1
        ends[node.column + 1] += 1
    keys.base.sort()
    np.cumsum(ends.base, out=ends.base)
    for i in range(keys.shape[0]):
        column = internal[<uint32_t>keys[i]]
        by_column[ends[column]] = keys[i]
        ends[column] += 1
    return by_column


cdef void assign_slots(
    SplitPredicates self, const Node* nodes, const int32_t[::1] roots, const int32_t[::1] leaf_ids,
    const int32_t* internal,
):
    """Children follow their parent, so the last node assigned to a slot is a leaf."""
    cdef int32_t[::1] slots = np.zeros(leaf_ids.shape[0], np.int32)
    cdef Py_ssize_t tree, split, child, left_slot, right_slot
    cdef int32_t* ids
    for tree in range(roots.shape[0]):
        ids = &self.leaf_ids[self.split_offsets[tree] + 2 * tree]
        slots[roots[tree]], ids[1] = 1, leaf_ids[roots[tree]]
        for split in range(self.split_offsets[tree], self.split_offsets[tree + 1]):
            child, left_slot = nodes[internal[split]].child, slots[internal[split]]
            right_slot = split - self.split_offsets[tree] + 2
            self.splits[split].slot = left_slot
            slots[child], slots[child + 1] = left_slot, right_slot
            ids[left_slot], ids[right_slot] = leaf_ids[child], leaf_ids[child + 1]


cdef inline Py_ssize_t count_high_sets(ColumnPredicates column) noexcept nogil:
    """The number of row sets for a rank's high digit: one per value, and one empty set."""
    return (column.n_predicates >> column.low_bits) + 2


cdef inline Py_ssize_t count_low_sets(ColumnPredicates column) noexcept nogil:
    return (1 << column.low_bits) + 1


cdef void list_predicates(
    SplitPredicates self, ColumnPredicates* column, const uint64_t* keys, Py_ssize_t size
) noexcept:
    """Store a column's distinct predicates from sorted `keys`, and link its splits to row sets."""
    cdef uint32_t* operands = &self.operands[column.first_operand]
    cdef Py_ssize_t i, index, rank = -1, first = self.n_row_sets + 1
    cdef SplitNode* split
    for i in range(size):
        column.n_predicates += i == 0 or keys[i] >> 32 != keys[i - 1] >> 32
    cdef Py_ssize_t depth = bit_length(column.n_predicates)
    column.first_row_set = self.n_row_sets
    if column.n_predicates > MAX_DIRECT_THRESHOLDS and not column.n_levels:
        column.low_bits = depth // 2
        self.n_row_sets = first + count_high_sets(column[0]) + count_low_sets(column[0])
        memset(operands, 0xFF, sizeof(uint32_t) << depth)
    elif size:
        self.n_row_sets = first + column.n_predicates
    for i in range(size):
        index = rank = rank + (i == 0 or keys[i] >> 32 != keys[i - 1] >> 32)
        split = self.splits + <uint32_t>keys[i]
        split.high, split.low, split.missing = first + rank, 0, split.missing * column.first_row_set
        if column.low_bits:
            index = (rank + 1 + (1 << depth)) >> (count_trailing_zeros(rank + 1) + 1)
            split.high = first + (rank >> column.low_bits) + 1
            split.low = first + count_high_sets(column[0]) + (rank & (1 << column.low_bits) - 1) + 1
        operands[index] = keys[i] >> 32


cdef inline RowSet evaluate_predicate(
    const float* values, Py_ssize_t n_rows, PredicateKind kind, float operand, uint32_t levels
) noexcept nogil:
    """The rows that satisfy the predicate. `operand` is the threshold, or the number of levels."""
    cdef RowSet rows
    cdef Py_ssize_t block, word, bit
    cdef uint32_t byte
    cdef float value
    memset(&rows, 0, sizeof(RowSet))
    for block in range((n_rows - 1) // BYTE_ROWS, -1, -1):
        for word in range(SET_WORDS):
            byte = 0
            for bit in range(8):
                value = values[block * BYTE_ROWS + bit * SET_WORDS + word]
                if kind == IS_IN_SET:
                    byte |= (levels >> encode_level(value, operand) & 1) << bit
                elif value > operand if kind == IS_ABOVE else value != value:
                    byte |= 1U << bit
            rows.words[word] = rows.words[word] << 8 | byte
    return rows


cdef inline void accumulate_suffixes(RowSet* sets, Py_ssize_t n_sets) noexcept nogil:
    cdef Py_ssize_t i, word
    for i in range(n_sets - 2, -1, -1):
        for word in range(SET_WORDS):
            sets[i].words[word] |= sets[i + 1].words[word]


cdef noinline_void rank_keys(
    const uint32_t* thresholds, int depth, uint32_t* keys, Py_ssize_t n_rows
) noexcept nogil:
    """Replace each key by the number of thresholds below it."""
    cdef size_t indices[N_INTERLEAVED]
    cdef Py_ssize_t _, lane
    cdef const uint32_t* stop = keys + n_rows
    while keys < stop:
        for lane in range(N_INTERLEAVED):
            indices[lane] = 1
        for _ in range(depth):
            for lane in range(N_INTERLEAVED):
                indices[lane] += indices[lane] + (keys[lane] > thresholds[indices[lane]])
        for lane in range(N_INTERLEAVED):
            keys[lane] = indices[lane] - (1 << depth)
        keys += N_INTERLEAVED


cdef inline void fill_digit_sets(
    ColumnPredicates column, const uint32_t* thresholds, const float* values, Py_ssize_t n_rows,
    RowSet* high_sets,
) noexcept nogil:
    """For each value of each digit, the set of rows whose rank has at least that digit."""
    cdef RowSet* low_sets = high_sets + count_high_sets(column)
    cdef uint32_t ranks[TILE_HEIGHT]
    cdef uint32_t rank, low_mask = (1 << column.low_bits) - 1
    cdef Py_ssize_t row, bit, word, n_bits = (n_rows + SET_WORDS - 1) // SET_WORDS
    for row in range(n_bits * SET_WORDS):
        ranks[row] = float_to_key(values[row])
    rank_keys(thresholds, bit_length(column.n_predicates), ranks, n_bits * SET_WORDS)
    memset(high_sets, 0, (count_high_sets(column) + count_low_sets(column)) * sizeof(RowSet))
    for bit in range(n_bits):
        for word in range(SET_WORDS):
            rank = ranks[bit * SET_WORDS + word]
            high_sets[rank >> column.low_bits].words[word] |= 1U << bit
            low_sets[rank & low_mask].words[word] |= 1U << bit
    accumulate_suffixes(high_sets, count_high_sets(column))
    accumulate_suffixes(low_sets, count_low_sets(column))


cdef simd_void evaluate_column(
    ColumnPredicates column, const uint32_t* operands, const float* values, Py_ssize_t n_rows,
    RowSet* row_sets,
) noexcept nogil:
    cdef Py_ssize_t i
    row_sets[0] = evaluate_predicate(values, n_rows, IS_MISSING, 0, 0)
    if column.low_bits:
        fill_digit_sets(column, operands, values, n_rows, row_sets + 1)
    elif column.n_levels:
        for i in range(column.n_predicates):
            row_sets[1 + i] = evaluate_predicate(
                values, n_rows, IS_IN_SET, column.n_levels, operands[i]
            )
    else:
        for i in range(column.n_predicates):
            row_sets[1 + i] = evaluate_predicate(
                values, n_rows, IS_ABOVE, key_to_float(operands[i]), 0
            )


cdef void evaluate_tile(
    SplitPredicates predicates, TableView table, Py_ssize_t n_rows, RowSet* row_sets
) noexcept nogil:
    """Fill `row_sets` for the first `n_rows` of `table`. The remaining bits are undefined."""
    cdef float memory[TILE_HEIGHT + SET_WORDS]
    cdef float* values = <float*>align_address(memory)
    cdef ColumnPredicates column
    cdef Py_ssize_t index
    memset(values, 0, TILE_HEIGHT * sizeof(float))
    memset(row_sets, 0, sizeof(RowSet))
    for index in range(predicates.n_columns):
        column = predicates.columns[index]
        if column.n_predicates:
            read_column(table, index, n_rows, values)
            evaluate_column(
                column, &predicates.operands[column.first_operand], values, n_rows,
                row_sets + column.first_row_set,
            )
