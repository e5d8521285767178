import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import stepwise as sw
from stepwise._estimators.experts import GATES


def make_interaction_cohort(n_samples=600):
    """Simulate a gene with opposite effects in two subtypes, which no linear model can fit."""
    rng = np.random.default_rng(0)
    subtype, genes = rng.integers(2, size=n_samples), rng.normal(size=(n_samples, 3))
    genes[:, 2] += 4 * subtype
    y = (2 * subtype - 1) * 6 * genes[:, 0] + rng.logistic(size=n_samples) > 0
    clinical = pd.DataFrame({"ward": rng.choice(list("abc"), n_samples), "subtype": subtype})
    return *sw.join_views(clinical=clinical, molecular=genes), y


@settings(max_examples=15)
@pytest.mark.parametrize("gate", GATES)
@given(
    n_samples=st.integers(8, 80),
    n_classes=st.integers(2, 4),
    n_experts=st.integers(1, 5),
    alpha=st.sampled_from([1e-3, 1, 30]),
    seed=st.integers(0, 2**31),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_log_posterior_is_non_decreasing(gate, n_samples, n_classes, n_experts, alpha, seed):  # noqa: PLR0917
    clinical, genes, y = sw.datasets.make_cohort(
        n_samples, n_genes=8, n_classes=n_classes, missing=0.2, as_frame=False, random_state=seed
    )
    X, views = sw.join_views(clinical=clinical, molecular=genes)
    model = sw.MixtureOfExpertsClassifier(gate, n_experts=n_experts, views=views, alpha=alpha)
    model.set_params(n_init=1, max_iter=100, tol=1e-14, random_state=seed).fit(X, y)
    assert np.diff(model.log_likelihoods_).min() > -1e-9


@pytest.mark.parametrize("gate", GATES)
def test_two_experts_fit_subtype_interaction(gate):
    X, views, y = make_interaction_cohort()
    single_accuracy, mixture_accuracy = (
        sw.MixtureOfExpertsClassifier(gate, n_experts=n_experts, views=views, random_state=0)
        .fit(X[:300], y[:300])
        .score(X[300:], y[300:])
        for n_experts in (1, 2)
    )
    assert single_accuracy < 0.65
    assert mixture_accuracy > 0.85


def test_single_expert_matches_ridge_logistic_regression():
    _, X, y = sw.datasets.make_cohort(200, n_genes=5, n_classes=3, as_frame=False, random_state=0)
    model = sw.MixtureOfExpertsClassifier("logit", n_experts=1, alpha=2, tol=1e-13).fit(X, y)
    reference = LogisticRegression(C=0.5, tol=1e-8).fit(scale(X), y)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(scale(X)), atol=1e-3)


@pytest.mark.parametrize("gate", ["independence", "location"])
def test_density_gate_matches_formula(gate):
    X, views, y = make_interaction_cohort(100)
    model = sw.MixtureOfExpertsClassifier(gate, views=views, random_state=0).fit(X, y)
    fitted_gate, genes = model.mixture_.gate, scale(X[model.selected_genes_])
    ward, subtype = np.unique(X["ward"], return_inverse=True)[1], X["subtype"].to_numpy()
    log_scores = []
    for h in range(2):
        means = fitted_gate.means[h, 0] + (
            fitted_gate.means[h, 1 + subtype] if gate == "location" else 0
        )
        covariance = np.linalg.inv(
            fitted_gate.whitening_matrices[h].T @ fitted_gate.whitening_matrices[h]
        )
        categorical_term = (
            fitted_gate.log_frequencies[h, ward] + fitted_gate.log_frequencies[h, 3 + subtype]
        )
        normal_term = multivariate_normal(cov=covariance).logpdf(genes - means)
        log_scores.append(fitted_gate.log_proportions[h] + categorical_term + normal_term)
    np.testing.assert_allclose(model.predict_gates(X), softmax(log_scores, axis=0).T, atol=1e-12)
    np.testing.assert_allclose(
        np.add.reduceat(np.exp(fitted_gate.log_frequencies), [0, 3], axis=1), 1
    )


def test_location_is_selected_or_specified():
    X, views, y = make_interaction_cohort(100)
    model = sw.MixtureOfExpertsClassifier("location", views=views, random_state=0)
    assert model.fit(X, y).encoder_.location == 1
    assert model.set_params(location="ward").fit(X, y).encoder_.location == 0
    with pytest.raises(ValueError, match=r"\['ward', 'subtype'\]; got 'molecular_0'"):
        model.set_params(location="molecular_0").fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_t_test_selection_matches_f_classif(n_classes):
    _, genes, y = sw.datasets.make_cohort(61, n_classes=n_classes, random_state=0)
    model = sw.MixtureOfExpertsClassifier(random_state=0).fit(genes, y)
    assert model.selected_genes_ == list(genes.columns[np.argsort(-f_classif(genes, y)[0])[:5]])


@pytest.mark.parametrize(
    ("selection", "expected"), [("t_test", {1}), ("forest", {1, 2}), ("spls", {3, 4})]
)
def test_selection_finds_expected_genes(selection, expected):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 40)), np.arange(300) % 2
    X[:, 1] += 2 * y
    X[:, 2] *= 1 + 9 * y
    X[:, 3:5] += X[:, :1]
    views = {"clinical": [0], "molecular": slice(1, None)}
    model = sw.MixtureOfExpertsClassifier(selection=selection, n_genes=len(expected), views=views)
    assert set(model.set_params(random_state=0).fit(X, y).selected_genes_) == expected


def test_max_iter_raises_convergence_warning():
    X, views, y = make_interaction_cohort(100)
    with pytest.warns(ConvergenceWarning, match="Increase max_iter"):
        sw.MixtureOfExpertsClassifier(views=views, max_iter=2, random_state=0).fit(X, y)


@pytest.mark.parametrize("gate", ["logit", "independence"])
def test_momentum_reduces_iteration_count(gate, monkeypatch):
    _, genes, y = sw.datasets.make_cohort(300, n_genes=30, n_classes=10, random_state=0)
    model = sw.MixtureOfExpertsClassifier(gate, n_init=1, random_state=0)
    with_momentum = model.fit(genes, y).log_likelihoods_
    monkeypatch.setattr("stepwise._estimators.mixture._MIN_CLASSES_FOR_MOMENTUM", 99)
    without_momentum = model.fit(genes, y).log_likelihoods_
    assert np.diff(with_momentum).min() > -1e-9
    assert with_momentum[-1] > without_momentum[-1] - 0.5
    assert len(with_momentum) < len(without_momentum) / 2
