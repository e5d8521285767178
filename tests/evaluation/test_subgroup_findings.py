import numpy as np
import pytest

from stepwise._evaluation.subgroup_findings import SubgroupFinding, select_majority_findings
from stepwise._stats.subgroups import Conditions


def make_finding(low, high, test="assay", column=0, is_stronger=True):
    conditions = Conditions(np.array([column]), np.array([low]), np.array([high]))
    return SubgroupFinding(test, conditions, is_stronger)


def test_majority_finding_has_modal_cutoff_and_counts_each_fold_once():
    folds = [[make_finding(cutoff, np.inf)] for cutoff in (50, 60, 60)] + [[], []]
    folds[0].append(make_finding(40, np.inf))
    ((finding, fold_count),) = select_majority_findings(folds)
    assert (finding.bounds, fold_count) == ([(60, np.inf)], 3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (make_finding(1, np.inf), make_finding(-np.inf, 1)),
        (make_finding(0, 1), make_finding(1, 2)),
        (make_finding(0, 1), make_finding(0, 1, test="other")),
        (make_finding(0, 1), make_finding(0, 1, column=1)),
        (make_finding(0, 1), make_finding(0, 1, is_stronger=False)),
    ],
    ids=["side", "category", "test", "column", "direction"],
)
def test_distinct_findings_are_not_pooled(first, second):
    assert select_majority_findings([[first], [second]]) == []
