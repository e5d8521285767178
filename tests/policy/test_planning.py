"""The plan against brute-force enumeration, on small problems with known probabilities."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stepwise._core.plan import distribute_proba, update_best_tests
from stepwise._policy.planning import Plan, PlanState, make_grid
from stepwise._risk.combination import add_test
from stepwise._rules.expected_gain import compute_expected_gains
from stepwise._stats.decision import Decision
from stepwise._stats.subgroups import Partition

LOSS_TABLES = {
    "two actions": [[0, 60], [100, 0]],
    "three actions": [[0, 12, 70], [100, 40, 0]],
    "four actions": [[0, 80, 5, 25], [100, 0, 55, 18]],
    "dominated action": [[0, 90, 60], [100, 90, 0]],
}


def make_plan(tables, prices, losses):
    decision, tests = Decision(losses, "costs"), range(len(tables))
    points = make_grid(np.empty((0, 2)), decision, 5)
    states = {
        subset: PlanState(
            0, points, {t: np.array([tables[t]] * 2) for t in tests if t not in subset}
        )
        for size in range(len(tables) + 1)
        for subset in combinations(tests, size)
    }
    return Plan(states, (Partition(),) * len(tables), prices, np.ones(1), decision)


def get_next_tests(plan, completed, joint):
    proba = joint[None] / joint.sum()
    test, advantage = plan.find_best_tests(completed, np.empty((1, 0)), proba, np.zeros(1))
    return [test.item()] * (advantage.item() > 0)


def compute_cost(problem, joint, plan=None, completed=()):
    """The cost of following `plan` or, without one, the minimum over all decision trees."""
    tables, prices, losses = problem
    remaining = set(range(len(tables))) - set(completed)
    continuations = [
        prices[t] * joint.sum()
        + sum(compute_cost(problem, joint * row, plan, add_test(completed, t)) for row in tables[t])
        for t in (get_next_tests(plan, completed, joint) if plan else remaining)
    ]
    return min([(joint @ losses).min()] * (not plan or not continuations) + continuations)


@pytest.mark.parametrize("name", LOSS_TABLES)
@pytest.mark.parametrize("seed", range(8))
def test_plan_cost_equals_enumeration(seed, name):
    rng = np.random.default_rng(seed)
    tables = rng.dirichlet(np.ones(3), (4, 2)).transpose(0, 2, 1)
    problem = tables, rng.uniform(0.5, 6, 4), np.array(LOSS_TABLES[name], float)
    plan = make_plan(*problem)
    for risk in (0.05, 0.2, 0.4, 0.6, 0.85):
        prior = np.array([1 - risk, risk])
        expected = compute_cost(problem, prior)
        assert compute_cost(problem, prior, plan) == pytest.approx(expected, rel=1e-3)


def test_plan_orders_cheap_test_for_its_look_ahead_value():
    cheap, expensive = np.array([[0.7, 0.1], [0.3, 0.9]]), np.eye(2)
    losses, prior = np.array([[0, 100.0], [100, 0]]), np.array([0.85, 0.15])
    gain = compute_expected_gains(prior[None], cheap[None], np.zeros(1), Decision(losses, "costs"))
    plan = make_plan([cheap, expensive], np.array([1.0, 20.0]), losses)
    assert gain < 1e-3
    assert get_next_tests(plan, (), prior) == [0]
    assert [get_next_tests(plan, (0,), prior * result) for result in cheap] == [[], [1]]


@pytest.mark.parametrize("n_points", [2, 3, 8, 101])
def test_interpolation_kernels_match_numpy(n_points):
    rng = np.random.default_rng(n_points)
    grid, table = np.sort(rng.random(n_points)), rng.random((3, n_points, 5))
    proba, coordinates = rng.random((2, 3, 4, 50))
    coordinates[0, 0, :4] = -1, grid[0], grid[-1], 2
    expected = (proba * np.interp(coordinates, grid, table[0, :, 0])).sum(axis=1)
    assert_allclose(distribute_proba(proba, coordinates, grid) @ table[0, :, 0], expected)

    subgroups, points = rng.integers(3, size=50), coordinates[0, 0]
    best_tests, best_values = np.ones((50, 5), np.intp), np.full((50, 5), 0.5)
    pairs = zip(points, subgroups, strict=True)
    values = [[np.interp(x, grid, y) for y in table[subgroup].T] for x, subgroup in pairs]
    update_best_tests(table, subgroups, points, grid, 7, best_tests, best_values)
    assert_allclose(best_values, np.maximum(values, 0.5))
    assert_array_equal(best_tests, np.where(np.greater(values, 0.5), 7, 1))
