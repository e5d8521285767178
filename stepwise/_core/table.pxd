# Read access to a table's values during tree traversal.

from libc.stdint cimport int32_t


cdef inline int32_t encode_level(float value, float n_levels) noexcept nogil:
    """The bit index of a nominal value. All levels unseen in training map to the last index."""
    value = value + 1 if value > -1 else 0
    return <int32_t>(value if value < n_levels else n_levels)


# A strided view of a float32 or float64 table.
cdef struct TableView:
    const char* start
    Py_ssize_t row_stride, column_stride  # in bytes
    bint is_double


cdef inline TableView view_table(values) except *:
    """The caller keeps `values` alive."""
    cdef const float[:, :] float32_view
    cdef const double[:, :] float64_view
    if values.itemsize == 4:
        float32_view = values
        return TableView(
            <const char*>&float32_view[0, 0], float32_view.strides[0], float32_view.strides[1],
            False,
        )
    float64_view = values
    return TableView(
        <const char*>&float64_view[0, 0], float64_view.strides[0], float64_view.strides[1], True
    )


cdef inline TableView skip_rows(TableView table, Py_ssize_t n_rows) noexcept nogil:
    table.start += n_rows * table.row_stride
    return table


cdef inline void read_column(
    TableView table, Py_ssize_t column, Py_ssize_t n_rows, float* out
) noexcept nogil:
    cdef const char* start = table.start + column * table.column_stride
    cdef Py_ssize_t row
    for row in range(n_rows):
        if table.is_double:
            out[row] = <float>(<const double*>(start + row * table.row_stride))[0]
        else:
            out[row] = (<const float*>(start + row * table.row_stride))[0]
