"""Tests of the options of `make_cohort`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stepwise.datasets import make_cohort


@pytest.mark.parametrize("competing", [0, 0.2])
def test_make_cohort_follow_up_event_rates(competing):
    options = {"n_genes": 1, "follow_up": True, "competing": competing, "random_state": 0}
    clinical, genes, y = make_cohort(20_000, **options)
    label_cohort = make_cohort(20_000, n_genes=1, random_state=0)
    assert clinical.equals(label_cohort.clinical)
    assert genes.equals(label_cohort.molecular)
    early_events = y.query("event == 1 and time <= 3")
    assert np.sum(1 / (1 - early_events["time"] / 12)) / len(y) == pytest.approx(0.4, abs=0.04)
    assert np.mean(y["event"][y["event"] > 0] == 2) == pytest.approx(competing, abs=0.02)
    assert label_cohort.y[early_events.index].mean() > 0.8
    array = make_cohort(20_000, as_frame=False, **options).y
    assert array.dtype.names == ("event", "time")
    assert_array_equal(array["event"], y["event"])


def test_make_cohort_subgroup_restricts_signal_to_smokers():
    clinical, genes, y = make_cohort(5_000, n_genes=1, subgroup=True, random_state=0)
    smoker, gene = clinical["smoker"], genes["gene_0"]
    assert gene[smoker].corr(y[smoker]) > 0.2
    assert abs(gene[~smoker].corr(y[~smoker])) < 0.06


@pytest.mark.parametrize("options", [{"competing": 0.2}, {"competing": 1, "follow_up": True}])
def test_make_cohort_rejects_invalid_competing(options):
    with pytest.raises(ValueError, match="competing must be below 1, with follow_up"):
        make_cohort(**options)
