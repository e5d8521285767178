from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import stepwise as sw
from stepwise._kernels.base import KernelClassifier

VIEWS = {"a": [0, 1, 2], "b": [3, 4, 5, 6], "noise": [7, 8, 9]}
X = np.random.default_rng(0).normal(size=(120, 10))
y = (X[:, 0] + X[:, 3] ** 2 + 0.3 * np.random.default_rng(1).normal(size=120) > 1).astype(int)


def fit_integration(**options):
    return sw.KernelIntegrationClassifier(**{"views": VIEWS} | options).fit(X, y)


@parametrize_with_checks(
    [
        sw.KernelIntegrationClassifier({"a": slice(1), "b": slice(1, None)}, **options)
        for options in ({"strategy": "late", "weights": "learned"}, {"kernels": "linear"})
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_early_integration_matches_concatenated_columns():
    model = fit_integration(views={"a": [0, 1], "b": [3, 4]}, strategy="early")
    joined = X[:, [0, 1, 3, 4]]
    expected = sw.LSSVMClassifier("rbf").fit(joined, y).predict_proba(joined)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize("max_exact_samples", [120, 10])
def test_intermediate_integration_matches_scaled_kernel_sum(max_exact_samples):
    model = fit_integration(
        kernels={"a": "linear", "b": "rbf", "noise": "linear"},
        kernel_params={"b": {"sigma2": 2}},
        weights={"b": 0.5, "noise": 0.2, "a": 0.3},
        C=4,
        max_exact_samples=max_exact_samples,
    )
    a, b, noise = (scale(X[:, columns]) for columns in VIEWS.values())
    centring = np.eye(120) - 1 / 120
    kernel_sum = sum(
        weight * matrix * 120 / np.trace(centring @ matrix @ centring)
        for weight, matrix in [
            (0.3, linear_kernel(a)),
            (0.5, rbf_kernel(b, gamma=1 / 4)),
            (0.2, linear_kernel(noise)),
        ]
    )
    expected = sw.LSSVMClassifier("precomputed", C=4).fit(kernel_sum, y)
    np.testing.assert_allclose(model.raw_decision(X), expected.raw_decision(kernel_sum), atol=1e-8)
    np.testing.assert_allclose(model.held_out_decision_, expected.held_out_decision_, atol=1e-8)


def test_late_integration_sums_decision_values():
    kernels = {"a": "linear", "b": "rbf", "noise": "clinical"}
    weights = {"a": 0.3, "b": 0.6, "noise": 0.1}
    model = fit_integration(strategy="late", kernels=kernels, weights=weights)
    single_view_models = {
        view: sw.LSSVMClassifier(kernels[view]).fit(X[:, columns], y)
        for view, columns in VIEWS.items()
    }
    expected = sum(
        weights[view] * single_view_models[view].raw_decision(X[:, columns])
        for view, columns in VIEWS.items()
    )
    np.testing.assert_allclose(model.raw_decision(X), expected, atol=1e-8)
    assert model.kernels_["b"].sigma2 == pytest.approx(single_view_models["b"].kernel_.sigma2)
    assert (
        pytest.approx({view: fitted.C_ for view, fitted in single_view_models.items()}) == model.C_
    )


@pytest.mark.parametrize("strategy", ["intermediate", "late"])
def test_learned_weights_minimize_loss_and_drop_noise_view(strategy):
    learned = fit_integration(strategy=strategy, weights="learned")
    assert sum(learned.weights_.values()) == pytest.approx(1)
    assert learned.weights_["noise"] < 0.1 < min(learned.weights_["a"], learned.weights_["b"])
    for weights in [np.full(3, 1 / 3), *np.random.default_rng(0).dirichlet([5, 5, 0.3], 8)]:
        fixed = fit_integration(strategy=strategy, weights=dict(zip(VIEWS, weights, strict=True)))
        assert learned.held_out_loss_ <= fixed.held_out_loss_ + 1e-4


def test_classifier_supports_pipeline_and_grid_search():
    clinical = pd.DataFrame({"size": X[:, 0], "site": list("xyz") * 40})
    clinical.loc[5] = np.nan
    joined, views = sw.join_views(clinical=clinical, genes=X[:, 3:6])
    model = sw.KernelIntegrationClassifier(views, kernels={"clinical": "clinical", "genes": "rbf"})
    grid = {"kernelintegrationclassifier__strategy": ["intermediate", "late"]}
    search = GridSearchCV(make_pipeline(FunctionTransformer(), model), grid, cv=3)
    assert cross_val_score(search, joined, y, cv=2, scoring="roc_auc").min() > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": None}, "join_views"),
        ({"views": {"a": [0], "b": [99]}}, r"views\['b'\].*99"),
        ({"strategy": "middle"}, "strategy must be one of"),
        ({"kernels": {"a": "rbf", "genes": "rbf"}}, "kernels contains unknown view.*'genes'"),
        ({"kernels": {"a": "rbf"}}, "kernels is missing view.*'b', 'noise'"),
        ({"kernels": "precomputed"}, "cannot be 'precomputed'"),
        ({"kernel_params": {"a": {"gamma": 1}}}, "must map any of 'sigma2'"),
        ({"kernel_params": {"sigma2": 1}}, "kernel_params contains unknown view"),
        ({"weights": [0.5, 0.3, 0.2]}, "weights, unless it is a mapping"),
        ({"weights": {"a": 0.5, "b": 0.5, "noise": 0.5}}, "sum to 1"),
        ({"weights": {"a": 1.5, "b": -0.5, "noise": 0}}, "at least 0"),
        ({"strategy": "early", "weights": "learned"}, "Early integration"),
    ],
)
def test_invalid_parameter_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        fit_integration(**options)


def test_integration_models_are_distinct():
    models = sw.integration_models({"a": [0, 1], "b": [3, 4]}, C=5).values()
    assert len({str(model.get_params()) for model in models}) == 33
    assert Counter(
        (len(model.views), model.strategy, model.weights, model.C) for model in models
    ) == {
        (1, "intermediate", "equal", 5): 6,
        (2, "early", "equal", 5): 3,
        (2, "intermediate", "equal", 5): 3,
        (2, "intermediate", "learned", 5): 3,
        (2, "late", "equal", 5): 9,
        (2, "late", "learned", 5): 9,
    }
    with pytest.raises(ValueError, match="two names"):
        sw.integration_models(VIEWS)


def test_fit_trains_each_kernel_stage_once(monkeypatch):
    fitted, fit = [], KernelClassifier.fit
    monkeypatch.setattr(KernelClassifier, "fit", lambda *args: fitted.append(fit(*args)))
    joint = sw.KernelIntegrationClassifier(kernels={"clinical": "linear", "molecular": "rbf"})
    views = X[:, :3], X[:, 3:6]
    model = sw.fit(
        *views, y, clinical_model="lssvm", molecular_model=joint, second_stage="joint", fraction=1
    )
    assert [len(stage.held_out_proba_) for stage in fitted] == [120, 120]
    (second_stage,) = (stage for stage in fitted if isinstance(stage, type(joint)))
    np.testing.assert_array_equal(model.predict(*views), second_stage.predict(X[:, :6]))
