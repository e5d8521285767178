"""The building blocks of a treatment effect, against direct calculation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from scipy.stats import multivariate_normal

from stepwise._evaluation.treatment_measures import compute_doubly_robust_scores
from stepwise._risk.model_averaging import _average_models
from stepwise._risk.treatment_effect import EstimatedEffect, PublishedEffect, split_pooled_risk
from stepwise._rules.expected_gain import LikelihoodEstimator, compute_expected_gains
from stepwise._stats.decision import Decision
from stepwise._stats.potential_outcomes import combine_arms, compute_arm_risks
from stepwise._utils import defaults


@pytest.mark.parametrize("fraction", [0.1, 0.5, 2 / 3])
def test_pooled_risk_splits_with_exact_mean_and_odds_ratio(fraction):
    rng = np.random.default_rng(0)
    risks, log_ratios = rng.uniform(0.001, 0.999, 200), rng.normal(0, 1.5, 200)
    untreated, treated = split_pooled_risk(risks, log_ratios, fraction)
    assert_allclose((1 - fraction) * untreated + fraction * treated, risks)
    assert_allclose(logit(treated) - logit(untreated), log_ratios)
    effect = EstimatedEffect(fraction, None, (), np.eye(0))
    states = effect.split_risk(risks, log_ratios)
    assert_allclose(compute_arm_risks(states), [untreated, treated])
    assert_allclose(effect.merge_arms(np.log(states)), [risks, log_ratios], atol=1e-9)


def test_duplicated_test_modifiers_count_once():
    modifiers = np.random.default_rng(0).normal(size=(2, 500))[[0, 0, 1]]
    effect = EstimatedEffect(0.5, None, (), np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]]))
    assert_allclose(effect.combine_modifiers((0, 1), modifiers[:2]), modifiers[0], rtol=0.03)
    assert_allclose(effect.combine_modifiers((1, 2), modifiers[1:]), modifiers[1:].sum(axis=0))


@pytest.mark.parametrize("n_features", [3, 60])
def test_model_average_equals_gaussian_marginal_likelihoods(n_features):
    rng, n_rows = np.random.default_rng(0), 40
    slopes = rng.choice([-0.5, 0.5], n_rows)
    features = rng.normal(size=(n_rows, n_features))
    features -= features.mean(axis=0)
    design = slopes[:, None] * features
    residuals = 0.4 * design[:, :3].sum(axis=1) + rng.normal(size=n_rows)
    residuals -= slopes * (slopes @ residuals) / (slopes @ slopes)

    variance, multiples = defaults.EFFECT_PRIOR_SD**2, defaults.EFFECT_RIDGE_VARIANCE_MULTIPLES
    priors = [np.zeros(n_features), *variance * np.eye(n_features)]
    priors += [np.full(n_features, multiple * variance / n_features) for multiple in multiples]
    half = (1 - defaults.EFFECT_NULL_PRIOR) / 2
    weights = np.array(
        [defaults.EFFECT_NULL_PRIOR, *[half / n_features] * n_features, *[half / 3] * 3]
    )
    covariances = [design * prior @ design.T + np.eye(n_rows) for prior in priors]
    weights *= [multivariate_normal(cov=covariance).pdf(residuals) for covariance in covariances]
    means = [
        p * (design.T @ np.linalg.solve(c, residuals))
        for p, c in zip(priors, covariances, strict=True)
    ]
    assert_allclose(
        _average_models(features, residuals, slopes)[0], weights @ means / weights.sum()
    )


def test_competing_hazard_table_equals_closed_form():
    hazard, competing, ratio = np.array([0.05, 0.3, 1.5]), 0.8, 0.6
    effect = PublishedEffect(ratio, True).with_competing_hazard(np.full(8, 0.04), np.full(8, 0.1))
    untreated, treated = (
        h / (h + competing) * -np.expm1(-h - competing) for h in (hazard, ratio * hazard)
    )
    assert_allclose(effect.compute_treated_risks(untreated), treated, atol=1e-4)


def test_treatment_gain_equals_enumeration_over_a_marker():
    has_marker, min_benefit = np.arange(1000) < 400, 0.05
    treated = np.where(has_marker, 0.2, 0.42)
    posttest = combine_arms(np.full(1000, 0.4), treated)
    pretest, subgroups = np.tile(posttest.mean(axis=0), (1000, 1)), np.zeros(1000, int)
    decision = Decision.from_min_benefit(min_benefit, 1)
    table = LikelihoodEstimator(pretest, np.ones(1000), decision, 5).tabulate(
        posttest, subgroups, 1
    )
    net_benefits = 0.4 - treated - min_benefit
    expected = np.maximum(net_benefits, 0).mean() - max(net_benefits.mean(), 0)
    assert compute_expected_gains(pretest[:1], table, subgroups[:1], decision) == pytest.approx(
        expected, rel=0.03
    )


def test_doubly_robust_scores_equal_hand_calculation_and_econml():
    scores = compute_doubly_robust_scores(
        np.array([1, 0]),
        np.array([1, 0]),
        np.array([0.25, 0.6]),
        np.array([[0.5, 0.3], [0.4, 0.1]]),
    )
    assert_allclose(scores, [0.1 - 0.6 / 0.25, 0.2 - 0.3 / 0.4])

    rng = np.random.default_rng(0)
    propensity, arm_risks = rng.uniform(0.2, 0.8, 500), rng.uniform(0.1, 0.6, (2, 500))
    arms, events = 1 * (rng.random((2, 500)) < [propensity, arm_risks[0]])
    # Minus the mean of econml.validate.utils.calculate_dr_outcomes, in EconML 0.17.1.
    scores = compute_doubly_robust_scores(events, arms, propensity, arm_risks)
    assert scores.mean() == pytest.approx(0.060159407500529366, rel=1e-12)
