import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stepwise._core.subgroups import compute_chi_squared
from stepwise._data import read_training_table
from stepwise._stats.subgroups import (
    Conditions,
    Partition,
    _bin_columns,
    find_partition,
    list_conditions,
)

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.integers(30, 80, 3000),
        "size": RNG.normal(size=3000),
        "smoker": RNG.random(3000) < 0.4,
        "site": RNG.choice(["colon", "liver", "lung"], 3000),
        "grade": pd.Categorical(RNG.choice(list("abc"), 3000), ordered=True),
    }
)
TABLE = read_training_table(FRAME, "clinical")


def search_partition(scores):
    return find_partition(TABLE, scores, np.ones(3000), alpha=0.02, min_size=5)


@pytest.mark.parametrize(
    ("in_subgroup", "description"),
    [
        (FRAME["smoker"], "smoker is true"),
        (FRAME["site"] == "liver", "site is liver"),
        (FRAME["grade"] > "a", "grade is b or c"),
        (FRAME["size"] > 0, "size > 0"),
        (FRAME["smoker"] & (FRAME["site"] == "lung"), "smoker is true and site is lung"),
        (~FRAME["smoker"] & (FRAME["size"] <= 0), "size <= 0 and smoker is false"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_subgroup_is_detected_and_described(in_subgroup, description):
    partition = search_partition(
        np.random.default_rng(1).normal(size=3000) + in_subgroup.to_numpy()
    )
    assert [subgroup.format_conjunction(TABLE.schema) for subgroup in partition.subgroups] == [
        description
    ]
    assert_array_equal(partition.assign_subgroups(TABLE.values) == 0, in_subgroup)


def test_false_positive_rate_is_controlled():
    rng = np.random.default_rng(0)
    assert sum(len(search_partition(rng.normal(size=3000))) > 1 for _ in range(100)) <= 5


@pytest.mark.parametrize(
    ("values", "description"),
    [([0, 1], "sex is 0"), ([1, 2, np.nan], "sex is 1"), ([0, 1, 2], "sex <= 0")],
)
def test_binary_coded_column_is_described_by_value(values, description):
    sex = np.resize(values, 3000)
    table, in_subgroup = (
        read_training_table(pd.DataFrame({"sex": sex}), "clinical"),
        sex == values[0],
    )
    actual = find_partition(
        table, 1.0 * in_subgroup, np.ones(3000), alpha=0.02, min_size=5
    ).subgroups[0]
    assert actual.format_conjunction(table.schema) == description
    assert_array_equal(actual.evaluate_conjunction(table.values), in_subgroup)


@pytest.fixture(params=[np.float32, np.float64])
def values_with_missing(request):
    values = TABLE.values[:400].astype(request.param)
    return np.where(np.random.default_rng(0).random(values.shape) < 0.1, np.nan, values)


def test_partition_assigns_first_matching_subgroup(values_with_missing):
    subgroups = tuple(map(list_conditions(TABLE).take, ([3, 25], [6], [9, 37])))
    matches = [
        *(subgroup.evaluate_conjunction(values_with_missing) for subgroup in subgroups),
        np.ones(400, bool),
    ]
    subgroup_indices = Partition(subgroups).assign_subgroups(values_with_missing)
    assert_array_equal(subgroup_indices, np.argmax(matches, axis=0))
    assert set(subgroup_indices) == {0, 1, 2, 3}
    with pytest.raises(IndexError):
        Partition(subgroups).assign_subgroups(values_with_missing[:, :1])


def test_binned_chi_squared_matches_row_sums(values_with_missing):
    conditions, terms = list_conditions(TABLE), np.ones((400, 4))
    terms[:, :2] = np.random.default_rng(1).uniform([-1, 0], 1, (400, 2))
    is_satisfied, total_variance = (
        conditions.evaluate_conditions(values_with_missing),
        terms[:, 1].sum(),
    )
    excess, variance, count = np.einsum("ik,ia,ib->kab", terms[:, :3], is_satisfied, is_satisfied)
    expected = (excess * np.where(excess > 0, 1.001, 1)) ** 2 * (np.abs(count - 200) <= 175)
    expected /= variance * (1 - variance / total_variance) + 1e-30
    bins, binned_conditions = _bin_columns(values_with_missing, conditions)
    rows = binned_conditions.to_array()
    actual = compute_chi_squared(bins, rows.max() + 2, terms, rows, rows, total_variance, 25)
    assert_array_equal(binned_conditions.evaluate_conditions(bins), is_satisfied)
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


def test_redundant_conditions_are_dropped():
    lower_bounds, upper_bounds = np.array(
        [[-np.inf, -np.inf, 60, 70, -np.inf], [120, 180, np.inf, np.inf, 500]]
    )
    reduced = Conditions(np.array([0, 0, 0, 0, 1]), lower_bounds, upper_bounds).drop_redundant()
    assert reduced.to_array().tolist() == [[0, -np.inf, 120], [0, 70, np.inf], [1, -np.inf, 500]]
