import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from optional import import_optional
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import stepwise as sw
from stepwise._forest.trees import Trees

MODELS = [
    ensemble.RandomForestClassifier(20),
    ensemble.RandomForestRegressor(5, max_leaf_nodes=30),
    ensemble.ExtraTreesClassifier(20),
    tree.DecisionTreeClassifier(),
    tree.ExtraTreeRegressor(),
]


def make_data(missing_fraction=0.0, n_samples=300):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, 6))
    y = np.digitize(X[:, 0] + rng.standard_normal(n_samples), [-0.5, 0.5])
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, y


def apply_model(model, X):
    return model.apply(X).reshape(len(X), -1)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("train_missing", "test_missing"), [(0, 0), (0, 0.2), (0.2, 0.2)])
def test_leaf_ids_match_apply(model, train_missing, test_missing, monkeypatch):
    model = clone(model).set_params(random_state=0).fit(*make_data(train_missing))
    X_test = make_data(test_missing, 2500)[0]
    expected = apply_model(model, X_test)
    monkeypatch.setattr(model, "apply", None)  # disable the fallback
    assert_array_equal(sw.leaf_ids(model, X_test), expected)
    assert_array_equal(sw.leaf_ids(model, X_test[7:8]), expected[7:8])


def test_leaf_ids_match_gradient_boosting():
    X, y = make_data()
    model = ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0).fit(X, y)
    X_test = make_data(0.1)[0]
    assert_array_equal(sw.leaf_ids(model, X_test), apply_model(model, X_test))


def test_leaf_ids_match_near_thresholds():
    X, y = make_data()
    model = tree.DecisionTreeClassifier(random_state=0).fit(X[:, :1], y)
    boundary_values = model.tree_.threshold.astype(np.float32)
    X_test = np.concatenate(
        [boundary_values, np.nextafter(boundary_values, 9), np.nextafter(boundary_values, -9)]
    )[:, None]
    assert_array_equal(sw.leaf_ids(model, X_test), apply_model(model, X_test))


@pytest.mark.parametrize("n_thresholds", [0, 1, 6, 7, 64, 65, 128, 129, 255, 256, 257, 5000])
@pytest.mark.parametrize("layout", [np.asfortranarray, np.float32, lambda rows: rows[::-1]])
def test_bitset_traversal_matches_at_every_threshold(n_thresholds, layout, monkeypatch):
    monkeypatch.setattr(Trees, "_is_bitset_traversal_faster", lambda *_: True)
    thresholds = np.arange(n_thresholds + 1, dtype=np.float32) - n_thresholds // 2
    X = np.column_stack([0 * thresholds, thresholds - 0.5])
    model = tree.DecisionTreeRegressor().fit(X, thresholds)
    boundary_values = np.concatenate(
        [thresholds, np.nextafter(thresholds, 1e9), np.nextafter(thresholds, -1e9), [np.nan, -0.0]]
    )
    X_test = layout(np.column_stack([boundary_values, boundary_values]))
    assert_array_equal(sw.leaf_ids(model, X_test, n_threads=2), apply_model(model, X_test))


def test_leaf_ids_support_more_than_65535_leaves():
    X = np.arange(70_000.0)[:, None]
    model = tree.DecisionTreeRegressor().fit(X, X[:, 0])
    assert model.get_n_leaves() > 65_535
    assert_array_equal(sw.leaf_ids(model, X), apply_model(model, X))


def test_refit_invalidates_cache():
    X, y = make_data()
    model = ensemble.RandomForestClassifier(3, random_state=0, warm_start=True).fit(X, y)
    sw.leaf_ids(model, X)
    for options in ({"n_estimators": 5}, {"warm_start": False, "random_state": 1}):
        model.set_params(**options).fit(X, y)
        assert_array_equal(sw.leaf_ids(model, X), model.apply(X))


def test_columns_are_matched_by_name():
    X, y = make_data()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = ensemble.RandomForestClassifier(5, random_state=0).fit(frame, y)
    assert_array_equal(sw.leaf_ids(model, frame.iloc[:, ::-1]), model.apply(frame))


def test_leaf_ids_match_xgboost_and_lightgbm():
    import lightgbm
    import xgboost

    X, y = make_data(0.1)
    xgb_model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)
    lgbm_model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X, y)
    for model in (xgb_model, xgb_model.get_booster()):
        assert_array_equal(sw.leaf_ids(model, X), xgb_model.apply(X))
    for model in (lgbm_model, lgbm_model.booster_):
        assert_array_equal(sw.leaf_ids(model, X), lgbm_model.booster_.predict(X, pred_leaf=True))
    shifted_labels = np.roll(y, 1)
    rule = sw.fit_rule(
        X,
        X,
        y,
        shifted_labels,
        shifted_labels,
        clinical_forest=xgb_model,
        molecular_forest=lgbm_model,
    )
    matrices = sw.proximity(xgb_model.apply(X)), sw.proximity(sw.leaf_ids(lgbm_model, X))
    assert rule.score(X) == pytest.approx(
        sw.reclassification_score(*matrices, shifted_labels == y, shifted_labels == y)
    )


def test_leaf_ids_match_catboost():
    CatBoostClassifier = import_optional("catboost").CatBoostClassifier

    X, y = make_data(0.1)
    model = CatBoostClassifier(5, verbose=0, thread_count=1, allow_writing_files=False)
    with pytest.raises(NotFittedError, match="not fitted"):
        sw.leaf_ids(model, X)
    assert_array_equal(sw.leaf_ids(model.fit(X, y), X), model.calc_leaf_indexes(X))


def test_leaf_ids_unwrap_pipeline_and_search():
    make_pipeline = import_optional("imblearn.pipeline").make_pipeline
    RandomUnderSampler = import_optional("imblearn.under_sampling").RandomUnderSampler

    X, y = make_data()
    forest = ensemble.RandomForestClassifier(5, random_state=0)
    pipeline = make_pipeline(PCA(3), RandomUnderSampler(random_state=0), "passthrough", forest)
    search = GridSearchCV(pipeline, {"pca__n_components": [2, 4]}, cv=2).fit(X, y)
    best_pipeline = search.best_estimator_
    for model in (search, best_pipeline, FrozenEstimator(search)):
        assert_array_equal(
            sw.leaf_ids(model, X), best_pipeline[-1].apply(best_pipeline[0].transform(X))
        )


def test_lightgbm_renamed_columns_are_reordered():
    import lightgbm

    X, y = make_data()
    frame = pd.DataFrame(X, columns=[f"the {name}" for name in "abcdef"])
    lgbm_model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(frame, y)
    for model in (lgbm_model, lgbm_model.booster_):
        assert_array_equal(
            sw.leaf_ids(model, frame.iloc[:, ::-1]), lgbm_model.predict(frame, pred_leaf=True)
        )


def test_fit_rule_copies_forest():
    X, y = make_data()
    forest, shifted_labels = (
        ensemble.RandomForestClassifier(5, random_state=0).fit(X, y),
        np.roll(y, 1),
    )
    rule = sw.fit_rule(X, X, y, shifted_labels, shifted_labels, clinical_forest=forest, n_trees=10)
    expected = rule.score(X)
    forest.set_params(random_state=1).fit(X, y)
    assert_array_equal(rule.score(X), expected)


def test_invalid_input_is_rejected():
    X, y = make_data()
    for unfitted in (ensemble.RandomForestClassifier(), sw.ForestClassifier()):
        with pytest.raises(NotFittedError, match="not fitted"):
            sw.leaf_ids(unfitted, X)
    with pytest.raises(TypeError, match="apply method"):
        sw.leaf_ids(LogisticRegression().fit(X, y), X)
    model = tree.DecisionTreeClassifier().fit(X, y)
    with pytest.raises(ValueError, match=r"5 features, but .* expecting 6"):
        sw.leaf_ids(model, X[:, 1:])
    with pytest.raises(ValueError, match="infinite"):
        sw.leaf_ids(model, np.full((1, 6), np.inf))
    corrupt_tree = tree.DecisionTreeClassifier().fit(X, y)
    corrupt_tree.tree_.children_right[0] = 10**6
    with pytest.raises(ValueError, match="invalid child or column index"):
        sw.leaf_ids(corrupt_tree, X)
