from dataclasses import replace

import numpy as np
import pytest

from stepwise._data import Outcome
from stepwise._estimators.base import make_inner_folds
from stepwise._stats.splitting import make_splits, make_stratified_splits


def make_outcome(codes, **fields):
    return Outcome(np.asarray(codes), np.unique(codes), **fields)


def get_held_out_rows(outcome, n_folds=5, seed=0):
    return [
        held_out
        for _, held_out in make_stratified_splits(outcome, n_folds, np.random.default_rng(seed))
    ]


@pytest.mark.parametrize("n_groups", [2, 3, 7, 60])
def test_splits_hold_out_each_group_once(n_groups):
    generator = np.random.default_rng(n_groups)
    groups = 3 * generator.integers(n_groups, size=200)
    folds = get_held_out_rows(make_outcome(generator.integers(2, size=200), groups=groups))
    assert len(folds) == min(5, n_groups)
    assert sorted(np.concatenate(folds)) == list(range(200))
    assert sum(len(set(groups[held_out])) for held_out in folds) == len(set(groups))


def test_splits_of_replicates_match_patient_splits():
    generator = np.random.default_rng(0)
    patients = make_outcome(generator.integers(3, size=40))
    rows = np.repeat(np.arange(40), generator.integers(1, 8, 40))
    samples = replace(patients.take(rows), groups=100 - rows)
    for patient_fold, sample_fold in zip(
        get_held_out_rows(patients), get_held_out_rows(samples), strict=True
    ):
        assert set(patient_fold) == set(rows[sample_fold])


def test_splits_stratify_zero_weight_samples():
    weights = np.tile([1.0, 0, 0, 0], 10)
    outcome = make_outcome(np.repeat([0, 1], 20), sample_weights=weights)
    for held_out in get_held_out_rows(outcome):
        assert len(held_out) == 8
        assert np.bincount(outcome.codes[held_out], weights[held_out]).tolist() == [1, 1]


def test_single_group_allowed_in_inner_folds_only():
    outcome = make_outcome([0, 1] * 10, groups=np.zeros(20, int))
    assert [len(held_out) for _, held_out in make_inner_folds(outcome, 5, 0)] == [4] * 5
    with pytest.raises(ValueError, match="groups has only one value"):
        make_splits(5, 1, outcome, np.arange(20), np.random.default_rng(0))


def test_inner_folds_keep_single_group_class_in_training():
    outcome = make_outcome([0] * 8 + [1] * 8 + [2] * 2, groups=np.arange(18) // 2)
    folds = make_inner_folds(outcome, 4, 0)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(16))
