# Dense counting for a small reference set: a query's leaf IDs are compared with all others, as
# bytes.

from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memset

cdef enum:
    COMPARE_WIDTH = 64  # groups per block
    UNKNOWN_ID = 254  # in a query; all reference IDs are below this
    NO_ID = 255  # in the reference, for a negative ID or padding


cdef inline void narrow_ids(
    const int32_t* ids, Py_ssize_t n_trees, Py_ssize_t group, uint8_t* reference_ids
) noexcept nogil:
    """Write the IDs of `group` into `reference_ids`, of shape (blocks, trees, COMPARE_WIDTH)."""
    cdef Py_ssize_t tree
    reference_ids += group // COMPARE_WIDTH * n_trees * COMPARE_WIDTH + group % COMPARE_WIDTH
    for tree in range(n_trees):
        reference_ids[tree * COMPARE_WIDTH] = min(<uint32_t>ids[tree], <uint32_t>NO_ID)


cdef inline void add_matches(
    const uint8_t* query_ids, const uint8_t* reference_ids, Py_ssize_t n_trees, uint8_t* matches
) noexcept nogil:
    cdef Py_ssize_t tree, i
    for i in range(COMPARE_WIDTH):
        for tree in range(n_trees):
            matches[i] += reference_ids[tree * COMPARE_WIDTH + i] == query_ids[tree]


cdef inline void compare_ids(
    const int32_t* ids, Py_ssize_t n_trees, const uint8_t* reference_ids, Py_ssize_t n_blocks,
    uint8_t* query_ids, int32_t* counts,
) noexcept nogil:
    """Add each group's matches to `counts`. `query_ids` is a buffer of `n_trees` bytes."""
    cdef uint8_t matches[COMPARE_WIDTH]
    cdef Py_ssize_t _, first, stop, tree, i
    for tree in range(n_trees):
        query_ids[tree] = min(<uint32_t>ids[tree], <uint32_t>UNKNOWN_ID)
    for _ in range(n_blocks):
        for first in range(0, n_trees, 255):  # the maximum count in a byte
            memset(matches, 0, COMPARE_WIDTH)
            tree, stop = first, min(first + 255, n_trees)
            while tree + 5 <= stop:  # unrolled, because Clang keeps `matches` in memory
                add_matches(query_ids + tree, reference_ids + tree * COMPARE_WIDTH, 5, matches)
                tree += 5
            for tree in range(tree, stop):
                add_matches(query_ids + tree, reference_ids + tree * COMPARE_WIDTH, 1, matches)
            for i in range(COMPARE_WIDTH):
                counts[i] += matches[i]
        counts += COMPARE_WIDTH
        reference_ids += n_trees * COMPARE_WIDTH
