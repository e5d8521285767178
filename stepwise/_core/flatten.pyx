"""Conversion of scikit-learn's trees to arrays of `Node`."""

from libc.math cimport INFINITY, nextafterf
from libc.stdint cimport int32_t, uint8_t

from .common cimport MISSING_GOES_LEFT, MISSING_GOES_RIGHT, Node


def flatten_tree(
    const Py_ssize_t[:] left,
    const Py_ssize_t[:] right,
    const Py_ssize_t[:] columns,
    const double[:] thresholds,
    const uint8_t[:] missing_left,
    size_t n_columns,
    Py_ssize_t root,
    int32_t[:, ::1] nodes,
    int32_t[::1] leaf_ids,
):
    """Write a scikit-learn tree from index `root`, breadth first, so that siblings are adjacent."""
    cdef Py_ssize_t index = root, end = root + 1, stop = root + left.shape[0], source
    cdef Node* node_array = <Node*>&nodes[0, 0]
    cdef float threshold
    leaf_ids[root] = 0
    with nogil:
        while index < end:
            source = leaf_ids[index]
            if left[source] < 0:
                node_array[index] = Node(0, INFINITY, index, MISSING_GOES_LEFT)
            elif (
                end + 2 > stop
                or max(<size_t>left[source], <size_t>right[source]) >= <size_t>left.shape[0]
                or <size_t>columns[source] >= n_columns
            ):
                raise ValueError(
                    f"Node {source} of a tree in the forest has an invalid child or column index. "
                    "Fit the forest again."
                )
            else:
                threshold = <float>thresholds[source]
                if threshold > thresholds[source]:  # round down: exact for float32 inputs
                    threshold = nextafterf(threshold, -INFINITY)
                node_array[index] = Node(
                    columns[source], threshold, end,
                    MISSING_GOES_LEFT if missing_left[source] else MISSING_GOES_RIGHT,
                )
                leaf_ids[end], leaf_ids[end + 1] = left[source], right[source]
                end += 2
            index += 1
        for index in range(end, stop):  # unreachable nodes
            node_array[index], leaf_ids[index] = Node(0, INFINITY, index, MISSING_GOES_LEFT), 0
