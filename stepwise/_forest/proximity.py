"""Forest proximities from leaf IDs."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._core import proximity as core
from .._utils.parallel import count_threads, iter_batches
from .._utils.typing import TableLike
from .._utils.validation import MAX_DENSE_SIZE, check_count, check_dense
from .index import LeafIndex, parse_leaf_ids

_BUFFER_SIZE = 2**17  # matrix entries
_MIN_BUFFER_ROWS = 32


class Neighbors(NamedTuple):
    """The result of :func:`nearest_neighbors`.

    Attributes
    ----------
    indices : integer array (samples, k)
        Row indices into the reference, nearest first.
    proximities : array (samples, k)
    """

    indices: np.ndarray
    proximities: np.ndarray


def proximity(
    leaves: TableLike,
    reference: TableLike = None,
    *,
    sparse: bool = False,
    out_of_bag: TableLike = None,
    reference_out_of_bag: TableLike = None,
    n_threads: int | None = None,
) -> np.ndarray | csr_array:
    """Compute the fraction of trees in which two samples fall into the same leaf.

    Run time is proportional to the number of pairs in the same leaf, plus the size of the result.

    Parameters
    ----------
    leaves : integer array (m, trees)
        From :func:`leaf_ids`.
    reference : integer array (n, trees), optional
        By default, ``leaves`` itself.
    sparse : bool
        Return a CSR array. Its columns need not be sorted within a row.
    out_of_bag, reference_out_of_bag : Boolean arrays shaped like the leaves, optional
        Count only the trees in which both samples are out of bag, as a fraction of those trees.
        :class:`ForestClassifier` has this as ``out_of_bag_``. New samples need none.
    n_threads : int, optional

    Returns
    -------
    array or CSR array (m, n)

    See Also
    --------
    leaf_ids : The leaf IDs of a fitted forest.
    nearest_neighbors : The largest proximities, without the full matrix.

    References
    ----------
    Breiman L (2001). Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> import stepwise as sw
    >>> sw.proximity([[0, 1], [0, 2], [3, 2]])
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0.5],
           [0. , 0.5, 1. ]])
    """
    leaves = parse_leaf_ids(leaves, "leaves")
    mask = _read_mask(out_of_bag, leaves, "out_of_bag")
    if reference is None and reference_out_of_bag is None:
        reference_out_of_bag = mask
    reference = leaves if reference is None else parse_leaf_ids(reference, "reference")
    reference_mask = _read_mask(reference_out_of_bag, reference, "reference_out_of_bag")
    if not sparse:
        hint = "Use sparse=True, nearest_neighbors or fit_rule, which avoid the dense matrix."
        check_dense("A dense proximity matrix", len(leaves), len(reference), hint)
    index = LeafIndex(reference, n_threads, reference_mask)
    queries = index.encode_leaves(leaves, mask)
    if mask is None and reference_mask is None:
        return (_compute_sparse_proximity if sparse else _compute_dense_proximity)(
            index, queries, n_threads
        )

    matrix = _compute_sparse_proximity(index, queries, n_threads)
    core.rescale_out_of_bag(
        _pack_mask(mask, leaves.shape), _pack_mask(reference_mask, reference.shape),
        matrix.indptr.astype(np.int64), matrix.indices, matrix.data, index.n_trees,
        count_threads(n_threads, 5 * matrix.nnz),
    )  # fmt: skip
    return matrix if sparse else matrix.toarray()


def nearest_neighbors(
    leaves: TableLike, reference: TableLike, k: int, *, n_threads: int | None = None
) -> Neighbors:
    """Find each sample's k nearest reference samples, without the full proximity matrix.

    Ties are broken by row order.

    Parameters
    ----------
    leaves : integer array (m, trees)
    reference : integer array (n, trees)
    k : int
    n_threads : int, optional

    Returns
    -------
    Neighbors
        ``indices`` and ``proximities``, each of shape (m, k), nearest first.

    See Also
    --------
    proximity : The full matrix.

    Examples
    --------
    >>> import stepwise as sw
    >>> sw.nearest_neighbors([[3, 2]], [[0, 1], [0, 2], [3, 2]], k=2)
    Neighbors(indices=array([[2, 1]]), proximities=array([[1. , 0.5]]))
    """
    leaves, reference = parse_leaf_ids(leaves, "leaves"), parse_leaf_ids(reference, "reference")
    return find_nearest(LeafIndex(reference, n_threads), leaves, k, n_threads)


def find_nearest(index: LeafIndex, leaves: np.ndarray, k: int, n_threads: int | None) -> Neighbors:
    k = check_count("k", k, max_value=index.n_samples)
    check_dense("The neighbour table", len(leaves), k, "Reduce k, or pass leaves in batches.")
    queries, keys = index.encode_leaves(leaves), np.zeros((len(leaves), k), np.uint64)
    for rows, batch_threads in iter_batches(len(leaves), index.core.query_cost + 50 * k, n_threads):
        core.find_nearest(index.core, queries[rows], keys[rows], batch_threads)
    keys.sort(axis=1)
    keys = keys[:, ::-1]
    return Neighbors((~keys & 0xFFFFFFFF).astype(np.intp), (keys >> 32) / index.n_trees)


def _compute_dense_proximity(
    index: LeafIndex, queries: np.ndarray, n_threads: int | None
) -> np.ndarray:
    matrix = np.zeros((len(queries), index.n_samples))
    for rows, batch_threads in iter_batches(
        len(queries), index.core.query_cost + index.n_samples, n_threads
    ):
        core.fill_dense(index.core, queries[rows], matrix[rows], batch_threads)
    return matrix


def _compute_sparse_proximity(
    index: LeafIndex, queries: np.ndarray, n_threads: int | None
) -> csr_array:
    """Count each row once into a small buffer, then append its nonzero entries."""
    n_rows, cost_per_row = len(queries), index.core.query_cost + 2 * index.n_samples
    n_buffer_rows = max(_MIN_BUFFER_ROWS, _BUFFER_SIZE // index.n_samples, count_threads(n_threads))
    buffer_shape = n_buffer_rows, index.n_samples
    buffer = np.empty(buffer_shape, np.int32), np.empty(buffer_shape)
    estimated_nnz = n_rows * index.n_samples
    if n_rows > n_buffer_rows:
        subsample = np.ascontiguousarray(queries[:: 1 + n_rows // _MIN_BUFFER_ROWS])
        estimated_nnz = int(core.list_entries(index.core, subsample, *buffer, 1).mean() * n_rows)
    if estimated_nnz > MAX_DENSE_SIZE:  # count exactly, to fail before allocating
        row_batches = iter_batches(n_rows, cost_per_row, n_threads, n_buffer_rows)
        totals = accumulate(
            core.list_entries(index.core, queries[rows], *buffer, batch_threads).sum()
            for rows, batch_threads in row_batches
        )
        estimated_nnz = max(map(_check_entry_count, totals))
    indptr = np.zeros(n_rows + 1, np.int64)
    capacity = estimated_nnz * 3 // 2 + 1
    columns, values = np.empty(capacity, np.int32), np.empty(capacity)
    for rows, batch_threads in iter_batches(n_rows, cost_per_row, n_threads, n_buffer_rows):
        batch_indptr = indptr[rows.start : rows.stop + 1]
        row_sizes = core.list_entries(index.core, queries[rows], *buffer, batch_threads)
        batch_indptr[1:] = batch_indptr[0] + row_sizes.cumsum()
        if (nnz := _check_entry_count(batch_indptr[-1])) >= len(columns):
            columns, values = np.resize(columns, 2 * nnz), np.resize(values, 2 * nnz)
        core.pack_entries(*buffer, batch_indptr, columns, values, batch_threads)
    csr_arrays = values[: indptr[-1]], columns[: indptr[-1]], indptr.astype(np.int32)
    return csr_array(csr_arrays, (n_rows, index.n_samples))


def _check_entry_count(n_entries: int) -> int:
    if n_entries > MAX_DENSE_SIZE:
        raise ValueError(
            f"The sparse proximity matrix exceeds the limit of {MAX_DENSE_SIZE:,} nonzero "
            "entries. Use nearest_neighbors or fit_rule, which do not store the matrix."
        )
    return n_entries


def _read_mask(mask: TableLike, leaves: np.ndarray, name: str) -> np.ndarray | None:
    if mask is None:
        return None
    mask = np.asarray(mask)
    if mask.dtype != bool or mask.shape != leaves.shape:
        raise ValueError(
            f"{name} must be a Boolean array of shape {leaves.shape}, like the leaf IDs; got "
            f"{mask.dtype} values of shape {mask.shape}."
        )
    return mask


def _pack_mask(mask: np.ndarray | None, shape: tuple) -> np.ndarray:
    padded = np.zeros((shape[0], shape[1] + -shape[1] % 64), bool)
    padded[:, : shape[1]] = True if mask is None else mask
    return np.packbits(padded, axis=1).view(np.uint64)
