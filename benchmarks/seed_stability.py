"""Disagreement between models that differ only in their seed: tables of docs/accuracy.md.

python -m benchmarks.seed_stability [sequences] [referrals] [whole]

Each model is fitted on 3/4 of a cohort and applied to all of it. The log loss, with every result,
and the net benefit of the policy are measured on the other quarter. The section `whole` fits the
sequences on all patients instead.
"""

import time
import warnings
from itertools import combinations

import numpy as np

import stepwise as sw

from .common import (
    HORIZONS,
    SMALL_COHORTS,
    format_table,
    load_cohort,
    load_labelled_cohort,
    load_priced_tests,
    run_sections,
)

SEQUENCES = {"mds": (0.4, (400,)), "icu": (0.2, (16,))}  # threshold, budgets
COLUMNS = ["first test differs", "referral differs", "log loss", "CPU ms per fit"]


def format_disagreement(models, clinical):
    """For the first test and for referral: the mean (maximum) over pairs of models."""
    pairs = list(combinations([model.triage(clinical) for model in models], 2))
    first_test = [np.mean((a.test != b.test)[a.refer & b.refer]) for a, b in pairs]
    referral = [np.mean(a.refer != b.refer) for a, b in pairs]
    return [f"{np.mean(each):.1%} ({max(each):.1%})" for each in (first_test, referral)]


def measure_stability(name, tests, n_seeds, **options):
    """The models, the held-out patients with a known class, and a row of `COLUMNS`."""
    clinical, _, y = load_cohort(name)
    training = clinical.index[np.random.default_rng(0).random(len(clinical)) < 0.75]
    inputs = clinical.loc[training], {k: v.loc[training] for k, v in tests.items()}, y.loc[training]
    start = time.process_time()
    models = [
        sw.fit(*inputs, horizon=HORIZONS.get(name), random_state=seed, **options)
        for seed in range(n_seeds)
    ]
    duration = (time.process_time() - start) / n_seeds
    labels = load_labelled_cohort(name)[2].drop(training, errors="ignore")
    held_out = clinical.loc[labels.index], {k: v.loc[labels.index] for k, v in tests.items()}
    is_true_class = labels.to_numpy()[:, None] == models[0].classes
    log_loss = np.mean([-np.log(m.triage(*held_out).probabilities[is_true_class]) for m in models])
    row = format_disagreement(models, clinical)
    return models, (*held_out, labels), [*row, f"{log_loss:.4f}", f"{1000 * duration:.0f}"]


def report_sequences():
    rows = []
    for name, (threshold, budgets) in SEQUENCES.items():
        tests, price = load_priced_tests(name)
        for budget in budgets:
            models, (*inputs, labels), row = measure_stability(
                name, tests, 3, price=price, budget=budget, max_tests=None, threshold=threshold
            )
            utilities = np.where(labels, 1, -threshold / (1 - threshold))
            benefit = np.mean([m.predict(*inputs, missing="clinical") * utilities for m in models])
            rows.append([name, budget, *row, f"{benefit:.4f}"])
    print(format_table(["cohort", "budget", *COLUMNS, "net benefit"], rows))


def report_whole_cohorts():
    rows = []
    for name, (threshold, (budget, *_)) in SEQUENCES.items():
        (clinical, _, y), (tests, price) = load_cohort(name), load_priced_tests(name)
        options = {"horizon": HORIZONS.get(name), "threshold": threshold, "max_tests": None}
        models = [
            sw.fit(clinical, tests, y, price=price, budget=budget, random_state=seed, **options)
            for seed in range(3)
        ]
        rows.append([name, budget, *format_disagreement(models, clinical)])
    print(format_table(["cohort", "budget", *COLUMNS[:2]], rows))


def report_referrals():
    rows = [
        [name, *measure_stability(name, {"test": load_cohort(name)[1]}, 5)[2][1:]]
        for name in [*SMALL_COHORTS, "pbc", "wilms", "support2", "thyroid", "nhanes"]
    ]
    print(format_table(["cohort", *COLUMNS[1:]], rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # about tied scores and held-out values out of range
    run_sections(sequences=report_sequences, referrals=report_referrals, whole=report_whole_cohorts)
