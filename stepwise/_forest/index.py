"""An index of reference samples by leaf ID."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from .._core.index import CooccurrenceIndex, hash_leaves
from .._utils.hashing import group_hashes
from .._utils.parallel import count_threads, iter_batches
from .._utils.typing import TableLike
from .._utils.validation import MAX_LEAF_IDS, MAX_TREES

_MIN_SIZE_TO_SORT = 1_000  # applies to both the query rows and the reference groups
_MAX_BATCH_VALUES = 2**20


def parse_leaf_ids(leaves: TableLike, name: str) -> np.ndarray:
    leaves = np.asarray(leaves)
    if leaves.ndim != 2 or not 0 < leaves.shape[1] <= MAX_TREES:
        raise ValueError(
            f"{name} must have shape (samples, trees), with 1 to {MAX_TREES:,} trees, as returned "
            f"by leaf_ids; got shape {leaves.shape}."
        )
    if leaves.dtype.kind == "f" and (np.abs(leaves) < 2**53).all() and not (leaves % 1).any():
        return leaves.astype(np.int64)  # some boosting libraries return floats
    if leaves.dtype.kind not in "iu":
        raise ValueError(f"{name} must contain integer leaf IDs; got {leaves.dtype} values.")
    return leaves


class LeafIndex:
    """A wrapper of the core's index that accepts arbitrary integer leaf IDs."""

    def __init__(
        self, leaves: np.ndarray, n_threads: int | None, mask: np.ndarray | None = None
    ) -> None:
        if not 0 < leaves.size <= MAX_LEAF_IDS:
            raise ValueError(
                f"reference must have 1 to {MAX_LEAF_IDS:,} leaf IDs; got {len(leaves):,} samples "
                f"x {leaves.shape[1]:,} trees. Index fewer trees at a time."
            )
        n_ids = leaves.max(axis=0).astype(np.float64) + 1
        self._unique_ids: list[np.ndarray] | None = None
        if leaves.min() < 0 or n_ids.sum() > 4 * leaves.size + 2**22:
            self._unique_ids = [np.unique(tree) for tree in leaves.T]
            n_ids = np.array([len(unique_ids) for unique_ids in self._unique_ids])
        self.n_samples, self.n_trees = leaves.shape
        leaves = self.encode_leaves(leaves, mask)
        _, self.groups = group_hashes(hash_leaves(leaves))
        build_index = partial(
            CooccurrenceIndex,
            leaves,
            n_ids.astype(np.int64),
            self.groups,
            np.concatenate([[0], np.cumsum(np.bincount(self.groups))]).astype(np.int32),
            np.argsort(self.groups, kind="stable").astype(np.int32),
        )
        self.core = build_index(True, count_threads(n_threads, 5 * leaves.size))
        self._build_index = build_index if self.core.is_dense else None

    @cached_property
    def inverted_index(self) -> CooccurrenceIndex:
        """An index with a member list per leaf, which `core` omits for a small cohort."""
        return self.core if self._build_index is None else self._build_index(False, 1)

    def iter_batches(
        self, queries: np.ndarray, cost_per_row: float, n_threads: int | None
    ) -> Iterator[tuple[slice | np.ndarray, int]]:
        """Yield batches of rows and thread counts. For a large index, sort rows for locality."""
        order = None
        if len(queries) > _MIN_SIZE_TO_SORT < self.core.n_groups:
            order = np.lexsort(queries[:, 2::-1].T)
        max_rows = _MAX_BATCH_VALUES // self.n_trees
        for rows, batch_threads in iter_batches(len(queries), cost_per_row, n_threads, max_rows):
            yield rows if order is None else order[rows], batch_threads

    def encode_leaves(self, leaves: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Map leaf IDs to the core's int32 IDs: -1 if unknown or if `mask` is False."""
        if leaves.shape[1] != self.n_trees:
            raise ValueError(
                f"leaves has {leaves.shape[1]} trees but reference has {self.n_trees}. Compute "
                "both with the same forest."
            )
        if self._unique_ids is not None:
            raw_leaves, leaves = leaves, np.empty(leaves.shape, np.int32)
            for tree, unique_ids in enumerate(self._unique_ids):
                ids = raw_leaves[:, tree].astype(unique_ids.dtype)
                indices = np.minimum(np.searchsorted(unique_ids, ids), len(unique_ids) - 1)
                is_known = (unique_ids[indices] == ids) & (ids == raw_leaves[:, tree])
                leaves[:, tree] = np.where(is_known, indices, -1)
        elif not np.can_cast(leaves.dtype, np.int32):
            downcast = leaves.astype(np.int32, order="C")
            downcast[downcast != leaves] = -1
            leaves = downcast
        leaves = np.ascontiguousarray(leaves, np.int32)
        return leaves if mask is None else np.ascontiguousarray(np.where(mask, leaves, -1))
