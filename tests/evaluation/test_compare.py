import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import stepwise as sw
from stepwise._kernels import training

X = np.random.default_rng(0).normal(size=(120, 6))
y = np.where(X[:, 0] + X[:, 3] + np.random.default_rng(1).normal(size=120) > 0, "ill", "well")
VIEWS = {"a": [0, 1, 2], "b": [3, 4, 5]}
CV = StratifiedKFold(3, shuffle=True, random_state=0)
MODELS = {
    "both": sw.KernelIntegrationClassifier(VIEWS, strategy="late", class_weight={"ill": 2}),
    "noise": sw.KernelIntegrationClassifier({"noise": [1, 2]}, C=1),
    "svm": LinearSVC(random_state=0),
}


@pytest.fixture(scope="module")
def comparison():
    return sw.compare(MODELS, X, y, cv=CV)


@pytest.mark.parametrize("name", MODELS)
def test_metrics_match_sklearn(comparison, name):
    y_pred = cross_val_predict(MODELS[name], X, y, cv=CV)
    aucs = cross_val_score(MODELS[name], X, y, cv=CV, scoring="roc_auc")
    assert comparison[name]["accuracy"].value == pytest.approx(np.mean(y_pred == y))
    assert comparison[name]["kappa"].value == pytest.approx(cohen_kappa_score(y, y_pred))
    np.testing.assert_allclose(comparison.by_split("auc")[name], aucs)


def test_difference_is_paired(comparison):
    assert comparison.difference("both", "both") == (0, 0, 0)
    assert comparison.difference("both", "noise").low > 0
    difference, single_model = comparison.difference("both", "svm"), comparison["svm"]["auc"]
    assert (
        difference.low
        < difference.value
        < difference.high
        < difference.low + (single_model.high - single_model.low)
    )


def test_frame_repr_and_plot_match_estimates(comparison):
    frame = comparison.to_frame()
    assert tuple(frame.loc["svm", ["auc", "auc_low", "auc_high"]]) == comparison["svm"]["auc"]
    assert f"{frame.kappa['noise']:.3f}" in repr(comparison).splitlines()[2]
    panels = comparison.plot()
    np.testing.assert_array_equal(panels[1].lines[0].get_xdata(), frame.auc)
    assert comparison.plot("kappa", ax=panels[0]) is panels[0]
    plt.close(panels[0].figure)


@pytest.mark.parametrize("search", ["gradient", "annealing"])
def test_cached_kernel_fits_match_separate_fits(monkeypatch, search):
    fit_calls, fit = [], training.TrainingSet._fit
    monkeypatch.setattr(
        training.TrainingSet, "_fit", lambda *args: fit_calls.append(1) or fit(*args)
    )
    models = sw.integration_models(VIEWS, search=search, random_state=0)
    result = sw.compare(models, X, y, cv=[(np.arange(50), np.arange(50, 120))])
    assert len(fit_calls) == 15
    for name in list(models)[2::5]:
        single_model = clone(models[name]).fit(X[:50], y[:50]).predict_proba(X[50:])
        np.testing.assert_allclose(result.outcomes[name].proba, single_model, atol=1e-12)


def test_fitted_model_is_refitted_unless_frozen():
    nearest_neighbor = KNeighborsClassifier(1).fit(X, y)
    result = sw.compare(
        {"fitted": nearest_neighbor, "frozen": FrozenEstimator(nearest_neighbor)}, X, y, cv=CV
    )
    assert result["fitted"]["accuracy"].value < 0.8 < result["frozen"]["accuracy"].value == 1


def test_groups_prevent_leakage():
    duplicated, labels = pd.DataFrame(np.tile(X, (2, 1))), np.tile(y, 2)
    groups = pd.Series(np.tile(np.arange(120), 2)).sample(frac=1, random_state=0)
    leaky, grouped = (
        sw.compare(
            [KNeighborsClassifier(1)], duplicated, labels, groups=g, repeats=1, random_state=0
        )
        for g in (None, groups)
    )
    assert grouped.to_frame().accuracy.item() < 0.8 < 0.9 < leaky.to_frame().accuracy.item()


def test_dask_backend_matches_serial():
    distributed = pytest.importorskip("distributed")
    models = {
        "forest": sw.ForestClassifier(20),
        "lssvm": "lssvm",
        "annealed": sw.KernelIntegrationClassifier(search="annealing"),
    }
    options = {"cv": 3, "repeats": 1, "views": VIEWS, "random_state": 0}
    serial = sw.compare(models, X, y, **options)
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config("dask"),
    ):
        parallel = sw.compare(models, X, y, n_jobs=2, **options)
    for name in models:
        np.testing.assert_array_equal(parallel.outcomes[name].proba, serial.outcomes[name].proba)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({}, "models must be a non-empty mapping"),
        ([LinearSVC(), LinearSVC(C=2)], "distinct types"),
        (["tree"], r"models\['tree'\] must be one of"),
        ({"custom": sw.LSSVMClassifier(C=-1)}, r"(?s)C must be.*models\['custom'\]"),
    ],
)
def test_invalid_model_error_names_model(models, message):
    with pytest.raises(ValueError, match=message):
        sw.compare(models, X, y)


def test_leave_one_out_auc_is_unbiased():
    models = {"prior": DummyClassifier(), "ridge": LogisticRegression(C=1e-4)}
    result = sw.compare(models, X[:50, [1, 2]], y[:50], cv=LeaveOneOut(), random_state=0)
    assert result["prior"]["auc"].value == 0.5
    assert result["ridge"]["auc"].low < 0.5 < result["ridge"]["auc"].high
    result = sw.compare(models, X[:50], y[:50], cv=LeaveOneOut(), random_state=0)
    assert result["ridge"]["auc"].low > 0.5
