"""The output of a traversal: leaf IDs, or sums of leaf values."""

from libc.stdint cimport int32_t, int64_t, uint8_t


cdef class LeafOutput:
    """Arrays for a kernel to fill, which the caller keeps alive."""

    @staticmethod
    def from_leaves(int32_t[:, ::1] leaves):
        """Write to `leaves` the ID of the leaf that each row reaches in each tree."""
        cdef LeafOutput self = LeafOutput()
        self.buffers.n_rows, self.buffers.n_trees = leaves.shape[0], leaves.shape[1]
        self.buffers.leaves = &leaves[0, 0]
        return self

    @staticmethod
    def from_sums(
        const int64_t[::1] leaf_offsets, values, const uint8_t[:, :] in_bag, double[:, ::1] sums
    ):
        """Add leaf `values` to `sums` in tree order, skipping the trees marked in `in_bag`."""
        cdef LeafOutput self = LeafOutput()
        cdef const float[:, ::1] fractions
        cdef const double[:, ::1] means
        self.buffers.n_rows, self.buffers.n_trees = sums.shape[0], leaf_offsets.shape[0] - 1
        self.buffers.n_outputs, self.buffers.sums = sums.shape[1] - 1, &sums[0, 0]
        self.buffers.leaf_offsets = &leaf_offsets[0]
        if self.buffers.n_outputs == 1:
            means = values
            self.buffers.means = &means[0, 0]
        else:
            fractions = values
            self.buffers.fractions = &fractions[0, 0]
        if in_bag is not None:
            self.buffers.in_bag = &in_bag[0, 0]
            self.buffers.row_stride, self.buffers.tree_stride = in_bag.strides[0], in_bag.strides[1]
        return self


def divide_sums(double[:, ::1] sums):
    """Convert all but the last column of `sums` to means, or to NaN for a row with no trees.

    Class fractions are divided by their sum, which cancels their rounding error.
    """
    cdef Py_ssize_t row, k, n_outputs = sums.shape[1] - 1
    cdef double total
    for row in range(sums.shape[0]):
        total = sums[row, n_outputs]
        for k in range(n_outputs if n_outputs > 1 else 0):
            total += sums[row, k]
        for k in range(n_outputs):
            sums[row, k] /= total
