"""Marker selection and the sparse member: `python -m benchmarks.markers [section ...]`.

Every selection and fit is inside the training folds. Times are CPU seconds on one thread.
"""

import time
import warnings
from collections import Counter
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LassoCV, lars_path
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import stepwise as sw
from stepwise._data import read_outcome
from stepwise._stats.censoring import add_censoring_weights, compute_log_rank_scores
from stepwise._utils import defaults

from . import common
from .common import SMALL_COHORTS, format_table, run_sections

TCGA_COHORTS = ["tcga_lgg", "tcga_kirc", "tcga_luad", "tcga_blca"]
PANEL_COHORTS = ["mds", "nki295", "glioma", "tcga_lgg", "tcga_kirc", "icu"]
PANEL_SIZES = 5, 10
HORIZONS = common.HORIZONS | dict.fromkeys(TCGA_COHORTS, 3)


@cache
def load_cohort(name):
    if name not in TCGA_COHORTS:
        return common.load_cohort(name)
    files = "clinical.csv", "molecular.csv.gz", "labels.csv"
    return [pd.read_csv(common.SHARED_DIRECTORY / "data" / name / f, index_col=0) for f in files]


def read_cohort_outcome(name):
    y, horizon = load_cohort(name)[2], HORIZONS.get(name)
    return add_censoring_weights(read_outcome(y, [], horizon=horizon))


def iter_folds(name):
    codes = read_cohort_outcome(name).codes
    for seed in range(1 if len(codes) > 2000 else 2):
        yield from StratifiedKFold(5, shuffle=True, random_state=seed).split(codes, codes)


def predict_fold(name, train, test, columns=slice(None), **options):
    """The held-out risks before and after testing."""
    clinical, markers, y = load_cohort(name)
    markers = markers.loc[:, columns]
    model = sw.fit(
        clinical.iloc[train], markers.iloc[train], y.iloc[train], horizon=HORIZONS.get(name),
        random_state=0, **options,
    )  # fmt: skip
    before = model.triage(clinical.iloc[test])
    after = model.triage(clinical.iloc[test], markers.iloc[test])
    return before.probabilities[:, 1], after.probabilities[:, 1]


def standardize_columns(table):
    """Standardized ranks, then indicators for text, and the source column of each."""
    numeric = table.select_dtypes(["number", "bool"])
    indicators = {name: pd.get_dummies(table[name]) for name in table if name not in numeric}
    values = np.hstack([numeric.rank(), *indicators.values()]).astype(float)
    sources = [*numeric, *(name for name, levels in indicators.items() for _ in levels)]
    values = np.nan_to_num(values - np.nanmean(values, axis=0))
    return values / np.maximum(values.std(axis=0), 1e-9), pd.Index(sources)


def rank_with_peers(name, train):
    """Markers by univariate correlation, and by entry into a lasso given the clinical data."""
    clinical, markers, _ = load_cohort(name)
    outcome = read_cohort_outcome(name).take(train)
    target = outcome.codes if outcome.times is None else compute_log_rank_scores(outcome)
    target = target - target.mean()
    covariates, _ = standardize_columns(clinical.iloc[train])
    features, sources = standardize_columns(markers.iloc[train])
    univariate = np.argsort(-np.abs(target @ features))
    both = np.column_stack([target, features])
    both -= covariates @ np.linalg.lstsq(covariates, both)[0]
    is_active = lars_path(both[:, 1:], both[:, 0], method="lasso", max_iter=40)[2] != 0
    lasso = np.argsort(np.where(is_active.any(axis=1), is_active.argmax(axis=1), np.inf))
    return {"univariate": sources[univariate].unique(), "lasso": sources[lasso].unique()}


def compute_retained_fractions(name):
    """By selection, the fraction of the whole test's reduction in log loss."""
    outcome, losses = read_cohort_outcome(name), Counter()
    for train, test in iter_folds(name):
        risks = dict(zip(["clinical", "all"], predict_fold(name, train, test), strict=True))
        rankings = rank_with_peers(name, train)
        for size in PANEL_SIZES:
            risks[f"max_markers={size}"] = predict_fold(name, train, test, max_markers=size)[1]
            for peer, ranking in rankings.items():
                risks[f"{peer}, {size}"] = predict_fold(name, train, test, ranking[:size])[1]
        for method, risk in risks.items():
            weights = outcome.weights[test]
            losses[method] += log_loss(outcome.codes[test], risk, sample_weight=weights)
    reductions = losses.pop("clinical") - pd.Series(losses)
    return reductions.drop("all") / reductions["all"]


def compare_panels():
    table = pd.DataFrame({name: compute_retained_fractions(name) for name in PANEL_COHORTS})
    table["mean"] = table.mean(axis=1)
    print(format_table(["selection", *table], table.map("{:.2f}".format).itertuples()))


def score_default(name):
    """The log loss and AUC after testing everyone, and the time."""
    outcome, scores, start = read_cohort_outcome(name), [], time.process_time()
    for train, test in iter_folds(name):
        risk, weights = predict_fold(name, train, test)[1], outcome.weights[test]
        metrics = log_loss, roc_auc_score
        scores.append([f(outcome.codes[test], risk, sample_weight=weights) for f in metrics])
    return [f"{value:.4f}" for value in (*np.mean(scores, axis=0), time.process_time() - start)]


def evaluate_default():
    rows = []
    for name in [*SMALL_COHORTS, "nki295_full", *TCGA_COHORTS, "mds"]:
        with patch.object(defaults, "SPARSE_MAX_SAMPLES_PER_FEATURE", 0):
            ridge_only = score_default(name)
        rows.append([name, *score_default(name), *ridge_only])
    header = ["log loss", "AUC", "seconds"]
    print(format_table(["cohort", *header, *(f"{name}, ridge only" for name in header)], rows))


def simulate_cohort(n_patients, n_markers, n_true, seed):
    """Independent normal columns. The true markers add a total variance of 3 to the logit."""
    rng = np.random.default_rng(seed)
    clinical, markers = rng.normal(size=(n_patients, 4)), rng.normal(size=(n_patients, n_markers))
    signal = markers[:, :n_true].sum(axis=1) * np.sqrt(3 / max(n_true, 1))
    return clinical, markers, 1 * (rng.random(n_patients) < expit(clinical[:, 0] + signal))


def compare_sparsity():
    rows = []
    for n_true, penalty in (5, "l1"), (500, "l2"):
        losses = []
        for seed in range(3):
            clinical, markers, y = simulate_cohort(2000, 5000, n_true, seed)
            train, test, joined = slice(500), slice(500, None), np.hstack([clinical, markers])
            model = sw.fit(clinical[train], markers[train], y[train], random_state=0)
            probas = [model.triage(clinical[test], markers[test]).probabilities]
            peer = sw.LogisticClassifier(penalty, random_state=0).fit(joined[train], y[train])
            probas.append(peer.predict_proba(joined[test]))
            peer.fit(markers[train], y[train])
            blend = sw.BlendClassifier(random_state=0).fit(markers[train], y[train])
            probas += [classifier.predict_proba(markers[test]) for classifier in (blend, peer)]
            losses.append([log_loss(y[test], proba) for proba in probas])
        rows.append([n_true, penalty, *(f"{loss:.4f}" for loss in np.mean(losses, axis=0))])
    header = ["fit", "peer, both views", "blend, markers", "peer, markers"]
    print(format_table(["true markers", "peer", *header], rows))


def evaluate_noise():
    results = []
    for seed in range(40):
        clinical, markers, y = simulate_cohort(1300, 1000, 0, seed)
        model = sw.fit(
            clinical[:300], markers[:300], y[:300], max_markers=10, fraction="auto", random_state=0
        )
        before, after = model.triage(clinical[300:]), model.triage(clinical[300:], markers[300:])
        aucs = [roc_auc_score(y[300:], triage.risk) for triage in (before, after)]
        results.append([*aucs, before.refer.mean()])
    header = ["clinical AUC", "AUC with 10 markers", "fraction referred"]
    print(format_table(header, [[f"{value:.4f}" for value in np.mean(results, axis=0)]]))


def measure_speed():
    clinical, markers, y = simulate_cohort(500, 20_000, 5, 0)
    functions = {
        "fit": lambda: sw.fit(clinical, markers, y, n_threads=1),
        "fit, max_markers=20": lambda: sw.fit(clinical, markers, y, max_markers=20, n_threads=1),
        "LassoCV": lambda: LassoCV().fit(markers, y),
    }
    rows = []
    for label, function in functions.items():
        start = time.process_time()
        function()
        rows.append([label, f"{time.process_time() - start:.2f}"])
    print(format_table(["500 patients, 20,000 markers", "seconds"], rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(
        panels=compare_panels,
        default=evaluate_default,
        sparsity=compare_sparsity,
        noise=evaluate_noise,
        speed=measure_speed,
    )
