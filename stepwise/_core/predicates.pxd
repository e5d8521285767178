from libc.stdint cimport int32_t, int64_t, uint32_t

from .table cimport TableView

cdef enum:
    SET_WORDS = 16  # in a set of rows: a cache line
    TILE_HEIGHT = 32 * SET_WORDS  # rows in a tile

# Row r of a tile is bit r // SET_WORDS of word r % SET_WORDS, so a vector comparison sets one bit
# in each word.
cdef struct RowSet:
    uint32_t words[SET_WORDS]

# An internal node. Its rows are in `slot`, and those that go left stay there. Split k of a tree
# moves the others to slot k + 2: slot 1 is the root's, and slot 0 means no leaf. Given a tile's row
# sets R, the rows that go right are R[high] | R[high - 1] & R[low] | R[missing]. R[0] is empty.
cdef struct SplitNode:
    uint32_t slot, high, low, missing

# A column's first row set holds its missing values.
cdef struct ColumnPredicates:
    Py_ssize_t first_operand, n_predicates, first_row_set
    int32_t n_levels
    int32_t low_bits  # of a value's rank among the thresholds; 0 if each is compared directly


cdef class SplitPredicates:
    cdef Py_ssize_t n_columns, n_row_sets, max_slots
    cdef int64_t[::1] split_offsets  # (trees + 1); a tree's slots start 2 * tree later
    cdef int32_t[::1] leaf_ids  # (slots)
    # By column, the level sets or threshold keys. Thresholds for ranking form an implicit search
    # tree, in which index p has the children 2 p and 2 p + 1.
    cdef uint32_t[::1] operands
    cdef SplitNode* splits
    cdef ColumnPredicates* columns
    cdef object memory  # owns the buffers of `splits` and `columns`


cdef void evaluate_tile(
    SplitPredicates predicates, TableView table, Py_ssize_t n_rows, RowSet* row_sets
) noexcept nogil
