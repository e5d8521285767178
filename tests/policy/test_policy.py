import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import stepwise as sw
from stepwise._stats.calibration import fit_multinomial_logit

TRAIN = sw.datasets.make_cohort(600, n_genes=20, molecular_strength=2.5, random_state=0)
NEW = sw.datasets.make_cohort(3000, n_genes=20, molecular_strength=2.5, random_state=1)


@pytest.fixture(scope="module")
def model():
    return sw.fit(*TRAIN, random_state=0)


def test_expected_gain_matches_observed_gain(real_cohort):
    curve = sw.evaluate(*real_cohort("glioma"), repeats=1, random_state=0)["gain"]
    observed_gain = curve.accuracy[-1] - curve.accuracy[0]
    assert curve._evaluator.record.scores.mean() == pytest.approx(observed_gain, rel=0.15)


def test_calibration_matches_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 2))
    y = (rng.random(500) < expit(x @ [1, 2] - 1)).astype(int)
    scores = [np.column_stack([0 * column, column]) for column in x.T]
    reference = LogisticRegression(C=1e9, tol=1e-10).fit(x, y)
    assert_allclose(
        fit_multinomial_logit(scores, y, l2_penalty=0)(*scores),
        reference.predict_proba(x),
        atol=1e-4,
    )
    assert fit_multinomial_logit([-scores[0], scores[1]], y).slopes[0] == 0


def make_subgroup_cohort(n_samples, seed):
    """Each of two tests is informative in half of the patients. Clinical data are not."""
    rng = np.random.default_rng(seed)
    clinical, y = rng.random((n_samples, 2)), rng.integers(2, size=n_samples)
    signal = 4 * (y[:, None] - 0.5) + 0.5 * rng.standard_normal((n_samples, 2))
    left = clinical[:, :1] < 0.5
    noise = 0.1 * rng.standard_normal((n_samples, 2))
    return (
        clinical,
        {"left": np.where(left, signal, noise), "right": np.where(left, noise, signal)},
        y,
    )


def test_gain_refers_informative_subgroup():
    (clinical, tests, y), (new, _, _) = make_subgroup_cohort(1000, 0), make_subgroup_cohort(1000, 1)
    refer = sw.fit(clinical, tests["left"], y, fraction=0.4, random_state=0).triage(new).refer
    assert np.mean(new[refer, 0] < 0.5) > 0.95


def test_policy_selects_best_test_per_patient():
    clinical, tests, y = new = make_subgroup_cohort(1000, 1)
    model = sw.fit(
        *make_subgroup_cohort(1000, 0), price=1, error_costs={0: 10, 1: 10}, random_state=0
    )
    triage = model.triage(clinical)
    assert np.mean(triage.test == np.where(clinical[:, 0] < 0.5, "left", "right")) > 0.9
    ordered = {name: table[triage.test == name] for name, table in tests.items()}
    assert np.mean(model.predict(clinical, ordered) == y) > 0.9
    assert "test" in triage.to_frame()
    with pytest.raises(ValueError, match=r"no molecular\['right'\] data"):
        model.predict(clinical, {"left": tests["left"]})
    expensive = sw.fit(
        *new, price={"left": 1, "right": 9}, error_costs={0: 10, 1: 10}, random_state=0
    )
    assert set(expensive.triage(clinical).test) == {"left", None}
    study = sw.evaluate(*new, price=1, cv=3, repeats=1, random_state=0)
    assert study.accuracy[-1] > 0.9 > study["left alone"].accuracy[0]
    with pytest.raises(ValueError, match="Only rule='gain'"):
        sw.fit(*new, rule="rank")


@pytest.mark.parametrize("clinical_model", [None, "forest"])
def test_auto_fraction_is_near_zero_for_noise(clinical_model):
    noise = {"n_genes": 50, "molecular_strength": 0, "correlation": 0}
    cohorts = (sw.datasets.make_cohort(200, **noise, random_state=seed) for seed in range(20))
    models = (
        sw.fit(*cohort, clinical_model=clinical_model, fraction="auto", random_state=0)
        for cohort in cohorts
    )
    assert np.mean([model.triage(NEW.clinical[:300]).refer.mean() for model in models]) < 0.05


def test_auto_fraction_stops_at_plateau_or_max_fraction(model):
    auto = sw.fit(*TRAIN, fraction="auto", random_state=0)
    untested_accuracy, auto_accuracy, tested_accuracy = (
        np.mean(candidate.predict(*NEW[:2]) == NEW.y)
        for candidate in (model.with_fraction(0), auto, model.with_fraction(1))
    )
    assert 0.3 < auto.fraction < 0.9
    assert auto_accuracy - untested_accuracy > 0.8 * (tested_accuracy - untested_accuracy)
    assert sw.fit(
        *TRAIN, fraction="auto", max_fraction=0.2, random_state=0
    ).fraction == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("rule", ["gain", "uncertainty"])
def test_cost_policy_outperforms_testing_all_and_none(rule):
    def fit_with_price(price, **options):
        return sw.fit(
            *TRAIN, rule=rule, price=price, error_costs={0: 100, 1: 400}, random_state=0, **options
        )

    def compute_cost(model):
        is_error = model.predict(*NEW[:2]) != NEW.y
        return np.mean(is_error * np.where(NEW.y, 400, 100) + 20 * model.triage(NEW.clinical).refer)

    priced = fit_with_price(20)
    assert compute_cost(priced) < min(
        compute_cost(priced.with_fraction(0)), compute_cost(priced.with_fraction(1))
    )
    assert fit_with_price(2).fraction > priced.fraction > fit_with_price(200).fraction == 0
    assert fit_with_price(2, max_fraction=0.1).fraction <= 0.1
    triage = priced.triage(NEW.clinical)
    assert_array_equal(triage.label, triage.probabilities[:, 1] > 0.2)


def test_error_costs_formats_are_equivalent():
    cost_formats = (
        {1: 4, 0: 1},
        pd.Series({1: 4, 0: 1}),
        [[0, 1], [4, 0]],
        pd.DataFrame([[0, 4], [1, 0]], [1, 0], [1, 0]),
    )
    assert (
        len(
            {
                sw.fit(*TRAIN, error_costs=error_costs, random_state=0).cutoff
                for error_costs in cost_formats
            }
        )
        == 1
    )


def test_with_fraction_matches_refit(model):
    assert model.with_fraction(0.6).cutoff == sw.fit(*TRAIN, fraction=0.6, random_state=0).cutoff
    assert model.fraction == pytest.approx(0.3, abs=0.005)
    assert [
        model.with_fraction(fraction).triage(NEW.clinical).refer.mean() for fraction in (0, 1)
    ] == [0, 1]


def test_drift_is_detected_and_cutoff_reset(model):
    assert not model.check_drift(NEW.clinical[:300]).drifted
    high_risk = NEW.clinical[(NEW.clinical["age"] > 68) & (NEW.clinical["nodes"] > 1)]
    drift = model.check_drift(high_risk)
    assert drift.drifted
    assert drift.observed < drift.expected == model.fraction
    assert model.reset_cutoff(high_risk).triage(high_risk).refer.mean() == pytest.approx(
        0.3, abs=0.01
    )


@pytest.mark.parametrize("rule", ["gain", "rank"])
def test_untested_patients_train_clinical_model(model, rule):
    partial_results = TRAIN.molecular[::3].reindex(TRAIN.clinical.index)
    partial = sw.fit(TRAIN.clinical, partial_results, TRAIN.y, rule=rule, random_state=0)
    triage = partial.triage(NEW.clinical)
    assert_array_equal(triage.probabilities, model.triage(NEW.clinical).probabilities)
    assert triage.refer.mean() == pytest.approx(0.3, abs=0.05)
    study = sw.evaluate(
        TRAIN.clinical,
        partial_results,
        TRAIN.y,
        rule=rule,
        cv=3,
        repeats=1,
        fraction="auto",
        random_state=0,
    )
    assert "on 600 patients" in repr(study)


def test_explain_matches_triage(model):
    patient, triage = TRAIN.clinical.iloc[5], model.triage(TRAIN.clinical[5:6])
    explanation = model.explain(patient, n_neighbors=3)
    assert (explanation.label, explanation.refer, explanation.expected_gain) == (
        triage.label[0],
        triage.refer[0],
        triage.score[0],
    )
    neighbors = explanation.to_frame()
    assert (neighbors["sample"][0], neighbors["proximity"][0]) == (patient.name, 1)
    assert_array_equal(neighbors["label"], TRAIN.y[neighbors["sample"]])
    assert patient.name in repr(explanation)
    with pytest.raises(ValueError, match="one patient"):
        model.explain(TRAIN.clinical)


@pytest.mark.parametrize("rule", ["gain", "uncertainty"])
@pytest.mark.parametrize("as_labels", [False, True])
def test_fit_rule_accepts_precomputed_predictions(rule, as_labels):
    clinical_model, molecular_model = (sw.LSSVMClassifier().fit(X, TRAIN.y) for X in TRAIN[:2])
    predictions = [
        clinical_model.held_out_proba_,
        molecular_model.held_out_proba_,
        clinical_model.predict_proba(NEW.clinical),
    ]
    *held_out, new = [proba.argmax(axis=1) for proba in predictions] if as_labels else predictions
    fitted = sw.fit_rule(*TRAIN, *held_out, rule=rule, random_state=0)
    scores = fitted.score(NEW.clinical, new)
    if as_labels and rule == "uncertainty":
        error_rates = (held_out[0] != TRAIN.y).groupby(held_out[0]).mean().to_numpy()
        assert_allclose(scores, error_rates[new], atol=0.005)
    else:
        assert np.corrcoef(scores, clinical_model.predict(NEW.clinical) != NEW.y)[0, 1] > 0.03
    with pytest.raises(ValueError, match="needs the clinical classifier's predictions"):
        fitted.score(NEW.clinical)
