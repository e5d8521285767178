"""Breiman's trees, grown on rank-encoded columns.

Identical rows of one class are merged in the input, and rows are sorted by class. Partitioning
preserves that order. In regression all rows have one class. Weights and targets are summed in
double precision; each node quantizes them on its own scale, for the split search only.
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .bootstrap cimport draw_bootstrap
from .common cimport (
    CACHE_LINE,
    MISSING_GOES_LEFT,
    MISSING_GOES_RIGHT,
    Node,
    bit_length,
    count_ones,
    count_trailing_zeros,
    draw_index,
    noinline_void,
    simd_void,
)
from .keys cimport MEAN_BITS, KeyRange, load_keys
from .node_totals cimport compute_totals, quantize_residuals, quantize_weights, sum_weights
from .nodes cimport SplitSummary, add_children, get_midpoint, write_leaf, write_split
from .pivots cimport find_random_split
from .prefix_sums cimport PrefixSums, build_prefix_sums, find_range_cut, set_range_totals, sum_range
from .search cimport Split, draw_column, find_split
from .split cimport MAX_SORTED, N_BINS, NodeRows, get_network_size, write_network, write_row_stats
from .state cimport Scratch, Sums, Task, TrainingData, Tree, assign_buffers

import numpy as np

cdef uint8_t NETWORKS[1 << 17]
cdef Py_ssize_t NETWORK_STARTS[MAX_SORTED + 2]


cdef void write_networks() noexcept:
    cdef Py_ssize_t size, end = 0
    for size in range(MAX_SORTED + 1):
        if size == get_network_size(size):
            end += write_network(size, NETWORKS + end)
        NETWORK_STARTS[size + 1] = end


write_networks()


cdef noinline_void partition_rows(
    Scratch* scratch, Task task, int32_t key, int32_t n_left
) noexcept nogil:
    """Copy the node's rows to the other buffer, those with keys up to `key` first."""
    cdef Py_ssize_t source = task.start + (task.depth & 1) * scratch.buffer_stride
    cdef Py_ssize_t target = task.start + (~task.depth & 1) * scratch.buffer_stride
    cdef Py_ssize_t i, index, goes_left, n_left_seen = 0, size = scratch.node.size
    cdef Py_ssize_t stride = 2 * scratch.buffer_stride
    cdef const int32_t* source_rows = scratch.rows + source
    cdef int32_t* target_rows = scratch.rows + target
    cdef const int32_t* keys = scratch.keys
    for i in range(size):
        goes_left = keys[i] <= key
        index = n_left_seen + ((n_left + i - 2 * n_left_seen) & (goes_left - 1))
        target_rows[index], target_rows[stride + index], target_rows[2 * stride + index] = (
            source_rows[i], source_rows[stride + i], source_rows[2 * stride + i]
        )
        n_left_seen += goes_left


cdef inline bint can_split(
    const TrainingData* data, const Scratch* scratch, Task task
) noexcept nogil:
    return (scratch.node.n_patients >= 2 * data.min_leaf) & (task.depth < data.max_depth)


cdef inline bint grow_single_column(
    const TrainingData* data, Tree* tree, Scratch* scratch, const int32_t* rows, Task task,
    Task* tasks,
) noexcept nogil:
    """Grow the node's subtree from prefix sums, if applicable. Return whether it was grown."""
    cdef NodeRows* node = &scratch.node
    cdef const PrefixSums* prefix = &scratch.prefix
    if data.weights or data.random_splits or node.n_classes != 2 or data.n_columns > 64:
        return False
    if count_ones(task.constant_mask) != data.n_columns - 1:
        return False
    cdef int32_t column = count_trailing_zeros(~task.constant_mask), middle, score, right_surplus
    if data.n_levels[column]:
        return False
    cdef KeyRange key_range = load_keys(
        data.ranks + column * data.n_rows, rows, node.size, scratch.trial_keys
    )
    # Keys are enumerated by scanning a bitset, which is slow if their range is wide.
    if key_range.low == 0 or key_range.high - key_range.low >= N_BINS * node.size:
        return False
    write_row_stats(node)
    task.start, task.stop = 0, build_prefix_sums(
        node, scratch.trial_keys, key_range.low, key_range.high, prefix
    )
    tasks[0] = task
    cdef Py_ssize_t n_visited, n_tasks = 1
    cdef bint varies
    while n_tasks:
        n_tasks -= 1
        task, score = tasks[n_tasks], 0
        set_range_totals(prefix, task.start, task.stop, node)
        if can_split(data, scratch, task) & (
            min(sum_range(prefix, 1, task.start, task.stop),
                sum_range(prefix, 2, task.start, task.stop)) > 0
        ):
            middle = find_range_cut(node, prefix, task.start, task.stop, &score)
            n_visited = varies = 0  # advance the generator exactly as `find_split` does
            while (n_visited < data.n_columns) & ((n_visited < data.max_features) | (not varies)):
                varies |= (draw_column(data, tree, scratch, n_visited).column == column) & (
                    task.stop - task.start > 1
                )
                n_visited += 1
        if not score:
            write_leaf(data, tree, scratch, task.node)
            continue
        right_surplus = (
            sum_range(prefix, 1, middle, task.stop) - sum_range(prefix, 1, task.start, middle)
            + sum_range(prefix, 2, middle, task.stop) - sum_range(prefix, 2, task.start, middle)
        )
        tree.nodes[task.node] = Node(
            column, get_midpoint(data, column, prefix.keys[middle - 1], prefix.keys[middle]), 0,
            MISSING_GOES_RIGHT if right_surplus > 0 else MISSING_GOES_LEFT,
        )
        add_children(tree, scratch, task, score, middle, tasks + n_tasks)
        n_tasks += 2
    return True


cdef simd_void grow_tree(const TrainingData* data, Tree* result, uint8_t* memory) noexcept nogil:
    # Local copies, so that threads share no cache line.
    cdef Tree local_tree = result[0]
    cdef Scratch local_scratch
    assign_buffers(data, <size_t>memory, &local_scratch)
    local_scratch.networks, local_scratch.network_starts = NETWORKS, NETWORK_STARTS
    cdef Tree* tree = &local_tree
    cdef Scratch* scratch = &local_scratch
    cdef Py_ssize_t k, n_tasks = 1
    cdef SplitSummary summary
    cdef int32_t* rows
    cdef Task task
    cdef Split split
    memcpy(scratch.columns, data.column_order, data.n_columns * sizeof(int32_t))
    scratch.tasks[0] = Task(0, 0, draw_bootstrap(data, tree, scratch), 0, 0)
    while n_tasks:
        n_tasks -= 1
        task = scratch.tasks[n_tasks]
        rows = scratch.rows + task.start + (task.depth & 1) * scratch.buffer_stride
        compute_totals(data, scratch, task)
        split.cut.score = 0
        if data.weights:
            sum_weights(scratch, rows)
        if can_split(data, scratch, task) and (
            quantize_residuals(scratch) if data.targets else scratch.node.n_classes > 1
        ):
            if grow_single_column(data, tree, scratch, rows, task, scratch.tasks + n_tasks):
                continue
            if data.weights:
                quantize_weights(scratch)
            if data.random_splits:
                split = find_random_split(data, tree, scratch, rows, &task.constant_mask)
            else:
                split = find_split(data, tree, scratch, rows, &task.constant_mask)
        if split.cut.score == 0:
            write_leaf(data, tree, scratch, task.node)
            for k in range(scratch.node.size if data.weights else 0):
                scratch.sums[rows[k]] = Sums(0, 0)
            continue
        summary = write_split(data, tree, scratch, rows, split, tree.nodes + task.node)
        partition_rows(scratch, task, split.cut.key, summary.n_left)
        add_children(
            tree, scratch, task, split.cut.score, task.start + summary.n_left,
            scratch.tasks + n_tasks,
        )
        scratch.tasks[n_tasks].constant_mask |= summary.right_constant
        scratch.tasks[n_tasks + 1].constant_mask |= summary.left_constant
        n_tasks += 2
    result[0] = local_tree


def mark_drawn(const uint64_t[::1] seeds, Py_ssize_t n_drawn, uint8_t[::1] drawn):
    """Set `drawn` for every unit that the tree of any of `seeds` will draw."""
    cdef Py_ssize_t tree, _
    cdef uint64_t rng_state
    with nogil:
        for tree in range(seeds.shape[0]):
            rng_state = seeds[tree]
            for _ in range(n_drawn):
                drawn[draw_index(&rng_state, drawn.shape[0])] = 1


def grow_trees(
    const float[:, ::1] values,
    const int32_t[:, ::1] ranks,
    const int32_t[::1] n_levels,
    const uint8_t[::1] has_missing,
    const int32_t[::1] column_order,
    const int32_t[::1] row_classes,
    const int32_t[::1] patient_rows,
    *,
    const int32_t[::1] unit_starts,
    const double[::1] weights,
    const double[::1] targets,
    const float[::1] class_weights,
    Py_ssize_t n_drawn,
    Py_ssize_t max_rows,
    Py_ssize_t max_leaves,
    Py_ssize_t max_features,
    bint random_splits,
    int32_t min_leaf,
    int32_t max_depth,
    const uint64_t[::1] seeds,
    uint8_t[:, ::1] in_bag,
    double[::1] importances,
    Py_ssize_t first_node,
    Py_ssize_t first_word,
    int n_threads,
):
    """Grow one tree per seed. Return nodes, leaf IDs, leaf values, bitsets and tree sizes.

    Leaf values are class fractions or, with `targets`, the two halves of a double: the mean target.
    Nodes and words are numbered from `first_node` and `first_word`, so that batches can be joined.
    `in_bag` (trees, units) must be zero, and is filled. `importances` is incremented, and is
    meaningless with `targets`. `TrainingData` documents which arrays may be None. `weights`
    requires `class_weights` of 1.
    """
    cdef Py_ssize_t tree, n_trees = seeds.shape[0], max_levels = np.max(n_levels)
    cdef int32_t key_bits = max(bit_length(ranks.shape[1] + 1), MEAN_BITS if max_levels else 0)
    cdef int32_t[::1] class_ends = np.searchsorted(
        row_classes, np.arange(class_weights.shape[0]), "right"
    ).astype(np.int32)
    cdef TrainingData data = TrainingData(
        in_bag.shape[1], n_drawn, ranks.shape[1], ranks.shape[0], class_weights.shape[0],
        max_features, max_levels, max_rows, 2 * max_rows < ranks.shape[1], random_splits, min_leaf,
        max_depth, key_bits, &ranks[0, 0], &values[0, 0], &n_levels[0], &has_missing[0],
        &column_order[0], NULL, &patient_rows[0], NULL, NULL, &row_classes[0], &class_ends[0],
        &class_weights[0],
    )
    if unit_starts is not None:
        data.unit_starts = &unit_starts[0]
    if weights is not None:
        data.weights = &weights[0]
    if targets is not None:
        data.targets = &targets[0]
    cdef Py_ssize_t max_words = max_leaves + max_levels, n_words_required
    cdef Scratch sizing_scratch
    cdef uint8_t[:, ::1] memory = np.zeros(
        (n_threads, assign_buffers(&data, 0, &sizing_scratch) + 2 * CACHE_LINE), np.uint8
    )
    cdef int32_t[:, ::1] nodes = np.empty((n_trees, 2 * max_leaves * 4), np.int32)
    cdef float[:, ::1] decreases = np.empty((n_trees, 2 * max_leaves), np.float32)
    cdef Py_ssize_t leaf_width = 2 if data.targets else data.n_classes  # in floats
    cdef float[:, ::1] leaf_values = np.empty((n_trees, max_leaves * leaf_width), np.float32)
    cdef uint32_t[:, ::1] bitsets
    cdef uint8_t[::1] tree_memory = np.empty(n_trees * sizeof(Tree), np.uint8)
    cdef Tree* trees = <Tree*>&tree_memory[0]
    while True:
        bitsets = np.empty((n_trees, max_words), np.uint32)
        for tree in prange(n_trees, nogil=True, num_threads=n_threads, schedule="guided"):
            trees[tree] = Tree(
                <Node*>&nodes[tree, 0], &decreases[tree, 0], &leaf_values[tree, 0],
                &bitsets[tree, 0], &in_bag[tree, 0], 1, 0, 0, max_words, seeds[tree],
            )
            grow_tree(&data, trees + tree, &memory[threadid(), 0])
        n_words_required = 0
        for tree in range(n_trees):
            n_words_required = max(n_words_required, trees[tree].n_words)
        if n_words_required <= max_words:
            return join_trees(trees, n_trees, leaf_width, first_node, first_word, importances)
        max_words = n_words_required  # reached only with a high-cardinality nominal column
        in_bag[:, :] = 0


cdef tuple join_trees(
    const Tree* trees, Py_ssize_t n_trees, Py_ssize_t leaf_width, Py_ssize_t first_node,
    Py_ssize_t first_word, double[::1] importances,
):
    cdef int32_t[::1] sizes = np.empty(n_trees, np.int32)
    cdef Py_ssize_t tree, i, node_offset = 0, leaf_offset = 0, word_offset = 0
    for tree in range(n_trees):
        sizes[tree] = trees[tree].n_nodes
        node_offset += trees[tree].n_nodes
        leaf_offset += trees[tree].n_leaves
        word_offset += trees[tree].n_words
    cdef int32_t[:, ::1] nodes = np.empty((node_offset, 4), np.int32)
    cdef int32_t[::1] leaf_ids = np.empty(node_offset, np.int32)
    cdef float[:, ::1] leaf_values = np.empty((leaf_offset, leaf_width), np.float32)
    cdef uint32_t[::1] bitsets = np.empty(word_offset + 1, np.uint32)
    cdef Node node
    cdef int32_t is_internal
    node_offset = leaf_offset = word_offset = 0
    with nogil:
        for tree in range(n_trees):
            for i in range(trees[tree].n_nodes):
                node = trees[tree].nodes[i]
                is_internal = -<int32_t>(node.child != i)  # a mask: half of all nodes are leaves
                leaf_ids[node_offset + i] = node.column & ~is_internal
                node.column &= is_internal
                importances[node.column] += trees[tree].decreases[i]
                node.child += first_node + node_offset
                node.bitset_start = (
                    first_word + word_offset - 1 - node.bitset_start
                    if node.bitset_start < 0 else node.bitset_start
                )
                (<Node*>&nodes[node_offset + i, 0])[0] = node
            memcpy(&leaf_values[leaf_offset, 0], trees[tree].leaf_values,
                   trees[tree].n_leaves * leaf_width * sizeof(float))
            memcpy(
                &bitsets[word_offset], trees[tree].bitsets, trees[tree].n_words * sizeof(uint32_t)
            )
            node_offset += trees[tree].n_nodes
            leaf_offset += trees[tree].n_leaves
            word_offset += trees[tree].n_words
    return nodes.base, leaf_ids.base, leaf_values.base, bitsets.base[:word_offset], sizes.base
