"""The search for top-scoring pairs of genes, without a genes x genes matrix.

Ranks are tiled as (tiles, samples, LANES), with the samples of the first class first. One gene is
compared with a whole tile at a time, with its counts in registers. A first pass computes only an
upper bound on each gene's scores; exact partners, with tie-breaking, are then found for the genes
with the highest bounds.

A score is the published score times 2 * n_first * n_second, which makes it an integer.
"""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport llabs

from .common cimport simd_void

cdef enum:
    LANES = 128
    VECTOR_WIDTH = 32

TILE_WIDTH = LANES

ctypedef fused rank_t:
    uint16_t
    uint32_t

ctypedef fused score_t:
    int32_t
    int64_t


def rank_rows(
    const double[:, ::1] values, const int64_t[:, ::1] order, rank_t[:, ::1] ranks, int n_threads
):
    """Twice the rank of each value in its row, given the sort `order`. Ties get their mean rank."""
    cdef Py_ssize_t row, start, stop, i, size = values.shape[1]
    for row in prange(values.shape[0], nogil=True, num_threads=n_threads):
        start = 0
        for stop in range(1, size + 1):
            if stop == size or values[row, order[row, stop]] != values[row, order[row, start]]:
                for i in range(start, stop):
                    ranks[row, order[row, i]] = start + stop + 1
                start = stop


cdef inline void count_greater(
    const rank_t* gene, const rank_t* tile, Py_ssize_t start, Py_ssize_t stop, rank_t* counts
) noexcept nogil:
    """For each lane, count 2 per sample in which its rank exceeds that of `gene`, and 1 per tie."""
    cdef rank_t sums[LANES]
    cdef rank_t low, high, rank, offset = 0
    cdef Py_ssize_t sample, part, lane
    for lane in range(LANES):
        sums[lane] = 0
    for sample in range(start, stop):
        # Clamping is cheaper than two comparisons. The sums may wrap around, as does the offset.
        low, high = gene[sample * LANES] - 1, gene[sample * LANES] + 1
        offset += low
        for part in range(LANES // VECTOR_WIDTH):  # as one loop, GCC keeps the sums in memory
            for lane in range(VECTOR_WIDTH):
                rank = max(tile[sample * LANES + part * VECTOR_WIDTH + lane], low)
                sums[part * VECTOR_WIDTH + lane] += min(rank, high)
    for lane in range(LANES):
        counts[lane] = sums[lane] - offset


cdef inline score_t score_tile(
    const rank_t* gene, const rank_t* tile, Py_ssize_t n_first, Py_ssize_t n_samples,
    score_t* scores,
) noexcept nogil:
    """Score a gene with each lane, and return the highest score."""
    cdef rank_t counts_0[LANES]
    cdef rank_t counts_1[LANES]
    cdef rank_t first_size = n_first, second_size = n_samples - n_first
    cdef score_t difference, max_score = 0
    cdef Py_ssize_t lane
    count_greater(gene, tile, 0, n_first, counts_0)
    count_greater(gene, tile, n_first, n_samples, counts_1)
    for lane in range(LANES):
        difference = <score_t>counts_0[lane] * second_size - <score_t>counts_1[lane] * first_size
        scores[lane] = max(difference, -difference)
        max_score = max(max_score, scores[lane])
    return max_score


cdef simd_void bound_tile(
    const rank_t* genes, Py_ssize_t n_tiles, Py_ssize_t n_first, Py_ssize_t n_samples,
    score_t* bounds,
) noexcept nogil:
    cdef score_t scores[LANES]
    cdef score_t max_score
    cdef Py_ssize_t tile, lane
    for tile in range(n_tiles):
        for lane in range(LANES):
            max_score = score_tile(
                genes + lane, genes + tile * n_samples * LANES, n_first, n_samples, scores
            )
            bounds[lane] = max(bounds[lane], max_score)


def bound_scores(
    const rank_t[:, :, ::1] tiles, Py_ssize_t n_first, Py_ssize_t start, Py_ssize_t stop,
    score_t[::1] bounds, int n_threads,
):
    """For the genes of tiles `start` to `stop`, raise `bounds` to cover all later partners."""
    cdef Py_ssize_t tile
    for tile in prange(start, stop, nogil=True, schedule="dynamic", num_threads=n_threads):
        bound_tile(
            &tiles[tile, 0, 0], tiles.shape[0] - tile, n_first, tiles.shape[1],
            &bounds[tile * LANES],
        )


cdef simd_void find_partner(
    const rank_t* tiles, Py_ssize_t n_genes, Py_ssize_t n_first, Py_ssize_t n_samples,
    const int64_t* rank_shifts, const uint8_t* is_used, Py_ssize_t gene, score_t* best_score,
    int64_t* partner,
) noexcept nogil:
    cdef score_t scores[LANES]
    cdef const rank_t* gene_ranks = tiles + gene // LANES * n_samples * LANES + gene % LANES
    cdef Py_ssize_t tile, other
    cdef int64_t distance, max_distance = -1
    cdef score_t score
    best_score[0], partner[0] = 0, gene
    for tile in range(gene // LANES, (n_genes + LANES - 1) // LANES):
        if score_tile(
            gene_ranks, tiles + tile * n_samples * LANES, n_first, n_samples, scores
        ) < best_score[0]:
            continue
        for other in range(max(tile * LANES, gene + 1), min((tile + 1) * LANES, n_genes)):
            score = scores[other % LANES]
            if score >= best_score[0] and not is_used[other]:
                distance = llabs(rank_shifts[gene] - rank_shifts[other])
                if score > best_score[0] or distance > max_distance:
                    best_score[0], partner[0], max_distance = score, other, distance


def find_partners(
    const rank_t[:, :, ::1] tiles, Py_ssize_t n_first, const int64_t[::1] rank_shifts,
    const uint8_t[::1] is_used, const int64_t[::1] genes, score_t[::1] scores,
    int64_t[::1] partners, int n_threads,
):
    """Find the best unused partner with a higher index for each of `genes`, and its score.

    Ties are broken by the largest distance between `rank_shifts`, then by the lowest index.
    """
    cdef Py_ssize_t i
    for i in prange(genes.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        find_partner(
            &tiles[0, 0, 0], rank_shifts.shape[0], n_first, tiles.shape[1], &rank_shifts[0],
            &is_used[0], genes[i], &scores[genes[i]], &partners[genes[i]],
        )
