import numpy as np
import pytest
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

import stepwise as sw

RNG = np.random.default_rng(0)
GROUPS = np.arange(240) // 3
Y = RNG.permutation(np.arange(80) % 2)[GROUPS]
CLINICAL, MARKERS = RNG.normal(size=(2, 240, 2)) + 2 * Y[:, None]


class CheckedGroupKFold(GroupKFold):
    def split(self, X, y=None, groups=None):
        assert len(groups) == len(X)
        assert all(len(set(y[groups == group])) == 1 for group in groups)  # aligned with the rows
        return super().split(X, y, groups)


SPLITTER, LINEAR = CheckedGroupKFold(2), LogisticRegression()
CALIBRATED = CalibratedClassifierCV(LINEAR, cv=SPLITTER)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The threshold of molecular_model")
@pytest.mark.parametrize(("routing", "weights"), [(True, None), (False, RNG.uniform(1, 2, 240))])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegressionCV(Cs=2, cv=SPLITTER),
        CALIBRATED,
        TunedThresholdClassifierCV(LINEAR, cv=SPLITTER, thresholds=5),
        StackingClassifier([("linear", LINEAR)], cv=SPLITTER),
        make_pipeline(RFECV(LINEAR, cv=SPLITTER), CALIBRATED),
        GridSearchCV(CALIBRATED, {"method": ["sigmoid"]}, cv=SPLITTER, error_score="raise"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_group_splitter_receives_groups(estimator, routing, weights):
    options = {"groups": GROUPS, "sample_weight": weights, "cv": 2, "random_state": 0}
    with config_context(enable_metadata_routing=routing):
        model = sw.fit(CLINICAL, MARKERS, Y, molecular_model=estimator, **options)
    assert np.mean(model.predict(CLINICAL, MARKERS) == Y) > 0.7
    fitted = model._pipeline.tests["molecular"].classifier.estimator
    splitters = [value for key, value in fitted.get_params().items() if key.endswith("cv")]
    assert not any(isinstance(splitter, list) for splitter in splitters)
