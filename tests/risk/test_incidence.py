"""Cumulative incidence: the model's curves, and the study's estimates over time."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._risk.incidence import IncidenceModel

HORIZON, COMPETING_RATE, TIMES = 3, 0.08, np.array([0.5, 1, 2, 3, 5, 7])
OPTIONS = {"horizon": HORIZON, "threshold": [0.25, 0.6], "random_state": 0}


def simulate_cohort(n_patients, seed):
    """Constant cause-specific hazards. Returns the cohort and its true incidence at TIMES."""
    rng = np.random.default_rng(seed)
    age, marker = rng.normal(size=(2, n_patients))
    rates = 0.2 * np.exp(0.7 * age + 0.7 * marker)
    latent = rng.exponential(size=(3, n_patients)) / np.broadcast_arrays(0.1, rates, COMPETING_RATE)
    y = pd.DataFrame({"time": latent.min(axis=0), "event": latent.argmin(axis=0)})
    totals = (rates + COMPETING_RATE)[:, None]
    truth = rates[:, None] / totals * -np.expm1(-totals * TIMES)
    return (pd.DataFrame({"age": age}), pd.DataFrame({"marker": marker}), y), truth


(TRAIN, _), (NEW, TRUTH) = simulate_cohort(3000, 0), simulate_cohort(800, 1)


def compute_aalen_johansen(y, end_time):
    survival, incidence = 1.0, 0.0
    for time, event in y[y["time"] <= end_time].sort_values("time").itertuples(index=False):
        n_at_risk = np.sum(y["time"].to_numpy() >= time)
        incidence += survival * (event == 1) / n_at_risk
        survival *= 1 - (event > 0) / n_at_risk
    return incidence


@pytest.fixture(scope="module")
def model():
    return sw.fit(*TRAIN, fraction=0.5, **OPTIONS)


def test_curves_are_close_to_the_truth_with_competing_events(model):
    errors = model.with_fraction(1).predict_cumulative_incidence(*NEW[:2], times=TIMES) - TRUTH
    assert np.abs(errors.mean(axis=0)).max() < 0.02
    assert np.abs(errors).mean(axis=0).max() < 0.035


def test_curves_are_anchored_and_saved(model, tmp_path):
    model.save(path := tmp_path / "model")
    times = [HORIZON, 0, 8, 1]
    for each in (model.with_prevalence(0.1), model):
        curves = each.predict_cumulative_incidence(*NEW[:2], times=times)
        assert_array_equal(curves[:, 0], each.predict_proba(*NEW[:2])[:, 1])
        assert not curves[:, 1].any()
    assert_array_equal(sw.load(path).predict_cumulative_incidence(*NEW[:2], times=times), curves)
    untested = model.predict_cumulative_incidence(NEW[0], times=HORIZON, missing="clinical")
    assert_array_equal(untested, model.triage(NEW[0]).risk[:, None])
    assert model.predict_cumulative_incidence(NEW[0][:0], times=times).shape == (0, 4)


def test_any_coefficients_give_monotone_curves():
    rng, knots = np.random.default_rng(0), np.array([0.1, 0.7, 1, 3, 3.3, 9])
    risks, times = np.linspace(0, 1, 101), np.union1d(np.linspace(0, 9, 500), knots)
    for _ in range(20):
        incidence = IncidenceModel(3.0, knots, rng.normal(0, 2, 6), rng.exponential(size=6))
        curves = incidence(risks, times)
        assert np.diff(curves, axis=1).min() >= 0
        assert np.diff(curves, axis=0).min() >= -1e-15
        assert 0 <= curves.min() <= curves.max() <= 1
        assert_array_equal(curves[:, times == 3].ravel(), risks)


@pytest.mark.parametrize("n_patients", [60, 150, 3000])
def test_knots_identify_no_patient(n_patients):
    cohort = [table[:n_patients] for table in TRAIN]
    knots, y = sw.fit(*cohort, **OPTIONS)._pipeline.incidence.knots, cohort[2]
    assert not np.isin(knots, y["time"]).any()
    assert np.histogram(y["time"][y["event"] == 1], np.r_[0, knots])[0].min() >= 5
    assert np.sum(y["time"] >= knots[-1]) >= 10


def test_annual_visits_and_administrative_censoring():
    clinical, molecular, y = TRAIN
    y = pd.DataFrame({"time": np.ceil(y["time"]).clip(0, 7), "event": y["event"] * (y["time"] < 7)})
    model = sw.fit(clinical, molecular, y, horizon=5, random_state=0)
    means = model.predict_cumulative_incidence(clinical, molecular, times=[1, 2, 7]).mean(axis=0)
    uncensored_fraction = np.mean((y["event"] == 1) & (y["time"] <= 1))
    assert means[0] == pytest.approx(uncensored_fraction, abs=0.015)
    with pytest.raises(ValueError, match="at most 7, the end"):
        model.predict_cumulative_incidence(clinical, molecular, times=7.1)


def test_sequences_partial_testing_and_weights():
    clinical, molecular, y = TRAIN
    rng = np.random.default_rng(2)
    tests = {"marker": molecular.where(rng.random((3000, 1)) < 0.6), "noise": rng.random((3000, 1))}
    weights = rng.integers(1, 4, 3000)
    model = sw.fit(clinical, tests, y, max_tests=2, sample_weight=weights, **OPTIONS)
    results = {"marker": NEW[1], "noise": rng.random((800, 1))}
    errors = model.predict_cumulative_incidence(NEW[0], results, times=TIMES) - TRUTH
    assert np.abs(errors.mean(axis=0)).max() < 0.03


@pytest.mark.parametrize("times", [-1, [1, np.nan], [], "3", [[1, 2]], [[1], 2], None, True])
def test_invalid_times_raise(model, times):
    with pytest.raises(ValueError, match="times must be one or more non-negative numbers"):
        model.predict_cumulative_incidence(*NEW[:2], times=times)


def test_unsupported_requests_raise(model):
    with pytest.raises(ValueError, match="end of the supported follow-up; got 365"):
        model.predict_cumulative_incidence(*NEW[:2], times=[1, 365])
    with pytest.raises(ValueError, match="end of the supported follow-up; got inf"):
        model.validate(*NEW).at_times(np.inf)
    old = sw.load(Path(__file__).parents[1] / "models" / "version_2" / "sequence.stepwise")
    with pytest.raises(ValueError, match="format 1 or 2"):
        old.predict_cumulative_incidence(*NEW[:2], times=1)
    without_curves = replace(model, _pipeline=replace(model._pipeline, incidence=None))
    assert without_curves.validate(*NEW).plot_incidence(Figure().subplots()).lines
    labelled = *NEW[:2], NEW[2]["event"] == 1
    classifier = sw.fit(*labelled, random_state=0)
    study = classifier.validate(*labelled)
    for call in (
        lambda: classifier.predict_cumulative_incidence(*NEW[:2], times=1),
        study.at_times,
        study.plot_incidence,
    ):
        with pytest.raises(ValueError, match="requires follow-up"):
            call()


def test_measures_over_time_equal_naive_estimates(model):
    clinical, molecular, y = NEW
    table = model.validate(*NEW).at_times([1, 5]).query("policy == 'deployed'")
    assert_allclose(table["observed_risk"], [compute_aalen_johansen(y, t) for t in (1, 5)])
    uncensored = y.assign(event=y["event"].replace([0, 2], 3))
    for row in model.validate(clinical, molecular, uncensored).at_times([1, 5])[2:4].itertuples():
        (risks,) = model.predict_cumulative_incidence(clinical, molecular, times=row.time).T
        is_case = (y["event"] == 1) & (y["time"] <= row.time)
        assert row.auc_low < row.auc == pytest.approx(roc_auc_score(is_case, risks))
        assert row.brier == pytest.approx(np.mean((risks - is_case) ** 2))
        assert row.predicted_risk == pytest.approx(risks.mean())


def test_study_uses_each_folds_model(tmp_path):
    study = sw.evaluate(*NEW, cv=3, repeats=2, groups=np.arange(800) % 3, **OPTIONS)
    table = study.at_times().set_index(["policy", "time"])
    for policy, expected in ("deployed", study.deployed), ("everyone", study.at(1)):
        for name in ("auc", "brier", "calibration_slope"):
            row = table.loc[(policy, HORIZON), [name, f"{name}_low", f"{name}_high"]]
            assert_allclose(row, expected[name])
    assert len(set(map(id, study._results.primary.record.incidence_models))) == 6
    assert_allclose(table["predicted_risk"], table["observed_risk"], atol=0.03)
    assert study.groups[0].at_times(1)["auc"].between(0.6, 0.9).all()
    study.to_html(path := tmp_path / "report.html")
    assert "Performance over time" in path.read_text()


def test_plot_shows_aalen_johansen_curves_and_numbers_at_risk(model):
    clinical, molecular, y = NEW
    referred_only = molecular.where(model.triage(clinical).refer[:, None])
    ax = model.validate(clinical, referred_only, y).plot_incidence(Figure().subplots())
    groups, texts = model.predict(clinical, molecular), [text.get_text() for text in ax.texts]
    steps = [line for line in ax.lines if line.get_drawstyle() == "steps-post"]
    assert len(steps) == 3
    for group, line in enumerate(steps):
        members, (times, values) = y[groups == group], line.get_data()
        for time in (1, 4):
            value = values[times.searchsorted(time, "right") - 1]
            assert value == pytest.approx(100 * compute_aalen_johansen(members, time))
        expected = [f"group {group}", *(str(np.sum(members["time"] >= t)) for t in ax.get_xticks())]
        assert texts[1 + group * len(expected) :][: len(expected)] == expected
