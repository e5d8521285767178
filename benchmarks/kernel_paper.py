"""The kernel paper's 33 models and figures: python -m benchmarks.kernel_paper [annealing]"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import stepwise as sw

from .common import FIGURE_DIRECTORY, format_table, load_cohort

N_SPLITS = 50
TRAINING_COUNTS = {0: 101, 1: 47}
BEST_MODEL = "weighted late rbf + rbf"
PUBLISHED_VALUES = [
    (BEST_MODEL, "auc", 0.7493),
    (BEST_MODEL, "accuracy", 0.7415),
    ("genes rbf", "auc", 0.7421),
    ("genes rbf", "accuracy", 0.7415),
    ("genes rbf", "kappa", 0.4725),
]
CONTRASTS = [
    (BEST_MODEL, "genes rbf"),
    ("genes rbf", "clinical rbf"),
    (BEST_MODEL, "late rbf + rbf"),
    ("weighted intermediate rbf", "intermediate rbf"),
    ("genes rbf", "genes linear"),
    ("genes rbf", "genes polynomial"),
]


def generate_splits(y, n_splits=N_SPLITS):
    generator = np.random.default_rng(0)
    for _ in range(n_splits):
        train = np.concatenate(
            [
                generator.choice(np.flatnonzero(y == label), count, replace=False)
                for label, count in TRAINING_COUNTS.items()
            ]
        )
        yield train, np.setdiff1d(np.arange(len(y)), train)


def format_distribution(values):
    return "{:.3f} ({:.3f} to {:.3f})".format(np.mean(values), *np.quantile(values, [0.05, 0.95]))


def print_report(comparison):
    splits = {metric: comparison.by_split(metric) for metric in ("accuracy", "auc", "kappa")}
    rows = [
        (f"{name}, {metric}", published, splits[metric][name])
        for name, metric, published in PUBLISHED_VALUES
    ]
    clinical = [values for name, values in splits["auc"].items() if name.startswith("clinical")]
    rows.append(("best clinical, auc", 0.6605, np.max(clinical, axis=0)))
    for metric, published in (("auc", 0.7493), ("accuracy", 0.7415), ("kappa", 0.4725)):
        rows.append(
            (f"best of 33, {metric}", published, np.max([*splits[metric].values()], axis=0))
        )
    header = ["figure", "paper", "here: mean (5th to 95th percentile)", "splits that reach it"]
    values = [
        (name, published, format_distribution(scores), np.sum(scores.round(4) >= published))
        for name, published, scores in rows
    ]
    print(comparison, format_table(header, values), sep="\n\n")
    for first, second in CONTRASTS:
        difference = "{:+.3f} ({:+.3f} to {:+.3f})".format(*comparison.difference(first, second))
        print(f"AUC of {first} - {second}: {difference}")


def plot_reductions(views, y):
    train, test = next(generate_splits(y))
    figure = plt.figure(figsize=(12, 5.6), layout="constrained")
    panels = iter(range(1, 9))
    for name, view in views.items():
        for n_components, projection in ((2, None), (3, "3d")):
            reduction = sw.KernelDimensionReduction(n_components)
            reduction.fit(view.iloc[train], y.iloc[train])
            for title, rows in (("training", train), ("held out", test)):
                ax = figure.add_subplot(2, 4, next(panels), projection=projection)
                reduction.plot(view.iloc[rows], y.iloc[rows], ax=ax).set_title(f"{name}, {title}")
    for ax in figure.axes[1:]:
        ax.get_legend().remove()
    figure.savefig(FIGURE_DIRECTORY / "kernel_reduction.png", dpi=70)


def main(search="gradient"):
    clinical, genes, y = load_cohort("nki295")
    X, views = sw.join_views(clinical=clinical, genes=genes)
    models = sw.integration_models(views, search=search)
    comparison = sw.compare(models, X, y, cv=list(generate_splits(y)), random_state=0)
    print_report(comparison)
    gene_weights = [
        models[BEST_MODEL]
        .set_params(random_state=0)
        .fit(X.iloc[train], y.iloc[train])
        .weights_["genes"]
        for train, _ in generate_splits(y)
    ]
    print("weight on the genes:", format_distribution(gene_weights))
    balanced = sw.LSSVMClassifier("rbf", class_weight="balanced", search=search)
    kappas = sw.compare({"": balanced}, genes, y, cv=list(generate_splits(y)), random_state=0)
    print(
        "kappa of genes rbf with balanced classes:",
        format_distribution(kappas.by_split("kappa")[""]),
    )
    if search == "gradient":
        FIGURE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        comparison.plot()[0].figure.savefig(FIGURE_DIRECTORY / "kernel_models.png", dpi=80)
        plot_reductions({"genes": genes, "clinical": clinical}, y)


if __name__ == "__main__":
    main(*sys.argv[1:])
