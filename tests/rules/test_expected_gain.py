import numpy as np
import pytest
from numpy.testing import assert_allclose

from stepwise._data import Schema, Table
from stepwise._rules.base import ClinicalProba
from stepwise._rules.expected_gain import GainRule, LikelihoodEstimator, compute_expected_gains
from stepwise._stats.decision import Decision, parse_error_costs
from stepwise._stats.subgroups import Conditions, Partition


def make_accuracy_decision(n_classes):
    return parse_error_costs(None, np.arange(n_classes))


def enumerate_gain(prior, likelihoods, losses, ignores_clinical):
    posttest_loss = 0
    for result, likelihood in enumerate(likelihoods):
        if result_proba := prior @ likelihood:
            by_action = prior * likelihood / result_proba @ losses
            posttest_loss += result_proba * (
                by_action[result] if ignores_clinical else min(by_action)
            )
    return (prior @ losses).min() - posttest_loss


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("n_actions", [2, 3, 4])
@pytest.mark.parametrize("ignores_clinical", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_rule_scores_equal_enumeration(n_classes, n_actions, ignores_clinical, seed):
    rng = np.random.default_rng(seed)
    n_bins = n_actions if ignores_clinical else 7
    tables = rng.dirichlet(np.ones(n_bins), (2, n_classes)).transpose(0, 2, 1)
    losses = rng.uniform(0, 3, (n_classes, n_actions))
    if n_classes == 2:  # so that no action is dominated by another
        losses = np.array([np.sort(losses[0]), np.sort(losses[1])[::-1]])
    proba, subgroups = rng.dirichlet(np.ones(n_classes), 100), rng.integers(2, size=100)
    expected = [
        enumerate_gain(prior, table, losses, ignores_clinical)
        for prior, table in zip(proba, tables[subgroups], strict=True)
    ]
    actual = score_with_rule(proba, tables, subgroups, Decision(losses, "costs"), ignores_clinical)
    assert_allclose(actual, expected, atol=1e-5)


def score_with_rule(proba, tables, subgroups, decision, ignores_clinical):
    first = Conditions(np.zeros(1, int), np.array([-1.0]), np.array([0.5]))
    rule = GainRule(decision, Partition((first,)), tables, ignores_clinical)
    return rule.score(Table(1.0 * subgroups[:, None], Schema(1)), ClinicalProba(proba, proba), None)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_estimated_likelihoods_give_true_gain(n_classes):
    rng, n_samples = np.random.default_rng(0), 30_000
    true_table = rng.dirichlet(np.ones(4), n_classes).T
    pretest = rng.dirichlet(np.full(n_classes, 2), n_samples)
    results = (rng.random((n_samples, 1)) > (pretest @ true_table.T).cumsum(axis=1)).sum(axis=1)
    joint = pretest * true_table[results]
    decision, subgroups = make_accuracy_decision(n_classes), np.zeros(n_samples, int)
    estimator = LikelihoodEstimator(pretest, np.ones(n_samples), decision, 5)
    estimated = estimator.tabulate(joint / joint.sum(axis=1, keepdims=True), subgroups, 1)
    actual, expected = (
        compute_expected_gains(pretest[:200], table, subgroups[:200], decision)
        for table in (estimated, true_table[None])
    )
    assert_allclose(actual, expected, atol=0.012)
    assert expected.max() > 0.1


def test_result_bins_hold_at_least_five_patients():
    posttest = np.random.default_rng(0).dirichlet([1, 1], 23)
    estimator = LikelihoodEstimator(
        np.full((23, 2), 0.5), np.ones(23), make_accuracy_decision(2), 5
    )
    table = estimator.tabulate(posttest, np.zeros(23, int), 1)
    assert np.count_nonzero(table[0].any(axis=1)) == 4


@pytest.mark.parametrize("losses", [[[0, 1], [1, 0]], [[0.5, 1], [7, 0.2]], [[0, 1], [0, 0]]])
@pytest.mark.parametrize("ignores_clinical", [False, True])
def test_binary_interpolation_is_exact_for_degenerate_tables(losses, ignores_clinical):
    rng = np.random.default_rng(0)
    tables = rng.dirichlet(np.ones(2 if ignores_clinical else 9), (2, 2)).transpose(0, 2, 1)
    tables[0, 0], tables[1, 1, 0] = 0, 0  # an impossible result, and one that determines the class
    risks = np.append(rng.random(500), [0, 0, 1, 1])
    proba, subgroups = np.column_stack([1 - risks, risks]), np.arange(len(risks)) % 2
    arguments = (
        proba,
        tables,
        subgroups,
        Decision(np.array(losses, float), "costs"),
        ignores_clinical,
    )
    expected = compute_expected_gains(*arguments)
    assert_allclose(score_with_rule(*arguments), expected, rtol=0, atol=1e-14)
