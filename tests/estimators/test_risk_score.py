"""RiskScore, and the decision thresholds that adapters expose."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stepwise as sw
from stepwise._adapters.held_out import fit_adapter
from stepwise._data import Outcome, read_training_table

RNG = np.random.default_rng(0)
POINTS = RNG.integers(0, 8, 1000)
RISKS = expit(0.6 * POINTS - 3)
Y = (RNG.random(1000) < RISKS).astype(int)
GRADES = ["low", "middle", "high"]
TABLE = pd.DataFrame(
    {
        "risk": RISKS,
        "points": POINTS,
        "rescaled": 5000 + 100 * POINTS,
        "negated": -POINTS,
        "flag": POINTS >= 3,
        "yes_no": np.where(POINTS >= 3, "Yes", "No"),
        "grade": pd.Categorical.from_codes(POINTS // 3, GRADES, ordered=True),
        "colour": np.array(["red", "green", "blue"])[POINTS // 3],
    }
)
GENES = RNG.normal(size=(1000, 2)) + Y[:, None]


def fit_and_predict(model, table=TABLE, positive=1, classes=(0, 1), codes=Y):
    table, outcome = (
        read_training_table(table, "X"),
        Outcome(codes, np.array(classes), positive=positive),
    )
    adapter, _ = fit_adapter(model, table, outcome, cv=2, generator=RNG, n_threads=1, refit=False)
    predictions = adapter.predict(table)
    positive = 1 if positive is None else positive
    return adapter, predictions.proba[:, positive], predictions.actions == positive


@pytest.mark.parametrize("positive", [0, 1])
def test_probabilities_are_unchanged(positive):
    adapter, risks, is_positive = fit_and_predict(
        sw.RiskScore("risk", 0.2), positive=positive, codes=Y if positive else 1 - Y
    )
    assert_array_equal(risks, RISKS)
    assert_array_equal(is_positive, RISKS >= 0.2)
    assert adapter.threshold == 0.2


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("column", ["points", "rescaled"])
def test_points_are_calibrated(column, positive):
    adapter, risks, is_positive = fit_and_predict(
        sw.RiskScore(column), positive=positive, codes=1 * (positive == Y)
    )
    expected = LogisticRegression(C=1e9).fit(POINTS[:, None], Y).predict_proba(POINTS[:, None])
    assert_allclose(risks, expected[:, 1], atol=1e-3)
    assert_array_equal(is_positive, risks > 0.5)
    assert adapter.threshold is None


@pytest.mark.parametrize("column", ["flag", "yes_no"])
def test_binary_score_predicts_observed_risks(column):
    _, risks, is_positive = fit_and_predict(sw.RiskScore(column))
    assert_allclose(risks, pd.Series(Y).groupby(POINTS >= 3).transform("mean"), atol=1e-3)
    assert_array_equal(is_positive, POINTS >= 3)


@pytest.mark.parametrize(
    ("column", "threshold"),
    [("points", 3), ("rescaled", 5250), ("grade", "middle"), ("yes_no", "Yes"), ("flag", True)],
)
def test_score_threshold_maps_to_risk_threshold(column, threshold):
    adapter, risks, is_positive = fit_and_predict(sw.RiskScore(column, threshold))
    assert_array_equal(is_positive, POINTS >= 3)
    assert_array_equal(risks > adapter.threshold, is_positive)


def test_uninformative_score_preserves_threshold():
    codes = np.random.default_rng(1).permutation(Y)
    codes = codes if np.corrcoef(POINTS, codes)[0, 1] > 0 else 1 - codes  # weak inverse association
    adapter, risks, is_positive = fit_and_predict(sw.RiskScore("negated", -3), codes=codes)
    assert_array_equal(risks > adapter.threshold, POINTS <= 3)
    assert_array_equal(is_positive, POINTS <= 3)


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (sw.RiskScore("absent"), {}, "not in X: 'absent'"),
        (sw.RiskScore("colour"), {}, "unordered categories"),
        (sw.RiskScore("risk", 20), {}, "between 0 and 1"),
        (sw.RiskScore("grade", "top"), {}, "a category of column 'grade'"),
        (sw.RiskScore("risk"), {"positive": None, "classes": ("a", "b")}, "pos_label"),
        (sw.RiskScore("risk"), {"classes": (0, 1, 2)}, "two classes"),
        (sw.RiskScore("risk"), {"table": TABLE.drop(4).reindex(range(1000))}, "missing for .* 4"),
    ],
)
def test_invalid_input_raises(score, options, message):
    with pytest.raises(ValueError, match=message):
        fit_and_predict(score, **options)


def test_risk_score_accepts_freezing_and_rejects_compare():
    assert_array_equal(fit_and_predict(FrozenEstimator(sw.RiskScore("risk")))[1], RISKS)
    with pytest.raises(TypeError, match="clinical_model"):
        sw.compare([sw.RiskScore("risk")], TABLE, Y, progress=False)


@pytest.mark.filterwarnings("ignore::stepwise.OutOfRangeWarning")
def test_percentages_are_rejected_as_probabilities():
    model = sw.fit(TABLE, GENES, Y, clinical_model=sw.RiskScore("risk"), rule="uncertainty")
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        model.triage(TABLE.assign(risk=100 * RISKS))


def test_risk_score_is_saved_without_skops(tmp_path):
    model = sw.fit(TABLE, GENES, Y, clinical_model=sw.RiskScore("grade", "high"))
    model.save(path := tmp_path / "model")
    assert not any(name.endswith(".skops") for name in zipfile.ZipFile(path).namelist())
    assert_array_equal(sw.load(path).predict_proba(TABLE, GENES), model.predict_proba(TABLE, GENES))


@pytest.mark.parametrize("positive", [None, 0, 1])
@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.7, pos_label=1),
        FixedThresholdClassifier(RidgeClassifier(), threshold=0.3, pos_label=1),
        FixedThresholdClassifier(RidgeClassifier()),
        FixedThresholdClassifier(
            LogisticRegression(), threshold=-1, response_method="decision_function"
        ),
        TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=20),
        TunedThresholdClassifierCV(LogisticRegression(), scoring="f1", cv=2, thresholds=20),
    ],
    ids=range(7),
)
def test_adapter_threshold_reproduces_predictions(model, positive):
    pipeline = make_pipeline(StandardScaler(), model)
    for estimator in (model, FrozenEstimator(clone(pipeline).fit(GENES, Y + 1))):
        adapter, risks, is_positive = fit_and_predict(estimator, GENES, positive, (1, 2))
        assert 0.05 < is_positive.mean() < 0.95
        assert_array_equal(risks >= adapter.threshold, is_positive)


def test_adapter_threshold_defaults_to_none():
    assert fit_and_predict(LogisticRegression(), GENES)[0].threshold is None


def test_inverted_score_is_rejected():
    with pytest.raises(
        ValueError, match="higher score in column 'risk' is associated with a lower risk"
    ):
        sw.fit(TABLE.assign(risk=-RISKS), GENES, Y, clinical_model=sw.RiskScore("risk"))


@pytest.mark.parametrize(
    ("column", "cut_points"),
    [
        ("points", [3, 6]),
        ("rescaled", np.array([5250, 5600])),
        ("grade", ("middle", "high")),
        ("risk", pd.Series(np.unique(RISKS)[[3, 6]])),
    ],
)
def test_cut_points_group_patients_as_the_score_does(column, cut_points, tmp_path):
    score = sw.RiskScore(column, cut_points)
    model = sw.fit(TABLE, GENES, Y, clinical_model=score, risk_groups=GRADES, random_state=0)
    model.save(path := tmp_path / "model")
    for each in (model, sw.load(path)):
        assert_array_equal(each.triage(TABLE).label, np.array(GRADES)[POINTS // 3])
    tested = model.triage(TABLE, GENES)
    assert_array_equal(tested.label, model.actions[np.digitize(tested.risk, model.threshold)])
    assert (tested.label != model.triage(TABLE).label).any()


def test_study_uses_cut_points():
    options = {"cv": 3, "repeats": 1, "random_state": 0}
    score = sw.RiskScore("points", [3, 6])
    study = sw.evaluate(TABLE, GENES, Y, clinical_model=score, **options)
    assert_allclose(study.reclassification().to_frame().sum(axis=1), np.bincount(POINTS // 3))
    assert study.at(0)["observed_risk[2]"].value == pytest.approx(Y[POINTS >= 6].mean())
    with pytest.raises(ValueError, match="same risk groups"):
        sw.evaluate(TABLE, GENES, Y, clinical_model=[score, "blend"], **options)


def test_threshold_that_conflicts_with_cut_points_is_rejected():
    with pytest.raises(ValueError, match=r"own threshold \(\[0.2, 0.5\].*Omit threshold"):
        sw.fit(TABLE, GENES, Y, clinical_model=sw.RiskScore("risk", [0.2, 0.5]), threshold=0.3)


@pytest.mark.parametrize(
    ("column", "cut_points", "options", "message"),
    [
        ("points", [], {}, "or a list of them"),
        ("points", [1, np.nan], {}, "or a list of them"),
        ("points", [6, 3], {}, "strictly increasing"),
        ("grade", ["high", "middle"], {}, "strictly increasing"),
        ("risk", [0.2, 60], {}, "between 0 and 1"),
        ("points", [3, 6], {"risk_groups": ["a", "b"]}, "list of 3 distinct"),
        ("points", [3, 6], {"rule": "rank"}, "rule='gain'"),
    ],
)
def test_invalid_cut_points_raise(column, cut_points, options, message):
    with pytest.raises(ValueError, match=message):
        sw.fit(TABLE, GENES, Y, clinical_model=sw.RiskScore(column, cut_points), **options)
