"""Dependent censoring and delayed entry in simulated registries: a table of docs/accuracy.md.

python -m benchmarks.registry_follow_up [risks] [coverage] [independent]
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._utils import defaults

from .common import format_table, run_sections

HORIZON = 5
# What follow-up after entry depends on, and what entry depends on.
SCENARIOS = {
    "censoring by stage": ("stage", None),
    "censoring by age": ("age", None),
    "delayed entry": ("nothing", "nothing"),
    "delayed entry, censoring by stage": ("stage", "nothing"),
    "entry and censoring by stage": ("stage", "stage"),
}


def simulate_registry(n_patients, seed, censoring="nothing", entry=None):
    """Return the enrolled patients' clinical data, genes and follow-up, and their true class."""
    rng = np.random.default_rng(seed)
    stage, (age, noise, *genes) = rng.integers(0, 2, n_patients), rng.normal(size=(4, n_patients))
    event_times = rng.exponential(np.exp(-1.2 * stage - 0.5 * age - 0.5 * genes[0]) / 0.03)
    entry_times = rng.uniform(0, 4, n_patients) * (entry is not None)
    entry_times *= np.where(stage & (entry == "stage"), 0.4, 1)
    scales = {"nothing": 10, "stage": np.where(stage, 30, 4), "age": 10 * np.exp(0.7 * age)}
    censoring_times = entry_times + rng.exponential(scales[censoring], n_patients)
    y = pd.DataFrame({"time": np.minimum(event_times, censoring_times), "entry": entry_times})
    y["event"] = event_times <= censoring_times
    clinical = pd.DataFrame({"stage": stage, "age": age, "noise": noise})
    tables = clinical, pd.DataFrame(np.transpose(genes)), y, event_times <= HORIZON
    return [table[event_times > entry_times] for table in tables]


def fit_model(cohort):
    return sw.fit(*cohort[:3], horizon=HORIZON, fraction=1, random_state=0)


def report_risks(n_replicates=30):
    """The mean error of the mean risk in each stratum, before and after the test."""
    clinical, genes, _, is_case = simulate_registry(100_000, 0)
    strata = [clinical.eval(q) for q in ("stage == 0", "stage == 1", "age < 0", "age >= 0")]
    rows = []
    for name, scenario in SCENARIOS.items():
        errors = []
        for seed in range(1, n_replicates + 1):
            model = fit_model(simulate_registry(4000, seed, *scenario))
            risks = model.triage(clinical).risk, model.predict_proba(clinical, genes)[:, 1]
            errors.append([np.mean((r - is_case)[mask]) for r in risks for mask in strata])
        rows.append([name, *(f"{error:+.3f}" for error in np.mean(errors, axis=0))])
    header = ["low stage", "high stage", "younger", "older"]
    print(format_table(["scenario", *header, *(f"{h}, tested" for h in header)], rows), end="\n\n")


def report_coverage(n_replicates=200):
    """One model, validated in registries of 2,000 patients."""
    model = fit_model(simulate_registry(4000, 1))
    clinical, _, _, is_case = simulate_registry(500_000, 0)
    true_auc, rows = roc_auc_score(is_case, model.triage(clinical).risk), []
    for name, scenario in SCENARIOS.items():
        cohorts = (simulate_registry(2000, seed + 2, *scenario) for seed in range(n_replicates))
        values, lows, highs = np.transpose([model.validate(*c[:3]).at(0)["auc"] for c in cohorts])
        coverage = np.mean((lows <= true_auc) & (true_auc <= highs))
        rows.append([name, f"{values.mean() - true_auc:+.4f}", f"{coverage:.1%}"])
    print(format_table(["scenario", "bias of the AUC", "coverage"], rows), end="\n\n")


def report_independent(n_replicates=100):
    """Under independent censoring, against fits that never stratify."""
    clinical, genes, _, is_case = simulate_registry(5000, 0)
    brier_scores = np.empty((n_replicates, 2))
    for seed in range(n_replicates):
        cohort = simulate_registry(1000, seed + 1)
        for index, max_terms in enumerate((defaults.CENSORING_MAX_TERMS, 0)):
            with patch.object(defaults, "CENSORING_MAX_TERMS", max_terms):
                model = fit_model(cohort)
            risks = model.predict_proba(clinical, genes)[:, 1]
            brier_scores[seed, index] = np.mean((risks - is_case) ** 2)
    changes = brier_scores[:, 0] - brier_scores[:, 1]
    print(f"{np.count_nonzero(changes)} of {n_replicates} fits differ.")
    print(f"Change in the Brier score: mean {changes.mean():+.6f}, maximum {changes.max():+.6f}.")


if __name__ == "__main__":
    run_sections(risks=report_risks, coverage=report_coverage, independent=report_independent)
