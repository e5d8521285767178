import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stepwise._stats.reweighting import Reweighting, WeightTransfer, partition_rows


def test_influence_matches_numerical_derivative():
    rng, rows = np.random.default_rng(0), np.arange(60)
    values, initial_weights = rng.normal(size=60), rng.uniform(1, 2, 60)
    # Two results in sequence, with different blocks. The first ten rows need neither.
    steps = [(rows % 2, rows % 5 > 0), (rows // 40, rows % 3 > 0)]

    def reweight_rows(initial_weights):
        weights, transfers = initial_weights.copy(), []
        for blocks, has_result in steps:
            active = rows[(rows >= 10) & (weights > 0)]
            # Large donor counts disable the small-sample correction.
            columns = blocks, weights, 1.0 * has_result, np.full(60, 1e12)
            transfers.append(WeightTransfer.from_blocks(active, *(c[active] for c in columns)))
            weights[active] *= transfers[-1].factors
        return Reweighting(transfers, initial_weights, weights, is_identifiable=True)

    def compute_mean(initial_weights):
        return np.average(values, weights=reweight_rows(initial_weights).weights)

    reweighting, mean = reweight_rows(initial_weights), compute_mean(initial_weights)
    assert reweighting.weights.sum() == pytest.approx(initial_weights.sum())
    actual = reweighting.attribute_influence(reweighting.weights * (values - mean))
    expected = [
        (compute_mean(initial_weights * (1 + 1e-6 * (rows == i))) - mean) / 1e-6 for i in rows
    ]
    assert_allclose(actual / initial_weights.sum(), expected, atol=1e-6)


def test_sparse_cells_join_a_block_of_their_own_stratum():
    strata, cells, is_donor = np.array(
        [
            [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2],
            [0, 1, 1, 2, 2, 2, 3, 0, 1, 1, 0],
            [0, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0],
        ]
    )
    actual = partition_rows(strata, cells, is_donor > 0)
    assert_array_equal(actual, [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3])


@pytest.mark.parametrize(("n_donors", "expected"), [(9, [9]), (15, [5] * 3), (100, [10] * 10)])
def test_block_size_grows_with_donor_count(n_donors, expected):
    is_donor, zeros = np.arange(3 * n_donors) % 3 == 1, np.zeros(3 * n_donors, int)
    assert_array_equal(np.bincount(partition_rows(zeros, zeros, is_donor), is_donor), expected)
