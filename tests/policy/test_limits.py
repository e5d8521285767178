"""Modified copies of a model against its budget and max_fraction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import stepwise as sw

PRICE = {"cheap": 10, "expensive": 100}


def make_cohort(n_samples, prevalence, seed):
    """Each class has the same distribution at any prevalence."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_samples) < prevalence).astype(int)
    clinical, *tests = (
        pd.DataFrame(rng.normal(size=(n_samples, 2)) + strength * y[:, None] * [1, 0])
        for strength in (1, 1, 2.5)
    )
    return clinical, dict(zip(PRICE, tests, strict=True)), y


TRAIN, SHIFTED = make_cohort(6000, 0.08, 0), make_cohort(6000, 0.3, 1)


def fit_model(tests, **options):
    clinical, results, y = TRAIN
    results, price = ({test: values[test] for test in tests} for values in (results, PRICE))
    return sw.fit(clinical, results, y, price=price, threshold=0.3, random_state=0, **options)


def measure_spend(model, cohort):
    clinical, results, _ = cohort
    performed = {test: np.zeros(len(clinical), bool) for test in model.tests}
    for _ in model.tests:
        triage = model.triage(clinical, {t: results[t][rows] for t, rows in performed.items()})
        for test, rows in performed.items():
            rows |= triage.test == test
    return sum(PRICE[test] * rows.mean() for test, rows in performed.items())


@pytest.fixture(
    scope="module",
    params=[
        (["expensive"], {}),
        (["expensive"], {"rule": "uncertainty"}),
        (["expensive"], {"rule": lambda clinical, proba: clinical[0]}),
        (list(PRICE), {}),
        (list(PRICE), {"max_tests": None}),
    ],
    ids=["gain", "uncertainty", "function", "choice", "sequence"],
)
def model(request, tmp_path_factory):
    tests, options = request.param
    fitted = fit_model(tests, budget=12, **options)
    if callable(options.get("rule")):
        return fitted
    fitted.save(path := tmp_path_factory.mktemp("models") / "model")
    return sw.load(path)


def test_with_prevalence_keeps_budget(model):
    assert measure_spend(model, SHIFTED) > 14
    assert measure_spend(model.with_prevalence(0.3), SHIFTED) == pytest.approx(12, rel=0.15)


def test_training_prevalence_keeps_referrals(model):
    original, adjusted = (
        each.triage(SHIFTED[0]).refer for each in (model, model.with_prevalence(TRAIN[2].mean()))
    )
    assert np.mean(original != adjusted) < 0.02


def test_with_fraction_is_capped_by_budget(model):
    with pytest.warns(UserWarning, match="budget=12"):
        capped = model.with_fraction(0.95)
    assert measure_spend(capped, make_cohort(6000, 0.08, 2)) == pytest.approx(12, rel=0.2)
    assert model.with_fraction(0.05).fraction == pytest.approx(0.05, abs=0.002)


def test_reset_cutoff_is_capped_by_budget_in_new_population(model):
    with pytest.warns(UserWarning, match="budget=12"):
        reset = model.with_prevalence(0.3).reset_cutoff(SHIFTED[0], 0.95)
    assert measure_spend(reset, SHIFTED) == pytest.approx(12, rel=0.15)
    with pytest.warns(UserWarning, match="budget=12"):
        assert reset.with_fraction(1).fraction == pytest.approx(reset.fraction, abs=0.002)


@pytest.mark.parametrize(("tests", "max_tests"), [(["cheap"], 1), (PRICE, 1), (PRICE, None)])
def test_copies_keep_max_fraction(tests, max_tests):
    fitted = fit_model(tests, fraction=0.5, max_fraction=0.2, max_tests=max_tests)
    refer = fitted.with_prevalence(0.3).triage(SHIFTED[0]).refer
    assert refer.mean() == pytest.approx(0.2, abs=0.03)
    with pytest.warns(UserWarning, match="max_fraction=0.2"):
        assert fitted.with_fraction(0.6).fraction <= 0.2


def test_stored_bins_have_at_least_five_patients():
    clinical, results, y = make_cohort(103, 0.4, 3)
    fitted = sw.fit(clinical, results["cheap"], y, max_fraction=0.2, random_state=0)
    sizes = np.rint(103 * fitted._pipeline.policy.limits.population.weights)
    assert sizes.min() >= 5
    assert sizes.sum() == 103


def test_model_without_limits_keeps_cutoff():
    fitted = fit_model(["cheap"], fraction=0.2)
    assert_array_equal(fitted.with_prevalence(0.3).cutoff, fitted.cutoff)
