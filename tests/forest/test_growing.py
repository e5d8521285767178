import pickle

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

import stepwise as sw
from stepwise._data import Outcome, read_training_table
from stepwise._forest.growing import (
    ForestParams,
    grow_classification_forest,
    grow_regression_forest,
)
from stepwise._forest.trees import Trees


def fit_regressor(
    X,
    targets,
    weights=None,
    groups=None,
    *,
    nominal=(),
    seed=0,
    n_threads=1,
    n_trees=1,
    max_features=None,
    min_samples_leaf=1,
    n_draws=None,
    max_depth=None,
    random_thresholds=False,
):
    table = read_training_table(X, "X", nominal)
    params = ForestParams(
        n_trees, max_features or X.shape[1], min_samples_leaf, n_draws, max_depth, random_thresholds
    )
    rng = np.random.default_rng(seed)
    forest, in_bag, _ = grow_regression_forest(
        table, targets, weights, groups, params, rng=rng, n_threads=n_threads
    )
    return table, forest, in_bag


def compute_squared_error(left, targets, weights):
    return sum(
        weights[mask] @ (targets[mask] - np.average(targets[mask], weights=weights[mask])) ** 2
        for mask in (left, ~left)
    )


def find_min_squared_error(X, targets, weights, min_samples_leaf, nominal):
    splits = (left for x in X.T for left in naive.enumerate_splits(x, min_samples_leaf, nominal))
    return min((compute_squared_error(left, targets, weights) for left in splits), default=np.inf)


def make_mixed_data(rng, n_samples):
    X = np.column_stack([rng.standard_normal((n_samples, 4)), rng.integers(6, size=n_samples)])
    signal = X[:, 0] + (X[:, 1] > 0) * X[:, 2] + X[:, 4] % 2
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, signal + rng.standard_normal(n_samples)


@pytest.mark.parametrize("nominal", [False, True])
@given(st.integers(0, 10**6), st.sampled_from([12, 45, 150, 600]), st.sampled_from([1, 3, 10]))
def test_regression_splits_minimize_weighted_variance(nominal, seed, n_samples, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.integers(4 if nominal else rng.choice([3, 20]), size=(n_samples, n_columns)).astype(
        float
    )
    X[1:][rng.random((n_samples - 1, n_columns)) < rng.choice([0, 0.2])] = np.nan
    targets, weights = rng.standard_normal(n_samples), rng.lognormal(size=n_samples)
    min_samples_leaf, columns = 1 if nominal else rng.choice([1, 4]), range(n_columns * nominal)
    bootstrap_weights = naive.count_draws(seed, n_samples) * weights
    nodes = np.zeros(n_samples, int)
    for depth in (1, 2):
        table, forest, in_bag = fit_regressor(
            X,
            targets,
            weights,
            nominal=list(columns),
            seed=seed,
            min_samples_leaf=min_samples_leaf,
            max_depth=depth,
        )
        leaves = forest.trees.find_leaves(table.values, 1)[:, 0]
        assert_array_equal(in_bag[:, 0], bootstrap_weights > 0)
        for node in np.unique(nodes[bootstrap_weights > 0]):
            rows = (nodes == node) & (bootstrap_weights > 0)
            min_impurity = find_min_squared_error(
                X[rows], targets[rows], bootstrap_weights[rows], min_samples_leaf, nominal
            )
            left = leaves[rows] == leaves[rows][0]
            actual = (
                np.inf
                if left.all()
                else compute_squared_error(left, targets[rows], bootstrap_weights[rows])
            )
            assert actual == pytest.approx(min_impurity, rel=1e-4, abs=1e-6)
        nodes = leaves


@given(st.integers(0, 10**6), st.sampled_from([12, 150, 600]), st.sampled_from([1, 10]))
def test_weighted_stump_minimizes_gini(seed, n_samples, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.integers(20, size=(n_samples, n_columns)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    n_classes, min_samples_leaf = rng.integers(2, 5), rng.choice([1, 3])
    y, weights, class_weights = (
        np.arange(n_samples) % n_classes,
        rng.lognormal(size=n_samples),
        rng.uniform(1, 3, 4),
    )
    table = read_training_table(X, "X", ())
    outcome = Outcome(y, np.arange(n_classes), sample_weights=weights)
    params = ForestParams(1, n_columns, min_samples_leaf, max_depth=1)
    forest, _, _ = grow_classification_forest(
        table,
        outcome,
        class_weights[:n_classes],
        params,
        rng=np.random.default_rng(seed),
        n_threads=1,
    )
    weights = weights * naive.count_draws(seed, n_samples) * class_weights[y]
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    min_impurity = min(naive.find_min_gini(x, y, weights, min_samples_leaf) for x in X.T)
    left = forest.trees.find_leaves(X, 1)[:, 0] == 0
    if left.all():
        assert min_impurity == np.inf or len(set(y)) == 1
    else:
        assert naive.compute_gini(left, y, weights) == pytest.approx(
            min_impurity, rel=1e-4, abs=1e-4
        )
        class_fractions = np.bincount(y[left], weights[left], n_classes) / weights[left].sum()
        assert_allclose(forest.predict(X[left], 1)[0], class_fractions, atol=1e-6)


def find_min_pivot_impurity(X, pivots, compute_impurity, min_samples_leaf):
    """Return the minimum impurity over splits alternately below and above `pivots`, or on NaN."""
    impurities = [np.inf]
    for x in X.T:
        is_missing = np.isnan(x)
        masks = [x <= x[pivot] if lane % 2 else x < x[pivot] for lane, pivot in enumerate(pivots)]
        masks[0] &= False  # every column has missing values, which occupy the first lane
        for left in masks + [mask | is_missing for mask in masks]:
            if min(left.sum(), (~left).sum()) >= min_samples_leaf:
                impurities.append(compute_impurity(left))
    return min(impurities)


@given(st.integers(0, 10**6), st.sampled_from([9, 40, 700]), st.sampled_from([0, 2, 4]))
def test_random_split_is_no_worse_than_pivots(seed, n_samples, n_classes):
    rng = np.random.default_rng(seed)
    X, min_samples_leaf = rng.standard_normal((n_samples, 3)), rng.choice([1, 3])
    X[np.arange(n_samples // 3), np.arange(n_samples // 3) % 3] = np.nan
    weights = rng.lognormal(size=n_samples) if rng.random() < 0.5 else np.ones(n_samples)
    y = (
        np.arange(n_samples) * n_classes // n_samples
        if n_classes
        else rng.standard_normal(n_samples)
    )
    params, forest_rng = (
        ForestParams(1, 3, min_samples_leaf, None, 1, True),
        np.random.default_rng(seed),
    )
    table = read_training_table(X, "X", ())
    if n_classes:
        outcome = Outcome(y, np.arange(n_classes), sample_weights=weights)
        forest = grow_classification_forest(
            table, outcome, np.ones(n_classes), params, rng=forest_rng, n_threads=1
        )[0]
    else:
        forest = grow_regression_forest(
            table, y, weights, None, params, rng=forest_rng, n_threads=1
        )[0]
    weights = weights * naive.count_draws(seed, n_samples)
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]

    def compute_impurity(left):
        return (naive.compute_gini if n_classes else compute_squared_error)(left, y, weights)

    pivot_impurity = find_min_pivot_impurity(
        X,
        naive.draw_integers(seed, len(X), 8, offset=n_samples),
        compute_impurity,
        min_samples_leaf,
    )
    left = forest.trees.find_leaves(X, 1)[:, 0] == 0
    if left.all():
        assert pivot_impurity == np.inf or len(set(y)) == 1
    else:
        assert min(left.sum(), (~left).sum()) >= min_samples_leaf
        assert compute_impurity(left) <= pivot_impurity * (1 + 1e-4) + 1e-4
        if len(X) <= 8:  # too few samples for the refinement step
            assert compute_impurity(left) == pytest.approx(pivot_impurity, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("missing_target", [0, 1])
def test_random_split_converges_to_step_threshold(missing_target):
    x = np.random.default_rng(0).permutation(20_000).astype(float)
    x[::3] = np.nan
    targets = np.where(np.isnan(x), missing_target, x > 12_345)
    table, forest, _ = fit_regressor(
        x[:, None], targets, n_trees=20, max_depth=1, random_thresholds=True
    )
    assert np.abs(forest.predict(table.values, 1)[:, 0] - targets).mean() < 0.001


def test_random_splits_separate_all_distinct_rows():
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.random((500, 6)) < [0.01, 0.99, *[0.5] * 4], rng.integers(9, size=500)]
    )
    X = np.where(rng.random(X.shape) < 0.01, np.nan, X)
    targets = np.sin(np.nan_to_num(X, nan=11) @ rng.standard_normal(7))
    table, forest, in_bag = fit_regressor(
        X, targets, nominal=[6], max_features=1, random_thresholds=True
    )
    is_in_bag = in_bag[:, 0] > 0
    assert_allclose(forest.predict(table.values, 1)[is_in_bag, 0], targets[is_in_bag])


@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("n_draws", [None, 60])
@pytest.mark.parametrize(
    ("scale", "log_sd", "outlier", "offset"),
    [(1, 1, 0, 0), (1e-200, 1, 1e100, 0), (1e200, 15, 0, 0), (1, 0, 0, 1e9)],
)
def test_leaf_values_equal_weighted_means_with_groups(
    *, scale, log_sd, outlier, offset, n_draws, random_thresholds
):
    rng = np.random.default_rng(0)
    X, targets = make_mixed_data(rng, 900)
    groups, weights = np.arange(900) % 300, scale * rng.lognormal(0, log_sd, 900)
    weights[700:] = 0
    draw_counts = naive.count_draws(0, 300, n_draws)[groups]
    targets = targets + offset + outlier * (np.arange(900) == draw_counts.argmax())
    table, forest, in_bag = fit_regressor(
        X.round(),
        targets,
        weights,
        groups,
        nominal=[4],
        min_samples_leaf=5,
        n_draws=n_draws,
        random_thresholds=random_thresholds,
    )
    forest.trees.check_indices()
    assert_array_equal(in_bag[:, 0], draw_counts > 0)
    leaves, weights = forest.trees.find_leaves(table.values, 1)[:, 0], draw_counts * weights / scale
    means = np.bincount(leaves, weights * targets) / np.bincount(leaves, weights)
    assert_allclose(forest.predict(table.values, 1)[:, 0], means[leaves], rtol=1e-11)
    leaf_sizes = np.bincount(leaves, weights > 0)
    assert leaf_sizes.min() == 5
    assert leaf_sizes.mean() < 10


@pytest.mark.parametrize("missing_target", [0, 1, 9])
def test_missing_values_go_to_best_child(missing_target):
    rng = np.random.default_rng(0)
    x = rng.permutation(20_000).astype(float)
    x[::3] = np.nan
    targets = np.where(np.isnan(x), missing_target, x > 12_345)
    table, forest, in_bag = fit_regressor(x[:, None], targets)
    is_in_bag = in_bag[:, 0] > 0
    assert len(forest.leaf_values) == len(set(targets))
    assert_array_equal(forest.predict(table.values, 1)[is_in_bag, 0], targets[is_in_bag])


def test_outlier_target_does_not_affect_other_splits():
    x = np.arange(1000.0)[:, None]
    targets = np.where(x[:, 0] < 5, 1e30, x[:, 0] > 700)
    table, forest, in_bag = fit_regressor(x, targets)
    is_in_bag = in_bag[:, 0] > 0
    assert len(forest.leaf_values) == 3
    assert_allclose(forest.predict(table.values, 1)[is_in_bag, 0], targets[is_in_bag])


@pytest.mark.parametrize("grouped", [False, True])
def test_zero_weight_samples_are_ignored_but_predicted(grouped):
    rng = np.random.default_rng(0)
    X, targets = make_mixed_data(rng, 400)
    weights, groups = rng.integers(3, size=400), rng.integers(200, size=400) if grouped else None
    has_weight = weights > 0
    targets[~has_weight] = np.nan
    table, forest, in_bag = fit_regressor(X, targets, weights, groups, n_trees=30)
    _, subset_forest, subset_in_bag = fit_regressor(
        X[has_weight],
        targets[has_weight],
        weights[has_weight],
        groups[has_weight] + 7 if grouped else None,
        n_trees=30,
    )
    assert_array_equal(forest.predict(table.values, 1), subset_forest.predict(table.values, 1))
    assert_array_equal(in_bag[has_weight], subset_in_bag)
    units = groups if grouped else np.arange(400)
    assert_array_equal(in_bag, (units[:, None] == units[has_weight]) @ (subset_in_bag > 0))
    assert np.isfinite(forest.predict(table.values, 1, in_bag)).all()


def find_leaf(trees, row, node):
    """Return the leaf ID of `row` in one tree, following the specification in common.pxd."""
    while trees.nodes[node, 2] != node:
        column, _, child, bitset_offset = trees.nodes[node]
        value, n_levels = row[column], trees.n_levels[column]
        code = 0 if np.isnan(value) else int(min(value + 1, n_levels)) if n_levels else 1
        is_above = np.float32(value) > trees.nodes[node].view(np.float32)[1]
        node = child + (is_above or trees.bitsets[bitset_offset] >> code & 1)
    return trees.leaf_ids[node]


@pytest.mark.parametrize("use_bitsets", [False, True])
@pytest.mark.parametrize(("n_rows", "min_samples_leaf"), [(33, 1), (129, 900), (513, 1), (700, 30)])
def test_traversals_match_reference(use_bitsets, n_rows, min_samples_leaf, monkeypatch):
    monkeypatch.setattr(Trees, "_is_bitset_traversal_faster", lambda *_: use_bitsets)
    X, targets = make_mixed_data(np.random.default_rng(0), 2500)
    table, forest, _ = fit_regressor(
        X, targets, nominal=[4], n_trees=18, max_features=2, min_samples_leaf=min_samples_leaf
    )
    trees, rows = forest.trees, table.values[:n_rows].copy()
    rows[::7, 4], rows[::5, 0], rows[::11, 4] = 1000, np.nan, np.nan
    expected = [[find_leaf(trees, row, root) for root in trees.roots] for row in rows]
    assert_array_equal(trees.find_leaves(rows, 2), expected)


def test_check_indices_rejects_node_with_two_parents():
    X = np.arange(64.0)[:, None]
    trees = fit_regressor(X, X[:, 0], n_trees=1, max_features=1, min_samples_leaf=1)[1].trees
    trees.nodes[1, 2] = trees.nodes[2, 2]
    with pytest.raises(ValueError, match="two parents"):
        trees.check_indices()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_traversals_give_identical_probabilities(n_classes, monkeypatch):
    X, targets = make_mixed_data(np.random.default_rng(0), 1100)
    y = targets.argsort().argsort() * n_classes // len(X)
    results = []
    for use_bitsets in (False, True):
        monkeypatch.setattr(
            Trees, "_is_bitset_traversal_faster", lambda *_, use_bitsets=use_bitsets: use_bitsets
        )
        forest = sw.ForestClassifier(19, min_samples_leaf=5, oob_score=True, random_state=0)
        unpickled = pickle.loads(pickle.dumps(forest.fit(X, y)))
        results.append([forest.oob_decision_function_, unpickled.predict_proba(X)])
    assert_array_equal(*results)


@pytest.mark.parametrize(("n_samples", "min_samples_leaf"), [(10, 1), (700, 40), (2500, 1)])
def test_predictions_equal_leaf_means_for_any_thread_count(n_samples, min_samples_leaf):
    X, targets = make_mixed_data(np.random.default_rng(0), n_samples)
    options = {
        "nominal": [4],
        "n_trees": 5 if n_samples < 1000 else 40,
        "max_features": 2,
        "min_samples_leaf": min_samples_leaf,
    }
    table, forest, in_bag = fit_regressor(X, targets, **options)
    values = forest.leaf_values[
        forest.trees.leaf_offsets[:-1] + forest.trees.find_leaves(table.values, 1), 0
    ]
    assert_allclose(forest.predict(table.values, 1)[:, 0], values.mean(axis=1))
    held_out = forest.predict(table.values, 1, in_bag)
    assert_allclose(held_out[:, 0], np.ma.array(values, mask=in_bag).mean(axis=1).filled(np.nan))
    _, parallel_forest, parallel_in_bag = fit_regressor(X, targets, n_threads=3, **options)
    assert_array_equal(
        parallel_forest.predict(table.values, 3, parallel_in_bag.copy(order="C") > 0), held_out
    )


@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_regression_error_matches_scikit_learn(weighted, random_thresholds):
    rng = np.random.default_rng(0)
    (X, targets), (X_test, y_test) = make_mixed_data(rng, 1500), make_mixed_data(rng, 3000)
    weights = rng.uniform(0.5, 2, 1500) if weighted else None
    table, forest, _ = fit_regressor(
        X,
        targets,
        weights,
        nominal=[4],
        n_trees=100,
        max_features=2,
        min_samples_leaf=5,
        random_thresholds=random_thresholds,
    )
    predicted = forest.predict(table.schema.read_table(X_test, "X", "the forest").values, 1)[:, 0]
    reference = RandomForestRegressor(100, max_features=2, min_samples_leaf=5, random_state=0)
    reference_predicted = reference.fit(X, targets, weights).predict(X_test)
    assert np.mean((predicted - y_test) ** 2) < 1.01 * np.mean((reference_predicted - y_test) ** 2)


def test_bootstrap_resamples_whole_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 4)
    X = rng.standard_normal((150, 5))[groups] + 0.01 * rng.standard_normal((600, 5))
    y, forest = rng.integers(2, size=150)[groups], sw.ForestClassifier(60, oob_score=True)
    forest.set_params(random_state=0)
    assert forest.fit(X, y).oob_score_ > 0.95
    assert forest.fit(X, Outcome(y, np.arange(2), groups=groups)).oob_score_ < 0.62


def test_equal_weights_and_singleton_groups_match_unweighted_fit():
    X, targets = make_mixed_data(np.random.default_rng(0), 300)
    y, forest = (targets > 0).astype(int), sw.ForestClassifier(20, random_state=0)
    outcome = Outcome(y, np.arange(2), None, np.full(300, 0.3), np.arange(300)[::-1])
    assert_array_equal(forest.fit(X, y).predict_proba(X), forest.fit(X, outcome).predict_proba(X))


def test_sample_weight_importances_match_class_weight():
    X, targets = make_mixed_data(np.random.default_rng(0), 600)
    y, options = (targets > 0).astype(int), {"random_state": 0, "min_samples_leaf": 5}
    class_weighted = sw.ForestClassifier(100, class_weight={0: 1, 1: 3}, **options).fit(X, y)
    outcome = Outcome(y, np.arange(2), sample_weights=1.0 + 2 * y)
    sample_weighted = sw.ForestClassifier(100, **options).fit(X, outcome)
    assert_allclose(
        sample_weighted.feature_importances_, class_weighted.feature_importances_, atol=0.02
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"targets": np.array([0, np.inf, 1])},
        {"targets": np.zeros(2)},
        {"weights": np.array([1, -1, 1])},
        {"weights": np.array([1, np.nan, 1])},
        {"weights": np.zeros(3)},
        {"groups": np.zeros(4, int)},
        {"n_draws": 0},
    ],
    ids=str,
)
def test_invalid_input_error_names_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        fit_regressor(np.eye(3), **{"targets": np.arange(3.0)} | arguments)
