"""Slow reference implementations, written directly from the definitions."""

import numpy as np


def compute_proximity(leaves, reference):
    return (leaves[:, None, :] == reference[None, :, :]).mean(axis=2)


def find_neighbors(row, correct, k, order=None, self_index=None):
    """Return (rank, sample) of the k nearest correct, then incorrect, samples; ties by `order`."""
    order = range(len(row)) if order is None else order
    ranked = sorted(order, key=lambda sample: (sample != self_index, -row[sample]))
    return [
        [(rank, sample) for rank, sample in enumerate(ranked, 1) if correct[sample] == is_correct][
            :k
        ]
        for is_correct in (True, False)
    ]


def compute_safety(matrix, correct, k, order=None, *, by_rank=True):
    scores = []
    for self_index, row in enumerate(matrix):
        neighbors_by_status = find_neighbors(row, correct, k, order, self_index)
        if by_rank:
            correct_terms, incorrect_terms = (
                [rank for rank, _ in neighbors] + [len(row) + 1] * (k - len(neighbors))
                for neighbors in neighbors_by_status
            )
            scores.append(sum((incorrect_terms[j] - correct_terms[j]) / (j + 1) for j in range(k)))
        else:
            correct_terms, incorrect_terms = (
                sum(row[sample] for _, sample in neighbors) for neighbors in neighbors_by_status
            )
            scores.append(correct_terms - incorrect_terms)
    return np.array(scores)


def compute_score(matrix, correct, weights, k, order=None, *, by_rank=True):
    scores = []
    for row in matrix:
        correct_sum, incorrect_sum = (
            sum(
                weights[sample] * (rank / j if by_rank else -row[sample])
                for j, (rank, sample) in enumerate(neighbors, 1)
            )
            for neighbors in find_neighbors(row, correct, k, order)
        )
        scores.append(correct_sum - incorrect_sum)
    return np.array(scores)


def find_min_gini(x, y, weights, min_samples_leaf=1, nominal=False):
    """Return the minimum weighted Gini impurity over all splits of one column."""
    splits = enumerate_splits(x, min_samples_leaf, nominal)
    return min((compute_gini(left, y, weights) for left in splits), default=np.inf)


def enumerate_splits(x, min_samples_leaf, nominal):
    """Return the left-child mask of every valid split, with NaN on either side."""
    levels = np.unique(x[~np.isnan(x)])
    if nominal:
        subset_bits = (np.arange(2 ** len(levels))[:, None] >> np.arange(len(levels))) & 1
        masks = [np.isin(x, levels[bits == 1]) for bits in subset_bits]
    else:
        masks = [x <= level for level in levels]
    masks += [mask | np.isnan(x) for mask in masks]
    return [left for left in masks if min(left.sum(), (~left).sum()) >= min_samples_leaf]


def compute_gini(left, y, weights):
    counts = [np.bincount(y[mask], weights[mask]) for mask in (left, ~left)]
    return sum(child.sum() - child @ child / child.sum() for child in counts)


def draw_integers(seed, limit, count, offset=0):
    """Return the random integers of a forest's first tree, from the published SplitMix64."""
    start = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    bits = start + np.arange(offset + 1, offset + count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return (((bits ^ bits >> 31) >> 32) * limit >> 32).astype(int)


def count_draws(seed, n_units, n_draws=None):
    return np.bincount(draw_integers(seed, n_units, n_draws or n_units), minlength=n_units)
