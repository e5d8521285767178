"""Ordered risk groups, from the decision to the study."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import stepwise as sw
from stepwise._stats.decision import Decision

THRESHOLDS, NAMES = [0.2, 0.6], ["low", "intermediate", "high"]
OPTIONS = {"threshold": THRESHOLDS, "risk_groups": NAMES, "random_state": 0}


def simulate_cohort(n_patients, seed):
    rng = np.random.default_rng(seed)
    age, stage, a, b = rng.normal(size=(4, n_patients))
    clinical = pd.DataFrame({"age": 60 + 10 * age, "stage": np.where(stage > 0, "late", "early")})
    y = 1 * (rng.random(n_patients) < expit(age + (stage > 0) + 1.3 * a + 0.8 * b - 1.3))
    return clinical, pd.DataFrame({"a": a, "b": b}), y


TRAIN, NEW = simulate_cohort(700, 0), simulate_cohort(900, 1)


def compute_mean_net_benefit(risks, y):
    return np.mean([np.mean((risks >= t) * np.where(y, 1, -t / (1 - t))) for t in THRESHOLDS])


def assign_groups(risks):
    return np.array(NAMES)[np.digitize(risks, THRESHOLDS)]


@pytest.fixture(scope="module")
def model():
    return sw.fit(*TRAIN, fraction=0.5, **OPTIONS)


@pytest.mark.parametrize("positive", [0, 1])
def test_group_contains_the_risk_and_minimizes_the_loss(positive):
    thresholds = (0.1, 0.3, 0.7)
    decision = Decision.from_risk_groups(thresholds, positive, np.arange(4))
    risks = np.r_[thresholds, np.nextafter(thresholds, 0), np.linspace(0, 1, 53)]
    proba = np.column_stack([1 - risks, risks])[:, [1 - positive, positive]]
    groups = decision.choose_actions(proba).actions
    assert groups[:6].tolist() == [1, 2, 3, 0, 1, 2]
    losses = proba @ decision.loss_table
    assert_allclose(losses[np.arange(len(risks)), groups], losses.min(axis=1), atol=1e-15)


def test_model_predicts_groups_and_is_saved(model, tmp_path):
    model.save(path := tmp_path / "model")
    for each in (model, sw.load(path), model.with_prevalence(0.1)):
        assert (each.actions.tolist(), each.threshold) == (NAMES, (0.2, 0.6))
        triage = each.triage(NEW[0])
        assert_array_equal(triage.label, assign_groups(triage.risk))
        risks = each.predict_proba(*NEW[:2])[:, 1]
        assert_array_equal(each.predict(*NEW[:2]), assign_groups(risks))


def test_one_threshold_in_a_list_equals_the_number():
    first, second = (
        sw.fit(*TRAIN, threshold=threshold, random_state=0) for threshold in (0.3, np.array([0.3]))
    )
    assert second.actions.tolist() == [0, 1]
    assert_array_equal(first.predict(*NEW[:2]), second.predict(*NEW[:2]))
    assert_allclose(first.triage(NEW[0]).score, 0.7 * second.triage(NEW[0]).score, atol=1e-9)


def test_validation_equals_naive_estimates(model):
    study, y, triage = model.validate(*NEW), NEW[2], model.triage(NEW[0])
    before, after = triage.risk, model.predict_proba(*NEW[:2])[:, 1]
    groups = assign_groups(after)
    assert study.deployed["net_benefit"].value == pytest.approx(compute_mean_net_benefit(after, y))
    assert study.difference("no test").value == pytest.approx(
        compute_mean_net_benefit(after, y) - compute_mean_net_benefit(before, y)
    )
    for name in NAMES:
        value, low, high = study.deployed[f"observed_risk[{name}]"]
        assert low < value == pytest.approx(y[groups == name].mean())
        assert value < high
    agreement = np.mean(groups == model.triage(*NEW[:2]).label)
    assert study.deployed["agreement"].value == pytest.approx(agreement)
    counts = study.reclassification()
    assert_allclose(counts.to_frame(), pd.crosstab(triage.label, groups).loc[NAMES, NAMES])
    moves = (np.digitize(after, THRESHOLDS) - np.digitize(before, THRESHOLDS)) * (2 * y - 1)
    assert_allclose([counts.mended, counts.spoilt], [np.sum(moves > 0), np.sum(moves < 0)])
    assert counts.confirmed + counts.still_wrong == pytest.approx(
        np.sum(triage.refer & (moves == 0))
    )


def test_text_and_figures_name_the_groups(model, tmp_path):
    assert "Clinical risk group: " in (explanation := repr(model.explain(NEW[0].iloc[0])))
    assert "increase in mean net benefit" in explanation
    for protocol in (model.protocol(), model.protocol(NEW[0])):
        assert "low (<20%), intermediate (20% to <60%), high (>=60%)" in repr(protocol)
    study = model.validate(*NEW, by="stage")
    study.to_html(path := tmp_path / "report.html")
    for text in (repr(study), path.read_text()):
        assert "risk groups separated at 20% and 60%" in text
        assert "observed risk after" in text
        assert "intermediate after" in text
    lines = study.plot_risks(Figure().subplots()).lines
    assert {20, 60} <= {line.get_ydata()[0] for line in lines}


@pytest.mark.parametrize(
    "options",
    [
        {"max_tests": None, "price": {"a": 2, "b": 1}, "budget": 1},
        {"max_tests": 2, "fraction": "auto"},
        {"second_stage": "joint"},
        {"pos_label": 0, "sample_weight": 1 + np.arange(700) % 3},
    ],
    ids=["budget", "auto", "joint", "weighted"],
)
def test_groups_combine_with_other_options(options):
    clinical, results, y = TRAIN
    tests = {name: results[[name]] for name in results}
    study = sw.evaluate(clinical, tests, y, cv=3, repeats=1, **OPTIONS, **options)
    assert study.difference("no test").value > 0
    assert study.deployed["agreement"].value > study.at(0)["agreement"].value
    assert study.deployed["spend"].value <= 1.1 * options.get("budget", 2)
    assert np.all(np.diff([study.deployed[f"observed_risk[{n}]"].value for n in NAMES]) > 0)
    assert "Reclassification" in repr(study)


def test_empty_group_has_no_observed_risk():
    study = sw.fit(*TRAIN, threshold=[0.3, 0.9999], random_state=0).validate(*NEW)
    assert np.isnan(study.at(0)["observed_risk[2]"]).all()
    assert "n/a" in repr(study)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": []}, "strictly increasing"),
        ({"threshold": [0.6, 0.2]}, "strictly increasing"),
        ({"threshold": [0.2, 0.2]}, "strictly increasing"),
        ({"threshold": [0, 0.5]}, "above 0 and below 1"),
        ({"threshold": [20, 60]}, "Each value of threshold"),
        ({"threshold": [0.2, np.nan]}, "Each value of threshold"),
        ({"risk_groups": NAMES}, "requires a list as threshold"),
        ({"risk_groups": NAMES[:2], "threshold": 0.3}, "requires a list as threshold"),
        (OPTIONS | {"risk_groups": NAMES[:2]}, "3 distinct"),
        (OPTIONS | {"risk_groups": ["a", "a", "b"]}, "3 distinct"),
        (OPTIONS | {"risk_groups": "abc"}, "3 distinct"),
        (OPTIONS | {"risk_groups": ["a", 1, None]}, "3 distinct"),
        (OPTIONS | {"min_sensitivity": 0.9}, "only one"),
        (OPTIONS | {"rule": "rank"}, "rule='gain'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        sw.fit(*TRAIN, **options)


@pytest.mark.parametrize(
    "options", [{"threshold": THRESHOLDS}, {"clinical_model": sw.RiskScore("age", [50, 70])}]
)
def test_classifier_rejects_groups(options):
    X, views = sw.join_views(clinical=TRAIN[0], molecular=TRAIN[1])
    with pytest.raises(ValueError, match="StepwiseClassifier predicts classes"):
        sw.StepwiseClassifier(views, **options).fit(X, TRAIN[2])
