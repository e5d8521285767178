"""Held-out predictions of third-party estimators, with groups, weights and follow-up."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from optional import import_optional
from scipy.special import expit
from scipy.stats import rankdata
from sklearn import config_context, ensemble
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import stepwise as sw
from stepwise._adapters.fitting import has_unbiased_oob
from stepwise._adapters.held_out import fit_adapter, resolve_model
from stepwise._data import Outcome, read_training_table
from stepwise._estimators.base import resample_rows_by_class
from stepwise._stats.censoring import add_censoring_weights

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 2))
Y = (RNG.random(1000) < expit(X[:, 0])).astype(int)
UNWEIGHTED = Outcome(Y, np.arange(2))
WEIGHTS = np.where(Y == 1, 10.0, 40.0) * (np.arange(1000) % 7 > 0)
WEIGHTED = replace(UNWEIGHTED, sample_weights=WEIGHTS)


def make_balanced_forest():
    forest = import_optional("imblearn.ensemble").BalancedRandomForestClassifier
    return forest(50, bootstrap=True, oob_score=True)


def make_resampling_pipeline():
    sampler = import_optional("imblearn.under_sampling").TomekLinks()
    return import_optional("imblearn.pipeline").make_pipeline(sampler, LogisticRegression())


def make_cox():
    return import_optional("sksurv.linear_model").CoxPHSurvivalAnalysis()


def fit_and_predict(model, X, outcome, refit=False):
    table = read_training_table(X, "X")
    adapter, held_out = fit_adapter(
        resolve_model(model, "model"),
        table,
        outcome,
        cv=3,
        generator=np.random.default_rng(0),
        n_threads=1,
        refit=refit,
    )
    return adapter, held_out.proba[:, 1], adapter.predict(table).proba[:, 1]


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(50, class_weight="balanced"),
        ensemble.RandomForestClassifier(50, class_weight="balanced_subsample"),
        ensemble.BaggingClassifier(make_pipeline(StandardScaler(), RidgeClassifier()), 50),
        ensemble.RandomForestClassifier(10, oob_score=True),
        make_balanced_forest,
    ],
    ids=range(5),
)
def test_biased_oob_predictions_are_rejected(model):
    assert not has_unbiased_oob(model() if callable(model) else model, UNWEIGHTED)


def test_unbiased_oob_predictions_are_used_and_discarded():
    forest = ensemble.RandomForestClassifier(50, random_state=0)
    adapter, held_out, _ = fit_and_predict(forest, X[:200], UNWEIGHTED.take(slice(200)))
    forest.set_params(oob_score=True).fit(X[:200], Y[:200])
    assert_array_equal(held_out, forest.oob_decision_function_[:, 1])
    assert not hasattr(adapter.estimator, "oob_decision_function_")
    assert not has_unbiased_oob(forest, WEIGHTED)


@pytest.mark.parametrize("forest", [ensemble.RandomForestClassifier, sw.ForestClassifier])
def test_balanced_forest_has_null_auc_on_noise(forest):
    imbalanced = Outcome((np.arange(600) < 60).astype(int), np.arange(2))
    noise = np.random.default_rng(1).normal(size=(600, 10))
    _, held_out, _ = fit_and_predict(forest(50, class_weight="balanced"), noise, imbalanced)
    assert roc_auc_score(imbalanced.codes, held_out) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(50),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=GroupKFold(2)),
        make_pipeline(StandardScaler(), sw.ForestClassifier(20)),
        sw.ForestClassifier(50),
    ],
    ids=range(4),
)
def test_replicates_do_not_leak(model):
    rows = np.repeat(np.arange(150), 3)
    outcome = replace(UNWEIGHTED.take(rows), groups=rows)
    _, held_out, in_sample = fit_and_predict(model, X[rows, 1:], outcome)
    assert roc_auc_score(Y[rows], held_out) < 0.65 < roc_auc_score(Y[rows], in_sample)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("model", "argument"),
    [
        (LogisticRegression(C=0.01), "sample_weight"),
        (XGBClassifier(n_estimators=3, n_jobs=1), "sample_weight"),
        (LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1), "sample_weight"),
        (
            ensemble.VotingClassifier([("only", LogisticRegression())], voting="soft"),
            "sample_weight",
        ),
        (GridSearchCV(LogisticRegression(), {"C": [0.01]}, cv=2), "sample_weight"),
        (
            GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2),
            "logisticregression__sample_weight",
        ),
    ],
    ids=range(6),
)
def test_sample_weights_are_forwarded(model, argument, routing):
    is_included = WEIGHTS > 0
    reference = clone(model).fit(
        X[is_included],
        Y[is_included],
        **{argument: WEIGHTS[is_included] / WEIGHTS[is_included].mean()},
    )
    with config_context(enable_metadata_routing=routing):
        assert_allclose(
            fit_and_predict(model, X, WEIGHTED)[2], reference.predict_proba(X)[:, 1], atol=1e-7
        )


@pytest.mark.parametrize(
    "model",
    [
        LinearDiscriminantAnalysis(),
        KNeighborsClassifier(60),
        RidgeClassifier(),
        FixedThresholdClassifier(LogisticRegression()),
        ensemble.VotingClassifier([("only", LinearDiscriminantAnalysis())], voting="soft"),
        make_resampling_pipeline,
        GridSearchCV(
            make_pipeline(LogisticRegression()),
            {"logisticregression": [LinearDiscriminantAnalysis()]},
        ),
    ],
    ids=range(7),
)
def test_weighted_risks_are_calibrated(model):
    model = model() if callable(model) else model
    for risks in fit_and_predict(model, X, WEIGHTED)[1:]:
        assert np.average(risks - Y, weights=WEIGHTS) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_resampled_counts_are_within_one_of_expected(seed):
    generator = np.random.default_rng(seed)
    weights = generator.lognormal(size=1000)
    errors = (
        np.bincount(resample_rows_by_class(weights, Y, generator), minlength=1000)
        - weights / weights.mean()
    )
    assert np.abs(errors).max() < 1
    assert np.abs(np.bincount(Y, errors)).max() < 1


def make_follow_up(times, events, **options):
    codes = ((events == 1) & (times <= 1)).astype(int)
    outcome = Outcome(codes, np.arange(2), horizon=1.0, times=times, events=events, **options)
    return add_censoring_weights(outcome)


HAZARDS = 0.5 * np.exp(X[:, 0])
EVENT_TIMES, CENSORING_TIMES = RNG.exponential(1 / HAZARDS), RNG.exponential(1.5, 1000)
TIMES, EVENTS = (
    np.minimum(EVENT_TIMES, CENSORING_TIMES),
    (EVENT_TIMES <= CENSORING_TIMES).astype(int),
)
RISKS = 1 - np.exp(-HAZARDS)
SURVIVAL_FACTORIES = {
    "cox": make_cox,
    "pipeline": lambda: make_pipeline(StandardScaler(), make_cox()),
    "forest": lambda: import_optional("sksurv.ensemble").RandomSurvivalForest(
        5, min_samples_leaf=40, low_memory=True, random_state=0
    ),
    "search": lambda: GridSearchCV(
        import_optional("sksurv.metrics").as_concordance_index_ipcw_scorer(make_cox(), 1), {}, cv=2
    ),
    "times": lambda: import_optional("sksurv.svm").FastSurvivalSVM(
        rank_ratio=0, fit_intercept=True, random_state=0
    ),
}
SURVIVAL_TARGETS = np.rec.fromarrays([EVENTS == 1, TIMES], names="event,time")


@pytest.mark.parametrize("state", ["unfitted", "fitted", "frozen"])
@pytest.mark.parametrize("name", SURVIVAL_FACTORIES)
def test_survival_model_predicts_risk_at_horizon(name, state):
    table = X + np.array([0, 50])  # far from 0, so that each fold's scores have a different origin
    reference = SURVIVAL_FACTORIES[name]().fit(table, SURVIVAL_TARGETS)
    model = {
        "unfitted": clone(reference),
        "fitted": reference,
        "frozen": FrozenEstimator(reference),
    }[state]
    _, held_out, in_sample = fit_and_predict(model, table, outcome := make_follow_up(TIMES, EVENTS))
    assert_array_equal(
        rankdata(in_sample), rankdata(reference.predict(table) * (-1 if name == "times" else 1))
    )
    for risks in (held_out, in_sample):
        assert risks.mean() == pytest.approx(RISKS.mean(), abs=0.03)
        assert roc_auc_score(EVENT_TIMES <= 1, risks) > 0.7
    for mask in (held_out > np.median(held_out), held_out <= np.median(held_out)):
        observed = np.average(outcome.codes[mask], weights=outcome.weights[mask])
        assert held_out[mask].mean() == pytest.approx(observed, abs=0.03)


def test_classifier_adjusts_for_censoring():
    for model in (LogisticRegression(), LinearDiscriminantAnalysis()):
        risks = fit_and_predict(model, X, make_follow_up(TIMES, EVENTS))[1]
        assert risks.mean() == pytest.approx(RISKS.mean(), abs=0.03)


def test_competing_events_reduce_predicted_risk():
    competing_hazards = np.exp(2 * X[:, 1])
    competing_times = np.random.default_rng(1).exponential(1 / competing_hazards)
    outcome = make_follow_up(
        np.minimum(TIMES, competing_times), np.where(competing_times < TIMES, 2, EVENTS)
    )
    expected = HAZARDS / (HAZARDS + competing_hazards) * (1 - np.exp(-HAZARDS - competing_hazards))
    assert np.abs(fit_and_predict(make_cox(), X, outcome)[1] - expected).mean() < 0.06


def test_survival_model_receives_sample_weights():
    mask = np.arange(1000) < 500
    outcome = make_follow_up(TIMES, EVENTS, sample_weights=np.where(mask, 1, 1e-9))
    swapped = np.where(mask[:, None], X, X[:, ::-1])
    slopes = fit_and_predict(make_cox(), swapped, outcome)[0].estimator.coef_
    assert_allclose(slopes, [1, 0], atol=0.2)


@pytest.mark.parametrize("wrap", [clone, lambda model: model, FrozenEstimator])
def test_survival_model_requires_horizon(wrap):
    model = SURVIVAL_FACTORIES["pipeline"]().fit(X, SURVIVAL_TARGETS)
    with pytest.raises(ValueError, match=r"CoxPHSurvivalAnalysis is a survival model.*horizon"):
        sw.fit(X, X, Y, molecular_model=wrap(model))
