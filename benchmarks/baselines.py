"""The paper's method on scikit-learn, SciPy and NumPy alone, optimised as far as they allow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import Parallel, delayed
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import RepeatedStratifiedKFold

CHUNK_SIZE = 2**20  # rows are ranked in chunks that stay in the cache


def encode_leaves(leaves, offsets):
    n_rows, n_trees = leaves.shape
    columns = (leaves + offsets[:-1]).astype(np.int32).ravel()
    starts = np.arange(0, leaves.size + 1, n_trees, dtype=np.int32)
    return csr_array((np.ones(leaves.size, np.int16), columns, starts), (n_rows, offsets[-1]))


def map_chunks(function, n_rows, step, n_threads):
    """SciPy's product and NumPy's sorts release the GIL, so threads do help."""
    chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
    if n_threads == 1 or len(chunks) == 1:
        return [function(chunk) for chunk in chunks]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, chunks))


def compute_sparse_proximity(leaves, reference, dense, n_threads):
    offsets = np.append(0, np.cumsum(np.maximum(leaves.max(axis=0), reference.max(axis=0)) + 1))
    members = encode_leaves(reference, offsets).T.tocsr()

    def multiply_chunk(rows):
        proximities = encode_leaves(leaves[rows], offsets) @ members
        proximities.data = proximities.data / leaves.shape[1]
        return proximities.toarray() if dense else proximities

    return map_chunks(multiply_chunk, len(leaves), -(-len(leaves) // n_threads), n_threads)


def sum_ranks_by_sorting(counts, correct, weights, k, self_indices):
    """Sum weight x rank / j over the k nearest correct and incorrect rows; ties in row order."""
    counts = counts.toarray()
    if self_indices is not None:
        counts[np.arange(len(self_indices)), self_indices] += 1
    order = np.argsort(-counts, axis=1, kind="stable")  # a radix sort, for 16-bit counts
    sums, sorted_correct = [], correct[order]
    for mask in (sorted_correct, ~sorted_correct):
        indices = np.flatnonzero(mask).reshape(len(order), -1)[:, :k]
        ranks = indices - np.arange(0, order.size, order.shape[1])[:, None] + 1
        sums.append((ranks * weights[order.ravel()[indices]]) @ (1 / np.arange(1, k + 1)))
    return sums


def sum_ranks_by_histogram(counts, correct, weights, k, self_indices):
    """The same with ties averaged, by our own formula: no sort, and only nonzero counts."""
    n_rows, n_bins = counts.shape[0], int(counts.data.max()) + 2
    rows = np.repeat(np.arange(n_rows), np.diff(counts.indptr))
    depths = n_bins - 1 - counts.data
    if self_indices is not None:
        depths[counts.indices == self_indices[rows]] = 0
    bin_indices = (rows * 2 + ~correct[counts.indices]) * n_bins + depths
    sizes, totals = (
        np.bincount(bin_indices, bin_weights, n_rows * 2 * n_bins).reshape(n_rows, 2, n_bins)
        for bin_weights in (None, weights[counts.indices])
    )
    sizes[..., -1] = np.bincount(~correct) - sizes.sum(axis=2)
    totals[..., -1] = np.bincount(~correct, weights) - totals.sum(axis=2)
    size = sizes.sum(axis=1, keepdims=True)
    cumulative_end = np.minimum(sizes.cumsum(axis=2), k)
    n_selected = np.diff(cumulative_end, axis=2, prepend=0)
    cumulative_start, spacing = cumulative_end - n_selected, (size + 1) / (sizes + 1)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, k + 1)))
    offset = size.cumsum(axis=2) - size - spacing * cumulative_start
    terms = spacing * n_selected + offset * (harmonic[cumulative_end] - harmonic[cumulative_start])
    return (terms * totals / np.maximum(sizes, 1)).sum(axis=2).T


class Pipeline:
    """`apply`, a sparse product, and vectorised ranks. Both views must have made errors."""

    def __init__(self, forests, views, correct, sum_ranks, n_threads):
        self.forest, self.correct, self.sum_ranks = forests[0], correct[0], sum_ranks
        self.k = min(min(flags.sum(), (~flags).sum()) for flags in correct)
        self.n_threads = n_threads
        molecular = encode_leaves(forests[1].apply(views[1]), self._compute_offsets(forests[1]))
        ones = np.ones(len(correct[1]))
        self.reliability = -self._score(molecular, molecular.T.tocsr(), correct[1], ones, True)
        self.offsets = self._compute_offsets(self.forest)
        self.members = encode_leaves(self.forest.apply(views[0]), self.offsets).T.tocsr()

    def score(self, X):
        queries = encode_leaves(self.forest.apply(X), self.offsets)
        return self._score(queries, self.members, self.correct, self.reliability, False)

    @staticmethod
    def _compute_offsets(forest):
        return np.append(0, np.cumsum([tree.tree_.node_count for tree in forest.estimators_]))

    def _score(self, queries, members, correct, weights, is_training):
        def score(rows):
            self_indices = np.arange(queries.shape[0])[rows] if is_training else None
            correct_sums, incorrect_sums = self.sum_ranks(
                queries[rows] @ members, correct, weights, self.k, self_indices
            )
            return correct_sums - incorrect_sums

        step = max(1, CHUNK_SIZE // members.shape[1])
        return np.concatenate(map_chunks(score, queries.shape[0], step, self.n_threads))


def cross_validate_curve(clinical, molecular, y, n_trees, n_jobs):
    """The mean curve over 10 x 10 folds. One forest per view gives labels and proximities."""
    views = [np.asarray(view, np.float32) for view in (clinical, molecular)]
    y, fractions = np.asarray(y), np.arange(11) / 10

    def evaluate_fold(train, test, seed):
        train_views = [view[train] for view in views]
        forests = [
            RandomForestClassifier(n_trees, oob_score=True, random_state=seed).fit(view, y[train])
            for view in train_views
        ]
        correct = [
            forest.classes_[forest.oob_decision_function_.argmax(axis=1)] == y[train]
            for forest in forests
        ]
        scores = Pipeline(forests, train_views, correct, sum_ranks_by_sorting, 1).score(
            views[0][test]
        )
        clinical_correct, molecular_correct = (
            forest.predict(view[test]) == y[test]
            for forest, view in zip(forests, views, strict=True)
        )
        changes = np.append(
            0, np.cumsum((1.0 * molecular_correct - clinical_correct)[np.argsort(-scores)])
        )
        return clinical_correct.sum() + np.interp(
            fractions * len(test), np.arange(len(changes)), changes
        )

    splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0).split(y, y)
    correct_counts = Parallel(n_jobs)(
        delayed(evaluate_fold)(*split, seed) for seed, split in enumerate(splits)
    )
    return np.sum(correct_counts, axis=0) / (10 * len(y))
