import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stepwise._utils.hashing import group_hashes, hash_rows


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1), max_size=200))
def test_group_hashes_orders_groups_by_first_occurrence(keys):
    distinct = list(dict.fromkeys(keys))
    first_indices, groups = group_hashes(np.array(keys, np.uint64))
    assert first_indices.tolist() == [keys.index(key) for key in distinct]
    assert groups.tolist() == [distinct.index(key) for key in keys]


def test_hash_rows_identifies_equal_rows_in_any_layout():
    rows = np.random.default_rng(0).integers(2, size=(600, 9)).astype(np.float32)
    hashes = hash_rows(rows, 1)
    assert_array_equal(hashes[:, None] == hashes, (rows[:, None] == rows).all(axis=2))
    assert_array_equal(hash_rows(np.asfortranarray(rows), 2), hashes)
