"""Referral with tied scores, replicates, sample weights and subgroups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stepwise as sw

CLINICAL, GENES, Y = sw.datasets.make_cohort(
    700, n_genes=10, molecular_strength=2.5, random_state=0
)
TRAIN, NEW = (CLINICAL[:300], GENES[:300], Y[:300]), CLINICAL[300:]


def test_boolean_rule_determines_referral():
    model = sw.fit(*TRAIN, rule=lambda clinical, _: clinical["age"] > 55, random_state=0)
    assert_array_equal(model.triage(NEW).refer, NEW["age"] > 55)


def test_tie_breaking_is_batch_independent():
    model = sw.fit(*TRAIN, rule=lambda clinical, _: 1.0 * (clinical["age"] > 55), random_state=0)
    refer = model.triage(NEW).refer
    assert refer.mean() == pytest.approx(0.3, abs=0.06)
    assert (NEW["age"][refer] > 55).all()
    assert_array_equal(model.triage(NEW.iloc[::-7, ::-1]).refer, refer[::-7])


@pytest.mark.parametrize("seed", range(5))
def test_uninformative_clinical_data_refers_majority(seed):
    noise = np.random.default_rng(seed).normal(size=(700, 4))
    cohort = noise[:300], GENES[:300].to_numpy(), Y[:300].to_numpy()
    assert sw.fit(*cohort, fraction="auto", random_state=0).triage(noise[300:]).refer.mean() > 0.6
    assert sw.fit(*cohort, random_state=0).fraction == pytest.approx(0.3, abs=0.02)


def test_unattainable_fraction_warns():
    with pytest.warns(UserWarning, match="refers 0% of patients, not 20%"):
        sw.fit(TRAIN[0][["smoker"]], *TRAIN[1:], fraction=0.2, random_state=0)


def test_price_requires_budget_or_costs():
    with pytest.raises(ValueError, match="price alone"):
        sw.fit(*TRAIN, price=30)
    assert sw.fit(*TRAIN, price=30, budget=12).fraction == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("molecular_model", [None, "forest", "lssvm"])
def test_groups_prevent_replicate_leakage(molecular_model):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    clinical, noise, y = sw.datasets.make_cohort(
        100, n_genes=60, molecular_strength=0, correlation=0, as_frame=False, random_state=0
    )
    cohort = clinical[groups], noise[groups] + 0.1 * rng.normal(size=(500, 60)), y[groups]
    options = {"molecular_model": molecular_model, "fraction": "auto", "random_state": 0}
    assert sw.fit(*cohort, groups=range(500), **options).fraction > 0.1  # the replicates leak
    assert sw.fit(*cohort, groups=groups, **options).fraction == 0


@pytest.mark.parametrize(
    "options", [{}, {"rule": "rank", "n_trees": 30}, {"fraction": "auto"}], ids=str
)
def test_integer_weights_match_grouped_replicates(options):
    views = [view.to_numpy() for view in (TRAIN[0][["age", "size"]], *TRAIN[1:])]
    weights = np.random.default_rng(0).integers(1, 4, 300)
    rows, new = np.repeat(np.arange(300), weights), (NEW[["age", "size"]].to_numpy(), GENES[300:])
    weighted = sw.fit(*views, sample_weight=weights, random_state=0, **options)
    repeated = sw.fit(*(view[rows] for view in views), groups=rows, random_state=0, **options)
    scaled = sw.fit(*views, sample_weight=weights * 1024, random_state=0, **options)
    assert_allclose(repeated.predict_proba(*new), weighted.predict_proba(*new))
    assert_allclose(scaled.predict_proba(*new), weighted.predict_proba(*new), atol=1e-6)


def test_referral_fraction_is_weighted():
    weights = np.where(sw.fit(*TRAIN, random_state=0).triage(TRAIN[0]).refer, 3, 1)
    refer = sw.fit(*TRAIN, sample_weight=weights, random_state=0).triage(TRAIN[0]).refer
    assert np.average(refer, weights=weights) == pytest.approx(0.3, abs=0.05)
    assert refer.mean() < 0.24


def test_gain_targets_interaction_subgroup():
    train, new = (
        sw.datasets.make_cohort(
            n_samples, n_genes=20, molecular_strength=3, subgroup=True, random_state=n_samples
        )
        for n_samples in (1000, 5000)
    )
    gain, uncertainty = (
        sw.fit(*train, rule=rule, random_state=0) for rule in ("gain", "uncertainty")
    )
    accuracies = [np.mean(model.predict(*new[:2]) == new.y) for model in (gain, uncertainty)]
    assert new.clinical["smoker"][gain.with_fraction(0.15).triage(new.clinical).refer].mean() > 0.9
    assert accuracies[0] > accuracies[1] + 0.01
    study = sw.evaluate(*train, cv=3, repeats=1, random_state=0)
    assert "The test is more informative where smoker is true" in repr(study)


def test_discordant_histology_risks_are_calibrated(shared):
    local, central, labels = (
        pd.read_csv(shared / "data/wilms" / file, index_col=0)
        for file in ("clinical.csv", "molecular.csv.gz", "labels.csv")
    )
    is_observed = (labels["event"] == 1) | (labels["time"] >= 3)
    local, central, y = (
        local[is_observed],
        central[is_observed],
        (labels["time"][is_observed] < 3).astype(int),
    )
    risks = sw.fit(local, central, y, fraction=1, random_state=0).predict_proba(local, central)
    histology_strata = [local["local_histology"], central["central_histology"]]
    assert_allclose(
        y.groupby(histology_strata).mean(),
        (0 * y + risks[:, 1]).groupby(histology_strata).mean(),
        atol=0.06,
    )
