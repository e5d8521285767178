"""Censored follow-up against other survival models: tables of docs/accuracy.md and speed.md.

python -m benchmarks.follow_up [risks] [case_cohort] [forests]
"""

import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

import stepwise as sw

from .common import (
    HORIZONS,
    SHARED_DIRECTORY,
    encode_views,
    format_duration,
    format_table,
    load_cohort,
    measure_min_time,
    run_sections,
)

RANGER_SCRIPT = """
table <- read.csv(commandArgs(TRUE)[1], header = FALSE); train <- table$V1 == 1
X <- table[, -(1:3)]; y <- survival::Surv(table$V2, table$V3)[train]
timing <- system.time(forest <- ranger::ranger(
  x = X[train, ], y = y, num.trees = 200, min.node.size = 15, num.threads = 1, oob.error = FALSE))
cat(timing[["elapsed"]], rowSums(predict(forest, X[!train, ], num.threads = 1)$chf))
"""


class Problem:
    def __init__(self, name):
        *self.views, self.y = load_cohort(name)
        self.X, self.horizon = encode_views(*self.views), HORIZONS[name]
        self.times, self.events = self.y["time"].to_numpy(), self.y["event"].to_numpy()
        self.cases = (self.events == 1) & (self.times <= self.horizon)
        censoring = CensoringDistributionEstimator().fit(
            Surv.from_arrays(self.events > 0, self.times)
        )
        censoring_survival = censoring.predict_proba(np.minimum(self.times, self.horizon) - 1e-9)
        self.weights = ((self.events > 0) | (self.times >= self.horizon)) / censoring_survival

    def make_survival_target(self, rows, step=None):
        times = self.times[rows] if step is None else np.ceil(self.times[rows] / step) * step
        return Surv.from_arrays(self.events[rows] == 1, times)

    def compute_auc(self, rows, risks):
        return roc_auc_score(self.cases[rows], risks, sample_weight=self.weights[rows])

    def predict_stepwise(self, train, held_out):
        train_data = (view.iloc[train] for view in (*self.views, self.y))
        model = sw.fit(*train_data, horizon=self.horizon, fraction=1, random_state=0)
        clinical, molecular = self.views
        return model.predict_proba(clinical.iloc[held_out], molecular, missing="clinical")[:, 1]

    def predict_cox(self, train, held_out):
        """On normal scores, with the L2 penalty tuned on a quarter of the training set."""
        scores = QuantileTransformer(n_quantiles=100, output_distribution="normal", random_state=0)
        X = (
            make_pipeline(scores, SimpleImputer(), StandardScaler())
            .fit(self.X[train])
            .transform(self.X)
        )

        def predict(alpha, fit_rows, test_rows):
            target = self.make_survival_target(fit_rows)
            return CoxPHSurvivalAnalysis(alpha).fit(X[fit_rows], target).predict(X[test_rows])

        inner_train, inner_valid = np.delete(train, np.s_[::4]), train[::4]
        best_alpha = max(
            (1, 10, 100, 1000),
            key=lambda alpha: self.compute_auc(
                inner_valid, predict(alpha, inner_train, inner_valid)
            ),
        )
        return predict(best_alpha, train, held_out)

    def predict_forest(self, train, held_out):
        """Times are rounded up to a twentieth of the horizon, or this would take an hour."""
        forest = RandomSurvivalForest(200, min_samples_leaf=15, low_memory=True, random_state=0)
        target = self.make_survival_target(train, self.horizon / 20)
        return forest.fit(self.X[train], target).predict(self.X[held_out])


def report_risks():
    folds = KFold(5, shuffle=True, random_state=0)
    designs = [(name, name, folds) for name in HORIZONS]
    designs += [
        ("mds, 300 training patients", "mds", ShuffleSplit(20, train_size=300, random_state=0))
    ]
    rows = []
    for title, name, splitter in designs:
        problem, measurements = Problem(name), []
        for train, held_out in splitter.split(problem.X):
            scores = [
                model(train, held_out)
                for model in (problem.predict_stepwise, problem.predict_cox, problem.predict_forest)
            ]
            measurements.append(
                [scores[0].mean(), *(problem.compute_auc(held_out, risks) for risks in scores)]
            )
        risk, *aucs = np.mean(measurements, axis=0)
        observed = np.average(problem.cases, weights=problem.weights)
        rows.append([title, f"{risk:.1%}", f"{observed:.1%}", *(f"{auc:.4f}" for auc in aucs)])
    header = ["cohort", "mean risk", "Aalen-Johansen", "AUC", "ridge Cox", "survival forest"]
    print(format_table(header, rows), end="\n\n")


def report_case_cohort():
    clinical, central, y = load_cohort("wilms")
    subcohort = pd.read_csv(SHARED_DIRECTORY / "data/wilms/labels.csv", index_col=0)["subcohort"]
    designs = {
        "everyone": central,
        "cases and subcohort": central.where(subcohort + y["event"] > 0),
    }
    rows = []
    for name, results in designs.items():
        model = sw.fit(clinical, results, y, horizon=3, fraction=1, random_state=0)
        study = sw.evaluate(clinical, results, y, horizon=3, random_state=0, progress=False)
        measurements = model.predict_proba(clinical, central)[:, 1].mean(), *study.accuracy[::10]
        rows.append([name, *(f"{value:.1%}" for value in measurements)])
    print(format_table(["tested", "mean risk", "accuracy at 0%", "at 100%"], rows), end="\n\n")


def time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def fit_survival_forests(problem, train, held_out):
    """For each library, the time to grow 200 trees with leaves of 15, and the held-out risks."""
    from comprisk import CompetingRiskForest

    X, y = SimpleImputer().fit(problem.X[train]).transform(problem.X), problem.y.iloc[train]
    params = {"n_estimators": 200, "min_samples_leaf": 15, "random_state": 0}
    our_forest = sw.ForestClassifier(horizon=problem.horizon, **params)
    elapsed, _ = measure_min_time(lambda: our_forest.fit(X[train], y))
    yield "stepwise", elapsed, our_forest.predict_proba(X[held_out])[:, 1]
    reference = CompetingRiskForest(n_jobs=1, **params)
    elapsed = measure_min_time(
        lambda: reference.fit(X[train], problem.times[train], problem.events[train])
    )[0]
    yield "comprisk", elapsed, reference.predict_cif(X[held_out], [problem.horizon])[:, 0, 0]
    forest = RandomSurvivalForest(low_memory=True, **params)
    elapsed, _ = time_call(lambda: forest.fit(X[train], problem.make_survival_target(train)))
    yield "scikit-survival", elapsed, forest.predict(X[held_out])
    with tempfile.TemporaryDirectory() as directory:
        rows = np.append(train, held_out)
        table = np.column_stack(
            [np.isin(rows, train), problem.times[rows], problem.events[rows] == 1, X[rows]]
        )
        np.savetxt(path := Path(directory, "table.csv"), table, delimiter=",")
        Path(directory, "grow.R").write_text(RANGER_SCRIPT)
        process = subprocess.run(
            ["Rscript", Path(directory, "grow.R"), path], check=True, capture_output=True, text=True
        )
    elapsed, *scores = map(float, process.stdout.splitlines()[-1].split())
    yield "ranger", elapsed, scores


def compare_forests():
    rows = []
    for name in ("mds", "nhanes"):
        problem = Problem(name)
        train, held_out = next(ShuffleSplit(1, test_size=0.3, random_state=0).split(problem.X))
        with threadpool_limits(1):
            measurements = list(fit_survival_forests(problem, train, held_out))
        for library, elapsed, scores in measurements:
            ratio, auc = elapsed / measurements[0][1], problem.compute_auc(held_out, scores)
            rows.append([name, library, format_duration(elapsed), f"{ratio:,.0f}", f"{auc:.4f}"])
    print(format_table(["cohort", "forest", "time", "relative time", "held-out AUC"], rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(risks=report_risks, case_cohort=report_case_cohort, forests=compare_forests)
