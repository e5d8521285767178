"""Tables of docs/accuracy.md, and the figure in docs/papers.md.

python -m benchmarks.accuracy [small] [large] [noise] [forest] [figures]
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import stepwise as sw

from .common import FIGURE_DIRECTORY, SMALL_COHORTS, format_table, load_cohort, run_sections

FRACTION_GRID = np.arange(101) / 100
REPORTED_PERCENTAGES = [0, 10, 20, 30, 50, 100]
RULES = ["gain", "uncertainty", "rank"]
STUDY_OPTIONS = {"random_state": 0, "n_jobs": -1, "progress": False}


def print_curve_table(title, curves):
    rows = [
        [name, *(f"{100 * curve[index]:.1f}" for index in REPORTED_PERCENTAGES)]
        for name, curve in curves.items()
    ]
    print(format_table([title, *(f"{index}%" for index in REPORTED_PERCENTAGES)], rows), end="\n\n")


def evaluate_cohorts(names):
    studies = {
        name: sw.evaluate(*load_cohort(name), rule=RULES, fractions=FRACTION_GRID, **STUDY_OPTIONS)
        for name in names
    }
    rows = [
        [
            name,
            *(f"{100 * study.accuracy[index]:.1f}" for index in (0, 10, 30, 50, 100)),
            *(f"{100 * study[rule].accuracy[30]:.1f}" for rule in RULES[1:]),
            f"{study.deployed['referred'].value:.1%}",
            f"{study.tests_needed:.0%}",
        ]
        for name, study in studies.items()
    ]
    header = [
        "cohort",
        "0%",
        "10%",
        "30%",
        "50%",
        "100%",
        "uncertainty, 30%",
        "rank, 30%",
        "referred",
        "tests needed",
    ]
    print(format_table(header, rows), end="\n\n")
    return studies


def report_small_cohorts():
    studies = evaluate_cohorts(SMALL_COHORTS)
    means = {
        rule: np.mean([study[rule].accuracy for study in studies.values()], axis=0)
        for rule in RULES
    }
    for rule in ("gain", "rank"):  # whose second stages differ
        means[f"random referral, second stage of {rule}"] = np.linspace(
            *means[rule][[0, -1]], len(FRACTION_GRID)
        )
    print_curve_table("mean of the seven", means)
    print(f"Gain at 30%: {100 * means['gain'][30]:.2f}.\n")


def report_large_cohorts():
    evaluate_cohorts(["support2", "thyroid"])


def report_noise_referrals():
    def compute_referral_rate(n_samples, strength, seed):
        options = {"molecular_strength": strength, "correlation": 0, "random_state": seed}
        cohort = sw.datasets.make_cohort(n_samples + 2000, **options)
        model = sw.fit(*(part[:n_samples] for part in cohort), fraction="auto", random_state=0)
        return model.triage(cohort.clinical[n_samples:]).refer.mean()

    rows = [
        [
            n,
            *(
                f"{np.mean([compute_referral_rate(n, strength, seed) for seed in range(20)]):.1%}"
                for strength in (0, 1.5)
            ),
        ]
        for n in (100, 300, 1000, 2000)
    ]
    print(format_table(["patients", "genes are noise", "genes carry signal"], rows), end="\n\n")


def compare_forests():
    def score_model(model, X, y):
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        proba = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
        return np.mean(np.unique(y)[proba.argmax(axis=1)] == y), log_loss(
            y, 0.999 * proba + 0.001 / proba.shape[1]
        )

    rows = []
    for name in [*SMALL_COHORTS, "support2", "thyroid"]:
        *views, y = load_cohort(name)
        values = []
        for X in views:
            our_scores = score_model(sw.ForestClassifier(300, random_state=0), X, y)
            reference_scores = score_model(
                RandomForestClassifier(300, random_state=0, n_jobs=-1), pd.get_dummies(X), y
            )
            values += [
                f"{100 * our_scores[0]:.1f}, {100 * reference_scores[0]:.1f}",
                f"{our_scores[1]:.3f}, {reference_scores[1]:.3f}",
            ]
        rows.append([name, *values])
    header = [
        f"{view} {name}" for view in ("clinical", "molecular") for name in ("accuracy", "log loss")
    ]
    print(format_table(["ours, scikit-learn", *header], rows), end="\n\n")


def plot_figures():
    *views, y = load_cohort("breast")
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    sw.plot_neighborhoods(sw.fit(*views, y, random_state=0), axes[0])
    leaves = [sw.ForestClassifier(random_state=0).fit(X, y).apply(X) for X in views]
    matrices = [sw.proximity(view[:1], view[1:]) for view in leaves]
    sw.plot_proximities(dict(zip(("clinical", "molecular"), matrices, strict=True)), ax=axes[1])
    figure.savefig(FIGURE_DIRECTORY / "breast_spaces.png", dpi=80)


if __name__ == "__main__":
    run_sections(
        small=report_small_cohorts,
        large=report_large_cohorts,
        noise=report_noise_referrals,
        forest=compare_forests,
        figures=plot_figures,
    )
