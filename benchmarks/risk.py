"""Risk groups and cumulative incidence: the tables of docs/risk.md.

python -m benchmarks.risk [groups] [curves] [speed]
"""

import time
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

import stepwise as sw
from stepwise._policy import fitting
from stepwise._stats.calibration import apply_stacker, fit_proba_stacker
from stepwise._stats.censoring import add_censoring_weights
from stepwise._stats.time_points import replace_horizon

from .common import SHARED_DIRECTORY, encode_views, format_duration, format_table, run_sections

HORIZONS = {"mds": 3, "pbc": 5, "rotterdam_rfs": 5, "tcga_lgg": 3}
TIMES = {"mds": [1, 2, 3, 5], "pbc": [2, 5, 8], "rotterdam_rfs": [2, 5, 10], "tcga_lgg": [1, 3, 5]}
THRESHOLDS = {"mds": [0.25, 0.6], "pbc": [0.1, 0.5], "tcga_lgg": [0.1, 0.4]}
FOREST_TIME_STEP = 0.25  # years; the forest's cost is proportional to the number of distinct times


def load_follow_up(name):
    files = "clinical.csv", "molecular.csv.gz", "labels.csv"
    return [pd.read_csv(SHARED_DIRECTORY / "data" / name / file, index_col=0) for file in files]


def score_proximity(clinical, probabilities, thresholds, transform):
    risks = transform(np.clip(np.asarray(probabilities)[:, 1:], 1e-9, 1 - 1e-9))
    return -np.abs(risks - transform(np.array(thresholds))).min(axis=1)


def report_groups():
    fractions, risks = {}, []
    for name, thresholds in THRESHOLDS.items():
        nearest = partial(score_proximity, thresholds=thresholds)
        rules = {
            "expected gain": "gain",
            "nearest in risk": partial(nearest, transform=np.asarray),
            "nearest in log odds": partial(nearest, transform=logit),
        }
        study = sw.evaluate(
            *load_follow_up(name), horizon=HORIZONS[name], threshold=thresholds, fraction=0.5,
            rule=rules, cv=5, repeats=5, random_state=0,
        )  # fmt: skip
        benefit = partial(sw.Curve.difference, against="no test")
        fractions[name] = [
            benefit(curve, fraction=0.5).value / benefit(curve, fraction=1).value
            for curve in study.curves.values()
        ]
        estimates = (study.deployed[f"observed_risk[{group}]"] for group in range(3))
        risks.append(
            [name, thresholds, *("{:.2f} ({:.2f} to {:.2f})".format(*e) for e in estimates)]
        )
    fractions["mean"] = np.mean(list(fractions.values()), axis=0)
    rows = [[name, *(f"{value:.2f}" for value in row)] for name, row in fractions.items()]
    print(format_table(["cohort", *rules], rows), end="\n\n")
    print(format_table(["cohort", "thresholds", "low", "intermediate", "high"], risks), end="\n\n")


def compute_brier(y, rows, times, incidence):
    """The mean over `times`, with censoring weights from all of `y`."""
    censoring = CensoringDistributionEstimator().fit(Surv.from_arrays(y["event"] > 0, y["time"]))
    follow_up, events, scores = y["time"].to_numpy()[rows], y["event"].to_numpy()[rows], []
    for t, risks in zip(times, incidence.T, strict=True):
        weights = (events > 0) | (follow_up >= t)
        weights = weights / censoring.predict_proba(np.minimum(follow_up, t) - 1e-9)
        errors = risks - ((events == 1) & (follow_up <= t))
        scores.append(np.average(errors**2, weights=weights))
    return np.mean(scores)


def predict_survival_model(model, X, times):
    indices = model.unique_times_.searchsorted(times, "right") - 1
    return 1 - model.predict_survival_function(X, return_array=True)[:, indices]


def fit_forest(X, y):
    times = np.ceil(y["time"] / FOREST_TIME_STEP) * FOREST_TIME_STEP
    forest = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0)
    return forest.fit(X, Surv.from_arrays(y["event"] == 1, times))


def predict_cox(X, y, train, held_out, times):
    """On normal scores, with the L2 penalty tuned on a quarter of the training set."""
    scores = QuantileTransformer(n_quantiles=100, output_distribution="normal", random_state=0)
    X = make_pipeline(scores, SimpleImputer(), StandardScaler()).fit(X[train]).transform(X)
    X = X @ np.linalg.svd(X[train], full_matrices=False)[2].T  # the same model, in fewer columns
    target = Surv.from_arrays(y["event"] == 1, y["time"])

    def predict(alpha, fit_rows, test_rows):
        model = CoxPHSurvivalAnalysis(alpha).fit(X[fit_rows], target[fit_rows])
        return predict_survival_model(model, X[test_rows], times)

    inner, valid = np.delete(train, np.s_[::4]), train[::4]
    alphas = (1e3, 3e3, 1e4) if X.shape[1] == len(train) else (1, 10, 100, 1000)
    best = min(alphas, key=lambda a: compute_brier(y, valid, times, predict(a, inner, valid)))
    return predict(best, train, held_out)


def predict_unconstrained(outcome, held_out_risks, proba, times):
    """Calibrate the fully tested risk separately at each time, so that curves may decrease."""
    held_out = np.column_stack([1 - held_out_risks[-1], held_out_risks[-1]])
    outcomes = (add_censoring_weights(replace_horizon(outcome, t)) for t in times)
    stackers = (fit_proba_stacker(each, held_out) for each in outcomes)
    return np.column_stack([apply_stacker(stacker, proba)[:, 1] for stacker in stackers])


def report_curves():
    rows = []
    for name, times in TIMES.items():
        clinical, molecular, y = cohort = load_follow_up(name)
        X, incidence = encode_views(clinical, molecular), np.empty((4, len(y), len(times)))
        for train, held_out in KFold(5, shuffle=True, random_state=0).split(y):
            views = (view.iloc[train] for view in cohort)
            with patch.object(fitting, "fit_incidence", wraps=fitting.fit_incidence) as spy:
                model = sw.fit(*views, horizon=HORIZONS[name], fraction=1, random_state=0)
            proba = model.predict_proba(clinical.iloc[held_out], molecular, missing="clinical")
            incidence[:, held_out] = (
                model.predict_cumulative_incidence(
                    clinical.iloc[held_out], molecular, times=times, missing="clinical"
                ),
                predict_unconstrained(*spy.call_args.args, proba, times),
                predict_cox(X, y, train, held_out, times),
                predict_survival_model(fit_forest(X[train], y.iloc[train]), X[held_out], times),
            )
        scores = (f"{compute_brier(y, slice(None), times, each):.4f}" for each in incidence)
        rows.append([f"{name} ({', '.join(map(str, times))})", *scores])
    header = ["cohort (years)", "stepwise", "unconstrained", "ridge Cox", "survival forest"]
    print(format_table(header, rows), end="\n\n")


def measure_cpu_time(function, n_calls=5):
    durations = []
    for _ in range(n_calls):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def measure_peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


def measure_speed(name):
    clinical, molecular, y = load_follow_up(name)
    fit = partial(sw.fit, clinical, molecular, horizon=HORIZONS[name], random_state=0)
    with patch.object(fitting, "_fit_incidence", wraps=fitting._fit_incidence) as spy:
        model = fit(y, fraction=1)
    with patch.object(fitting, "_fit_incidence", return_value=None):
        fit_time = measure_cpu_time(lambda: fit(y))
    data, *arguments = spy.call_args.args  # a copy of `data` has none of its cached properties
    curve_time = measure_cpu_time(lambda: fitting._fit_incidence(replace(data), *arguments))

    rows, times = np.arange(10_000) % len(y), np.linspace(0.25, max(TIMES[name]), 50)
    new = [view.iloc[rows].reset_index(drop=True) for view in (clinical, molecular)]
    X = encode_views(clinical, molecular)
    forest, new_X = fit_forest(X, y), X[rows]
    own_time = measure_cpu_time(
        lambda: model.predict_cumulative_incidence(*new, times=times, missing="clinical")
    )
    forest_time = measure_cpu_time(lambda: predict_survival_model(forest, new_X, times), 2)
    all_times = RandomSurvivalForest(20, min_samples_leaf=15, random_state=0)
    all_times.fit(X, Surv.from_arrays(y["event"] == 1, y["time"]))
    all_times_time = 10 * measure_cpu_time(
        lambda: predict_survival_model(all_times, new_X, times), 1
    )
    rounded = y.assign(time=np.ceil(y["time"] / FOREST_TIME_STEP) * FOREST_TIME_STEP)
    return [
        name,
        f"{curve_time / fit_time:.0%}",
        format_duration(own_time),
        *(f"{duration / own_time:.0f}x" for duration in (all_times_time, forest_time)),
        " / ".join(measure_peak_memory(partial(fit, each)) for each in (y, rounded)),
    ]


def report_speed():
    header = ["cohort", "added to fit", "prediction", "forest", "forest, rounded times"]
    print(format_table([*header, "fit's memory, exact / rounded times"], map(measure_speed, TIMES)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        run_sections(groups=report_groups, curves=report_curves, speed=report_speed)
