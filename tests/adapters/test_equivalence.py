"""A wrapped classifier makes the same predictions as the same classifier fitted directly."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from optional import import_optional
from scipy import sparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import stepwise as sw

RNG = np.random.default_rng(0)
CODES = (RNG.random(200) < 0.35).astype(int)
NUMERIC_TABLE = pd.DataFrame(
    {
        "the count": RNG.poisson(1 + 2 * CODES),
        "the dose": (RNG.normal(size=200) + CODES).astype(np.float32),
        "noise": RNG.normal(size=200),
        "flag": RNG.random(200) < 0.3 + 0.3 * CODES,
    }
)
MISSING_TABLE = NUMERIC_TABLE.assign(
    noise=NUMERIC_TABLE["noise"].mask(RNG.random(200) < 0.1 + 0.5 * CODES)
)
TEXT_TABLE = NUMERIC_TABLE.assign(
    region=np.array(["NA", "EU ", "Asia"])[(RNG.integers(2, size=200) + CODES)],
    stage=RNG.choice(["1", "2", "03"], 200),
)
CATEGORICAL_TABLE = MISSING_TABLE.assign(
    region=pd.Categorical(TEXT_TABLE["region"], ["NA", "Asia", "EU ", "unused"])
)
SPARSE_TABLE = sparse.csr_matrix(NUMERIC_TABLE.to_numpy(float) * (RNG.random((200, 4)) < 0.6))
GENES = RNG.normal(size=(200, 2))
LABELS = {"codes": CODES, "shifted": CODES + 1, "strings": np.array(["well", "ill"])[CODES]}
LABELS |= {"booleans": CODES == 1, "three": CODES + (NUMERIC_TABLE["noise"] > 0.5).to_numpy()}
TRAIN, TEST = slice(140), slice(140, None)


class ColumnSelector(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[["noise", "the count"]].to_numpy(float)


class UserClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(X)


def make_xgboost(**options):
    return XGBClassifier(n_estimators=4, n_jobs=1, **options)


def make_lightgbm(**options):
    return LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1, min_child_samples=5, **options)


def make_catboost():
    return import_optional("catboost").CatBoostClassifier(
        3, cat_features=("region",), verbose=0, thread_count=1, allow_writing_files=False
    )


def make_undersampled_classifier():
    sampler = import_optional("imblearn.under_sampling").RandomUnderSampler(
        sampling_strategy={1: 20}
    )
    return import_optional("imblearn.pipeline").make_pipeline(sampler, GaussianNB())


def make_logistic(*steps):
    return make_pipeline(*steps, LogisticRegression())


def make_encoder(*columns):
    return make_column_transformer((OneHotEncoder(), list(columns)), (StandardScaler(), ["noise"]))


DTYPE_SELECTOR = make_column_transformer(
    (StandardScaler(), make_column_selector(dtype_include="int64"))
)
MEMBERS = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
RECALL_SCORER = make_scorer(recall_score, pos_label=1)
# An estimator from an optional library is built by a factory, so that only its case is skipped.
CASES = {
    "logistic": (LogisticRegression(class_weight={"ill": 5}), NUMERIC_TABLE, "strings"),
    "ridge": (RidgeClassifier(), NUMERIC_TABLE, "three"),
    "sgd": (SGDClassifier(), NUMERIC_TABLE, "booleans"),
    "lda": (LinearDiscriminantAnalysis(), NUMERIC_TABLE.to_numpy(float), "three"),
    "neighbours": (KNeighborsClassifier(), NUMERIC_TABLE, "strings"),
    "constant": (DummyClassifier(strategy="constant", constant=1), NUMERIC_TABLE, "shifted"),
    "pairs": (SVC(decision_function_shape="ovo"), NUMERIC_TABLE, "three"),
    "one against one": (OneVsOneClassifier(RidgeClassifier()), NUMERIC_TABLE, "three"),
    "one against the rest": (OneVsRestClassifier(GaussianNB()), NUMERIC_TABLE, "three"),
    "tree": (DecisionTreeClassifier(), MISSING_TABLE, "strings"),
    "forest": (
        ensemble.RandomForestClassifier(5, class_weight="balanced"),
        MISSING_TABLE,
        "shifted",
    ),
    "warm bagging": (
        ensemble.BaggingClassifier(n_estimators=50, warm_start=True),
        NUMERIC_TABLE,
        "codes",
    ),
    "adaboost": (ensemble.AdaBoostClassifier(n_estimators=3), NUMERIC_TABLE, "strings"),
    "histograms": (
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        CATEGORICAL_TABLE,
        "strings",
    ),
    "stack": (ensemble.StackingClassifier(MEMBERS, cv=2), NUMERIC_TABLE, "strings"),
    "piped stack": (
        make_pipeline(ColumnSelector(), ensemble.StackingClassifier(MEMBERS)),
        TEXT_TABLE,
        "codes",
    ),
    "vote": (ensemble.VotingClassifier(MEMBERS), NUMERIC_TABLE, "shifted"),
    "calibrated": (CalibratedClassifierCV(RidgeClassifier(), cv=2), NUMERIC_TABLE, "strings"),
    "fixed threshold": (
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label=1),
        NUMERIC_TABLE,
        "shifted",
    ),
    "tuned threshold": (
        TunedThresholdClassifierCV(GaussianNB(), scoring="f1", cv=2, thresholds=9),
        NUMERIC_TABLE,
        "shifted",
    ),
    "search": (
        GridSearchCV(
            RidgeClassifier(), {"class_weight": [{1: 9}, {2: 9}]}, scoring=RECALL_SCORER, cv=2
        ),
        NUMERIC_TABLE,
        "shifted",
    ),
    "by type": (make_logistic(DTYPE_SELECTOR), NUMERIC_TABLE, "codes"),
    "imputer": (make_logistic(SimpleImputer(add_indicator=True)), MISSING_TABLE, "booleans"),
    "text": (make_logistic(make_encoder("region", "stage")), TEXT_TABLE, "strings"),
    "polars": (
        make_logistic(make_encoder("region", "stage")),
        pl.from_pandas(TEXT_TABLE),
        "strings",
    ),
    "objects": (
        make_logistic(OneHotEncoder()),
        TEXT_TABLE[["region", "stage"]].to_numpy(object),
        "codes",
    ),
    "custom step": (make_logistic(ColumnSelector()), TEXT_TABLE, "codes"),
    "xgboost, sparse": (make_xgboost(), SPARSE_TABLE, "codes"),
    "xgboost, categories": (make_xgboost(enable_categorical=True), CATEGORICAL_TABLE, "three"),
    "xgboost, by name": (
        make_xgboost(monotone_constraints={"the dose": -1}),
        MISSING_TABLE,
        "codes",
    ),
    "lightgbm": (make_lightgbm(class_weight={"ill": 3}), CATEGORICAL_TABLE, "strings"),
    "lightgbm, sparse": (make_lightgbm(), SPARSE_TABLE, "shifted"),
    "lightgbm, array": (make_lightgbm(), MISSING_TABLE.to_numpy(float), "booleans"),
    "catboost": (make_catboost, TEXT_TABLE.drop(columns="stage"), "strings"),
    "balanced forest": (
        lambda: import_optional("imblearn.ensemble").BalancedRandomForestClassifier(4),
        NUMERIC_TABLE,
        "strings",
    ),
    "balanced bagging": (
        lambda: import_optional("imblearn.ensemble").BalancedBaggingClassifier(n_estimators=3),
        NUMERIC_TABLE,
        "shifted",
    ),
    "sampler": (make_undersampled_classifier, NUMERIC_TABLE, "shifted"),
    "built-in": (sw.ForestClassifier(10, class_weight={"ill": 3}), CATEGORICAL_TABLE, "strings"),
    "built-in, search": (
        GridSearchCV(sw.ForestClassifier(5), {"max_depth": [1, 3]}),
        TEXT_TABLE,
        "strings",
    ),
}


def clone_with_seed(model):
    seeds = {key: 0 for key in model.get_params() if key.endswith("random_state")}
    return clone(model).set_params(**seeds)


def fit_model(table, y, model, **options):
    options = {"rule": "uncertainty", "cv": 2, "molecular_model": "lssvm"} | options
    return sw.fit(table[TRAIN], GENES[TRAIN], y[TRAIN], clinical_model=model, **options)


def assert_same_predictions(model, reference, table, input_table=None):
    triage = model.triage(table if input_table is None else input_table)
    assert_array_equal(triage.label, np.ravel(reference.predict(table)))
    if hasattr(reference, "predict_proba"):
        assert_allclose(triage.probabilities, reference.predict_proba(table), atol=1e-6)


@pytest.mark.parametrize("state", ["unfitted", "fitted", "frozen"])
@pytest.mark.parametrize("name", CASES)
def test_predictions_match_direct_fit(name, state):
    template, table, labels = CASES[name]
    template = template() if callable(template) else template
    y, input_table = LABELS[labels], table
    reference = clone_with_seed(template).fit(table[TRAIN], y[TRAIN])
    estimator = clone_with_seed(template)
    if state != "unfitted":
        estimator.fit(table[TRAIN], y[TRAIN])
        if isinstance(table, pd.DataFrame) and "ColumnSelector" not in repr(template):
            input_table = table.iloc[:, ::-1].assign(unused_column=GENES[:, 0])
    model = fit_model(
        input_table, y, FrozenEstimator(estimator) if state == "frozen" else estimator
    )
    if name != "warm bagging":
        estimator.fit(table[TEST], y[TRAIN][:60])  # must not affect the model's copy
    for rows in (TEST, slice(150, 153)):
        assert_same_predictions(model, reference, table[rows], input_table[rows])


@pytest.mark.parametrize("name", ["text", "lightgbm", "xgboost, categories", "by type"])
def test_prediction_accepts_other_table_formats(name):
    template, table, labels = CASES[name]
    model = fit_model(table, LABELS[labels], clone_with_seed(template))
    reference = clone_with_seed(template).fit(table[TRAIN], LABELS[labels][TRAIN])
    assert_same_predictions(model, reference, table[TEST], pl.from_pandas(table[TEST]))
    assert_same_predictions(model, reference, table[TEST], table[TEST].astype(object))
    for row in range(150, 156):
        assert_same_predictions(model, reference, table[row : row + 1], table.iloc[row].to_dict())


@pytest.mark.parametrize("name", ["text", "polars", "lightgbm", "xgboost, sparse"])
def test_joined_views_match_direct_fit(name):
    template, table, labels = CASES[name]
    y, n_columns = LABELS[labels], table.shape[1]
    reference = clone_with_seed(template).fit(table[TRAIN], y[TRAIN])
    # Column 2 is missing by outcome, and so would be imputed in a molecular view.
    views = {"clinical": [0, 1, 2], "molecular": list(range(3, n_columns))}
    options = {"molecular_model": clone_with_seed(template), "second_stage": "joint", "fraction": 1}
    model = sw.StepwiseClassifier(views, clinical_model="lssvm", cv=2, **options)
    model.fit(table[TRAIN], y[TRAIN])
    for rows in (TEST, slice(150, 153)):
        assert_array_equal(model.predict(table[rows]), reference.predict(table[rows]))
        assert_allclose(model.predict_proba(table[rows]), reference.predict_proba(table[rows]))


def test_text_encoding_preserves_indices_and_missing_values():
    table = MISSING_TABLE.copy()
    table.insert(0, "site", RNG.choice(["a", "b", "c"], 200))
    indicators = pd.get_dummies(table["site"])
    encoded_table = pd.concat(
        [indicators["a"], MISSING_TABLE, indicators[["b", "c"]]], axis=1
    ).to_numpy(float)
    for template in (
        CASES["imputer"][0],
        make_xgboost(monotone_constraints=(0, 0, -1), random_state=0),
    ):
        reference = clone(template).fit(encoded_table[TRAIN], CODES[TRAIN])
        assert_same_predictions(
            fit_model(table, CODES, template), reference, encoded_table[TEST], table[TEST]
        )


def test_nested_views_follow_encoded_columns():
    table = pd.DataFrame(
        {"site": RNG.choice(["a", "b", "c"], 200), "age": NUMERIC_TABLE["the dose"]}
    )
    genes = pd.DataFrame(GENES + CODES[:, None], columns=["g", "h"])
    encoded_table = pd.concat([pd.get_dummies(table["site"]), table["age"], genes], axis=1)
    encoded_table, kernels = (
        encoded_table.to_numpy(float),
        {"clinical": "linear", "molecular": "rbf"},
    )

    def make_integration_pipeline(views):
        kernel = sw.KernelIntegrationClassifier(views, kernels=kernels, random_state=0)
        return make_pipeline(StandardScaler(), kernel)

    reference = make_integration_pipeline({"clinical": [0, 1, 2, 3], "molecular": [4, 5]}).fit(
        encoded_table, CODES
    )
    for views in (None, {"clinical": ["site", "age"], "molecular": ["g", "h"]}):
        options = {
            "molecular_model": make_integration_pipeline(views),
            "second_stage": "joint",
            "fraction": 1,
        }
        model = sw.fit(table, genes, CODES, cv=2, **options)
        assert_allclose(
            model.predict_proba(table, genes), reference.predict_proba(encoded_table), atol=1e-4
        )


def test_view_inference_rejects_reordering_step():
    reordering = make_column_transformer((StandardScaler(), ["g"]), remainder="passthrough")
    options = {"molecular_model": make_pipeline(reordering, sw.KernelIntegrationClassifier())}
    genes = pd.DataFrame(GENES, columns=["g", "h"])
    with pytest.raises(ValueError, match=r"reorder or drop columns.*views"):
        sw.fit(NUMERIC_TABLE, genes, CODES, second_stage="joint", **options)


def test_prediction_imputes_only_if_estimator_rejects_nan():
    imputed = MISSING_TABLE.fillna(NUMERIC_TABLE[TRAIN].mean())
    for template, table in ((LogisticRegression(), imputed), (make_xgboost(), MISSING_TABLE)):
        reference = clone(template).fit(NUMERIC_TABLE[TRAIN], CODES[TRAIN])
        assert_same_predictions(
            fit_model(NUMERIC_TABLE, CODES, template), reference, table[TEST], MISSING_TABLE[TEST]
        )


def test_pos_label_is_encoded_for_xgboost():
    def make_classifier(label):
        return FixedThresholdClassifier(make_xgboost(), threshold=0.8, pos_label=label)

    expected = (
        make_classifier(0).fit(NUMERIC_TABLE[TRAIN], CODES[TRAIN]).predict(NUMERIC_TABLE[TEST]) + 1
    )
    assert_array_equal(
        fit_model(NUMERIC_TABLE, CODES + 1, make_classifier(1)).triage(NUMERIC_TABLE[TEST]).label,
        expected,
    )


def test_in_place_step_does_not_modify_input():
    table = NUMERIC_TABLE.to_numpy(float)
    model = fit_model(table, CODES, make_logistic(StandardScaler(copy=False)))
    assert_same_predictions(
        model, make_logistic(StandardScaler()).fit(table[TRAIN], CODES[TRAIN]), table[TEST]
    )
    assert_array_equal(table, NUMERIC_TABLE.to_numpy(float))


def test_one_vs_one_scores_are_aggregated():
    pairs, classes = (
        fit_model(
            NUMERIC_TABLE, LABELS["three"], SVC(decision_function_shape=shape), random_state=0
        )
        for shape in ("ovo", "ovr")
    )
    assert_allclose(
        pairs.triage(NUMERIC_TABLE).probabilities, classes.triage(NUMERIC_TABLE).probabilities
    )


def test_nested_frozen_estimator_is_copied():
    inner = LogisticRegression().fit(NUMERIC_TABLE[TEST], CODES[TEST])
    model = fit_model(NUMERIC_TABLE, CODES, FixedThresholdClassifier(FrozenEstimator(inner)))
    expected = inner.predict_proba(NUMERIC_TABLE)
    inner.fit(NUMERIC_TABLE, 1 - CODES)
    assert_allclose(model.triage(NUMERIC_TABLE).probabilities, expected)


def test_mismatched_column_names_are_rejected():
    estimator = FrozenEstimator(make_lightgbm().fit(NUMERIC_TABLE, CODES))
    with pytest.raises(ValueError, match="LGBMClassifier needs the columns 'noise'"):
        fit_model(NUMERIC_TABLE.rename(columns={"noise": "other"}), CODES, estimator)


def test_catboost_list_parameter_is_cloned():
    _, table, _ = CASES["catboost"]
    estimator = make_pipeline(make_catboost().set_params(cat_features=["region"]))
    model = fit_model(table, CODES, estimator)
    assert_same_predictions(model, estimator.fit(table[TRAIN], CODES[TRAIN]), table[TEST])


def test_lightgbm_receives_encoded_polars_categories():
    table = pl.from_pandas(CATEGORICAL_TABLE)
    assert (
        np.mean(fit_model(table, CODES, make_lightgbm()).triage(table[TEST]).label == CODES[TEST])
        > 0.7
    )


def test_invalid_parameter_error_propagates():
    with pytest.raises(ValueError, match="'C' parameter"):
        fit_model(TEXT_TABLE, LABELS["strings"], LogisticRegression(C=-1))


def test_saved_model_excludes_training_values(tmp_path):
    table = TEXT_TABLE.assign(note=np.where(CODES, "?", "0.1234567890"))
    model = fit_model(table, CODES, make_logistic(ColumnSelector()))
    model.save(path := tmp_path / "model", patient_data=True)
    with zipfile.ZipFile(path) as archive:
        saved = b"".join(map(archive.read, archive.namelist()))
    for content in (saved, pickle.dumps(model)):
        assert b"0.1234567890" not in content
    loaded = sw.load(path, trusted=[f"{__name__}.ColumnSelector"])
    assert_array_equal(loaded.triage(table).probabilities, model.triage(table).probabilities)


@pytest.mark.parametrize("error", [RuntimeError("disk full"), ValueError("did not converge")])
@pytest.mark.parametrize("is_user_defined", [False, True])
def test_unrelated_fit_error_propagates_without_retry(error, is_user_defined, monkeypatch):
    estimator = UserClassifier() if is_user_defined else LogisticRegression()
    inputs = []

    def raise_error(self, X, y):
        inputs.append(X)
        raise error

    monkeypatch.setattr(type(estimator), "fit", raise_error)
    with pytest.raises(type(error)) as raised:
        fit_model(CATEGORICAL_TABLE, LABELS["strings"], estimator)
    assert raised.value is error
    assert len(inputs) == 1


@pytest.mark.parametrize("table", [TEXT_TABLE, CATEGORICAL_TABLE], ids=["text", "missing"])
def test_user_defined_classifier_falls_back_to_numeric_input(table):
    actual, expected = (
        fit_model(table, CODES, estimator).triage(table).label
        for estimator in (UserClassifier(), LogisticRegression())
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("pos_label", [1, 2])
def test_scorer_pos_label_is_encoded_for_xgboost(pos_label):
    def make_classifier(label):
        scorer = make_scorer(f1_score, pos_label=label)
        return TunedThresholdClassifierCV(make_xgboost(), scoring=scorer, cv=2, thresholds=9)

    reference = make_classifier(pos_label - 1).fit(NUMERIC_TABLE[TRAIN], CODES[TRAIN])
    model = fit_model(NUMERIC_TABLE, CODES + 1, make_classifier(pos_label), pos_label=2)
    threshold = reference.best_threshold_
    assert model.threshold == pytest.approx(threshold if pos_label == 2 else 1 - threshold)
