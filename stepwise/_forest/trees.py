"""Decision trees as flat arrays, and their traversal by the core."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from math import ceil, log2

import numpy as np

from .._core import bitset_traversal, node_traversal
from .._core.leaf_output import LeafOutput, divide_sums
from .._core.predicates import SplitPredicates
from .._utils.hashing import group_hashes, hash_rows
from .._utils.parallel import iter_batches

_MAX_BATCH_VALUES = 2**22
_MIN_TRAVERSALS_TO_DEDUPLICATE = 20_000  # rows x trees
_OUT_OF_BAG_COST_FRACTION = 0.5  # relative cost of a traversal that skips in-bag trees

# Approximate costs in nanoseconds.
_ROWWISE_COST, _BITSET_COST = 10, 3  # per row and tree
_LEVEL_COST = 1.2  # per tree level of a row-wise traversal
_PREDICATE_COST = 5  # per node, to build the split predicates; amortised over a few traversals
_BITSET_SETUP_COST = 20_000  # per bitset traversal


def make_default_bitsets(n_levels: np.ndarray) -> np.ndarray:
    """Return the first two bitsets of every forest: missing values go right, or go left."""
    bitsets = np.zeros(2 + n_levels.max() // 32, np.uint32)
    bitsets[0] = 1
    return bitsets


@dataclass(frozen=True)
class Trees:
    """All trees of a forest. See `_core/common.pxd` for the node layout."""

    nodes: np.ndarray  # (nodes, 4)
    roots: np.ndarray  # (trees)
    leaf_ids: np.ndarray  # (nodes) the leaf ID of each leaf node
    bitsets: np.ndarray  # uint32 words of the bitsets of categorical and missing-value splits
    n_levels: np.ndarray  # (columns) 0 unless the column is split by category

    def __len__(self) -> int:
        return len(self.roots)

    def __getstate__(self) -> dict:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def leaf_offsets(self) -> np.ndarray:
        """The (trees + 1) offsets of each tree's leaves in the concatenation of all leaves."""
        leaf_counts = np.maximum.reduceat(self.leaf_ids, self.roots).astype(np.int64) + 1
        return np.concatenate([[0], np.cumsum(leaf_counts)])

    def find_leaves(self, values: np.ndarray, n_threads: int | None) -> np.ndarray:
        """Return the (rows, trees) leaf IDs of validated, encoded `values`."""
        values, inverse = self._deduplicate_rows(values, n_threads)
        leaves = np.empty((len(values), len(self)), np.int32)
        self._traverse(values, lambda rows: LeafOutput.from_leaves(leaves[rows]), n_threads)
        return leaves[inverse]

    def average_leaf_values(
        self,
        values: np.ndarray,
        leaf_values: np.ndarray,
        n_threads: int | None,
        in_bag: np.ndarray | None,
    ) -> np.ndarray:
        """Average `leaf_values` for each row over the trees, excluding those marked `in_bag`."""
        inverse: np.ndarray | slice = slice(None)
        if in_bag is None:
            values, inverse = self._deduplicate_rows(values, n_threads)
        elif in_bag.shape != (len(values), len(self)):
            raise ValueError(
                f"in_bag must have shape {len(values), len(self)}; got {in_bag.shape}."
            )
        else:
            in_bag = in_bag.view(np.uint8)
        sums = np.zeros((len(values), leaf_values.shape[1] + 1))

        def make_output(rows: slice) -> LeafOutput:
            batch_in_bag = None if in_bag is None else in_bag[rows]
            return LeafOutput.from_sums(self.leaf_offsets, leaf_values, batch_in_bag, sums[rows])

        mostly_in_bag = in_bag is not None and 2 * np.count_nonzero(in_bag[:, 0]) > len(values)
        cost_fraction = _OUT_OF_BAG_COST_FRACTION if mostly_in_bag else 1
        self._traverse(values, make_output, n_threads, cost_fraction)
        divide_sums(sums)
        return np.ascontiguousarray(sums[inverse, :-1])

    def _deduplicate_rows(
        self, values: np.ndarray, n_threads: int | None
    ) -> tuple[np.ndarray, np.ndarray | slice]:
        """Return the rows to traverse, and the inverse index that restores all rows."""
        if len(values) * len(self) > _MIN_TRAVERSALS_TO_DEDUPLICATE and values.shape[1] < len(self):
            hashes = hash_rows(values, n_threads)
            if np.count_nonzero(np.diff(np.sort(hashes))) < 0.9 * len(values):
                first_indices, groups = group_hashes(hashes)
                return values[first_indices], groups
        return values, slice(None)

    def _traverse(
        self,
        values: np.ndarray,
        make_output: Callable[[slice], LeafOutput],
        n_threads: int | None,
        cost_fraction: float = 1,
    ) -> None:
        if values.shape[1] != len(self.n_levels):
            raise ValueError(
                f"values must have {len(self.n_levels)} columns; got {values.shape[1]}."
            )
        if self._is_bitset_traversal_faster(len(values), cost_fraction):
            values = np.require(values, requirements="A")
            for rows, threads in iter_batches(len(values), _BITSET_COST * len(self), n_threads):
                bitset_traversal.traverse_bitsets(
                    self._split_predicates, values[rows], make_output(rows), threads
                )
            return
        max_rows = max(1, _MAX_BATCH_VALUES // values.shape[1])
        for rows, threads in iter_batches(
            len(values), _ROWWISE_COST * len(self), n_threads, max_rows
        ):
            node_traversal.traverse_nodes(
                self.nodes, self.roots, self.leaf_ids, self.bitsets, self.n_levels,
                np.ascontiguousarray(values[rows], np.float32), make_output(rows), threads,
            )  # fmt: skip

    def _is_bitset_traversal_faster(self, n_rows: int, cost_fraction: float) -> bool:
        """Compare estimated costs. Row-wise traversal copies all values but skips in-bag rows."""
        total_depth = len(self) * log2(len(self.nodes) / len(self))
        rowwise_cost = n_rows * (_LEVEL_COST * total_depth * cost_fraction + len(self.n_levels))
        n_tiles = ceil(n_rows / bitset_traversal.TILE_ROWS)
        cost_per_node = _PREDICATE_COST + bitset_traversal.NODE_COST * n_tiles
        bitset_cost = len(self.nodes) * cost_per_node + _BITSET_SETUP_COST
        return bitset_cost < rowwise_cost and self._supports_bitset_traversal

    @cached_property
    def _supports_bitset_traversal(self) -> bool:
        """Whether every bitset fits in one word and every tree is within the node limit."""
        tree_sizes = np.diff(self.roots, append=len(self.nodes))
        return self.n_levels.max() < 32 and tree_sizes.max() <= bitset_traversal.MAX_NODES

    @cached_property
    def _split_predicates(self) -> SplitPredicates:
        return SplitPredicates(self.nodes, self.roots, self.leaf_ids, self.bitsets, self.n_levels)

    def check_indices(self) -> None:
        """Check that every traversal ends at a leaf and stays within the array bounds."""
        arrays = (self.nodes, self.roots, self.leaf_ids, self.bitsets, self.n_levels)
        layouts = [(array.dtype.name, array.ndim) for array in arrays if array.size]
        expected = [("int32", 2), ("int32", 1), ("int32", 1), ("uint32", 1), ("int32", 1)]
        if layouts != expected or self.nodes.shape != (len(self.leaf_ids), 4):
            actual = ", ".join(f"{array.dtype} {array.shape}" for array in arrays)
            raise ValueError(f"The tree arrays have invalid dtypes or shapes: {actual}.")
        column, threshold, child, offset = self.nodes.T
        sizes = np.diff(self.roots, append=len(self.nodes))
        if self.roots[0] or self.roots.min() < 0 or sizes.min() < 1 or self.n_levels.min() < 0:
            raise ValueError("Trees.roots must increase from 0, and n_levels must be non-negative.")
        if column.min() < 0 or column.max() >= len(self.n_levels):
            raise ValueError(f"Trees.nodes has a column index outside [0, {len(self.n_levels)}).")
        indices = np.arange(len(self.nodes))
        is_leaf = (child == indices) & (threshold.view(np.float32) == np.inf) & (offset == 1)
        is_split = (child > indices) & (child < np.repeat(self.roots + sizes - 1, sizes))
        default_bitsets = make_default_bitsets(self.n_levels)
        if not (
            (is_leaf | is_split).all()
            and np.array_equal(self.bitsets[: len(default_bitsets)], default_bitsets)
            and ((offset >= 0) & (offset < len(self.bitsets) - self.n_levels[column] // 32)).all()
            and ((self.leaf_ids >= 0) & (self.leaf_ids < np.repeat(sizes, sizes))).all()
        ):
            raise ValueError("A child, bitset or leaf index of a node points outside its tree.")
        if np.bincount(np.append(child[is_split], child[is_split] + 1), minlength=1).max() > 1:
            raise ValueError("Trees.nodes is not a tree: a node has two parents.")
