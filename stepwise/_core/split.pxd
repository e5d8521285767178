# SIMD search for a node's best threshold over integer keys.
#
# In a small node each lane is a column, and a branchless sorting network sorts all lanes at once.
# In a large node the lanes are segments of one column's histogram. In both cases one scan then
# moves draws from the right child to the left. If a node has too few rows and columns to amortize a
# network, the lanes are one column's thresholds.
#
# Per-row arrays are read in whole vectors, past their ends: the mispredicted branches of a scalar
# remainder loop would cost more than the computation.
#
# Gini impurity and variance are both minimal where the sum over the children of squares / weight is
# maximal. The squares are those of the class weights, or that of the sum of residuals.

from libc.stdint cimport int32_t, uint8_t, uint32_t

from .common cimport (
    LANE_INDICES,
    LANES,
    ZEROS,
    bit_length,
    count_vectors,
    even_lanes,
    floats,
    get_lane,
    int32x4,
    ints,
    odd_lanes,
    reduce_min,
    to_bits,
    to_floats,
    update_min,
    zip_high,
    zip_low,
)

cdef enum:
    MAX_SORTED = 256  # rows that a network can sort
    POSITION_BITS = 8  # enough to index MAX_SORTED rows
    N_BINS = 256
    N_SLOTS = 4 * N_BINS  # for copies of the bins
    MAX_KEY = 0x7FFFFFFF

# The rows of one node, grouped by class.
cdef struct NodeRows:
    Py_ssize_t size
    Py_ssize_t n_classes  # classes present in the node
    int32_t* class_starts  # (n_classes + 1)
    float* class_weights  # (n_classes)
    float* class_totals  # (n_classes) weighted draws
    float weight
    bint is_weighted  # whether `draws` are weights in fixed point
    int32_t* draws  # (size) how often the bootstrap drew the row
    int32_t* residuals  # (size) weight x (target - mean) in fixed point; NULL for classification
    int32_t total_draws, total_residual  # maintained only with `residuals`
    int32_t* patients  # (size) how many of the drawn patients have this row
    int32_t n_patients
    int32_t min_leaf
    # For sorting, a row is packed into one integer: key, class, patients and draws, from high bits
    # to low. These are the shifts of the first three. Weights leave no bits for a key, so a
    # weighted row is sorted as key and position, and its payload (the other fields) is gathered
    # afterwards.
    int32_t key_shift, class_shift, patient_shift
    ints* payloads  # (2, MAX_SORTED) scratch: the sorted rows' payloads and residuals
    # The statistics are patients and draws by class, or patients, draws and residuals.
    ints* histogram  # (n_classes + 2, N_BINS / LANES) scratch
    ints* lane_offsets  # (n_classes + 2) scratch: the statistics of all preceding lanes
    ints* left_stats  # (n_classes + 2) scratch: the running statistics of the left child
    # A row's contribution to the patient count and to two other statistics.
    int32x4* row_stats  # (size + 2 * LANES)
    int32x4* slots  # (N_SLOTS + 2 * LANES) bins, zero between uses; underflow; overflow
    int32_t* underflow  # (n_classes + 2) scratch: the statistics of the rows below the bins

cdef struct Bins:
    int32_t low, high  # the key range covered
    int32_t shift, depth_bits  # log2 of the keys per bin, and of the bins per lane

cdef struct Cut:
    int32_t score  # float bits, which preserve its order: larger is purer; 0 is no cut
    int32_t key  # keys up to this go left
    int32_t step  # the width of the bins that were searched


cdef inline int32_t get_sort_shift(const NodeRows* node) noexcept nogil:
    return POSITION_BITS if node.is_weighted else node.key_shift


cdef inline Py_ssize_t count_stats(int32_t n_classes) noexcept nogil:
    return 1 + max(n_classes, 2)


cdef inline void score_cuts(
    const NodeRows* node, int32_t n_classes, const ints* left_stats, ints* scores
) noexcept nogil:
    """Score the cuts that have `left_stats` on their left. `n_classes == 1` means regression."""
    cdef floats left_sum, right_sum, left, right, left_squares, right_squares
    cdef float epsilon = 1e-30  # gives a cut with an empty side a score of 0
    cdef Py_ssize_t k
    if n_classes == 1:
        left, right = to_floats(left_stats[1]), to_floats(node.total_draws - left_stats[1])
        left_sum, right_sum = to_floats(left_stats[2]), to_floats(
            node.total_residual - left_stats[2]
        )
        # Adding the weights gives a positive score to a cut that only enables a later one.
        left_squares, right_squares = left_sum * left_sum + left, right_sum * right_sum + right
    else:
        left = to_floats(left_stats[1]) * node.class_weights[0]
        right = node.class_totals[0] - left
        left_squares, right_squares = left * left, right * right
    for k in range(1, n_classes):
        left_sum = to_floats(left_stats[1 + k]) * node.class_weights[k]
        right_sum = node.class_totals[k] - left_sum
        left += left_sum
        right += right_sum
        left_squares += left_sum * left_sum
        right_squares += right_sum * right_sum
    scores[0] = to_bits((left_squares * right + right_squares * left) / (left * right + epsilon))
    if node.min_leaf > 1:
        scores[0] &= ~(
            ((left_stats[0] - node.min_leaf) | (node.n_patients - node.min_leaf - left_stats[0]))
            >> 31
        )


cdef inline int32_t select_best(
    const ints* scores, const ints* labels, int32_t* best_score
) noexcept nogil:
    """The minimum label among the top-scoring lanes, or -1 unless they exceed `best_score`."""
    cdef ints negated = -scores[0]
    cdef int32_t score = -reduce_min(&negated)
    cdef ints best_labels = labels[0] | ((scores[0] - score) >> 31 & <int32_t>MAX_KEY)
    cdef int32_t label = reduce_min(&best_labels) | -<int32_t>(score <= best_score[0])
    best_score[0] = max(best_score[0], score)
    return label


cdef inline int32_t scan_cuts(
    const NodeRows* shared_node, int32_t n_classes, ints* left_stats, const ints* packed,
    int32_t depth, int32_t n_lanes, int32_t* best_score,
) noexcept nogil:
    """The best cut as lane * MAX_SORTED + depth, in sorted `packed` or, if NULL, the histogram."""
    cdef NodeRows local_node = shared_node[0]  # a copy, which vector stores cannot alias
    cdef const NodeRows* node = &local_node
    cdef int32_t i, k, class_mask = (1 << (node.key_shift - node.class_shift)) - 1
    cdef int32_t draws_mask = (1 << node.patient_shift) - 1, low_mask = (1 << node.class_shift) - 1
    cdef ints best = ZEROS, indices = ZEROS, rows, scores, is_better
    cdef const ints* payloads = <const ints*>node.payloads if node.is_weighted else packed
    cdef int32_t key_shift = get_sort_shift(node)
    for k in range(count_stats(n_classes)):
        left_stats[k] = ZEROS if packed else node.lane_offsets[k]
    for i in range(depth):
        if packed:
            rows = payloads[i]
            left_stats[0] += (rows & low_mask) >> node.patient_shift
            if n_classes == 1:
                left_stats[1] += rows & draws_mask
                left_stats[2] += node.payloads[MAX_SORTED + i]
            for k in range(n_classes if n_classes > 1 else 0):
                left_stats[1 + k] += rows & draws_mask & (
                    (((rows >> node.class_shift & class_mask) ^ k) - 1) >> 31
                )
        else:
            for k in range(count_stats(n_classes)):
                left_stats[k] += node.histogram[k * (N_BINS // LANES) + i]
        score_cuts(node, n_classes, left_stats, &scores)
        if packed:  # no cut between equal keys
            scores &= -((packed[i] ^ packed[i + 1]) >> key_shift) >> 31
        is_better = (best - scores) >> 31
        best ^= (best ^ scores) & is_better
        indices ^= (indices ^ i) & is_better
    best &= (LANE_INDICES - n_lanes) >> 31
    indices += LANE_INDICES << <int>POSITION_BITS
    return select_best(&best, &indices, best_score)


cdef inline int32_t find_best_index(
    const NodeRows* node, const ints* packed, int32_t depth, int32_t n_lanes, int32_t* best_score
) noexcept nogil:
    # With a constant `n_classes`, loops are unrolled and the statistics stay in registers.
    cdef ints left_stats[3]
    if node.residuals:
        return scan_cuts(node, 1, left_stats, packed, depth, n_lanes, best_score)
    if node.n_classes == 2:
        return scan_cuts(node, 2, left_stats, packed, depth, n_lanes, best_score)
    return scan_cuts(node, node.n_classes, node.left_stats, packed, depth, n_lanes, best_score)


cdef inline Py_ssize_t get_network_size(Py_ssize_t size) noexcept nogil:
    """Networks exist for every size up to 32, and for larger sizes in steps of 8."""
    return size if size <= 32 else (size + 7) // 8 * 8


cdef inline Py_ssize_t write_network(Py_ssize_t size, uint8_t* pairs) noexcept nogil:
    """Batcher's merge exchange (Knuth, TAOCP 5.2.2, algorithm M). Return the bytes written."""
    cdef Py_ssize_t max_stride = 1, p, q, r, distance, i, n_bytes = 0
    while 2 * max_stride < size:
        max_stride *= 2
    p = max_stride
    while p:
        q, r, distance = max_stride, 0, p
        while distance:
            for i in range(size - distance):
                if i & p == r:
                    pairs[n_bytes], pairs[n_bytes + 1] = i, i + distance
                    n_bytes += 2
            q, r, distance = q // 2, p, q - p
        p //= 2
    return n_bytes


cdef inline void gather_payloads(
    const NodeRows* node, const int32_t* packed, const int32_t* payloads
) noexcept nogil:
    """Gather the payloads and residuals of the sorted rows by their positions."""
    cdef int32_t* gathered = <int32_t*>node.payloads
    cdef const int32_t* residuals = payloads
    if node.residuals:
        residuals = node.residuals
    cdef Py_ssize_t i, lane, position
    for i in range(node.size - 1):
        for lane in range(LANES):
            position = <uint8_t>packed[i * LANES + lane]
            gathered[i * LANES + lane] = payloads[position]
            gathered[(MAX_SORTED + i) * LANES + lane] = residuals[position]


cdef inline Py_ssize_t find_sorted_cut(
    const NodeRows* node, ints* keys, Py_ssize_t n_lanes, const uint8_t* pair,
    const uint8_t* last_pair, Cut* best,
) noexcept nogil:
    """Score every threshold in `keys`. Return the lane that improved `best`, or -1."""
    cdef ints first, second, low
    cdef int32_t k, payload, shift = get_sort_shift(node)
    cdef int32_t payloads[MAX_SORTED]
    cdef Py_ssize_t i, j
    for k in range(node.n_classes):
        for i in range(node.class_starts[k], node.class_starts[k + 1]):
            payload = k << node.class_shift | node.patients[i] << node.patient_shift | node.draws[i]
            payloads[i] = payload
            keys[i] = keys[i] << shift | (<int32_t>i if node.is_weighted else payload)
    for i in range(node.size, get_network_size(node.size)):
        keys[i] = ZEROS + <int32_t>MAX_KEY
    while pair < last_pair:
        i, j = pair[0], pair[1]
        first, second = keys[i], keys[j]
        low = first
        update_min(&low, &second)
        keys[i], keys[j] = low, first ^ second ^ low
        pair += 2
    if node.is_weighted:
        gather_payloads(node, <int32_t*>keys, payloads)
    cdef int32_t index = find_best_index(node, keys, node.size - 1, n_lanes, &best.score)
    if index < 0:
        return -1
    best.key, best.step = get_lane(keys[index % MAX_SORTED], index // MAX_SORTED) >> shift, 1
    return index // MAX_SORTED


cdef inline void write_row_stats(const NodeRows* node) noexcept nogil:
    """Fill `node.row_stats`, zero-padded, for `find_pairwise_cut` and `fill_histogram`."""
    cdef Py_ssize_t i, k
    cdef ints patients, first, second, outer, inner
    cdef ints* row_stats
    for k in range(node.n_classes):
        i = node.class_starts[k]
        while i < node.class_starts[k + 1]:
            patients, first = (<ints*>(node.patients + i))[0], (<ints*>(node.draws + i))[0]
            second = first & -<int32_t>(k & 1)
            first -= second
            if node.residuals:
                second = (<ints*>(node.residuals + i))[0]
            row_stats = <ints*>(node.row_stats + i)
            outer, inner = zip_low(patients, second), zip_low(first, ZEROS)
            row_stats[0], row_stats[1] = zip_low(outer, inner), zip_high(outer, inner)
            outer, inner = zip_high(patients, second), zip_high(first, ZEROS)
            row_stats[2], row_stats[3] = zip_low(outer, inner), zip_high(outer, inner)
            i += LANES
    for i in range(4):
        (<ints*>(node.row_stats + node.size))[i] = ZEROS


cdef inline bint find_pairwise_cut(
    const NodeRows* node, const int32_t* keys, Cut* best
) noexcept nogil:
    """Score every threshold by comparing all pairs of keys, for at most two classes."""
    cdef Py_ssize_t vector, other, lane, k, n_vectors = count_vectors(node.size)
    cdef ints left_stats[3]
    cdef ints thresholds, goes_left, scores, is_better, top_scores = ZEROS, top_keys = ZEROS
    cdef const int32_t* row_stats = <const int32_t*>node.row_stats
    for vector in range(n_vectors):
        thresholds = (<const ints*>keys)[vector]
        left_stats[0] = left_stats[1] = left_stats[2] = ZEROS
        for other in range(n_vectors):
            for lane in range(LANES):
                goes_left = ~((thresholds - keys[other * LANES + lane]) >> 31)
                for k in range(3):
                    left_stats[k] += goes_left & row_stats[4 * (other * LANES + lane) + k]
        if node.residuals:
            score_cuts(node, 1, left_stats, &scores)
        else:
            score_cuts(node, 2, left_stats, &scores)
        # Lower keys win ties.
        is_better = (top_scores - scores + ((thresholds - top_keys) >> 31)) >> 31
        top_scores ^= (top_scores ^ scores) & is_better
        top_keys ^= (top_keys ^ thresholds) & is_better
    cdef int32_t key = select_best(&top_scores, &top_keys, &best.score)
    if key >= 0:
        best.key, best.step = key, 1
    return key >= 0


cdef inline Bins choose_bins(int32_t low, int32_t high) noexcept nogil:
    """Equal-width bins from `low` to `high`: one per key, if there are at most N_BINS keys."""
    cdef int32_t shift = bit_length((high - low) // N_BINS)
    return Bins(low, high, shift, bit_length(((high - low) >> shift) // LANES))


cdef inline void fill_class_pair(
    const NodeRows* node, Py_ssize_t k, const int32_t* offsets, Py_ssize_t depth,
    Py_ssize_t n_copies,
) noexcept nogil:
    """Fill the histogram rows of classes `k` and `k + 1`, and add to the row of patient counts."""
    cdef ints* slots = <ints*>node.slots
    cdef ints* underflow = <ints*>(node.slots + N_SLOTS)
    cdef ints* histogram = node.histogram
    cdef const int32x4* row_stats = node.row_stats
    cdef ints sums[4]
    cdef ints outer[2]
    cdef ints inner[2]
    cdef Py_ssize_t i, j, copy, start = node.class_starts[k]
    cdef Py_ssize_t stop = node.class_starts[min(k + 2, node.n_classes)]
    for j in range(4):
        underflow[j] = ZEROS
    for i in range(start, stop):
        (<int32x4*>(<char*>slots + <uint32_t>offsets[i]))[0] += row_stats[i]
    for i in range(depth):
        for j in range(4):
            sums[j] = slots[4 * i + j]
            slots[4 * i + j] = ZEROS
        for copy in range(1, n_copies):
            for j in range(4):
                sums[j] += slots[4 * (copy * depth + i) + j]
                slots[4 * (copy * depth + i) + j] = ZEROS
        for j in range(2):
            outer[j] = even_lanes(sums[2 * j], sums[2 * j + 1])
            inner[j] = odd_lanes(sums[2 * j], sums[2 * j + 1])
        histogram[i] = even_lanes(outer[0], outer[1]) + (histogram[i] if k else ZEROS)
        histogram[(k + 1) * (N_BINS // LANES) + i] = even_lanes(inner[0], inner[1])
        histogram[(k + 2) * (N_BINS // LANES) + i] = odd_lanes(outer[0], outer[1])
    cdef int32x4 total = (<int32x4*>underflow)[0]
    for i in range(1, LANES):
        total += (<int32x4*>underflow)[i]
    node.underflow[0] = get_lane(total, 0) + (node.underflow[0] if k else 0)
    node.underflow[k + 1], node.underflow[k + 2] = get_lane(total, 1), get_lane(total, 2)


cdef inline void fill_histogram(
    const NodeRows* node, const int32_t* keys, Bins bins, int32_t min_key, int32_t* offsets
) noexcept nogil:
    """Fill the histogram with the keys from `min_key` up, and compute `node.lane_offsets`."""
    cdef Py_ssize_t i, k, n_vectors = count_vectors(node.size)
    cdef int32_t depth = 1 << bins.depth_bits, n_bins = depth * LANES, n_copies = 1
    # Consecutive additions to one slot stall, so adjacent rows use different copies of the bins.
    while (
        n_copies < LANES
        and 2 * n_copies * n_bins <= N_SLOTS
        and 2 * n_copies * n_bins * max(node.n_classes, 2) <= node.size
    ):
        n_copies *= 2
    cdef ints copies = (LANE_INDICES & (n_copies - 1)) * n_bins
    cdef ints vector, bin, slot, is_under, is_over, sums
    for i in range(n_vectors):
        vector = (<const ints*>keys)[i]
        bin = (vector - bins.low) >> bins.shift
        is_under = (vector - min_key) >> 31
        is_over = (bins.high - vector) >> 31
        slot = (bin & (depth - 1)) * <int>LANES + (bin >> bins.depth_bits) + copies
        slot ^= (slot ^ (LANE_INDICES + <int>N_SLOTS + (is_over & <int>LANES))) & (
            is_under | is_over
        )
        (<ints*>offsets)[i] = slot * <int>sizeof(int32x4)
    for k in range(0, node.n_classes, 2):
        fill_class_pair(node, k, offsets, depth, n_copies)
    for k in range(count_stats(node.n_classes)):
        sums = ZEROS
        for i in range(depth):
            sums += node.histogram[k * (N_BINS // LANES) + i]
        vector = ZEROS + node.underflow[k]
        for i in range(LANES - 1):
            vector += (<int32_t>i - LANE_INDICES) >> 31 & get_lane(sums, i)
        node.lane_offsets[k] = vector


cdef inline void move_underflow_right(const NodeRows* node) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count_stats(node.n_classes)):
        node.lane_offsets[k] -= node.underflow[k]


cdef inline bint find_binned_cut(const NodeRows* node, Bins bins, Cut* best) noexcept nogil:
    """Score a threshold after each histogram bin. Return whether one improved `best`."""
    cdef int32_t index = find_best_index(node, NULL, 1 << bins.depth_bits, LANES, &best.score)
    if index >= 0:
        index = (index // MAX_SORTED << bins.depth_bits) + index % MAX_SORTED
        best.key = min(bins.high, bins.low + ((index + 1) << bins.shift) - 1)
        best.step = 1 << bins.shift
    return index >= 0
