"""No option is silently overridden, or read in an order that the user did not choose."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import stepwise as sw

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=200)
CLINICAL = pd.DataFrame({"points": RNG.poisson(2 + 2 * Y), "age": RNG.normal(60, 9, 200)})
MARKERS = RNG.normal(size=(200, 2)) + Y[:, None]
MATRIX = [[0, 1], [6, 0]]
FIXED = FixedThresholdClassifier(LogisticRegression(), threshold=0.25)


def fit_model(y=Y, **options):
    return sw.fit(CLINICAL, MARKERS, y, random_state=0, **options)


def make_categorical(categories, *, ordered=True):
    return pd.Series(pd.Categorical.from_codes(Y, categories, ordered=ordered))


@pytest.mark.parametrize(
    "y",
    [
        np.array(["well", "ill"])[Y],
        make_categorical(["low", "high"]),
        make_categorical(["a", "b"], ordered=False),
        make_categorical([2, 1]),
        make_categorical([2, 1], ordered=False).to_frame("y"),
    ],
)
def test_unlabelled_costs_are_rejected_for_ambiguous_order(y):
    with pytest.raises(ValueError, match=r"error_costs has no labels.*data frame"):
        fit_model(y, error_costs=MATRIX)
    assert fit_model(y, error_costs=[[0, 3], [3, 0]]).fraction > 0


@pytest.mark.parametrize("y", [Y + 1, Y == 1, make_categorical(["a", "b"])])
def test_unlabelled_costs_are_accepted_for_evident_order(y):
    assert fit_model(y, error_costs=MATRIX).cutoff == fit_model(error_costs={0: 1, 1: 6}).cutoff


@pytest.mark.parametrize("clinical_model", [sw.RiskScore("points", 3), FIXED])
@pytest.mark.parametrize(
    ("name", "value"), [("error_costs", MATRIX), ("threshold", 0.1), ("min_sensitivity", 0.8)]
)
def test_second_threshold_is_rejected(clinical_model, name, value):
    with pytest.raises(ValueError, match=f"clinical_model has its own threshold.*{name}"):
        fit_model(clinical_model=clinical_model, **{name: value})


def test_equal_threshold_is_accepted():
    assert fit_model(clinical_model=FIXED, threshold=0.25).threshold == 0.25


@pytest.mark.parametrize("options", [{}, {"second_stage": "molecular", "threshold": 0.1}])
def test_unused_molecular_threshold_is_reported(options):
    with pytest.warns(UserWarning, match="threshold of molecular_model is not used"):
        fit_model(molecular_model=FIXED, **options)


def test_with_prevalence_reports_changed_score_threshold():
    with pytest.warns(UserWarning, match="with_prevalence.*clinical_model"):
        fit_model(clinical_model=sw.RiskScore("points", 3)).with_prevalence(0.1)
