# The state of tree growing: the training data, one tree, and one thread's scratch memory.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from .common cimport LANES, Node, align_address, int32x4, ints
from .prefix_sums cimport PrefixSums
from .split cimport MAX_SORTED, N_BINS, N_SLOTS, NodeRows

cdef struct TrainingData:
    Py_ssize_t n_units, n_drawn, n_rows, n_columns, n_classes, max_features, max_levels
    Py_ssize_t max_rows  # upper bound on the distinct rows that one tree draws
    bint is_sparse  # whether `max_rows` is less than half of `n_rows`
    bint random_splits  # whether a split evaluates a few random thresholds instead of all
    int32_t min_leaf, max_depth, key_bits
    const int32_t* ranks  # (n_columns, n_rows); 0 is a missing value
    const float* values  # (n_columns, n_rows) the value of each rank from 1
    const int32_t* n_levels  # (n_columns); 0 for a numeric column
    const uint8_t* has_missing  # (n_columns)
    const int32_t* column_order  # (n_columns)
    const int32_t* unit_starts  # (n_units + 1) patient offsets; NULL if each is a unit
    const int32_t* patient_rows  # (patients)
    const double* weights  # (patients) or NULL
    const double* targets  # (patients) target x weight; NULL for classification
    const int32_t* row_classes  # (n_rows)
    const int32_t* class_ends  # (n_classes) row offsets
    const float* class_weights  # (n_classes)

cdef struct Tree:
    Node* nodes  # a leaf's `column` is its ID; a nominal split's `bitset_start` is -1 - offset
    float* decreases  # of impurity, by node
    void* leaf_values  # (leaves, n_classes) floats, or a double for each leaf's mean target
    uint32_t* bitsets
    uint8_t* in_bag  # (n_units)
    Py_ssize_t n_nodes, n_leaves, n_words, max_words
    uint64_t rng_state

cdef struct Task:
    int32_t node, start, stop, depth
    uint64_t constant_mask  # which of the first 64 columns are constant in an ancestor

cdef struct Sums:
    double weight, target

cdef struct Scratch:
    # Bootstrap totals for each row of the data, all zero between trees.
    uint64_t* drawn  # one bit per row, maintained only if `is_sparse`
    int32_t* counts  # (n_rows, 2): draws, and distinct patients
    Sums* sums
    # The tree's rows by node, double-buffered: odd depths are offset by `buffer_stride`.
    int32_t* rows
    int32_t* draws
    int32_t* patients
    Py_ssize_t buffer_stride
    int32_t* keys  # of the best ordering so far
    int32_t* trial_keys  # of the ordering under evaluation
    int32_t* lanes  # (MAX_SORTED, LANES) keys
    int32_t* temp  # (4, max_rows)
    int32_t* columns
    int32_t* classes
    float* level_weights  # (levels, 2): of the target class, and of all
    Task* tasks
    double* exact_totals  # (n_classes) of a weighted node
    Sums total
    float weight_scale  # the weight per unit of the node's `draws`
    NodeRows node
    PrefixSums prefix
    const uint8_t* networks  # sorting networks of every size, concatenated
    const Py_ssize_t* network_starts


cdef inline int32_t* reserve_buffer(size_t* address, Py_ssize_t size) noexcept nogil:
    cdef void* start = align_address(<void*>address[0])
    address[0] = <size_t>start + size * sizeof(int32_t)
    return <int32_t*>start


cdef inline size_t assign_buffers(
    const TrainingData* data, size_t address, Scratch* scratch
) noexcept nogil:
    """Assign the buffers of `scratch` consecutively from `address`. Return the end address."""
    cdef Py_ssize_t k, n_rows = data.max_rows + 2 * LANES, n_stats = data.n_classes + 2
    scratch.lanes = reserve_buffer(&address, (MAX_SORTED + 1) * LANES)
    scratch.node.payloads = <ints*>reserve_buffer(&address, 2 * MAX_SORTED * LANES)
    scratch.node.histogram = <ints*>reserve_buffer(&address, N_BINS * n_stats)
    scratch.node.lane_offsets = <ints*>reserve_buffer(&address, LANES * n_stats)
    scratch.node.left_stats = <ints*>reserve_buffer(&address, LANES * n_stats)
    scratch.node.underflow = reserve_buffer(&address, n_stats)
    scratch.node.slots = <int32x4*>reserve_buffer(&address, 4 * (N_SLOTS + 2 * LANES))
    scratch.node.row_stats = <int32x4*>reserve_buffer(&address, 4 * n_rows)
    scratch.drawn = <uint64_t*>reserve_buffer(&address, data.n_rows // 32 + 2)
    scratch.counts = reserve_buffer(&address, 2 * data.n_rows)
    scratch.sums = <Sums*>reserve_buffer(&address, 4 * data.n_rows if data.weights else 0)
    scratch.prefix.key_stats = <int32x4*>reserve_buffer(&address, 4 * (data.n_rows + 1))
    scratch.prefix.key_bitset = <uint64_t*>reserve_buffer(&address, data.n_rows // 32 + 2)
    scratch.prefix.keys = reserve_buffer(&address, n_rows)
    for k in range(3):
        scratch.prefix.cumulative[k] = reserve_buffer(&address, n_rows)
    scratch.buffer_stride = n_rows
    # `partition_rows` requires `rows`, `draws` and `patients` to be evenly spaced.
    scratch.rows = reserve_buffer(&address, 6 * n_rows)
    scratch.draws, scratch.patients = scratch.rows + 2 * n_rows, scratch.rows + 4 * n_rows
    scratch.keys = reserve_buffer(&address, n_rows)
    scratch.trial_keys = reserve_buffer(&address, n_rows)
    scratch.node.residuals = reserve_buffer(&address, n_rows + MAX_SORTED) if data.targets else NULL
    scratch.temp = reserve_buffer(&address, 4 * n_rows)
    scratch.tasks = <Task*>reserve_buffer(&address, sizeof(Task) // 4 * n_rows)
    scratch.classes = reserve_buffer(&address, n_stats)
    scratch.exact_totals = <double*>reserve_buffer(&address, 2 * n_stats)
    scratch.node.class_starts = reserve_buffer(&address, n_stats)
    scratch.node.class_weights = <float*>reserve_buffer(&address, n_stats)
    scratch.node.class_totals = <float*>reserve_buffer(&address, n_stats)
    scratch.columns = reserve_buffer(&address, data.n_columns)
    scratch.level_weights = <float*>reserve_buffer(&address, 2 * (data.max_levels + 1))
    scratch.node.min_leaf, scratch.node.is_weighted = data.min_leaf, data.weights != NULL
    scratch.weight_scale = 1
    return address
