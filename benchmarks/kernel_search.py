"""Gradient search against annealing: python -m benchmarks.kernel_search"""

import warnings

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import stepwise as sw
from stepwise._data import NumericEncoder, read_training_table

from .common import SMALL_COHORTS, load_cohort
from .kernel_peers import fit_himalaya, fit_scikit_learn, make_problem

N_SPLITS = 5


def generate_real_problems():
    """Both views of each cohort, with at most 150 training samples."""
    for name in SMALL_COHORTS:
        *views, y = load_cohort(name)
        for view in views:
            for seed in range(N_SPLITS):
                size = min(150, 2 * len(y) // 3)
                X, X_test, labels, y_test = train_test_split(
                    view, 2.0 * y - 1, train_size=size, stratify=y, random_state=seed
                )
                table = read_training_table(X, "X")
                encoder, matrix = NumericEncoder.fit_transform(table)
                X_test = encoder.transform(table.schema.read_table(X_test, "X"))
                yield matrix, labels.to_numpy(), X_test, y_test


def print_report(title, problems):
    aucs, excess_losses = [], []
    for X, y, X_test, y_test in problems:
        default, annealed = (
            sw.LSSVMClassifier("rbf", search=search, random_state=0).fit(X, y)
            for search in ("gradient", "annealing")
        )
        excess_losses.append(default.held_out_loss_ / annealed.held_out_loss_ - 1)
        scorers = [default.decision_function, annealed.decision_function]
        scorers += [fit_himalaya(X, y), fit_scikit_learn(X, y)]
        aucs.append([roc_auc_score(y_test, score(X_test)) for score in scorers])
    print(f"{title}: {len(aucs)} fits")
    print(f"  excess loss: mean {np.mean(excess_losses):+.2%}, worst {max(excess_losses):+.2%},")
    print(f"  within 0.1% or lower in {np.sum(np.array(excess_losses) < 1e-3)}")
    print("  AUC of default, annealed, himalaya, scikit-learn:", np.mean(aucs, axis=0).round(4))


if __name__ == "__main__":
    warnings.simplefilter("ignore", sw.UnseenCategoryWarning)  # from rare categories
    print_report("simulated", (make_problem(150, seed) for seed in range(30)))
    print_report("real", generate_real_problems())
