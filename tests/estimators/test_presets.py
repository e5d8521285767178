"""Properties common to all preset classifiers."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import stepwise as sw
from stepwise._estimators.registry import PRESETS

parametrize_presets = pytest.mark.parametrize("name", PRESETS)


def make_model_and_table(name, clinical, genes):
    """Return the unfitted preset and its input table."""
    model = PRESETS[name]().set_params(random_state=0)
    if "n_estimators" in model.get_params():
        model.n_estimators = 50
    if "views" not in model.get_params():
        return model, genes
    X, model.views = sw.join_views(clinical=clinical, molecular=genes)
    return model, X


def make_small_cohort(**options):
    return sw.datasets.make_cohort(40, n_genes=50, as_frame=False, random_state=0, **options)


@parametrize_with_checks(
    [
        sw.LogisticClassifier(None),
        sw.LogisticClassifier("l1", cv=2),
        sw.LogisticClassifier("l2", cv=2),
        sw.SVMClassifier(cv=2),
        sw.ShrunkenCentroidClassifier(),
        sw.TunedForestClassifier(10),
        sw.TopScoringPairClassifier((1, 3)),
        sw.PLSForestClassifier(n_estimators=20),
        sw.PLSForestClassifier(n_estimators=20, prevalidate=True),
        sw.MixtureOfExpertsClassifier("logit", selection="spls", n_init=1, tol=1e-3),
        sw.MixtureOfExpertsClassifier("location", n_init=1, tol=1e-3),
    ]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@parametrize_presets
@pytest.mark.parametrize("n_classes", [2, 3])
def test_accuracy_exceeds_majority_class(name, n_classes):
    clinical, genes, y = sw.datasets.make_cohort(
        400, n_genes=30, n_classes=n_classes, molecular_strength=3, random_state=0
    )
    model, X = make_model_and_table(name, clinical, genes)
    majority_fraction = y[150:].value_counts(normalize=True).max()
    assert model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > majority_fraction + 0.2


def set_constant_genes(genes, y):
    genes[:, 10:] = np.arange(40) / 10


def set_all_genes_constant(genes, y):
    genes[:] = 0.1


def duplicate_genes(genes, y):
    genes[:] = genes[:, :1]


def insert_missing_values(genes, y):
    genes[::3, ::2] = genes[:, 5] = genes[7] = np.nan


def copy_label_to_gene(genes, y):
    genes[:, 1:], genes[:, 0] = 0, y


def make_rare_class(genes, y):
    y[:] = np.arange(len(y)) < 3


def make_singleton_class(genes, y):
    y[0] = 2


def scale_to_float32_limit(genes, y):
    genes *= 1e37


@pytest.mark.filterwarnings("error", "ignore:X has a copy of y")
@parametrize_presets
@pytest.mark.parametrize(
    "corrupt_data",
    [
        set_constant_genes,
        set_all_genes_constant,
        duplicate_genes,
        insert_missing_values,
        copy_label_to_gene,
        make_rare_class,
        make_singleton_class,
        scale_to_float32_limit,
    ],
)
def test_degenerate_data_gives_valid_probabilities(name, corrupt_data):
    clinical, genes, y = make_small_cohort()
    corrupt_data(genes, y)
    model, X = make_model_and_table(name, clinical, genes)
    proba = model.fit(X, y).predict_proba(X)
    assert proba.min() >= 0
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.filterwarnings("error")
@parametrize_presets
def test_one_sample_per_class(name):
    clinical, genes, _ = make_small_cohort()
    model, X = make_model_and_table(name, clinical[:2], genes[:2])
    np.testing.assert_allclose(model.fit(X, [0, 1]).predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("name", ["logistic", "logistic_l1", "logistic_l2", "svm", "pam", "ktsp"])
def test_constant_genes_predict_class_prior(name):
    X, y = np.full((50, 60), 0.1), np.arange(50) < 10
    proba = PRESETS[name]().set_params(random_state=0).fit(X, y).predict_proba(X[:1] + 1)
    np.testing.assert_allclose(proba, [[0.8, 0.2]], atol=0.01)


@parametrize_presets
def test_predictions_are_independent_of_thread_count(name):
    clinical, genes, y = make_small_cohort()
    model, X = make_model_and_table(name, clinical, genes)

    def fit_and_predict(n_threads):
        params = {"n_threads": n_threads} if "n_threads" in model.get_params() else {}
        fitted = clone(model).set_params(**params).fit(X, y)
        return pickle.loads(pickle.dumps(fitted)).predict_proba(X)

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(*pool.map(fit_and_predict, [1, 3]))


@parametrize_presets
def test_single_row_prediction_matches_batch(name):
    clinical, genes, y = sw.datasets.make_cohort(40, n_genes=9, missing=0.2, random_state=0)
    model, X = make_model_and_table(name, clinical, genes.assign(site=list("abcd") * 10))
    batch_proba = model.fit(X, y.sample(frac=1, random_state=0)).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X.iloc[3]), batch_proba[3:4], atol=1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sw.LogisticClassifier("lasso"), "penalty must be"),
        (sw.SVMClassifier(cv=1), "cv must be"),
        (sw.TunedForestClassifier(0), "n_estimators must be"),
        (sw.TopScoringPairClassifier([]), "n_pairs must be"),
        (sw.TopScoringPairClassifier([1, 2.5]), "n_pairs must be"),
        (sw.PLSForestClassifier(0), "no clinical columns"),
        (sw.PLSForestClassifier(views={"genes": [0]}), "'clinical' and 'molecular'; got 'genes'"),
        (sw.PLSForestClassifier(views={"clinical": [0], "molecular": [0, 1]}), "both views: 0"),
        (sw.MixtureOfExpertsClassifier("loc"), "gate must be"),
        (sw.MixtureOfExpertsClassifier(alpha=0), "alpha must be"),
        (sw.MixtureOfExpertsClassifier(location=0), "requires gate='location'"),
    ],
)
def test_invalid_params_raise_without_mutating_estimator(model, message):
    _, genes, y = make_small_cohort()
    initial_state = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(genes, y)
    assert vars(model) == initial_state
