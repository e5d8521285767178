from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import stepwise as sw
from stepwise._rules.neighbor_gain import fit_gain_shrinkage


@pytest.mark.parametrize(("scale", "weight"), [(0.9, 0.2), (0.5, 0.5), (0.7, 0)])
def test_shrinkage_recovers_scale_and_weight(scale, weight):
    rng = np.random.default_rng(0)
    losses = rng.uniform(0, 0.5, 50_000)
    gains = losses * rng.uniform(0.8, 1.2, len(losses))
    baseline = np.interp(losses, *np.quantile([losses, gains], np.linspace(0, 1, 11), axis=1).T)
    savings = scale * (baseline + weight * (gains - baseline)) + rng.normal(0, 0.01, len(losses))
    coefficient, baseline_curve = fit_gain_shrinkage(gains, losses, savings)
    assert coefficient == pytest.approx(scale * weight, abs=0.06)
    predicted = coefficient * gains + np.interp(losses, *baseline_curve)
    assert predicted.mean() == pytest.approx(savings.mean(), rel=0.02)


def test_shrinkage_returns_prior_for_noisy_savings():
    rng = np.random.default_rng(0)
    losses = np.linspace(0.1, 0.5, 200)
    gains = losses + rng.normal(0, 0.001, 200)
    savings = 2 * losses + rng.choice([-1, 1], 200)
    assert fit_gain_shrinkage(gains, losses, savings)[0] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("forces_action", [False, True])
@pytest.mark.parametrize(
    ("n_samples", "n_trees", "n_duplicates"), [(150, 200, 10), (600, 9, 10), (600, 30, 0)]
)
def test_gain_matches_definition(n_classes, forces_action, n_samples, n_trees, n_duplicates):
    cohort = sw.datasets.make_cohort(n_samples, n_genes=5, n_classes=n_classes, random_state=0)
    cohort.clinical.iloc[10 : 10 + n_duplicates] = cohort.clinical.iloc[0]
    forest = sw.ForestClassifier(
        n_trees, min_samples_leaf=1 if n_samples > 150 else 6, random_state=0
    )
    costs = np.random.default_rng(0).uniform(1, 3, (n_classes, n_classes)) * (1 - np.eye(n_classes))
    clinical_model, test_model = (sw.LSSVMClassifier().fit(X, cohort.y) for X in cohort[:2])
    fitted = sw.fit_rule(
        *cohort, clinical_model.held_out_proba_, test_model.held_out_proba_, rule="gain",
        error_costs=costs, clinical_forest=forest.fit(cohort.clinical, cohort.y),
    )  # fmt: skip
    rule = replace(fitted._rule, neighbor_weight=1.0, baseline_curve=np.zeros((2, 1)))
    if forces_action:
        rule = replace(
            rule, forced_actions=(rule.test_proba @ costs).argmin(axis=1).astype(np.int32)
        )
    patients = sw.datasets.make_cohort(20, random_state=1).clinical
    pretest_proba = clinical_model.predict_proba(patients)
    clinical_slope, test_slope = rule.stacker.slopes
    test_logits = np.log(np.maximum(rule.test_proba, 1e-3))
    expected = []
    for proba, leaves in zip(pretest_proba, forest.apply(patients), strict=True):
        logits = np.log(np.maximum(proba, 1e-3))
        same_leaf = forest.apply(cohort.clinical) == leaves
        weights = (same_leaf / same_leaf.sum(axis=0)).mean(axis=1)
        stacked_logits = (
            clinical_slope * logits + test_slope * test_logits + rule.stacker.intercepts
        )
        losses = softmax(stacked_logits, axis=1) @ costs
        final_actions = rule.forced_actions if forces_action else losses.argmin(axis=1)
        action = (rule.recalibration(logits) @ costs).argmin()
        expected.append(weights @ (losses[:, action] - losses[np.arange(n_samples), final_actions]))
    actual = replace(fitted, _rule=rule).score(patients, pretest_proba)
    assert_allclose(actual, expected, atol=1e-8)
