"""The expected gain from a test, averaged over the results of a patient's forest neighbours."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t

from .count cimport CooccurrenceCounts, allocate_counts, compute_row_weights, init_counts
from .index cimport CooccurrenceIndex

import numpy as np

cdef struct TestResults:
    Py_ssize_t n_classes
    const double* likelihoods  # (samples, classes) each result's multiplier of the odds
    const int32_t* actions  # (samples) the action that each result forces; NULL to minimize loss


cdef inline double compute_gain(
    TestResults results, Py_ssize_t n_classes, Py_ssize_t sample, const double* odds,
    const double* reductions,
) noexcept nogil:
    """The decrease in expected loss. reductions[k, j] is that of action k in class j, x odds[j]."""
    cdef const double* likelihoods = results.likelihoods + sample * n_classes
    cdef double total = 0, best = 0, reduction, forced = 0
    cdef Py_ssize_t j, k
    for k in range(n_classes):
        total += odds[k] * likelihoods[k]
        reduction = 0
        for j in range(n_classes):
            reduction += reductions[k * n_classes + j] * likelihoods[j]
        best = max(best, reduction)
        if results.actions:
            forced += reduction * (k == results.actions[sample])
    return (forced if results.actions else best) / total


cdef inline double compute_mean_gain(
    CooccurrenceIndex index, TestResults results, Py_ssize_t n_classes,
    const CooccurrenceCounts* counter, const double* weights, Py_ssize_t self_index,
    const double* odds, const double* reductions,
) noexcept nogil:
    cdef Py_ssize_t i, group, first, stop, member, sample
    cdef double total = 0, gain = 0, weight
    cdef bint is_grouped = index.n_groups < index.n_samples  # otherwise groups are samples
    for i in range(counter.n_nonzero):
        group = counter.groups[i]
        first, stop = group, group + 1
        if is_grouped:
            first, stop = index.group_starts[group], index.group_starts[group + 1]
        for member in range(first, stop):
            sample = index.samples[member] if is_grouped else member
            weight = weights[i] * (sample != self_index)
            gain += weight * compute_gain(results, n_classes, sample, odds, reductions)
            total += weight
    return gain / total if total else 0


def compute_neighbor_gains(
    CooccurrenceIndex index,
    const int32_t[:, ::1] leaves,
    const int32_t[::1] self_indices,
    const double[:, ::1] odds,
    const int32_t[::1] actions,
    const double[:, ::1] result_likelihoods,
    const int32_t[::1] result_actions,
    const double[:, ::1] losses,
    int n_threads,
):
    """The gains of rows with the given `odds` and `actions`. `losses` is (true class, action).

    The sample `self_indices[row]`, unless -1, is excluded from the row's leaves. `result_actions`
    of -1 force no action.
    """
    cdef Py_ssize_t row, thread, j, k, n_classes = losses.shape[0]
    cdef TestResults results = TestResults(n_classes, &result_likelihoods[0, 0], NULL)
    if result_actions[0] >= 0:
        results.actions = &result_actions[0]
    cdef int32_t[:, ::1] memory = allocate_counts(index, n_threads)
    cdef double[:, ::1] weights = np.zeros((n_threads, 2 * index.n_groups + 32))
    cdef double[:, ::1] reductions = np.empty((n_threads, n_classes * n_classes + 16))
    cdef double[::1] gains = np.empty(leaves.shape[0])
    cdef CooccurrenceCounts counter
    for row in prange(leaves.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        thread = threadid()
        for k in range(n_classes):
            for j in range(n_classes):
                reductions[thread, k * n_classes + j] = (
                    odds[row, j] * (losses[j, actions[row]] - losses[j, k])
                )
        counter = init_counts(index, &memory[thread, 0])
        compute_row_weights(
            index, &leaves[row, 0], self_indices[row] >= 0, &counter, &weights[thread, 0]
        )
        if n_classes == 2:  # as a constant, so that the loops over classes are unrolled
            gains[row] = compute_mean_gain(
                index, results, 2, &counter, &weights[thread, 0], self_indices[row], &odds[row, 0],
                &reductions[thread, 0],
            )
        else:
            gains[row] = compute_mean_gain(
                index, results, n_classes, &counter, &weights[thread, 0], self_indices[row],
                &odds[row, 0], &reductions[thread, 0],
            )
    return gains.base
