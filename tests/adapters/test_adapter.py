import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import stepwise as sw

TRAIN = sw.datasets.make_cohort(200, n_genes=20, random_state=0)
NEW = sw.datasets.make_cohort(150, n_genes=20, random_state=1)


def fit_model(*cohort, **options):
    return sw.fit(*(cohort or TRAIN), **{"random_state": 0, "n_trees": 100} | options)


class TestUserClassifiers:
    arrays = sw.datasets.make_cohort(200, n_genes=5, missing=0, as_frame=False, random_state=0)

    @staticmethod
    def compute_held_out_accuracy(model):
        samples = model._training_summary.reference_samples["molecular"]
        return np.mean(samples.clinical_predictions == samples.true_classes)

    def test_unfitted_estimator_is_cloned_and_cross_validated(self):
        estimator = KNeighborsClassifier(1)
        model = fit_model(*self.arrays, clinical_model=estimator)
        assert not hasattr(estimator, "classes_")
        assert_array_equal(model.triage(self.arrays.clinical).label, self.arrays.y)
        assert self.compute_held_out_accuracy(model) < 0.75

    @pytest.mark.parametrize(
        "estimator",
        [KNeighborsClassifier(1), RandomForestClassifier(60), sw.ForestClassifier(60)],
        ids=repr,
    )
    def test_fitted_estimator_is_unchanged_and_cross_validated(self, estimator):
        clinical, molecular, codes = self.arrays
        y = np.array(["well", "ill"])[codes]
        expected = estimator.fit(clinical[:190], y[:190]).predict_proba(clinical)
        model = fit_model(clinical, molecular, y, clinical_model=estimator)
        assert_array_equal(estimator.predict_proba(clinical), expected)
        assert_allclose(model.triage(clinical).probabilities, expected)
        assert self.compute_held_out_accuracy(model) < 0.75

    def test_fitted_estimator_clones_use_its_columns(self):
        clinical = TRAIN.clinical.assign(leaked_label=TRAIN.y ^ (np.arange(200) % 20 == 0))
        age_model = LogisticRegression().fit(clinical[["age"]], TRAIN.y)
        cohort, options = (clinical, *TRAIN[1:]), {"clinical_model": age_model, "random_state": 0}
        assert self.compute_held_out_accuracy(sw.fit(*cohort, **options)) < 0.8
        assert sw.evaluate(*cohort, cv=3, repeats=1, **options).accuracy[0] < 0.8

    def test_frozen_estimator_is_not_cross_validated(self):
        frozen = FrozenEstimator(KNeighborsClassifier(1).fit(self.arrays.clinical, self.arrays.y))
        assert self.compute_held_out_accuracy(fit_model(*self.arrays, clinical_model=frozen)) == 1

    def test_predict_only_model_receives_original_table(self):
        class RiskScore:
            def predict(self, table):
                return (
                    table["smoker"] & (table["grade"] > "low") | (table["site"] == "liver")
                ).astype(int)

        triage = fit_model(clinical_model=RiskScore()).triage(NEW.clinical.iloc[:, ::-1])
        assert_array_equal(triage.label, RiskScore().predict(NEW.clinical))
        assert 0 < triage.probabilities.min() < triage.probabilities.max() < 1

    def test_decision_values_are_calibrated(self):
        svm = make_pipeline(StandardScaler(), LinearSVC())
        train, new = (
            sw.datasets.make_cohort(3000, n_genes=2, random_state=seed) for seed in (0, 1)
        )
        triage = fit_model(*train, clinical_model=svm).triage(new.clinical)
        for mask in (triage.probability > 0.7, triage.probability <= 0.7):
            is_correct = triage.label == new.y
            assert triage.probability[mask].mean() == pytest.approx(
                is_correct[mask].mean(), abs=0.04
            )

    def test_column_transformer_receives_original_table(self):
        columns = make_column_transformer((OneHotEncoder(), ["grade"]), (StandardScaler(), ["age"]))
        pipeline = make_pipeline(columns, LogisticRegression())
        model = fit_model(clinical_model=pipeline)
        expected = pipeline.fit(TRAIN.clinical, TRAIN.y).predict_proba(NEW.clinical)
        assert_allclose(model.triage(NEW.clinical).probabilities, expected)

    def test_string_labels_support_class_weight_and_xgboost(self):
        from xgboost import XGBClassifier

        model = fit_model(
            *TRAIN[:2],
            TRAIN.y.map({0: "well", 1: "ill"}),
            clinical_model=make_pipeline(
                StandardScaler(), LogisticRegression(class_weight={"ill": 1000})
            ),
            molecular_model=XGBClassifier(n_estimators=5, n_jobs=1),
            rule="rank",
        )
        assert np.mean(model.triage(NEW.clinical).label == "ill") > 0.95
        assert set(model.predict(*NEW[:2])) == {"ill", "well"}

    def test_mismatched_labels_are_rejected(self):
        mismatched = KNeighborsClassifier().fit(self.arrays.clinical, self.arrays.y + 5)
        with pytest.raises(ValueError, match="not among the classes"):
            fit_model(*self.arrays, clinical_model=mismatched)
