"""Warnings are attributed to the caller's line, at any stack depth."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import stepwise as sw

CLINICAL, GENES, Y = sw.datasets.make_cohort(150, n_genes=6, random_state=0)
OUTLIER, OUTLIER_GENES = CLINICAL[:1].assign(age=999), GENES.assign(**{GENES.columns[0]: -999})
UNCONVERGED = sw.MixtureOfExpertsClassifier(max_iter=1)
STUDY_OPTIONS = {"molecular_model": UNCONVERGED, "cv": 2, "repeats": 1}


@pytest.fixture(scope="module")
def model():
    return sw.fit(CLINICAL, GENES, Y, random_state=0)


@pytest.mark.parametrize(
    ("category", "function"),
    [
        (sw.OutOfRangeWarning, lambda model: model.triage(OUTLIER)),
        (sw.OutOfRangeWarning, lambda model: model.explain(OUTLIER)),
        (sw.OutOfRangeWarning, lambda model: model.predict(CLINICAL, OUTLIER_GENES)),
        (sw.OutOfRangeWarning, lambda model: model.validate(CLINICAL, OUTLIER_GENES, Y)),
        (sw.UnseenCategoryWarning, lambda model: model.triage(CLINICAL.assign(site="unseen"))),
        (UserWarning, lambda _: sw.fit(CLINICAL.assign(copy=Y), GENES, Y)),
        (UserWarning, lambda _: sw.fit(np.zeros((150, 1)), GENES, Y)),
        (ConvergenceWarning, lambda _: sw.fit(CLINICAL, GENES, Y, molecular_model=UNCONVERGED)),
        (ConvergenceWarning, lambda _: sw.evaluate(CLINICAL, GENES, Y, **STUDY_OPTIONS)),
        (ConvergenceWarning, lambda _: cross_val_score(UNCONVERGED, GENES, Y, cv=2)),
    ],
)
def test_warning_location_is_caller(model, category, function):
    with pytest.warns(category) as records:
        function(model)
    assert {(warning.filename, warning.lineno) for warning in records} == {
        (__file__, function.__code__.co_firstlineno)
    }
