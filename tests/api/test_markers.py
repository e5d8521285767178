"""`max_markers`, feature importance, and the markers in explanations and reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import stepwise as sw
from stepwise._evaluation.panel_size import compare_panel_sizes, find_sufficient_panel
from stepwise._policy import fitting

TRUE_MARKERS = ["g3", "g7", "karyotype"]
STUDY_OPTIONS = {"cv": 3, "repeats": 1, "random_state": 0}


@pytest.fixture(scope="module")
def cohort():
    """g0 is the best univariate marker, but only repeats the clinical score."""
    rng, n = np.random.default_rng(0), 600
    clinical = pd.DataFrame({"score": rng.normal(size=n), "height": rng.normal(170, 9, n)})
    latent = rng.normal(size=(n, 50))
    latent[:, 0] = clinical["score"] + latent[:, 0] / 10
    markers = pd.DataFrame(np.exp(latent / 2)).add_prefix("g")
    markers["karyotype"] = rng.choice(["complex", "del5q", "normal", "trisomy"], n)
    markers["batch"] = rng.choice(list("abcdefgh"), n)
    logits = 1.5 * clinical["score"] + latent[:, 3] - latent[:, 7]
    logits += 2 * (markers["karyotype"] == "del5q") - 0.5
    return clinical, markers, 1 * (rng.random(n) < expit(logits)), logits.to_numpy()


@pytest.fixture(scope="module")
def model(cohort, tmp_path_factory):
    path = tmp_path_factory.mktemp("markers") / "model.stepwise"
    sw.fit(*cohort[:3], max_markers=3, fraction=1, random_state=0).save(path)
    return sw.load(path)


def test_new_results_need_only_selected_markers(cohort, model):
    clinical, markers, y, _ = cohort
    assert model.markers == {"molecular": TRUE_MARKERS}
    reduced = markers[TRUE_MARKERS[::-1]]
    expected = model.predict_proba(clinical, markers)
    assert_array_equal(model.predict_proba(clinical, reduced), expected)
    assert model.validate(clinical, reduced, y).at(1) == model.validate(clinical, markers, y).at(1)
    with pytest.raises(ValueError, match="lacks the columns 'g7'"):
        model.predict(clinical, markers.drop(columns="g7"))


def test_unnamed_arrays_have_full_or_reduced_width(cohort):
    clinical, markers, y = cohort[0].to_numpy(), cohort[1].iloc[:, :50].to_numpy(), cohort[2]
    model = sw.fit(clinical, markers, y, max_markers=2, random_state=0)
    assert model.markers == {"molecular": [3, 7]}
    expected = model.predict_proba(clinical, markers)
    assert_array_equal(model.predict_proba(clinical, markers[:, [3, 7]]), expected)
    assert "column 7 = " in repr(model.explain(clinical[:1], results=[[1, 3]]))
    with pytest.raises(ValueError, match="Pass all 50 training columns, or the 2 in model"):
        model.predict(clinical, markers[:, :5])


def test_patient_is_tested_according_to_original_table(cohort):
    clinical, markers, y, _ = cohort
    markers = markers.copy()
    markers.loc[:39, TRUE_MARKERS], markers.loc[40:99] = np.nan, np.nan
    model = sw.fit(clinical, markers, y, max_markers=3, fraction=1, random_state=0)
    assert model.markers == {"molecular": TRUE_MARKERS}
    assert model.triage(clinical[:100], markers[:100]).refer.tolist() == [False] * 40 + [True] * 60
    assert model.triage(clinical[:40], markers[TRUE_MARKERS][:40]).refer.all()
    summaries = model.validate(clinical, markers, y)._results.primary.design.view_summaries
    assert summaries["Test: molecular"] == "3 variables, in 540 patients"


@pytest.mark.parametrize(
    "options",
    [
        {"molecular_model": "logistic", "threshold": 0.3},
        {"molecular_model": KNeighborsClassifier(15), "second_stage": "joint"},
        {"rule": "rank", "n_trees": 30},
        {"groups": np.arange(600) % 6, "sample_weight": 1 + np.arange(600) % 3},
    ],
)
def test_selection_combines_with_other_options(cohort, options):
    model = sw.fit(*cohort[:3], max_markers=3, random_state=0, **options)
    assert model.markers == {"molecular": TRUE_MARKERS}
    risks = model.triage(cohort[0], cohort[1][TRUE_MARKERS]).risk
    assert roc_auc_score(cohort[2], risks) > 0.75


def test_selection_with_follow_up_classes_and_several_tests(cohort):
    clinical, markers, _, logits = cohort
    rng = np.random.default_rng(1)
    times, censoring = rng.exponential(np.exp(-logits)), rng.exponential(3, 600)
    follow_up = pd.DataFrame({"time": np.minimum(times, censoring), "event": times < censoring})
    tests = {"a": markers.iloc[:, :5], "b": markers.iloc[:, 5:], "c": markers[["g1", "g2"]]}
    expected = {"a": ["g3"], "b": ["g7", "karyotype"], "c": ["g1", "g2"]}
    options = {"max_markers": {"a": 1, "b": 2}, "max_tests": 2, "random_state": 0}
    assert sw.fit(clinical, tests, follow_up, horizon=1, **options).markers == expected
    classes = np.digitize(logits + rng.logistic(size=600), [-1, 1])
    assert sw.fit(clinical, tests, classes, **options).markers == expected


@pytest.mark.parametrize("molecular_model", [None, LogisticRegression()])
def test_noise_markers_give_no_held_out_gain(molecular_model, monkeypatch):
    rng, rule_data = np.random.default_rng(2), []
    clinical, markers = rng.normal(size=(320, 2)), rng.normal(size=(320, 1000))
    y = 1 * (rng.random(320) < expit(clinical[:, 0]))
    build_rule = fitting.build_rule

    def record_rule_data(rule, data, *args, **kwargs):
        rule_data.append(data)
        return build_rule(rule, data, *args, **kwargs)

    monkeypatch.setattr(fitting, "build_rule", record_rule_data)
    options = {"molecular_model": molecular_model, "fraction": "auto", "random_state": 0}
    model = sw.fit(clinical, markers, y, max_markers=10, **options)
    (data,) = rule_data
    pretest_auc = roc_auc_score(y, data.pretest.calibrated[:, 1])
    assert roc_auc_score(y, data.posttest_proba[:, 1]) < pretest_auc + 0.01
    assert model.fraction == 0
    importance = model.feature_importance().groupby("view")["importance"].max()
    assert importance["molecular"] < importance["clinical"] / 4


def test_limit_above_width_changes_nothing(cohort):
    models = [sw.fit(*cohort[:3], max_markers=limit, random_state=0) for limit in (None, 52)]
    assert models[1].markers == {"molecular": list(cohort[1])}
    assert_array_equal(*(model.predict_proba(*cohort[:2]) for model in models))


@pytest.mark.parametrize("max_markers", [0, 2.5, True, "5", [2, 3], {"other": 2}])
def test_invalid_max_markers_is_rejected(cohort, max_markers):
    with pytest.raises(ValueError, match="max_markers must"):
        sw.fit(*cohort[:3], max_markers=max_markers)


def test_fitted_molecular_model_is_rejected(cohort):
    fitted = sw.LogisticClassifier(random_state=0).fit(*cohort[1:3])
    with pytest.raises(ValueError, match="fitted LogisticClassifier"):
        sw.fit(*cohort[:3], max_markers=2, molecular_model=fitted)


@pytest.mark.parametrize(("pos_label", "sign"), [(1, 1), (0, -1)])
def test_importance_ranks_true_effects_with_direction(cohort, pos_label, sign):
    table = sw.fit(*cohort[:3], pos_label=pos_label, random_state=0).feature_importance()
    assert len(table) == 54
    top = dict(zip(table["column"][:4], sign * table["direction"][:4], strict=True))
    assert top == {"score": 1, "g3": 1, "g7": -1, "karyotype": 0}
    assert table["importance"][4] < table["importance"][3] / 3


def test_importance_omits_marker_of_fewer_than_five_patients(cohort):
    clinical, markers, y, _ = cohort
    markers = markers[TRUE_MARKERS].assign(rare=np.isin(range(600), np.flatnonzero(y)[:4]))
    table = sw.fit(clinical, markers, y, random_state=0).feature_importance().set_index("column")
    assert table.loc["rare", ["importance", "direction"]].tolist() == [0, 0]


def test_explanation_names_results_that_change_risk(cohort, model):
    patient, results = cohort[0].loc[0], {"g3": 3.0, "g7": 1.0, "karyotype": "normal"}
    explanation = model.explain(patient, results=results)
    effects = explanation._marker_effects["molecular"]
    assert effects["column"][0] == "g3"
    typical_risk = model.triage(patient, results | {"g3": effects["typical"][0]}).risk[0]
    assert_allclose(effects["effect"][0], explanation.risk - typical_risk)
    assert "    g3 = 3 (typical value " in repr(explanation)


def test_study_compares_panel_sizes(cohort, tmp_path):
    clinical, markers, y, _ = cohort
    markers = markers.assign(
        g3_inverse=1 / markers["g3"] * np.random.default_rng(3).gamma(200, size=600)
    )
    study = sw.evaluate(clinical, markers, y, max_markers=[3, 1], **STUDY_OPTIONS)
    assert list(study.curves) == ["all markers", "1 marker", "3 markers"]
    single = sw.evaluate(clinical, markers, y, max_markers=3, **STUDY_OPTIONS)
    assert_array_equal(study["3 markers"].accuracy, single.accuracy)
    panels = compare_panel_sizes(study._results)
    assert [panel.size for panel in panels] == [1, 3, None]
    assert panels[0].information_difference.high < 0
    assert find_sufficient_panel(panels).size == 3
    frequencies = study._results.primary.design.marker_frequencies["3 markers"]
    assert [row.group_fraction for row in frequencies] == [1, 1, 1]
    assert {"g3", "g3_inverse"} in [{row.column, *row.substitutes} for row in frequencies]
    study.to_html(tmp_path / "report.html")
    for report in repr(study), (tmp_path / "report.html").read_text():
        assert "log loss has 3 markers." in " ".join(report.split())
        assert "karyotype" in report


def test_cached_fits_are_not_shared_between_panels(cohort):
    options = {"rule": "rank", "n_trees": 20, **STUDY_OPTIONS}
    study = sw.evaluate(*cohort[:3], max_markers=[2], second_stage="joint", **options)
    single = sw.evaluate(*cohort[:3], max_markers=2, second_stage="joint", **options)
    assert_array_equal(study["2 markers"].accuracy, single.accuracy)
