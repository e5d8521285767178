# The search for a node's best column. `split.pxd` finds the threshold in each.

from libc.stdint cimport int32_t, uint64_t

from .common cimport LANES, count_vectors, draw_index, ints
from .keys cimport (
    KeyRange,
    encode_level_means,
    load_keys,
    load_lane,
    load_missing_last,
    replace_key,
)
from .split cimport (
    MAX_SORTED,
    N_BINS,
    Bins,
    Cut,
    NodeRows,
    choose_bins,
    fill_histogram,
    find_binned_cut,
    find_pairwise_cut,
    find_sorted_cut,
    get_network_size,
    get_sort_shift,
    move_underflow_right,
    write_row_stats,
)
from .state cimport Scratch, TrainingData, Tree

cdef enum:
    MAX_PAIRWISE_SIZE = 4  # row vectors x `max_features`; above this, a sorting network is faster

# A sort order for a node's rows.
cdef struct Ordering:
    int32_t column
    int32_t variant  # numeric column: whether missing values sort last; nominal: a class

cdef struct Split:
    Cut cut
    Ordering ordering


cdef inline void search_lanes(
    Scratch* scratch, const Ordering* orderings, Py_ssize_t n_lanes, Split* split
) noexcept nogil:
    cdef Py_ssize_t size = get_network_size(scratch.node.size)
    cdef Py_ssize_t lane = find_sorted_cut(
        &scratch.node, <ints*>scratch.lanes, n_lanes,
        scratch.networks + scratch.network_starts[size],
        scratch.networks + scratch.network_starts[size + 1], &split.cut,
    )
    if lane >= 0:
        split.ordering = orderings[lane]


cdef inline Py_ssize_t add_lane(
    Scratch* scratch, Ordering* orderings, Py_ssize_t n_lanes, Ordering ordering, Split* split
) noexcept nogil:
    """Record the lane that was just loaded, and search the lanes once all are full."""
    orderings[n_lanes] = ordering
    if n_lanes + 1 == LANES:
        search_lanes(scratch, orderings, LANES, split)
    return (n_lanes + 1) % LANES


cdef inline bint search_column(
    const TrainingData* data, Scratch* scratch, Ordering ordering, KeyRange key_range,
    bint is_pairwise, Split* split,
) noexcept nogil:
    """Search `trial_keys`, and swap them into `keys` if best. Return whether any keys differ."""
    cdef NodeRows* node = &scratch.node
    cdef int32_t side, n_sides = 1, best_side = -1
    cdef Py_ssize_t n_vectors = count_vectors(node.size)
    cdef Bins bins
    if data.n_levels[ordering.column]:
        if not encode_level_means(scratch, ordering.variant, scratch.trial_keys, 1):
            return False
        key_range = load_keys(NULL, NULL, node.size, scratch.trial_keys)
    elif key_range.low == 0:
        n_sides = 2
    # One histogram serves both directions for missing values. Unweighted nodes share it only if it
    # gives the same cuts as two histograms, so that a seed's forest is unchanged.
    cdef bint is_shared = (
        n_sides == 2 and not is_pairwise and (node.is_weighted or key_range.high < N_BINS)
    )
    for side in range(n_sides):
        if side and not is_shared:
            replace_key(scratch.trial_keys, n_vectors, 0, key_range.high + 1)
        if is_pairwise:
            best_side = (
                side if find_pairwise_cut(node, scratch.trial_keys, &split.cut) else best_side
            )
            continue
        if side and is_shared:
            move_underflow_right(node)
        else:
            bins = choose_bins(
                key_range.below_observed + 1 if side else key_range.low, key_range.high + side
            )
            if is_shared:  # start at an unused key, to allow a cut after the missing values
                bins = choose_bins(key_range.below_observed, key_range.high)
            fill_histogram(
                node, scratch.trial_keys, bins, max(bins.low, <int32_t>is_shared), scratch.temp
            )
        best_side = side if find_binned_cut(node, bins, &split.cut) else best_side
    if best_side < 0:
        return True
    if n_sides == 2:
        ordering.variant = best_side
        if best_side and is_shared:
            replace_key(scratch.trial_keys, n_vectors, 0, key_range.high + 1)
        elif not best_side and not is_shared:
            replace_key(scratch.trial_keys, n_vectors, key_range.high + 1, 0)
    split.ordering, scratch.keys, scratch.trial_keys = ordering, scratch.trial_keys, scratch.keys
    return True


cdef inline Ordering draw_column(
    const TrainingData* data, Tree* tree, Scratch* scratch, Py_ssize_t n_visited
) noexcept nogil:
    """Draw an unvisited column and, if it is nominal, the class that orders its levels."""
    cdef Py_ssize_t index = n_visited + draw_index(&tree.rng_state, data.n_columns - n_visited)
    cdef int32_t column = scratch.columns[index]
    scratch.columns[index] = scratch.columns[n_visited]
    scratch.columns[n_visited] = column
    if data.n_levels[column]:
        return Ordering(column, draw_index(&tree.rng_state, scratch.node.n_classes))
    return Ordering(column, 0)


cdef inline uint64_t get_column_bit(int32_t column) noexcept nogil:
    return <uint64_t>(column < 64) << (column & 63)


cdef inline KeyRange load_best_keys(
    const TrainingData* data, Scratch* scratch, const int32_t* rows, Ordering ordering
) noexcept nogil:
    """Load the keys of `ordering` into `scratch.keys`."""
    cdef const int32_t* ranks = data.ranks + ordering.column * data.n_rows
    cdef KeyRange key_range = load_keys(ranks, rows, scratch.node.size, scratch.keys)
    if data.n_levels[ordering.column]:
        encode_level_means(scratch, ordering.variant, scratch.keys, 1)
        return load_keys(NULL, NULL, scratch.node.size, scratch.keys)
    if ordering.variant:
        replace_key(scratch.keys, count_vectors(scratch.node.size), 0, data.n_rows + 1)
    return key_range


cdef inline bint is_sortable(const TrainingData* data, const NodeRows* node) noexcept nogil:
    # A network costs the same for one column as for a vector of them.
    return (
        node.size <= min(<Py_ssize_t>MAX_SORTED, 24 * data.max_features)
        and max(node.key_shift, get_sort_shift(node) + data.key_bits) < 32
    )


cdef inline Split find_split(
    const TrainingData* data, Tree* tree, Scratch* scratch, const int32_t* rows,
    uint64_t* constant_mask,
) noexcept nogil:
    """Search `max_features` random columns, or more if all are constant. Load the best's keys."""
    cdef Split split = Split(Cut(0, 0, 1), Ordering(-1, 0))
    cdef Ordering orderings[LANES]
    cdef Ordering ordering
    cdef Py_ssize_t n_visited = 0, n_lanes = 0, size = scratch.node.size
    cdef int32_t column, step
    cdef const int32_t* ranks
    cdef int32_t* keys
    cdef uint64_t bit
    cdef KeyRange key_range
    cdef Bins bins
    cdef bint varies = False, use_network = is_sortable(data, &scratch.node)
    cdef bint is_pairwise = (
        use_network and scratch.node.n_classes <= 2
        and count_vectors(size) * data.max_features <= MAX_PAIRWISE_SIZE
    )
    use_network &= not is_pairwise
    if not use_network:
        write_row_stats(&scratch.node)
    while n_visited < data.n_columns and (n_visited < data.max_features or not varies):
        ordering = draw_column(data, tree, scratch, n_visited)
        n_visited += 1
        column = ordering.column
        ranks, bit = data.ranks + column * data.n_rows, get_column_bit(column)
        if constant_mask[0] & bit:
            continue
        if not use_network:
            key_range = load_keys(ranks, rows, size, scratch.trial_keys)
            if key_range.low == key_range.high:
                constant_mask[0] |= bit
            else:
                varies |= search_column(data, scratch, ordering, key_range, is_pairwise, &split)
            continue
        keys = scratch.lanes + n_lanes
        if not load_lane(ranks, rows, size, keys):
            constant_mask[0] |= bit
            continue
        if data.n_levels[column] and not encode_level_means(scratch, ordering.variant, keys, LANES):
            continue
        varies = True
        n_lanes = add_lane(scratch, orderings, n_lanes, ordering, &split)
        if data.has_missing[column] and not data.n_levels[column]:
            if load_missing_last(ranks, rows, size, data.n_rows + 1, scratch.lanes + n_lanes):
                n_lanes = add_lane(scratch, orderings, n_lanes, Ordering(column, 1), &split)
    if n_lanes:
        search_lanes(scratch, orderings, n_lanes, &split)
    if use_network and split.cut.score > 0:
        load_best_keys(data, scratch, rows, split.ordering)
    while split.cut.step > 1:  # refine a coarse cut within its two adjacent bins
        step, split.cut.step = split.cut.step, 1
        bins = choose_bins(split.cut.key - step + 1, split.cut.key + step)
        fill_histogram(&scratch.node, scratch.keys, bins, bins.low, scratch.temp)
        find_binned_cut(&scratch.node, bins, &split.cut)
    return split
