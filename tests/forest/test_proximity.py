import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes, unsigned_integer_dtypes
from numpy.testing import assert_allclose, assert_array_equal

import stepwise as sw


def assert_all_outputs_match(leaves, reference, expected=None):
    expected = naive.compute_proximity(leaves, reference) if expected is None else expected
    assert_array_equal(sw.proximity(leaves, reference), expected)
    sparse = sw.proximity(leaves, reference, sparse=True)
    assert_array_equal(sparse.toarray(), expected)
    assert sparse.nnz == np.count_nonzero(expected)
    k = min(7, len(reference))
    expected_indices = np.argsort(-expected, axis=1, kind="stable")[:, :k]
    neighbors = sw.nearest_neighbors(leaves, reference, k)
    assert_array_equal(neighbors.indices, expected_indices)
    assert_array_equal(
        neighbors.proximities, np.take_along_axis(expected, expected_indices, axis=1)
    )


@pytest.mark.parametrize(
    ("n_samples", "n_trees", "n_leaves"),
    [
        (130, 700, 2), (257, 300, 254), (257, 300, 255), (700, 40, 6), (769, 700, 2),
        (1100, 300, 120), (2000, 5, 3000), (70_000, 2, 70_000),
    ],
    ids=[
        "uint8", "uint8 maximum", "uint8 overflow", "bitmaps", "multiple passes",
        "bitmaps and lists", "lists", "many leaves",
    ],
)  # fmt: skip
def test_counting_strategies_match_reference(n_samples, n_trees, n_leaves):
    reference = np.random.default_rng(0).integers(n_leaves, size=(n_samples, n_trees))
    assert_all_outputs_match(np.vstack([reference[-4:], reference[:4] + 1]), reference)


@pytest.mark.parametrize("n_distinct", [300, 9000])
def test_proximity_handles_mixed_leaf_sizes_and_duplicates(n_distinct):
    rng = np.random.default_rng(0)
    distinct = rng.geometric(np.geomspace(0.05, 0.001, 9), size=(n_distinct, 9))
    reference = np.vstack([distinct, distinct[::3]])
    assert_all_outputs_match(reference[:30], reference)


@pytest.mark.parametrize("n_samples", [2, 40])
def test_proximity_supports_more_than_65535_trees(n_samples):
    reference = (np.random.default_rng(0).random((n_samples, 66_000)) < 0.001).astype(np.int16)
    assert_all_outputs_match(reference[:2], reference)


@given(st.data(), st.integers(1, 4))
def test_proximity_accepts_arbitrary_integer_ids(data, n_trees):
    dtypes = integer_dtypes() | unsigned_integer_dtypes()
    leaves, reference = (
        data.draw(arrays(dtypes, (data.draw(st.integers(1, 12)), n_trees))) for _ in range(2)
    )
    for queries, references in ((leaves, reference), (reference, reference)):
        expected = naive.compute_proximity(queries.astype(object), references.astype(object))
        assert_all_outputs_match(queries, references, expected)


def test_sparse_output_grows_past_initial_estimate():
    leaves = np.full((100, 1), 7)
    leaves[::4] = 8  # the rows used for the size estimate match no leaf
    assert_all_outputs_match(leaves, np.full((50, 1), 7))


def test_id_outside_uint8_range_matches_no_leaf():
    assert_all_outputs_match(np.array([[-1], [254], [255], [256], [509]]), np.array([[0], [253]]))


@pytest.mark.parametrize("n_leaves", [254, 255, 256])
def test_sparse_ids_are_renumbered_at_uint8_boundary(n_leaves):
    reference = 3 * np.column_stack([np.arange(n_leaves), np.arange(n_leaves) // 7])
    assert_all_outputs_match(np.vstack([reference, reference + 1, [[-1, 10**6]]]), reference)


def test_proximity_accepts_strided_read_only_and_float_input():
    rng = np.random.default_rng(0)
    leaves = np.asfortranarray(rng.integers(9, size=(6, 40))[rng.integers(6, size=200)])[::-1, ::2]
    leaves.flags.writeable = False
    assert_all_outputs_match(leaves, leaves)
    assert_array_equal(
        sw.proximity(leaves.astype(np.float32)), naive.compute_proximity(leaves, leaves)
    )
    assert sw.proximity(leaves[:0], leaves, sparse=True).shape == (0, 200)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_leaves", [4, 300])
def test_out_of_bag_proximity_matches_reference(sparse, n_leaves):
    rng = np.random.default_rng(0)
    leaves, out_of_bag = rng.integers(n_leaves, size=(60, 70)), rng.random((60, 70)) < 0.2
    for mask, options in (
        (out_of_bag, {"out_of_bag": out_of_bag}),
        (out_of_bag | True, {"reference_out_of_bag": out_of_bag}),
    ):
        both_out_of_bag = mask[:, None] & out_of_bag[None]
        same_leaf_counts = (both_out_of_bag & (leaves[:, None] == leaves[None])).sum(axis=2)
        matrix = sw.proximity(leaves, sparse=sparse, **options)
        assert_allclose(
            matrix.toarray() if sparse else matrix,
            same_leaf_counts / np.maximum(both_out_of_bag.sum(axis=2), 1),
        )


def test_proximity_invariant_to_thread_count():
    leaves = np.random.default_rng(0).integers(300, size=(1500, 60))
    assert_array_equal(sw.proximity(leaves, n_threads=1), sw.proximity(leaves, n_threads=3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.proximity([1, 2]), r"shape \(samples, trees\)"),
        (lambda: sw.proximity([[0.5]]), "integer leaf IDs"),
        (lambda: sw.proximity([[1, 2]], [[1]]), "2 trees but reference has 1"),
        (lambda: sw.proximity([[1]], out_of_bag=[[1]]), "Boolean"),
        (lambda: sw.proximity([[1]], n_threads=0), "n_threads"),
        (lambda: sw.proximity(np.zeros((30_000, 1), int)), "limit.*sparse=True"),
        (lambda: sw.proximity(np.zeros((30_000, 1), int), sparse=True), "nearest_neighbors"),
        (lambda: sw.nearest_neighbors([[1]], [[1]], 2), "k must be an integer from 1 to 1"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
