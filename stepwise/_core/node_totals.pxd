# A node's totals by class, and its weights and residuals in fixed point.

from libc.math cimport fabs
from libc.stdint cimport int32_t

from .common cimport LANE_INDICES, LANES, ZEROS, bit_length, ints, reduce_min, sum_lanes
from .split cimport MAX_SORTED, NodeRows
from .state cimport Scratch, Sums, Task, TrainingData

cdef enum:
    SUM_BITS = 30  # of a node's total in fixed point
    MIN_SUM_BITS = 16
    N_ACCUMULATORS = 4  # independent partial sums, so that additions are pipelined


cdef inline void compute_totals(
    const TrainingData* data, Scratch* scratch, Task task
) noexcept nogil:
    """Fill `scratch.node` with the class totals and bit shifts of the node of `task`."""
    cdef NodeRows* node = &scratch.node
    cdef Py_ssize_t offset = task.start + (task.depth & 1) * scratch.buffer_stride
    cdef const int32_t* rows = scratch.rows + offset
    cdef Py_ssize_t i, start = 0, k = 0
    cdef int32_t label, end, size = task.stop - task.start
    cdef ints in_class, masked, count, draws, patients = ZEROS, draw_bits = ZEROS
    cdef ints patient_bits = ZEROS
    node.size, node.draws, node.patients = size, scratch.draws + offset, scratch.patients + offset
    node.weight = 0
    while start < size:
        label = data.row_classes[rows[start]]
        i, end, count, draws = start, data.class_ends[label], ZEROS, ZEROS
        while True:
            in_class = ((<ints*>(rows + i))[0] - end & LANE_INDICES + <int32_t>(i - size)) >> 31
            masked = (<ints*>(node.draws + i))[0] & in_class
            count, draws, draw_bits = count - in_class, draws + masked, draw_bits | masked
            masked = (<ints*>(node.patients + i))[0] & in_class
            patients, patient_bits = patients + masked, patient_bits | masked
            i += LANES
            if (i >= size) | (rows[i] >= end):
                break
        scratch.classes[k], node.class_starts[k] = label, start
        node.class_weights[k] = data.class_weights[label]
        node.class_totals[k] = node.class_weights[k] * sum_lanes(&draws)
        node.weight += node.class_totals[k]
        start += sum_lanes(&count)
        k += 1
    node.class_starts[k], node.n_classes, node.n_patients = size, k, sum_lanes(&patients)
    draw_bits, patient_bits = -draw_bits, -patient_bits
    node.patient_shift = bit_length(-reduce_min(&draw_bits))
    node.class_shift = node.patient_shift + bit_length(-reduce_min(&patient_bits))
    node.key_shift = node.class_shift + bit_length(k - 1)


cdef inline void sum_weights(Scratch* scratch, const int32_t* rows) noexcept nogil:
    """Sum a weighted node in double precision, and gather its rows' sums into `scratch.temp`."""
    cdef Sums* row_sums = <Sums*>scratch.temp
    cdef Sums total, row
    cdef const Sums* sums = scratch.sums
    cdef Py_ssize_t i, k
    scratch.total.weight = 0
    for k in range(scratch.node.n_classes):
        total = Sums(0, 0)
        for i in range(scratch.node.class_starts[k], scratch.node.class_starts[k + 1]):
            row = Sums(sums[rows[i]].weight, sums[rows[i]].target)
            total.weight += row.weight
            total.target += row.target
            row_sums[i] = row
        scratch.exact_totals[k] = total.weight
        scratch.total = Sums(scratch.total.weight + total.weight, total.target)


cdef inline bint quantize_residuals(Scratch* scratch) noexcept nogil:
    """Convert the residuals to fixed point. Return whether they exceed rounding error."""
    cdef Sums* row_sums = <Sums*>scratch.temp
    cdef double mean = scratch.total.target / scratch.total.weight, deviation = 0
    cdef double deviations[N_ACCUMULATORS]
    cdef Py_ssize_t i, index, part, size = scratch.node.size
    cdef int32_t total = 0
    for part in range(N_ACCUMULATORS):
        row_sums[size + part], deviations[part] = Sums(0, 0), 0
    for i in range((size + N_ACCUMULATORS - 1) // N_ACCUMULATORS):
        for part in range(N_ACCUMULATORS):
            index = i * N_ACCUMULATORS + part
            deviations[part] += fabs(row_sums[index].target - mean * row_sums[index].weight)
    for part in range(N_ACCUMULATORS):
        deviation += deviations[part]
    if deviation <= 1e-14 * fabs(scratch.total.target) + 1e-290:
        return False
    cdef double scale = (1 << SUM_BITS) / deviation
    for i in range(scratch.node.size):
        scratch.node.residuals[i] = <int32_t>(
            scale * (row_sums[i].target - mean * row_sums[i].weight)
        )
        total += scratch.node.residuals[i]
    scratch.node.total_residual = total
    return True


cdef inline void quantize_weights(Scratch* scratch) noexcept nogil:
    """Replace the node's `draws` by its weights in fixed point, each at least 1."""
    cdef NodeRows* node = &scratch.node
    cdef const Sums* row_sums = <Sums*>scratch.temp
    cdef int32_t total, bits = SUM_BITS
    cdef Py_ssize_t i, k
    if node.size <= MAX_SORTED:  # reserve bits for the rest of a row's payload
        bits = max(<int32_t>MIN_SUM_BITS, bits - (node.key_shift - node.patient_shift))
    node.key_shift += bits + 1 - node.patient_shift
    node.class_shift += bits + 1 - node.patient_shift
    node.patient_shift, node.weight = bits + 1, 0
    cdef double scale = (1 << bits) / scratch.total.weight
    scratch.weight_scale = 1 / scale
    for k in range(node.n_classes):
        total = 0
        for i in range(node.class_starts[k], node.class_starts[k + 1]):
            node.draws[i] = 1 + <int32_t>(scale * row_sums[i].weight)
            total += node.draws[i]
        node.class_totals[k] = node.total_draws = total
        node.weight += node.class_totals[k]
