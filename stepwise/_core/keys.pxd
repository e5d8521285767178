# The integer keys that order a node's rows by one column.

from libc.stdint cimport int32_t, uint32_t

from .common cimport LANE_INDICES, LANES, ZEROS, count_vectors, ints, reduce_min, update_min
from .split cimport MAX_KEY, NodeRows
from .state cimport Scratch

cdef enum:
    MEAN_BITS = 16  # of the key that encodes a category's mean target or class fraction

cdef struct KeyRange:
    int32_t low, below_observed, high  # the second is the minimum positive key, minus 1


cdef inline bint encode_level_means(
    Scratch* scratch, Py_ssize_t target_class, int32_t* keys, Py_ssize_t stride
) noexcept nogil:
    """Replace each category in `keys` by its mean target or its fraction of `target_class`.

    Return whether the new keys differ. Except with more than two classes, the best subset of
    categories is contiguous in that order (Breiman et al. 1984).
    """
    cdef const NodeRows* node = &scratch.node
    cdef float* weights = scratch.level_weights
    cdef Py_ssize_t i, k, offset
    cdef int32_t differences = 0
    cdef float weight, low = 0, high = 0, scale = (1 << MEAN_BITS) - 4
    for i in range(node.size):
        offset = 2 * keys[i * stride]
        weights[offset] = weights[offset + 1] = 0
    for k in range(node.n_classes):
        for i in range(node.class_starts[k], node.class_starts[k + 1]):
            offset, weight = 2 * keys[i * stride], node.class_weights[k] * node.draws[i]
            weights[offset] += (
                node.residuals[i] if node.residuals else weight if k == target_class else 0
            )
            weights[offset + 1] += weight
    if node.residuals:
        for i in range(node.size):
            offset = 2 * keys[i * stride]
            weight = weights[offset] / weights[offset + 1]
            low, high = min(low, weight), max(high, weight)
        scale /= high - low + <float>1e-20
    for i in range(node.size):
        offset = 2 * keys[i * stride]
        keys[i * stride] = 1 + <int32_t>(
            scale * weights[offset] / weights[offset + 1] - scale * low
        )
        differences |= keys[i * stride] ^ keys[0]
    return differences != 0


cdef inline bint load_missing_last(
    const int32_t* ranks, const int32_t* rows, Py_ssize_t size, int32_t missing_key, int32_t* keys
) noexcept nogil:
    """Like `load_lane`, with `missing_key` for missing values. Return whether there are any."""
    cdef Py_ssize_t i
    cdef int32_t rank, is_missing, any_missing = 0
    for i in range(size):
        rank = ranks[rows[i]]
        is_missing = (rank - 1) >> 31
        keys[i * LANES] = rank | (is_missing & missing_key)
        any_missing |= is_missing
    return any_missing != 0


cdef inline void replace_key(
    int32_t* keys, Py_ssize_t n_vectors, int32_t old_key, int32_t new_key
) noexcept nogil:
    cdef ints* vectors = <ints*>keys
    cdef Py_ssize_t i
    for i in range(n_vectors):
        vectors[i] ^= ((vectors[i] ^ old_key) - 1) >> 31 & (old_key ^ new_key)


cdef inline bint load_lane(
    const int32_t* ranks, const int32_t* rows, Py_ssize_t size, int32_t* keys
) noexcept nogil:
    """Write the ranks of `rows` to one lane of `keys`. Return whether they differ."""
    cdef Py_ssize_t i
    for i in range(0, size, 2):
        keys[i * LANES], keys[(i + 1) * LANES] = ranks[rows[i]], ranks[rows[i + 1]]
    cdef int32_t first = ranks[rows[0]], differences = first ^ ranks[rows[size - 1]]
    for i in range(0 if differences else size):
        differences |= keys[i * LANES] ^ first
    return differences != 0


cdef inline KeyRange load_keys(
    const int32_t* ranks, const int32_t* rows, int32_t size, int32_t* keys
) noexcept nogil:
    """Write the ranks of `rows`, unless NULL, to `keys`. Pad `keys` with its first element."""
    cdef Py_ssize_t i, lane
    cdef int32_t first = ranks[rows[0]] if rows else keys[0]
    cdef ints vector = ZEROS, other, low = ZEROS + <int32_t>MAX_KEY, low_observed = low, high = low
    for i in range(count_vectors(size)):
        if rows:
            for lane in range(LANES):
                (<int32_t*>&vector)[lane] = ranks[<uint32_t>rows[i * LANES + lane]]
        else:
            vector = (<ints*>keys)[i]
        vector = first ^ ((vector ^ first) & (LANE_INDICES + <int32_t>(i * LANES - size)) >> 31)
        (<ints*>keys)[i] = vector
        update_min(&low, &vector)
        other = (vector - 1) & <int32_t>MAX_KEY
        update_min(&low_observed, &other)
        other = -vector
        update_min(&high, &other)
    return KeyRange(reduce_min(&low), reduce_min(&low_observed), -reduce_min(&high))
