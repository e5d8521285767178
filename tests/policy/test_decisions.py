"""Thresholds, error costs, prevalence adjustment and external validation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import stepwise as sw


def make_cohort(n_samples, seed, prevalence=0.3):
    rng = np.random.default_rng(seed)
    y = 1 * (rng.random(n_samples) < prevalence)
    clinical, genes = (
        rng.normal(size=(2, n_samples, 3)) + np.reshape([0.5, 0.8], (2, 1, 1)) * y[:, None]
    )
    return pd.DataFrame(clinical, columns=list("abc")), pd.DataFrame(genes), pd.Series(y)


TRAIN, NEW = make_cohort(450, 0), make_cohort(3000, 1)


@pytest.mark.parametrize("second_stage", ["fused", "molecular", "joint"])
def test_threshold_applies_to_both_stages(second_stage):
    labels = TRAIN[2].map({0: "control", 1: "case"})
    model = sw.fit(
        *TRAIN[:2],
        labels,
        pos_label="case",
        threshold=0.1,
        second_stage=second_stage,
        random_state=0,
    )
    triage = model.triage(NEW[0])
    assert_array_equal(triage.label == "case", triage.risk >= 0.1)
    assert_array_equal(
        model.predict(*NEW[:2]) == "case", model.predict_proba(*NEW[:2])[:, 0] >= 0.1
    )
    assert triage.risk.mean() == pytest.approx(0.3, abs=0.04)
    assert 0.07 < np.median(triage.risk[triage.refer]) < 0.2


@pytest.mark.parametrize("score_type", ["classifier", "column"])
def test_published_score_preserves_predictions_and_threshold(score_type):
    score = LogisticRegression(C=0.001).fit(*make_cohort(500, 2)[::2])
    thresholded = FixedThresholdClassifier(FrozenEstimator(score), threshold=0.28).fit(*TRAIN[::2])
    train, new = (view.assign(risk=score.predict_proba(view)[:, 1]) for view in (TRAIN[0], NEW[0]))
    published = (
        FrozenEstimator(thresholded) if score_type == "classifier" else sw.RiskScore("risk", 0.28)
    )
    model = sw.fit(train, *TRAIN[1:], clinical_model=published, random_state=0)
    assert_array_equal(model.triage(new).label, thresholded.predict(NEW[0]))
    assert_allclose(model.triage(new).risk, new["risk"])
    assert_array_equal(model.predict(new, NEW[1]), model.predict_proba(new, NEW[1])[:, 1] >= 0.28)


def test_molecular_second_stage_is_calibrated_with_costs():
    balanced, new = LogisticRegression(class_weight="balanced"), make_cohort(3000, 1, 0.05)
    options = {"second_stage": "molecular", "error_costs": {0: 1, 1: 10}, "fraction": 1}
    model = sw.fit(*make_cohort(1000, 0, 0.05), molecular_model=balanced, random_state=0, **options)
    assert model.predict_proba(*new[:2])[:, 1].mean() == pytest.approx(0.05, abs=0.015)


def test_min_sensitivity_holds_on_new_patients():
    models = (
        sw.fit(*make_cohort(200, seed), min_sensitivity=0.9, random_state=0) for seed in range(30)
    )
    cases = [view[NEW[2] == 1] for view in NEW[:2]]
    sensitivities = np.array([model.predict(*cases).mean() for model in models])
    assert np.mean(sensitivities >= 0.9) >= 0.9
    assert sensitivities.mean() < 0.98


def test_min_sensitivity_with_follow_up_and_sequential_tests():
    train, new = (
        sw.datasets.make_cohort(n_samples, n_genes=8, follow_up=True, random_state=n_samples)
        for n_samples in (800, 4000)
    )
    tests = [
        {"a": cohort.molecular.iloc[:, :3], "b": cohort.molecular.iloc[:, 3:]}
        for cohort in (train, new)
    ]
    options = {"horizon": 3, "min_sensitivity": 0.85, "max_tests": None, "random_state": 0}
    model = sw.fit(train.clinical, tests[0], train.y, **options)
    assert 0.85 < model.validate(new.clinical, tests[1], new.y).deployed["sensitivity"].value < 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 20}, "threshold must be a fraction"),
        ({"threshold": 0}, "above 0 and below 1"),
        ({"threshold": 0.2, "error_costs": {0: 1, 1: 2}}, "Pass only one of them"),
        ({"threshold": 0.2, "y": TRAIN[2] + 1}, "Pass pos_label"),
        ({"threshold": 0.2, "y": np.arange(450) % 3}, "two classes"),
        ({"min_sensitivity": 0.9, "y": np.arange(450) < 28}, "at least 29 cases"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_decision_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        sw.fit(*TRAIN[:2], **{"y": TRAIN[2]} | options)


def test_risk_requires_positive_class():
    triage = sw.fit(*TRAIN[:2], TRAIN[2] + 1, random_state=0).triage(NEW[0])
    assert "risk" not in triage.to_frame()
    with pytest.raises(ValueError, match="pos_label"):
        _ = triage.risk


def test_with_prevalence_adjusts_risks_and_referrals():
    options = {"price": 20, "error_costs": {0: 200, 1: 500}, "random_state": 0}
    clinical, genes, y = make_cohort(6000, 1, 0.05)
    trained, refitted = (
        sw.fit(*make_cohort(2000, 0, prevalence), **options) for prevalence in (0.5, 0.05)
    )
    adjusted = trained.with_prevalence(0.05)
    costs = [
        candidate.validate(clinical, genes, y).deployed["cost"].value
        for candidate in (trained, adjusted, refitted)
    ]
    assert costs[0] > 2 * costs[1]
    assert costs[1] < 1.05 * costs[2]
    assert adjusted.triage(clinical).risk.mean() == pytest.approx(0.05, abs=0.01)
    from_mapping = trained.with_prevalence({0: 0.95, 1: 0.05})
    assert_array_equal(from_mapping.predict(clinical, genes), adjusted.predict(clinical, genes))
    with pytest.raises(ValueError, match="reset_cutoff"):
        adjusted.with_fraction(0.2)
    assert adjusted.reset_cutoff(clinical, 0.2).fraction == pytest.approx(0.2, abs=0.001)
    with pytest.raises(ValueError, match="above 0"):
        trained.with_prevalence(0)


@pytest.fixture(scope="module")
def model():
    return sw.fit(*TRAIN, threshold=0.2, price=7, fraction=0.3, random_state=0)


def compute_reference_metrics(model, clinical, genes, y, weights):
    predicted, risks = model.predict(clinical, genes), model.predict_proba(clinical, genes)[:, 1]
    mean = partial(np.average, weights=weights)
    return {
        "accuracy": mean(predicted == y),
        "sensitivity": metrics.recall_score(y, predicted, sample_weight=weights),
        "ppv": metrics.precision_score(y, predicted, sample_weight=weights),
        "auc": metrics.roc_auc_score(y, risks, sample_weight=weights),
        "brier": mean((y - risks) ** 2),
        "net_benefit": mean(predicted * (y - (1 - y) / 4)),
        "spend": 7 * mean(model.triage(clinical).refer),
    }


@pytest.mark.parametrize("tested", ["everyone", "the referred"])
def test_validate_matches_reference_metrics(model, tested):
    clinical, genes, y = NEW
    weights, centre = 1.0 + np.arange(3000) % 3, pd.Series(np.where(clinical["c"] > 0, "A", "B"))
    genes = genes if tested == "everyone" else genes[model.triage(clinical).refer]
    study = model.validate(clinical, genes[::-1], y, by=centre[::-1], sample_weight=weights)
    for subset_study, rows in ((study, y >= 0), (study.groups["B"], centre == "B")):
        expected = compute_reference_metrics(model, clinical[rows], genes, y[rows], weights[rows])
        assert {name: subset_study.deployed[name].value for name in expected} == pytest.approx(
            expected
        )
    assert "3,000 patients" in repr(study)


def test_validate_supports_case_cohort_design(model):
    clinical, genes, y = NEW
    sampled = genes[(y == 1) | (np.arange(3000) % 3 == 0)]
    full_study, subset_study = (
        model.validate(clinical, results, y) for results in (genes, sampled)
    )
    assert_allclose(subset_study.accuracy, full_study.accuracy, atol=0.025)


def test_missing_clinical_falls_back_for_failed_assay(model):
    triage, expected = model.triage(NEW[0]), model.predict_proba(*NEW[:2])
    failed_index = triage.refer.argmax()
    expected[failed_index] = triage.probabilities[failed_index]
    actual = model.predict_proba(NEW[0], NEW[1].drop(failed_index), missing="clinical")
    assert_array_equal(actual, expected)
    with pytest.raises(ValueError, match="missing must be one of"):
        model.predict(*NEW[:2], missing="skip")


def test_adjusting_model_reports_lost_sensitivity_guarantee():
    model = sw.fit(*TRAIN, min_sensitivity=0.9, random_state=0)
    assert_array_equal(model.triage(NEW[0]).label, model.triage(NEW[0]).risk >= model.threshold)
    with pytest.warns(UserWarning, match="guaranteed for the old cut-off"):
        model.with_fraction(0.1)
    with pytest.raises(ValueError, match="holds at any prevalence"):
        model.with_prevalence(0.05)


@pytest.mark.filterwarnings("ignore::stepwise.OutOfRangeWarning")
def test_validate_rejects_rescaled_inputs(model):
    clinical, genes, y = NEW
    for views in ((1000 + clinical, genes), (clinical, 2 ** (genes + 10))):
        with pytest.raises(ValueError, match="mostly outside the range"):
            model.validate(*views, y)


@pytest.mark.parametrize("n_tests", [1, 2])
def test_error_costs_with_named_actions(n_tests, tmp_path):
    clinical, genes, y = sw.datasets.make_cohort(600, n_genes=8, random_state=0)
    costs = pd.DataFrame({"discharge": [0, 100], "watch": [12, 40], "treat": [70, 0]})
    tests = {f"panel {index}": genes.iloc[:, index::n_tests] for index in range(n_tests)}
    options = {"error_costs": costs, "price": 1, "max_tests": None, "random_state": 0}
    sw.fit(clinical, tests, y, **options).save(tmp_path / "model")
    model = sw.load(tmp_path / "model")
    expected = costs.columns[(model.predict_proba(clinical, tests) @ costs.to_numpy()).argmin(1)]
    assert model.predict(clinical, tests).tolist() == expected.tolist()
    assert set(expected) == set(model.actions) == set(costs.columns)
    assert model.explain(clinical.iloc[0]).label == model.triage(clinical).label[0]

    study = sw.evaluate(clinical, tests, y, cv=3, repeats=1, **options)
    assert study.difference("no test").value < 0
    assert "accuracy" not in study.deployed
    assert "cost" in str(study)
    study.to_html(tmp_path / "report.html")
