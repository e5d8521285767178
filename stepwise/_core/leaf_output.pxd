from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    TILE_TREES = 16  # a cache line of leaf IDs

# A traversal writes to `leaves` or, if that is NULL, to `sums`.
cdef struct OutputBuffers:
    Py_ssize_t n_rows, n_trees, n_outputs
    int32_t* leaves  # (n_rows, n_trees)
    double* sums  # (n_rows, n_outputs + 1); with `means`, the last column counts trees
    const int64_t* leaf_offsets  # (n_trees)
    const float* fractions  # (leaves, n_outputs) or NULL
    const double* means  # (leaves) if `fractions` is NULL
    const uint8_t* in_bag  # or NULL
    Py_ssize_t row_stride, tree_stride  # of `in_bag`


cdef class LeafOutput:
    cdef OutputBuffers buffers


cdef inline Py_ssize_t get_tile_height(
    Py_ssize_t n_rows, Py_ssize_t max_height, int n_threads
) noexcept nogil:
    """The height of tiles that span all trees, such that all threads get equally many."""
    cdef Py_ssize_t n_tiles = ((n_rows - 1) // (max_height * n_threads) + 1) * n_threads
    return (n_rows - 1) // n_tiles + 1
