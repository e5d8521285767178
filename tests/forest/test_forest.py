import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import stepwise as sw


@pytest.mark.parametrize("nominal", [False, True])
@given(
    st.integers(0, 10**6),
    st.sampled_from([12, 45, 150, 600]),
    st.sampled_from([1, 3, 20]),
    st.booleans(),
)
def test_stump_split_minimizes_gini(nominal, seed, n_samples, n_columns, has_missing):
    rng = np.random.default_rng(seed)
    n_classes, min_samples_leaf = (2, 1) if nominal else (rng.integers(2, 5), rng.choice([1, 3]))
    X = rng.integers(5 if nominal else rng.choice([3, 40]), size=(n_samples, n_columns)).astype(
        float
    )
    X[rng.random(X.shape) < 0.2 * has_missing] = np.nan
    y, class_weights = np.arange(n_samples) % n_classes, rng.uniform(0.5, 2, n_classes)
    forest = sw.ForestClassifier(
        1, max_depth=1, max_features=None, min_samples_leaf=min_samples_leaf, random_state=seed,
        class_weight=dict(enumerate(class_weights)),
        categorical_features=list(range(n_columns * nominal)),
    ).fit(X, y)  # fmt: skip
    weights = naive.count_draws(seed, n_samples) * class_weights[y]
    assert_array_equal(forest.out_of_bag_[:, 0], weights == 0)
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    min_impurity = min(naive.find_min_gini(x, y, weights, min_samples_leaf, nominal) for x in X.T)
    left = forest.apply(X)[:, 0] == 0
    if left.all():
        assert min_impurity == np.inf or len(set(y)) == 1
    else:
        assert naive.compute_gini(left, y, weights) == pytest.approx(
            min_impurity, rel=1e-5, abs=1e-4
        )
        class_fractions = np.bincount(y[left], weights[left], n_classes) / weights[left].sum()
        assert_allclose(forest.predict_proba(X[left])[0], class_fractions, atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([1, 3]))
def test_deep_splits_minimize_gini(seed, min_samples_leaf):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(2, size=60), rng.integers(3, size=60), rng.random(60)])
    X[:, 2] = X[:, 2].round(rng.integers(1, 3))
    y = (rng.random(60) < 0.1 + 0.5 * X[:, 0] + 0.3 * (X[:, 1] == 1)).astype(int)
    weights, options = naive.count_draws(seed, 60) * (1 + y), {"min_samples_leaf": min_samples_leaf}
    forest = sw.ForestClassifier(
        1, max_features=None, class_weight={0: 1, 1: 2}, random_state=seed, **options
    ).fit(X, y)
    nodes = forest.forest_.trees.nodes
    stack = [(0, np.flatnonzero(weights))]
    while stack:
        node, rows = stack.pop()
        column, threshold, child, _ = nodes[node]
        min_impurity = min(
            naive.find_min_gini(x, y[rows], weights[rows], min_samples_leaf) for x in X[rows].T
        )
        if child == node:
            assert min_impurity == np.inf or len(set(y[rows])) == 1
            risk = np.average(y[rows], weights=weights[rows])
            assert_allclose(forest.predict_proba(X[rows])[:, 1], risk, atol=1e-6)
            continue
        left = X[rows, column].astype(np.float32) <= threshold.view(np.float32)
        assert naive.compute_gini(left, y[rows], weights[rows]) == pytest.approx(
            min_impurity, abs=1e-4
        )
        stack += [(child, rows[left]), (child + 1, rows[~left])]


@pytest.mark.parametrize("n_columns", [1, 2])
def test_threshold_is_exact_with_many_distinct_values(n_columns):
    x = np.random.default_rng(0).permutation(70_000)[:, None].repeat(n_columns, axis=1)
    y = x[:, 0] > 69_876
    forest = sw.ForestClassifier(5, max_depth=1, random_state=0).fit(x, y)
    for leaves, out_of_bag in zip(forest.apply(x).T, forest.out_of_bag_.T, strict=True):
        assert_array_equal(leaves[~out_of_bag], y[~out_of_bag])


def test_unpruned_leaves_are_pure_in_bag():
    clinical, _, y = sw.datasets.make_cohort(700, n_classes=3, missing=0.2, random_state=0)
    forest = sw.ForestClassifier(10, random_state=0).fit(clinical, y)
    for leaves, out_of_bag in zip(forest.apply(clinical).T, forest.out_of_bag_.T, strict=True):
        assert (y[~out_of_bag].groupby(leaves[~out_of_bag]).nunique() == 1).all()


def test_min_samples_leaf_counts_duplicate_rows():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(900, 3)), rng.integers(2, size=900)
    forest = sw.ForestClassifier(20, min_samples_leaf=15, random_state=0).fit(X, y)
    pairs = zip(forest.apply(X).T, forest.out_of_bag_.T, strict=True)
    assert min(np.bincount(leaves[~out_of_bag]).min() for leaves, out_of_bag in pairs) == 15


@pytest.mark.parametrize("n_levels", [7, 300, 66_000])
def test_stump_separates_any_category_subset(n_levels):
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(n_levels), 3)
    X, y = pd.DataFrame({"site": pd.Categorical(codes)}), (rng.random(n_levels) < 0.5)[codes]
    forest = sw.ForestClassifier(3, max_depth=1, random_state=0).fit(X, y)
    for leaves, out_of_bag in zip(forest.apply(X).T, forest.out_of_bag_.T, strict=True):
        assert (
            len(set(zip(leaves[~out_of_bag], y[~out_of_bag], strict=True))) == 2 == len(set(leaves))
        )


def test_high_cardinality_column_gives_pure_leaves():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(3000, size=(6000, 1)), rng.random((6000, 1))])
    y = rng.integers(20, size=6000)
    forest = sw.ForestClassifier(4, categorical_features=[0], random_state=0).fit(X, y)
    forest.forest_.trees.check_indices()
    for leaves, out_of_bag in zip(forest.apply(X).T, forest.out_of_bag_.T, strict=True):
        assert (pd.Series(y[~out_of_bag]).groupby(leaves[~out_of_bag]).nunique() == 1).all()


def test_forest_supports_more_than_65535_trees():
    X, y = np.arange(8.0)[:, None], np.arange(8) // 4
    forest = sw.ForestClassifier(66_000, random_state=0).fit(X, y)
    assert_array_equal(forest.predict(X), y)
    assert sw.proximity(forest.apply(X))[0, 0] == 1


def test_oob_proba_and_importances_match_reference():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 5))
    y = X[:, 3] + 0.5 * rng.standard_normal(300) > 0
    forest = sw.ForestClassifier(40, oob_score=True, random_state=0).fit(X, y)
    leaves, out_of_bag = forest.apply(X), forest.out_of_bag_
    votes = np.column_stack(
        [
            y[~mask].astype(float)[np.argmax(ids[:, None] == ids[~mask], axis=1)]
            for ids, mask in zip(leaves.T, out_of_bag.T, strict=True)
        ]
    )
    assert_allclose(forest.predict_proba(X)[:, 1], votes.mean(axis=1))
    assert_allclose(
        forest.oob_decision_function_[:, 1],
        (votes * out_of_bag).sum(axis=1) / out_of_bag.sum(axis=1),
    )
    reference = RandomForestClassifier(100, random_state=0).fit(X, y)
    assert_allclose(forest.feature_importances_, reference.feature_importances_, atol=0.04)


def test_predictions_invariant_to_threads_and_column_order():
    clinical, _, y = sw.datasets.make_cohort(1500, random_state=0)
    results = [
        sw.ForestClassifier(50, random_state=0, n_threads=n_threads)
        .fit(X, y)
        .predict_proba(clinical)
        for n_threads, X in ((1, clinical), (3, clinical), (2, clinical.iloc[:, ::-1]))
    ]
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@pytest.mark.parametrize(
    ("name", "view"), [("breast", 0), ("breast", 1), ("heart", 1), ("glioma", 1), ("thyroid", 1)]
)
def test_accuracy_matches_scikit_learn(real_cohort, name, view):
    X, y = real_cohort(name)[view], real_cohort(name)[2]
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    proba, reference_proba = (
        np.clip(
            cross_val_predict(forest(400, random_state=0), X, y, cv=folds, method="predict_proba"),
            0.01,
            1,
        )
        for forest in (sw.ForestClassifier, RandomForestClassifier)
    )
    codes = np.unique(y, return_inverse=True)[1]
    assert np.mean(proba.argmax(axis=1) == codes) == pytest.approx(
        np.mean(reference_proba.argmax(axis=1) == codes), abs=0.5 / len(y) ** 0.5
    )
    losses = [
        log_loss(y, values / values.sum(axis=1, keepdims=True))
        for values in (proba, reference_proba)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 0},
        {"n_estimators": 10**7},
        {"max_features": "half"},
        {"max_features": 1.5},
        {"min_samples_leaf": 0},
        {"max_depth": 0},
        {"class_weight": {0: -1}},
        {"class_weight": {"a": 1}},
        {"categorical_features": ["absent"]},
        {"random_state": "seed"},
    ],
    ids=str,
)
def test_invalid_parameter_is_rejected_before_fitting(options):
    forest = sw.ForestClassifier(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        forest.fit([[0], [1]], [0, 1])
    assert not hasattr(forest, "classes_")


def test_balanced_class_weight_includes_sample_weight():
    clinical, _, y = sw.datasets.make_cohort(400, clinical_strength=0, random_state=0)
    forest = sw.ForestClassifier(50, min_samples_leaf=40, class_weight="balanced", random_state=0)
    forest.fit(clinical, y, sample_weight=np.where(y, 1, 9))
    assert forest.predict_proba(clinical)[:, 1].mean() == pytest.approx(0.5, abs=0.05)
