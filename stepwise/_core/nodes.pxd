# Writes splits and leaves into the tree.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from .common cimport (
    LANE_INDICES,
    LANES,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    ZEROS,
    Node,
    count_vectors,
    ints,
    reduce_min,
    sum_lanes,
    update_min,
)
from .search cimport Split, get_column_bit
from .split cimport MAX_KEY
from .state cimport Scratch, Task, TrainingData, Tree

cdef struct SplitSummary:
    int32_t n_left
    uint64_t left_constant, right_constant  # the column's bit, if it is constant on that side


cdef inline float get_midpoint(
    const TrainingData* data, Py_ssize_t column, int32_t low_rank, int32_t high_rank
) noexcept nogil:
    cdef const float* values = data.values + column * data.n_rows
    cdef float lower = values[low_rank - 1], upper = values[high_rank - 1]
    cdef float midpoint = lower / 2 + upper / 2
    return midpoint if lower <= midpoint < upper else lower  # adjacent floats have none


cdef inline SplitSummary write_split(
    const TrainingData* data, Tree* tree, Scratch* scratch, const int32_t* rows, Split split,
    Node* node,
) noexcept nogil:
    """Convert a cut on keys to a predicate on values. Unseen values go to the larger child."""
    cdef Py_ssize_t i, column = split.ordering.column
    cdef const int32_t* ranks = data.ranks + column * data.n_rows
    cdef const int32_t* keys = scratch.keys
    cdef int32_t size = scratch.node.size, code, key = split.cut.key
    cdef int32_t missing_last = split.ordering.variant
    cdef ints vector, is_valid, left, right, other, surpluses = ZEROS, n_left = ZEROS
    cdef ints left_maxima = ZEROS, right_minima = ZEROS + <int32_t>MAX_KEY, minima = right_minima
    cdef ints maxima = ZEROS
    for i in range(count_vectors(size)):
        vector = (<const ints*>keys)[i]
        is_valid = (LANE_INDICES + <int32_t>(i * LANES - size)) >> 31
        right = (key - vector) >> 31 & is_valid
        left = is_valid ^ right
        other = (<const ints*>scratch.node.draws)[i]
        surpluses, n_left = surpluses + (other & right) - (other & left), n_left - left
        other = -vector & left
        update_min(&left_maxima, &other)
        other = vector | (~right & <int32_t>MAX_KEY)
        update_min(&right_minima, &other)
        other = vector | (~is_valid & <int32_t>MAX_KEY)
        update_min(&minima, &other)
        other = -vector & is_valid
        update_min(&maxima, &other)
    cdef int32_t right_surplus = sum_lanes(&surpluses), left_max = -reduce_min(&left_maxima)
    cdef int32_t right_min = reduce_min(&right_minima)
    cdef int32_t low = reduce_min(&minima), high = -reduce_min(&maxima)
    cdef SplitSummary summary = SplitSummary(sum_lanes(&n_left), 0, 0)
    node.column, node.threshold = column, INFINITY

    cdef uint32_t* bitset = tree.bitsets + tree.n_words
    cdef uint64_t codes[2]
    cdef uint64_t code_bits, goes_right
    cdef Py_ssize_t n_words = data.n_levels[column] // 32 + 1
    if data.n_levels[column]:
        node.bitset_start = -1 - tree.n_words
        tree.n_words += n_words
        # The OR of each side's codes and of their complements: disjoint if there is only one code.
        codes[0] = codes[1] = 0
        for i in range(size):
            code = ranks[rows[i]]
            code_bits, goes_right = <uint64_t>code << 32 | <uint32_t>~code, keys[i] > key
            codes[0] |= code_bits & (goes_right - 1)
            codes[1] |= code_bits & -goes_right
        summary.left_constant = get_column_bit(column) * (codes[0] >> 32 & codes[0] == 0)
        summary.right_constant = get_column_bit(column) * (codes[1] >> 32 & codes[1] == 0)
        if tree.n_words <= tree.max_words:
            memset(bitset, 0xFF if right_surplus > 0 else 0, n_words * sizeof(uint32_t))
            for i in range(size):
                code = ranks[rows[i]]
                if (keys[i] > key) != (right_surplus > 0):
                    bitset[code >> 5] &= ~(1U << (code & 31))
                    bitset[code >> 5] |= <uint32_t>(keys[i] > key) << (code & 31)
        return summary

    cdef bint missing_right = missing_last | ((low != 0) & (right_surplus > 0))
    node.bitset_start = MISSING_GOES_RIGHT if missing_right else MISSING_GOES_LEFT
    if left_max == 0:
        node.threshold = -INFINITY
    elif not (missing_last and right_min == high):
        node.threshold = get_midpoint(data, column, left_max, right_min)
    summary.left_constant = get_column_bit(column) * (left_max == low)
    summary.right_constant = get_column_bit(column) * (right_min == high)
    return summary


cdef inline void write_leaf(
    const TrainingData* data, Tree* tree, const Scratch* scratch, int32_t node
) noexcept nogil:
    cdef float* fractions = <float*>tree.leaf_values + tree.n_leaves * data.n_classes
    cdef Py_ssize_t k
    if data.targets:
        (<double*>tree.leaf_values)[tree.n_leaves] = scratch.total.target / scratch.total.weight
    else:
        memset(fractions, 0, data.n_classes * sizeof(float))
        for k in range(scratch.node.n_classes):
            if data.weights:
                fractions[scratch.classes[k]] = scratch.exact_totals[k] / scratch.total.weight
            else:
                fractions[scratch.classes[k]] = scratch.node.class_totals[k] / scratch.node.weight
    tree.nodes[node] = Node(tree.n_leaves, INFINITY, node, MISSING_GOES_LEFT)
    tree.decreases[node] = 0
    tree.n_leaves += 1


cdef inline void add_children(
    Tree* tree, const Scratch* scratch, Task task, int32_t score_bits, int32_t middle,
    Task* children,
) noexcept nogil:
    """Allocate the node's children, and push their tasks with the left child on top."""
    cdef float score, purity = 0
    cdef Py_ssize_t k
    memcpy(&score, &score_bits, sizeof(float))
    for k in range(scratch.node.n_classes):
        purity += scratch.node.class_totals[k] * scratch.node.class_totals[k] / scratch.node.weight
    tree.decreases[task.node] = max(score - purity, 0) * scratch.weight_scale
    tree.nodes[task.node].child = tree.n_nodes
    children[0] = Task(tree.n_nodes + 1, middle, task.stop, task.depth + 1, task.constant_mask)
    children[1] = Task(tree.n_nodes, task.start, middle, task.depth + 1, task.constant_mask)
    tree.n_nodes += 2
