import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel, linear_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import stepwise as sw

KERNELS = {
    "linear": ({}, linear_kernel),
    "polynomial": (
        {"degree": 3, "offset": 2.0},
        lambda a, b: polynomial_kernel(a, b, degree=3, gamma=1, coef0=2),
    ),
    "rbf": ({"sigma2": 4.0}, lambda a, b: rbf_kernel(a, b, gamma=1 / 8)),
    laplacian_kernel: ({}, laplacian_kernel),
}


def make_data(n_samples=60, n_columns=5, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_samples) % n_classes)
    X = rng.normal(size=(n_samples, n_columns))
    X[:, 0] += 1.5 * y
    return X, y


def solve_bordered(kernel, targets, penalties):
    system = np.ones((len(kernel) + 1,) * 2)
    system[0, 0], system[1:, 1:] = 0, kernel + np.diag(1 / penalties)
    solution = np.linalg.solve(system, np.insert(targets, 0, 0, axis=0))
    return solution[1:], solution[0]


@parametrize_with_checks([sw.LSSVMClassifier(), sw.LSSVMClassifier("rbf")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@given(
    kernel=st.sampled_from(list(KERNELS)),
    n_samples=st.integers(8, 30),
    n_columns=st.integers(1, 40),
    n_classes=st.integers(2, 4),
    C=st.sampled_from([None, 0.01, 1.0, 30.0]),
    first_weight=st.sampled_from([1.0, 0.2, 7.0]),
)
def test_solution_matches_bordered_system_and_refits(
    *, kernel, n_samples, n_columns, n_classes, C, first_weight
):
    options, function = KERNELS[kernel]
    X, y = make_data(n_samples, n_columns, n_classes)
    X_test, _ = make_data(7, n_columns, seed=1)
    model = sw.LSSVMClassifier(kernel, C=C, class_weight={0: first_weight}, **options).fit(X, y)

    scaler = StandardScaler().fit(X)
    scaled = scaler.transform(X)
    matrix = function(scaled, scaled)
    targets = 2.0 * y - 1 if n_classes == 2 else 2 * np.eye(n_classes)[y] - 1
    penalties = model.C_ * np.where(y == 0, first_weight, 1)
    dual, intercept = solve_bordered(matrix, targets, penalties)
    expected = function(scaler.transform(X_test), scaled) @ dual + intercept
    np.testing.assert_allclose(model.raw_decision(X_test), expected, rtol=0, atol=1e-8)
    for held_out_index in range(n_samples):
        is_train = np.arange(n_samples) != held_out_index
        dual, intercept = solve_bordered(
            matrix[is_train][:, is_train], targets[is_train], penalties[is_train]
        )
        refitted = matrix[held_out_index, is_train] @ dual + intercept
        np.testing.assert_allclose(
            model.held_out_decision_[held_out_index], refitted, rtol=0, atol=1e-8
        )


@pytest.mark.parametrize("n_columns", [5, 200])
def test_linear_coefficients_match_ridge_without_support_rows(n_columns):
    X, y = make_data(n_columns=n_columns)
    model = sw.LSSVMClassifier().fit(X, y)
    ridge = Ridge(1 / model.C_).fit(StandardScaler().fit_transform(X), 2 * y - 1)
    np.testing.assert_allclose(model.coef_[0], ridge.coef_, atol=1e-10)
    assert model.machine_.terms[0].support is None


@pytest.mark.parametrize("n_columns", [5, 100])
def test_tuned_C_matches_fine_grid(n_columns):
    X, y = make_data(n_columns=n_columns)
    grid = [sw.LSSVMClassifier(C=C).fit(X, y).held_out_loss_ for C in np.geomspace(1e-4, 1e2, 60)]
    assert sw.LSSVMClassifier().fit(X, y).held_out_loss_ < min(grid) + 1e-4


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 9, 501, 20_001])
def test_linear_predictions_invariant_to_batch_size(n_columns, n_classes):
    X, y = make_data(21, n_columns, n_classes)
    model = sw.LSSVMClassifier().fit(X, y)
    for method in (model.raw_decision, model.predict_proba):
        single_row_results = np.concatenate([method(row[None]) for row in X])
        np.testing.assert_array_equal(method(np.asfortranarray(X)), single_row_results)


def test_precomputed_matches_named_kernel_in_cross_validation():
    X, y = make_data()
    named = sw.LSSVMClassifier("rbf", sigma2=4, standardize=False)
    precomputed = sw.LSSVMClassifier("precomputed")
    np.testing.assert_allclose(
        cross_val_predict(precomputed, rbf_kernel(X, gamma=1 / 8), y, method="predict_proba"),
        cross_val_predict(named, X, y, method="predict_proba"),
        atol=1e-7,
    )


def test_clinical_kernel_matches_definition():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(30, 80, 50),
            "smoker": rng.random(50) < 0.3,
            "site": rng.choice(["arm", "leg", "back"], 50),
            "grade": pd.Categorical(rng.choice(list("abc"), 50), list("abc"), ordered=True),
            "constant": 0.1,
        }
    )
    frame.loc[45, "age"] = 500
    train, y = frame[:40], (frame.age[:40] > 55) ^ frame.smoker[:40]
    age = frame.age.clip(train.age.min(), train.age.max()) / np.ptp(train.age)
    ordered = [age.to_numpy(), frame.grade.cat.codes.to_numpy() / 2]
    nominal = [frame.smoker.to_numpy(), frame.site.to_numpy()]
    similarities = [1 - abs(column[:, None] - column[:40]) for column in ordered]
    similarities += [column[:, None] == column[:40] for column in nominal]
    matrix = np.mean(similarities, axis=0)
    np.testing.assert_allclose(
        sw.LSSVMClassifier("clinical", C=3).fit(train, y).raw_decision(frame),
        sw.LSSVMClassifier("precomputed", C=3).fit(matrix[:40], y).raw_decision(matrix),
        atol=1e-10,
    )


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf", "clinical"])
def test_single_row_matches_batch_with_text_and_missing_values(kernel):
    X, y = make_data()
    frame = pd.DataFrame(X, columns=list("abcde")).assign(site=list("xyz") * 20)
    frame.loc[3, ["a", "site"]] = np.nan
    model = sw.LSSVMClassifier(kernel).fit(frame, np.array(["no", "yes"])[y])
    batch = pickle.loads(pickle.dumps(model)).predict_proba(frame[frame.columns[::-1]])
    np.testing.assert_allclose(model.predict_proba(frame.loc[3].to_dict())[0], batch[3], atol=1e-12)
    with pytest.warns(sw.UnseenCategoryWarning):
        unseen = model.predict_proba(frame.loc[3].to_dict() | {"site": "w"})
    np.testing.assert_allclose(unseen[0], batch[3], atol=1e-12)


@pytest.mark.parametrize("max_exact_samples", [100, 10])
@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf", "clinical"])
def test_constant_columns_predict_class_frequencies(kernel, max_exact_samples):
    model = sw.LSSVMClassifier(kernel, max_exact_samples=max_exact_samples)
    model.fit(np.full((40, 3), 0.1), np.arange(40) < 10)
    np.testing.assert_allclose(model.predict_proba([[0.1, 5, -5]]), [[0.75, 0.25]], atol=1e-3)


def test_probabilities_are_calibrated_despite_overfitting():
    overconfidence = []
    for seed in range(20):
        X, y = make_data(600, 300, seed=seed)
        X[:, :20] += 0.5 * y[:, None]
        model = sw.LSSVMClassifier(C=100).fit(X[:100], y[:100])
        assert model.score(X[:100], y[:100]) == 1
        confidence = model.predict_proba(X[100:]).max(axis=1).mean()
        overconfidence.append(confidence - model.score(X[100:], y[100:]))
    assert abs(np.mean(overconfidence)) < 0.03


def test_balanced_class_weight_improves_minority_recall():
    X, y = make_data(1000)
    X, y = (array[(y == 0) | (np.arange(1000) < 60)] for array in (X, y))
    unweighted, balanced = (
        sw.LSSVMClassifier(class_weight=class_weight).fit(X, y)
        for class_weight in (None, "balanced")
    )
    assert unweighted.predict(X[y == 1]).mean() < 0.4 < 0.65 < balanced.predict(X[y == 1]).mean()


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "clinical", laplacian_kernel])
def test_nystroem_is_exact_with_all_landmarks(kernel):
    X, y = make_data(n_classes=3)
    exact = sw.LSSVMClassifier(kernel, C=2, sigma2=3, offset=1).fit(X, y)
    approximate = clone(exact).set_params(max_exact_samples=10).fit(X, y)
    np.testing.assert_allclose(approximate.held_out_decision_, exact.held_out_decision_, atol=1e-7)
    np.testing.assert_allclose(
        approximate.raw_decision(X + 1), exact.raw_decision(X + 1), atol=1e-6
    )


def test_nystroem_tunes_and_stores_only_landmarks():
    X, y = make_circles(900, noise=0.1, factor=0.5, random_state=0)
    model = sw.LSSVMClassifier("rbf", max_exact_samples=100, n_landmarks=30, random_state=0)
    exact = sw.LSSVMClassifier("rbf").fit(X[:400], y[:400]).predict(X[400:])
    assert model.fit(X[:400], y[:400]).score(X[400:], exact) > 0.98
    assert model.machine_.terms[0].support.shape == (30, 2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predictions_invariant_to_thread_count(kernel):
    X, y = make_data(300, 300)
    results = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            results.append(sw.LSSVMClassifier(kernel).fit(X, y).predict_proba(X))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "kernel, unless it is a function, must be one of"),
        ({"C": 0}, "C must be a finite positive"),
        ({"C": np.inf}, "C must be a finite positive"),
        ({"kernel": "rbf", "sigma2": -1}, "sigma2 must be"),
        ({"kernel": "polynomial", "degree": 1.5}, "degree must be"),
        ({"kernel": "polynomial", "offset": 1e90}, "overflows"),
        ({"search": "grid"}, "search must be one of"),
        ({"kernel": "precomputed"}, "square matrix"),
        ({"kernel": lambda a, b: -a @ b.T}, "indefinite"),
        ({"kernel": lambda a, b: a @ (b + 1).T}, "not symmetric"),
        ({"kernel": lambda a, b: 1.0}, "each pair of rows"),
        ({"kernel": linear_kernel, "C": 1e20}, "singular.*Lower C"),
    ],
)
def test_invalid_parameter_leaves_fitted_model_unchanged(options, message):
    X, y = make_data()
    model = sw.LSSVMClassifier().fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y + 5)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert model.classes_.tolist() == [0, 1]


def test_oversized_kernel_matrix_is_rejected():
    with pytest.raises(ValueError, match=r"limit of 10,000.*Nystroem"):
        sw.LSSVMClassifier("rbf", max_exact_samples=10**6).fit(*make_data(10_001))


def test_unit_leverage_without_regularization_is_rejected():
    X, y = make_data()
    with pytest.raises(ValueError, match="singular"):
        sw.LSSVMClassifier(C=1e20).fit(np.column_stack([X, np.arange(60) == 0]), y)


def test_middle_classes_are_not_masked():
    _, genes, y = sw.datasets.make_cohort(800, n_classes=5, molecular_strength=3, random_state=0)
    model = sw.LSSVMClassifier().fit(genes[:300], y[:300])
    is_correct = model.predict(genes[300:]) == y[300:]
    assert is_correct.groupby(y[300:]).mean().min() > 0.7


def test_noise_predicts_multiclass_frequencies():
    X = np.random.default_rng(0).normal(size=(600, 300))
    model = sw.LSSVMClassifier().fit(X[:300], np.arange(300) % 5)
    assert np.abs(model.predict_proba(X[300:]) - 0.2).mean() < 0.05
