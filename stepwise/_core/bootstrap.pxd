# The bootstrap sample of one tree.

from libc.stdint cimport int32_t, uint8_t, uint64_t

from .common cimport count_trailing_zeros, draw_index
from .state cimport Scratch, TrainingData, Tree


cdef inline void add_patient(
    const TrainingData* data, Scratch* scratch, Py_ssize_t patient, bint is_new
) noexcept nogil:
    cdef Py_ssize_t row = data.patient_rows[patient]
    if data.is_sparse:
        scratch.drawn[row >> 6] |= 1ULL << (row & 63)
    scratch.counts[2 * row] += 1
    scratch.counts[2 * row + 1] += is_new
    if data.weights:
        scratch.sums[row].weight += data.weights[patient]
    if data.targets:
        scratch.sums[row].target += data.targets[patient]


cdef inline bint append_row(Scratch* scratch, Py_ssize_t row, Py_ssize_t index) noexcept nogil:
    """Move the counts of `row` to `index` in the tree's row list. Return whether it was drawn."""
    cdef int32_t draws = scratch.counts[2 * row]
    scratch.rows[index], scratch.draws[index], scratch.patients[index] = (
        row, draws, scratch.counts[2 * row + 1]
    )
    scratch.counts[2 * row] = scratch.counts[2 * row + 1] = 0
    return draws > 0


cdef inline Py_ssize_t draw_bootstrap(
    const TrainingData* shared_data, Tree* tree, const Scratch* shared_scratch
) noexcept nogil:
    """Draw units with replacement, list the drawn rows, and return their count."""
    cdef TrainingData local_data = shared_data[0]  # local copies, which `in_bag` cannot alias
    cdef Scratch local_scratch = shared_scratch[0]
    cdef const TrainingData* data = &local_data
    cdef Scratch* scratch = &local_scratch
    cdef uint8_t* in_bag = tree.in_bag
    cdef Py_ssize_t _, unit, patient, word, row, size = 0
    cdef uint64_t bits, rng_state = tree.rng_state
    cdef bint is_new
    for _ in range(data.n_drawn):
        unit = draw_index(&rng_state, data.n_units)
        is_new, in_bag[unit] = 1 - in_bag[unit], 1
        if data.unit_starts:
            for patient in range(data.unit_starts[unit], data.unit_starts[unit + 1]):
                add_patient(data, scratch, patient, is_new)
        else:
            add_patient(data, scratch, unit, is_new)
    tree.rng_state = rng_state
    for word in range(data.n_rows // 64 + 1 if data.is_sparse else 0):
        bits, scratch.drawn[word] = scratch.drawn[word], 0
        while bits:
            size += append_row(scratch, 64 * word + count_trailing_zeros(bits), size)
            bits &= bits - 1
    for row in range(0 if data.is_sparse else data.n_rows):
        size += append_row(scratch, row, size)
    return size
