from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

import stepwise as sw
from stepwise._estimators import top_pairs


def search_brute_force(X, y, n_pairs):
    """Score every pair in integer arithmetic, and greedily select the best disjoint pairs."""
    weights = np.where(y == 0, np.sum(y == 1), -np.sum(y == 0))
    ranks = (2 * rankdata(X, axis=1)).astype(int)
    left, right = np.triu_indices(X.shape[1], 1)
    differences = ranks[:, right] - ranks[:, left]
    signed_scores, tie_breakers = weights @ np.sign(differences), np.abs(weights @ differences)
    pairs, scores, used_genes = [], [], set()
    for index in np.lexsort((right, left, -tie_breakers, -np.abs(signed_scores))):
        pair = (int(left[index]), int(right[index]))
        if len(pairs) == n_pairs or not signed_scores[index]:
            break
        if not used_genes & set(pair):
            used_genes |= set(pair)
            pairs.append(pair if signed_scores[index] > 0 else pair[::-1])
            scores.append(Fraction(abs(signed_scores[index]), 2 * np.sum(y == 0) * np.sum(y == 1)))
    return pairs, np.array(scores, float)


def assert_equals_brute_force(X, y, n_pairs, **options):
    model = sw.TopScoringPairClassifier(n_pairs, **options).fit(X, y)
    pairs, scores = search_brute_force(X, y, n_pairs)
    assert model.gene_pairs_ == pairs
    np.testing.assert_allclose(model.pair_scores_, scores)


@given(
    n_samples=st.integers(2, 25),
    n_genes=st.sampled_from([2, 3, 17, 127, 128, 129, 257]),
    n_values=st.sampled_from([1, 2, 5, 10**6]),
    n_pairs=st.integers(1, 12),
    seed=st.integers(0, 2**32),
)
def test_pairs_match_brute_force_with_ties(n_samples, n_genes, n_values, n_pairs, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_values, size=(n_samples, n_genes))
    y = rng.permutation([0, 1, *rng.integers(2, size=n_samples - 2)])
    assert_equals_brute_force(X, y, n_pairs)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_pairs_match_brute_force_on_real_genes(real_cohort, n_threads):
    _, genes, y = real_cohort("cns")
    assert_equals_brute_force(genes.to_numpy()[:, :600], y.to_numpy(), 9, n_threads=n_threads)


def test_dominant_gene_is_used_once():
    X, y = np.random.default_rng(0).normal(size=(30, 300)), np.arange(30) % 2
    X[:, -1] = 100 * y - 50
    assert_equals_brute_force(X, y, 5)


def test_uint32_ranks_match_brute_force(monkeypatch):
    monkeypatch.setattr(top_pairs, "_UINT16_SIZE_LIMIT", 0)
    assert_equals_brute_force(np.random.default_rng(0).poisson(3, (20, 200)), np.arange(20) % 2, 5)


@pytest.mark.parametrize("n_samples", [32_766, 140_000])
@pytest.mark.filterwarnings("ignore:X has a copy of y")
def test_counts_do_not_overflow(n_samples):
    y = np.arange(n_samples) % 2
    X = np.column_stack([np.random.default_rng(0).random(n_samples) < 0.3, 3 * y - 1, 0 * y])
    assert_equals_brute_force(X, y, 1)


def test_gene_count_above_uint16_limit():
    X, y = np.random.default_rng(0).random((6, 33_000)), np.arange(6) % 2
    X[:, 5], X[:, -2] = 3 * y - 1, 2 - 3 * y
    assert sw.TopScoringPairClassifier().fit(X, y).gene_pairs_ == [(5, 32_998)]


def test_gene_names_and_vote_fractions():
    X = pd.DataFrame({"a": [1, 1, 9, 9, 9], "b": [5, 5, 5, 5, 5], "c": [7, 7, 2, 2, 2]})
    model = sw.TopScoringPairClassifier().fit(X, list("xxyyy"))
    assert model.gene_pairs_ == [("a", "c")]  # all pairs score 1; largest rank difference
    X_new = pd.DataFrame({"a": [0, 2, 1], "b": 0, "c": 1})
    np.testing.assert_allclose(model.predict_proba(X_new)[:, 0], [0.7, 0.2, 0.45])


def test_predictions_are_invariant_to_monotonic_transform():
    _, X, y = sw.datasets.make_cohort(60, as_frame=False, random_state=0)
    X_transformed = np.exp(X) * np.arange(1, 61)[:, None]
    model, transformed_model = (
        sw.TopScoringPairClassifier(3).fit(genes, y) for genes in (X, X_transformed)
    )
    np.testing.assert_array_equal(
        model.predict_proba(X), transformed_model.predict_proba(X_transformed)
    )


def test_multiclass_pairs_are_one_versus_one():
    _, X, y = sw.datasets.make_cohort(45, n_genes=30, n_classes=3, as_frame=False, random_state=0)
    expected = []
    for a, b in combinations(range(3), 2):
        rows = np.isin(y, (a, b))
        expected += search_brute_force(X[rows], y[rows] == b, 2)[0]
    assert sw.TopScoringPairClassifier(2).fit(X, y).gene_pairs_ == expected


@pytest.mark.parametrize(("effect_size", "expected"), [(0.9, 9), (20, 1)])
def test_cross_validation_selects_pair_count(effect_size, expected):
    X, y = np.random.default_rng(0).normal(size=(400, 40)), np.arange(400) % 2
    X += effect_size * np.outer(y - 0.5, (-1) ** np.arange(40))
    assert sw.TopScoringPairClassifier((1, 9), random_state=0).fit(X, y).n_pairs_ == expected
