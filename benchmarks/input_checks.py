"""False alarms of the checks on new data and for repeated patients: the figures of docs/tables.md.

python -m benchmarks.input_checks [held_out] [external] [replicates]
"""

import warnings
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd

import stepwise as sw
from stepwise._data import Table, read_training_table
from stepwise._data.cohort_parsing import read_cohort
from stepwise._data.drift import tabulate_drift
from stepwise._data.problems import ProblemKind, find_problems
from stepwise._data.replicates import reject_repeated_patients

from .common import SHARED_DIRECTORY, run_sections

N_SPLITS, BATCH_SIZES = 10, (10, 30, 100, None)
BATCH_KINDS = ProblemKind.MISSING_RATE, ProblemKind.DISTRIBUTION_SHIFT


def list_cohorts():
    return sorted(path.parent.name for path in SHARED_DIRECTORY.glob("data/*/clinical.csv"))


@cache
def load_views(name):
    """The clinical data, the results and the outcome, with the arguments to parse it."""
    clinical, molecular, labels = (
        pd.read_csv(SHARED_DIRECTORY / "data" / name / file, index_col=0)
        for file in ("clinical.csv", "molecular.csv.gz", "labels.csv")
    )
    if "label" in labels:
        return clinical, molecular, labels["label"], {}
    return clinical, molecular, labels[["time", "event"]], {"horizon": labels["time"].median()}


def count_false_alarms(tables, rng):
    """Profile a random half of the patients, and check the other half."""
    train, held_out = np.array_split(rng.permutation(len(tables[0])), 2)
    is_flagged, is_invalid = np.zeros((2, len(held_out)), bool)
    is_batch_flagged, is_drifted = np.zeros((2, len(BATCH_SIZES)), bool)
    for is_test, table in enumerate(tables):
        has_values = ~np.isnan(table.values).all(axis=1) | (not is_test)
        schema = table.schema.attach_profile(table.take(train[has_values[train]]))
        rows = np.flatnonzero(has_values[held_out])
        for index, size in enumerate(BATCH_SIZES):
            batch = Table(table.values[held_out[rows[:size]]], schema)
            for problem in find_problems(batch, is_test=bool(is_test)):
                if problem.kind in BATCH_KINDS:
                    is_batch_flagged[index] = True
                else:
                    is_flagged[rows[problem.rows]] = True
                    is_invalid[rows[problem.rows]] |= problem.is_invalid
            if not is_test:
                drift = tabulate_drift(batch.values, np.isnan(batch.values), schema.profile)
                is_drifted[index] = drift["drifted"].any()
    return is_flagged.mean(), is_invalid.mean(), is_batch_flagged.mean(), is_drifted.mean()


def held_out():
    rates = {}
    for name in list_cohorts():
        tables = [read_training_table(view, name) for view in load_views(name)[:2]]
        rng = np.random.default_rng(0)
        rates[name] = 100 * np.mean([count_false_alarms(tables, rng) for _ in range(N_SPLITS)], 0)
    columns = ["patients flagged", "invalid", "batches flagged", "batches with a drifted column"]
    table = pd.DataFrame(rates, columns).T
    print(pd.concat([table, table.agg(["mean", "max"])]).round(2).to_string())


def external():
    for source, target, horizon in (("rotterdam_rfs", "gbsg_rfs", 5), ("poplar", "oak", 1)):
        model = sw.fit(*load_views(source)[:3], horizon=horizon, random_state=0)
        clinical, molecular, y, _ = load_views(target)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            is_referred = model.triage(clinical).refer
            model.triage(clinical[is_referred], molecular[is_referred])
            model.predict(clinical, molecular[is_referred])
            model.validate(clinical, molecular, y)
            print(f"{source} to {target}: {model.check_drift(clinical)}")
        for message, count in Counter(str(warning.message) for warning in caught).items():
            print(f"  {count} x {message}")


def is_rejected(clinical, molecular, y, options):
    cohort = read_cohort(clinical, molecular, y, **options)
    try:
        reject_repeated_patients(cohort)
    except ValueError:
        return True
    return False


def replicates():
    """Each cohort, its random halves, and copies with a second sample for some patients."""
    results = {}
    for name in list_cohorts():
        *views, options = load_views(name)
        rng, n_rows = np.random.default_rng(0), len(views[0])
        subsets = [np.arange(n_rows), *np.array_split(rng.permutation(n_rows), 2)]
        row = [sum(is_rejected(*(v.iloc[rows] for v in views), options) for rows in subsets)]
        for fraction in (0.2, 1):
            rows = np.r_[:n_rows, rng.permutation(n_rows)[: int(fraction * n_rows)]]
            clinical, molecular, y = (view.iloc[rows].reset_index(drop=True) for view in views)
            numbers = molecular.select_dtypes("number")
            numbers = numbers + 0.2 * numbers.std().to_numpy() * rng.normal(size=numbers.shape)
            row.append(is_rejected(clinical, numbers if numbers.size else molecular, y, options))
        results[name] = row
    print(pd.DataFrame(results, ["false rejections", "20% repeated", "all repeated"]).T.to_string())


if __name__ == "__main__":
    run_sections(held_out=held_out, external=external, replicates=replicates)
