import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stepwise._data import Outcome
from stepwise._stats.aggregation import compute_min_sample_count, microaggregate_scores


@given(st.integers(10, 300), st.integers(0, 12), st.integers(0, 99))
def test_microaggregation_preserves_distribution_and_only_frequent_values(n_rare, n_tied, seed):
    rare_scores = np.random.default_rng(seed).normal(size=n_rare)
    scores = np.append(rare_scores, np.full(n_tied, 0.25))
    aggregated = microaggregate_scores(scores)
    assert not np.isin(aggregated, rare_scores).any()
    assert n_tied < 5 or np.count_nonzero(aggregated == 0.25) == n_tied
    grid = np.linspace(-3, 3, 25)[:, None]
    assert np.abs((aggregated > grid).sum(axis=1) - (scores > grid).sum(axis=1)).max() <= 9


def test_min_sample_count_exceeds_four_largest_patients():
    groups = np.repeat(np.arange(7), [1, 1, 2, 3, 3, 3, 4])
    assert compute_min_sample_count(Outcome(groups % 2, np.arange(2), groups=groups)) == 14
    assert (
        compute_min_sample_count(Outcome(groups % 2, np.arange(2), groups=groups // 4)) == 5
    )  # centres
