"""Treatment benefit: `python -m benchmarks.treatment [simulations] [null] [trials] [speed]`.

The peer is EconML's causal forest, fitted once on each view. It is skipped if it is not installed.
"""

import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import stepwise as sw

from .common import SHARED_DIRECTORY, encode_views, run_sections

# By scenario: min_benefit, and what treatment adds to the logit, from clinical data and results.
SCENARIOS = {
    "predictive": (0.05, lambda c, z: 0.2 - 1.4 * z[:, 0]),
    "signature": (0.05, lambda c, z: -0.4 - 0.8 * z[:, 5:13].sum(axis=1) / 8**0.5),
    "prognostic": (0.1, lambda c, z: -0.6),
    "null": (0.1, lambda c, z: -0.6),
    "cut-point": (0.05, lambda c, z: 0.1 - 1.6 * (z[:, 6] > 0.7)),
    "two markers": (0.05, lambda c, z: 0.2 - 1.0 * z[:, 0] - 0.5 * z[:, 7]),
    "clinical modifier": (0.05, lambda c, z: -0.3 - 0.7 * c[:, 2]),
    "marker in a subgroup": (0.05, lambda c, z: 0.2 - 2.0 * z[:, 0] * (c[:, 3] > 0)),
}
TRIAL_HORIZONS = {"oak": 1, "poplar": 1, "actg175": 2, "ispy2": None}
MEAN_CENSORING_TIME = 1.55  # about 40% are censored before the horizon of 1
HAS_PEER = find_spec("econml") is not None


def simulate_trial(scenario, n_patients, rng, *, censored=False):
    """The inputs of `fit`, its options, and each patient's true benefit."""
    clinical, genes = rng.normal(size=(n_patients, 6)), rng.normal(size=(n_patients, 19))
    results = np.column_stack([rng.random(n_patients) < 0.4, genes])
    logits = -1 + clinical[:, :2] @ [0.8, 0.5] + (scenario != "null") * 0.45 * genes[:, :4].sum(1)
    min_benefit, compute_effects = SCENARIOS[scenario]
    effects, arms = compute_effects(clinical, results), rng.integers(2, size=n_patients)
    times = rng.exponential(1 / np.logaddexp(0, logits + arms * effects))
    y, options = 1 * (times <= 1), {"treatment": arms, "min_benefit": min_benefit}
    if censored:
        censoring = rng.exponential(MEAN_CENSORING_TIME, n_patients)
        y = pd.DataFrame({"time": np.minimum(times, censoring), "event": 1 * (times <= censoring)})
        options["horizon"] = 1
    return (clinical, results, y), options, expit(logits) - expit(logits + effects)


def predict_forest_benefits(views, y, arms, new_views):
    """The peer's benefit from the clinical view, and from both."""
    from econml.dml import CausalForestDML
    from sklearn.dummy import DummyClassifier

    def predict_benefits(n_views):
        forest = CausalForestDML(
            model_y=RidgeCV(np.geomspace(1, 1e4, 9)), model_t=DummyClassifier(), n_estimators=200,
            min_samples_leaf=15, discrete_treatment=True, n_jobs=1, random_state=0,
        )  # fmt: skip
        forest.fit(y, arms, X=np.hstack(views[:n_views]))
        return -forest.effect(np.hstack(new_views[:n_views]))

    return predict_benefits(1), predict_benefits(2)


def compute_values(actions, benefits, min_benefit):
    return [100 * np.mean(is_treated * (benefits - min_benefit)) for is_treated in actions]


def run_simulations(n_cohorts=12):
    print("Net benefit per 100 new patients at 0 / 30 / 100% tested")
    for scenario, (min_benefit, _) in SCENARIOS.items():
        values = {"labels": [], "40% censored": [], "causal forest": []}
        for seed, censored in np.ndindex(n_cohorts, 2):
            rng = np.random.default_rng(1000 + seed)
            (*new, _), _, benefits = simulate_trial(scenario, 10_000, rng)
            cohort, options, _ = simulate_trial(scenario, 2000, rng, censored=censored)
            model = sw.fit(*cohort, **options, random_state=0)
            actions = model.triage(new[0]).label, model.predict(*new), model.triage(*new).label
            values[list(values)[censored]].append(compute_values(actions, benefits, min_benefit))
            if HAS_PEER and not censored:
                pretest, posttest = predict_forest_benefits(
                    cohort[:2], cohort[2], options["treatment"], new
                )
                distances = np.abs(pretest - min_benefit)
                mixed = np.where(distances < np.quantile(distances, 0.3), posttest, pretest)
                actions = np.array([pretest, mixed, posttest]) >= min_benefit
                values["causal forest"].append(compute_values(actions, benefits, min_benefit))
        means = {
            name: np.mean(rows, axis=0).round(2).tolist() for name, rows in values.items() if rows
        }
        (oracle,) = compute_values([benefits >= min_benefit], benefits, min_benefit)
        print(scenario, means, f"true model {oracle:.2f}", flush=True)


def run_null_trials(n_trials=400, n_patients=600):
    """The odds ratio is constant. Half of the trials have a prognostic test, and half noise."""
    for censored in (False, True):
        rows = []
        for seed in range(n_trials):
            scenario, rng = ("prognostic", "null")[seed % 2], np.random.default_rng(seed)
            cohort, options, _ = simulate_trial(scenario, n_patients, rng, censored=censored)
            (*new, _), _, benefits = simulate_trial(scenario, 4000, rng)
            options |= {"propensity": 0.5, "random_state": 0}
            study = sw.evaluate(*cohort, **options, cv=5, repeats=1)
            actions = sw.fit(*cohort, **options).predict(*new)
            expected = np.mean(actions * (benefits - options["min_benefit"]))
            _, low, high = study.deployed["net_benefit"]
            rows.append([study["gain"].is_predictive, low <= expected <= high])
        claimed, covered = np.mean(rows, axis=0)
        print(f"{censored=}: predictive in {claimed:.1%}; coverage {covered:.1%}", flush=True)


def load_trial(name):
    clinical, molecular, labels = (
        pd.read_csv(SHARED_DIRECTORY / "data" / name / file, index_col=0)
        for file in ("clinical.csv", "molecular.csv.gz", "labels.csv")
    )
    arms = labels.pop("treatment")
    return (clinical, molecular, labels.get("label", labels)), arms


def format_values(study):
    values = " / ".join(f"{100 * study.at(f)['net_benefit'].value:.1f}" for f in (0, 0.3, 1))
    fixed = 100 * study["treat everyone"].deployed["net_benefit"].value
    value, low, high = 100 * np.array(study.difference("treat everyone", fraction=0.3))
    return (
        f"{values}; everyone {fixed:.1f}; difference at 30% {value:.1f} ({low:.1f} to {high:.1f})"
    )


def run_trials():
    print("Held-out net benefit per 100 at 0 / 30 / 100% tested")
    for min_benefit in (0.05, 0.1):
        options = {"min_benefit": min_benefit, "random_state": 0}
        for name, horizon in TRIAL_HORIZONS.items():
            cohort, arms = load_trial(name)
            propensity = "estimate" if name == "ispy2" else None
            study = sw.evaluate(
                *cohort, treatment=arms, propensity=propensity, horizon=horizon, **options
            )
            print(
                min_benefit, name, format_values(study), "predictive:", study["gain"].is_predictive
            )
        (poplar, poplar_arms), (oak, oak_arms) = load_trial("poplar"), load_trial("oak")
        model = sw.fit(*poplar, treatment=poplar_arms, horizon=1, **options)
        print(min_benefit, "poplar on oak", format_values(model.validate(*oak, treatment=oak_arms)))


def run_speed():
    simulated, options, _ = simulate_trial("predictive", 2000, np.random.default_rng(0))
    trials = {"simulated": (simulated, options["treatment"])}
    trials |= {name: load_trial(name) for name in ("oak", "actg175")}
    for name, ((*views, y), arms) in trials.items():
        horizon, arms = TRIAL_HORIZONS.get(name), np.asarray(arms)
        labels = (
            y if horizon is None else 1 * ((y["event"] == 1) & (y["time"] <= horizon)).to_numpy()
        )
        splits = list(StratifiedKFold(10, shuffle=True, random_state=0).split(labels, labels))
        encoded = [np.nan_to_num(encode_views(pd.DataFrame(view))) for view in views]
        with threadpool_limits(1):
            start = time.perf_counter()
            str(
                sw.evaluate(
                    *views,
                    y,
                    treatment=arms,
                    min_benefit=0.05,
                    horizon=horizon,
                    cv=splits,
                    n_threads=1,
                )
            )
            own = time.perf_counter() - start
            for train, test in splits:
                training, held_out = ([view[rows] for view in encoded] for rows in (train, test))
                predict_forest_benefits(training, labels[train], arms[train], held_out)
            peer = time.perf_counter() - start - own
        print(f"{name}: {own:.2f} s against {peer:.1f} s, {peer / own:.1f}x", flush=True)


if __name__ == "__main__":
    run_sections(
        simulations=run_simulations, null=run_null_trials, trials=run_trials, speed=run_speed
    )
