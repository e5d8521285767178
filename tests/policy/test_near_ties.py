"""The choice among tests of similar value."""

import numpy as np
import pytest

import stepwise as sw
from stepwise._data import Outcome
from stepwise._risk.planning_risk import compute_planning_proba
from stepwise._risk.stacking import StackingResult


def make_cohort(strengths):
    rng = np.random.default_rng(0)
    y, noise = rng.integers(2, size=1500), rng.normal(size=(1500, 1))
    tests = {name: noise + strength * y[:, None] for name, strength in strengths.items()}
    return rng.normal(size=(1500, 2)) + 0.6 * y[:, None], tests, y


@pytest.mark.parametrize("options", [{"error_costs": {0: 1000, 1: 1000}}, {"budget": 50}])
@pytest.mark.parametrize(("strength", "expected"), [(1.96, "cheap"), (1, "expensive")])
def test_cheaper_test_wins_only_a_near_tie(options, strength, expected):
    cohort, price = make_cohort({"expensive": 2, "cheap": strength}), {"expensive": 3, "cheap": 1}
    triage = sw.fit(*cohort, price=price, random_state=0, **options).triage(cohort[0])
    assert np.mean(triage.test[triage.refer] == expected) > 0.8


@pytest.mark.parametrize(("linear_accuracy", "expected"), [(0.799, 0.799), (0.6, 0.8)])
def test_forests_enter_the_gain_only_if_they_add_much(linear_accuracy, expected):
    pretest, linear, full = (
        np.array([[p, 1 - p], [1 - p, p]]) for p in (0.5, linear_accuracy, 0.8)
    )
    outcome, stacking = Outcome(np.arange(2), np.arange(2)), StackingResult((), None, full, linear)
    assert compute_planning_proba(outcome, pretest, stacking)[0, 0] == pytest.approx(expected)
