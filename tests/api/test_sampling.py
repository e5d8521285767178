"""Censored follow-up, and partial verification."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import import_optional
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import stepwise as sw

RNG = np.random.default_rng(0)
CLINICAL = pd.DataFrame(RNG.normal(size=(8000, 3)), columns=["risk", "age", "other"])
MARKER = RNG.normal(size=(8000, 2))
RISKS = expit(CLINICAL["risk"].to_numpy() + 1.5 * MARKER[:, 0] - 2)
Y, UNIFORM_DRAWS = 1 * (RNG.random(8000) < RISKS), RNG.random(8000)
PROPENSITIES = {
    "at random": 0.3,
    "by clinical data": expit(1.5 * CLINICAL["risk"].to_numpy() - 0.5),
    "by outcome": np.where(Y, 1, 0.15),
    "by both": expit(
        CLINICAL["age"].to_numpy() + 0.5 * CLINICAL["risk"].to_numpy() + 2.5 * Y - 1.5
    ),
}
STUDY_OPTIONS = {"cv": 2, "repeats": 1, "random_state": 0}


def mask_untested(is_tested):
    return np.where(np.asarray(is_tested)[:, None], MARKER, np.nan)


@pytest.mark.parametrize("second_stage", ["fused", "molecular"])
@pytest.mark.parametrize("propensity", PROPENSITIES.values(), ids=PROPENSITIES)
def test_risks_are_calibrated_under_partial_verification(propensity, second_stage):
    cohort = CLINICAL, mask_untested(propensity > UNIFORM_DRAWS), Y
    model = sw.fit(*cohort, second_stage=second_stage, threshold=0.2, fraction=1, random_state=0)
    assert model.predict_proba(CLINICAL, MARKER)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.02)


@pytest.fixture(scope="module")
def full_study():
    return sw.evaluate(CLINICAL, MARKER, Y, **STUDY_OPTIONS)


@pytest.mark.parametrize("propensity", PROPENSITIES.values(), ids=PROPENSITIES)
def test_weighted_study_matches_fully_verified_study(propensity, full_study):
    study = sw.evaluate(CLINICAL, mask_untested(propensity > UNIFORM_DRAWS), Y, **STUDY_OPTIONS)
    assert_allclose(study.accuracy, full_study.accuracy, atol=0.015)
    assert "probability of being tested" in " ".join(repr(study).split())
    assert "do not apply" not in " ".join(repr(study).split())


@pytest.mark.parametrize(
    ("is_tested", "expected_text"),
    [
        (CLINICAL["age"] > 0, "those where age <= 0"),
        (CLINICAL["age"] + CLINICAL["other"] > -1, "below that of any tested"),
    ],
    ids=["column", "score"],
)
def test_study_reports_positivity_violation(is_tested, expected_text):
    text = " ".join(
        repr(sw.evaluate(CLINICAL, mask_untested(is_tested), Y, **STUDY_OPTIONS)).split()
    )
    assert "do not apply" in text
    assert expected_text in text


def make_follow_up(n_samples, seed):
    rng = np.random.default_rng(seed)
    clinical, marker = rng.normal(size=(2, n_samples, 2))
    rates = 0.15 * np.exp(0.6 * clinical[:, 0] + 0.8 * marker[:, 0])
    times = np.array(
        [rng.uniform(0, 6, n_samples), rng.exponential(1 / rates), rng.exponential(10, n_samples)]
    )
    y = pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0)})
    return (clinical, marker, y), rates / (rates + 0.1) * (1 - np.exp(-3 * (rates + 0.1)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"rule": rule, "n_trees": 50} for rule in ("rank", "proximity", "uncertainty", "random")),
        {"clinical_model": LogisticRegression(), "molecular_model": KNeighborsClassifier(40)},
        "cox",
        {"molecular_model": "lssvm", "second_stage": "joint"},
    ],
    ids=str,
)
def test_risks_are_calibrated_under_censoring_and_competing_events(options):
    if options == "cox":
        cox = import_optional("sksurv.linear_model").CoxPHSurvivalAnalysis()
        options = {"clinical_model": cox, "molecular_model": cox}
    (train, _), (test, true_risks) = make_follow_up(1500, 0), make_follow_up(3000, 1)
    model = sw.fit(*train, horizon=3, fraction=0.5, random_state=0, **options)
    triage, posttest_risks = model.triage(test[0]), model.predict_proba(*test[:2])[:, 1]
    assert (triage.risk.mean(), posttest_risks.mean()) == pytest.approx(
        (true_risks.mean(),) * 2, abs=0.035
    )
    assert triage.refer.mean() == pytest.approx(0.5, abs=0.07)
    assert np.abs(posttest_risks - true_risks).mean() < np.abs(triage.risk - true_risks).mean()


def test_estimator_accepts_follow_up_weights_and_groups():
    (clinical, marker, y), _ = make_follow_up(300, 0)
    X, views = sw.join_views(clinical=clinical, molecular=marker)
    fit_params = {"sample_weight": 1 + np.arange(300) % 3, "groups": np.arange(300) // 2}
    estimator = sw.StepwiseClassifier(views, horizon=3, random_state=0).fit(X, y, **fit_params)
    model = sw.fit(clinical, marker, y, horizon=3, random_state=0, **fit_params)
    assert_array_equal(estimator.predict_proba(X), model.predict_proba(clinical, marker))


def test_wilms_case_cohort_matches_full_cohort(shared):
    clinical, central_histology, labels = (
        pd.read_csv(shared / "data/wilms" / file, index_col=0)
        for file in ("clinical.csv", "molecular.csv.gz", "labels.csv")
    )
    sampled, estimates = central_histology.where(labels["subcohort"] + labels["event"] > 0), []
    for results in (central_histology, sampled):
        cohort = clinical, results, labels[["time", "event"]]
        options = {"horizon": 3, "random_state": 0}
        risks = sw.fit(*cohort, fraction=1, **options).predict_proba(clinical, central_histology)[
            :, 1
        ]
        estimates.append(
            [risks.mean(), *sw.evaluate(*cohort, cv=5, repeats=1, **options).accuracy[::10]]
        )
    assert_allclose(*estimates, atol=0.015)


def test_design_weights_with_untested_rows_warn():
    is_tested = PROPENSITIES["by outcome"] > UNIFORM_DRAWS
    with pytest.warns(UserWarning, match="count twice"):
        sw.fit(
            CLINICAL,
            mask_untested(is_tested),
            Y,
            sample_weight=np.where(is_tested, 1 / PROPENSITIES["by outcome"], 1),
        )
