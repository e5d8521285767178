"""The added value of a test, overall and in subgroups: tables of docs/accuracy.md.

python -m benchmarks.added_value [log_losses] [subgroups] [false_subgroups] [sensitivity]
"""

import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, early_stopping
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stepwise as sw

from .common import encode_views, format_table, load_labelled_cohort, run_sections

SUBGROUP_DEFINITIONS = {
    "a Boolean column": lambda clinical: clinical["r"],
    "a threshold": lambda clinical: clinical["c3"] > 0.25,
    "two thresholds": lambda clinical: (clinical["c3"] > -0.3) & (clinical["c4"] < 0.4),
    "an oblique boundary": lambda clinical: clinical["c3"] + clinical["c4"] > 0.35,
    "none": lambda clinical: 0.4,
}


def predict_lightgbm(X, y, new):
    X, X_valid, y, y_valid = train_test_split(X, y, test_size=0.15, stratify=y, random_state=0)
    model = LGBMClassifier(
        n_estimators=2000, learning_rate=0.03, num_leaves=12, colsample_bytree=0.5, subsample=0.8,
        subsample_freq=1, verbose=-1, n_jobs=1,
    )  # fmt: skip
    model.fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=[early_stopping(50, verbose=False)])
    return model.predict_proba(new)[:, 1]


def predict_logistic(X, y, new):
    logistic = LogisticRegressionCV(cv=5, scoring="neg_log_loss", max_iter=1000)
    model = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), logistic)
    return model.fit(X, y).predict_proba(new)[:, 1]


def predict_held_out_risks(name, seed):
    """(clinical alone, all tested, LightGBM, logistic regression) x patients."""
    clinical, molecular, y = load_labelled_cohort(name)
    X, risks = encode_views(clinical, molecular), np.empty((4, len(y)))
    for train, held_out in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
        model = sw.fit(
            *(view.iloc[train] for view in (clinical, molecular, y)), fraction=1, random_state=seed
        )
        new = clinical.iloc[held_out]
        risks[0, held_out] = model.triage(new).risk
        risks[1, held_out] = model.predict_proba(new, molecular, missing="clinical")[:, 1]
        risks[2:, held_out] = [
            predict(X[train], y.iloc[train], X[held_out])
            for predict in (predict_lightgbm, predict_logistic)
        ]
    return risks


def report_log_losses():
    rows = []
    for name in ("nhanes", "icu", "support2", "mds", "wilms"):
        clinical, molecular, y = load_labelled_cohort(name)
        repeats = [predict_held_out_risks(name, seed) for seed in range(3)]
        losses = np.mean([[log_loss(y, risks) for risks in repeat] for repeat in repeats], axis=0)
        rows.append([name, *(f"{loss:.4f}" for loss in losses)])
    header = ["log loss", "clinical alone", "all tested", "LightGBM", "logistic regression"]
    print(format_table(header, rows), end="\n\n")
    calibration = pd.DataFrame({"observed": y, "predicted": np.mean(repeats, axis=0)[1]})
    print(
        calibration.groupby([clinical["local_histology"], molecular["central_histology"]])
        .mean()
        .round(3)
    )


def simulate_cohort(n_samples, subgroup, seed):
    rng = np.random.default_rng(seed)
    clinical = pd.DataFrame(
        rng.normal(size=(n_samples, 6)), columns=[f"c{index}" for index in range(1, 7)]
    )
    clinical["r"], genes = rng.random(n_samples) < 0.4, rng.normal(size=(n_samples, 20))
    signal = 3 * SUBGROUP_DEFINITIONS[subgroup](clinical) * genes[:, :5].sum(axis=1) / 5**0.5
    logits = np.asarray(0.8 * clinical["c1"] + 0.5 * clinical["c2"] + signal)
    return clinical, genes, 1 * (rng.random(n_samples) < expit(logits))


def report_subgroups():
    def compute_accuracies(subgroup, seed):
        train, (*new, y) = (
            simulate_cohort(1000, subgroup, seed),
            simulate_cohort(10_000, subgroup, 1000 + seed),
        )
        gain, uncertainty = (
            sw.fit(*train, rule=rule, random_state=0) for rule in ("gain", "uncertainty")
        )
        models = [*map(gain.with_fraction, (0, 0.15, 0.3, 1)), uncertainty]
        return [100 * np.mean(model.predict(*new) == y) for model in models]

    means = {
        subgroup: np.mean([compute_accuracies(subgroup, seed) for seed in range(20)], axis=0)
        for subgroup in SUBGROUP_DEFINITIONS
    }
    rows = [[subgroup, *(f"{value:.1f}" for value in row)] for subgroup, row in means.items()]
    print(
        format_table(["subgroup", "0%", "15%", "30%", "100%", "uncertainty, 30%"], rows), end="\n\n"
    )


def report_false_subgroups():
    def reports_subgroup(cohort):
        return "informative where" in repr(sw.fit(*cohort, random_state=0).validate(*cohort))

    false_positive_rate = np.mean(
        [reports_subgroup(simulate_cohort(1000, "none", seed)) for seed in range(200)]
    )
    print(f"Without a subgroup, one is reported in {false_positive_rate:.1%} of 200 cohorts.\n")


def report_sensitivity():
    cohort = sw.datasets.make_cohort(20_000, n_genes=20, random_state=1000)
    cases, rows = [view[cohort.y == 1] for view in cohort[:2]], []
    for n_cases in (60, 300):
        cohorts = (
            sw.datasets.make_cohort(2 * n_cases, n_genes=20, random_state=seed)
            for seed in range(400)
        )
        models = (
            sw.fit(*training_cohort, min_sensitivity=0.9, random_state=0)
            for training_cohort in cohorts
        )
        sensitivities = np.array(
            [model.predict(*cases, missing="clinical").mean() for model in models]
        )
        rows.append(
            [n_cases, f"{np.mean(sensitivities >= 0.9):.1%}", f"{sensitivities.mean():.1%}"]
        )
    print(format_table(["cases", "cohorts that reach 90%", "mean sensitivity"], rows), end="\n\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(
        log_losses=report_log_losses,
        subgroups=report_subgroups,
        false_subgroups=report_false_subgroups,
        sensitivity=report_sensitivity,
    )
