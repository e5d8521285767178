"""The classifiers of the stepwise paper.

asv runs the classes. ``python -m benchmarks.bench_classifiers cns`` times each and a reference;
``python -m benchmarks.bench_classifiers growth`` at ten times the patients, columns and classes.
"""

import argparse
import multiprocessing
import time
import warnings

import numpy as np
from scipy.stats import rankdata
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import stepwise as sw
from stepwise._estimators import logistic, svm
from stepwise._estimators.registry import PRESETS

from .common import format_table, load_cohort, measure_min_time

SHAPES = {"cns": (60, 7128), "nki295_full": (295, 4919)}
SIZES = {
    "1,000 x 200, 2 classes": (1_000, 200, 2),
    "10,000 patients": (10_000, 200, 2),
    "2,000 columns": (1_000, 2_000, 2),
    "20 classes": (1_000, 200, 20),
}


def make_workload(name, n_samples, n_genes, n_classes=2):
    """A preset, and the simulated table and labels to fit it on."""
    clinical, X, y = sw.datasets.make_cohort(
        n_samples, n_genes=n_genes, n_classes=n_classes, as_frame=False, random_state=0
    )
    model = PRESETS[name]().set_params(random_state=0)
    if "views" in model.get_params():
        X, model.views = sw.join_views(clinical=clinical, molecular=X)
    return model, X, y


class Presets:
    """Every short name, and so every public class, on simulated cohorts of the real shapes."""

    params = (list(PRESETS), list(SHAPES.values()))
    param_names = ("name", "shape")

    def setup(self, name, shape):
        self.model, self.X, self.y = make_workload(name, *shape)
        self.model.fit(self.X, self.y)

    def time_fit(self, name, shape):
        self.model.fit(self.X, self.y)

    def time_predict(self, name, shape):
        self.model.predict(self.X)

    def peakmem_fit(self, name, shape):
        self.model.fit(self.X, self.y)


class PairSearch:
    params = ([7128, 20_000, 40_000], [1, 2])
    param_names = ("n_genes", "n_threads")

    def setup(self, n_genes, n_threads):
        _, self.X, self.y = sw.datasets.make_cohort(
            60, n_genes=n_genes, as_frame=False, random_state=0
        )

    def time_fit(self, n_genes, n_threads):
        sw.TopScoringPairClassifier(n_threads=n_threads).fit(self.X, self.y)

    def peakmem_fit(self, n_genes, n_threads):
        self.time_fit(n_genes, n_threads)


def search_pairs_blocked(X, y, block=64):
    """The top score, with ties as halves: the usual broadcast, a block of genes at a time."""
    best_score = 0
    classes = [X[y == k] for k in (0, 1)]
    for start in range(0, X.shape[1], block):
        differences = []
        for rows in classes:
            left, right = rows[:, start : start + block, None], rows[:, None, start:]
            differences.append(
                ((left < right).sum(axis=0) - (left > right).sum(axis=0)) / len(rows)
            )
        best_score = max(best_score, np.abs(differences[0] - differences[1]).max() / 2)
    return best_score


def search_pairs_optimized(X, y, block=64):
    """The same, optimised: 16-bit ranks, and counts that stay in cache."""
    ranks = rankdata(X, "dense", axis=1).astype(np.int16)
    first, second = (ranks[y == k] for k in (0, 1))
    best_score = 0
    for start in range(0, X.shape[1], block):
        differences = []
        for rows in (first, second):
            shape = (len(rows[0, start : start + block]), X.shape[1] - start)
            counts = np.zeros(shape, np.int8 if len(rows) < 128 else np.int16)
            mask = np.empty(shape, bool)
            for row in rows:
                left, right = row[start : start + block, None], row[start:]
                counts += np.less(left, right, out=mask).view(np.int8)
                counts -= np.greater(left, right, out=mask).view(np.int8)
            differences.append(counts.astype(np.int32))
        best_score = max(
            best_score, np.abs(differences[0] * len(second) - differences[1] * len(first)).max()
        )
    return best_score / (2 * len(first) * len(second))


def fit_logistic(X, y):
    LogisticRegression(C=1e4, tol=1e-6, max_iter=10_000).fit(scale(X), y)


def tune_ridge(X, y):
    c_grid = 1 / (logistic._L2_GRID * X.size)
    LogisticRegressionCV(Cs=c_grid, cv=5, scoring="neg_log_loss", tol=1e-3).fit(scale(X), y)


def tune_lasso(X, y):
    X = scale(X)
    c_grid = 1 / (logistic._L1_GRID * np.abs(y @ X).max())
    LogisticRegressionCV(
        Cs=c_grid, cv=5, scoring="neg_log_loss", tol=1e-3, l1_ratios=[1], solver="liblinear"
    ).fit(X, y)


def tune_svm(X, y):
    grid = {"gamma": np.divide(svm._GAMMA_GRID, X.shape[1]), "C": svm._C_GRID}
    GridSearchCV(SVC(), grid, cv=5).fit(scale(X), y)


def tune_centroids(X, y):
    grid = {"shrink_threshold": np.linspace(0.01, 4, 30)}
    GridSearchCV(NearestCentroid(priors="empirical"), grid, cv=5).fit(X, y)


def tune_forest(X, y):
    root = X.shape[1] ** 0.5
    for max_features in (int(root / 2), int(root), int(2 * root)):
        for leaf_size in (1, 5, 15):
            options = {
                "max_features": max_features,
                "min_samples_leaf": leaf_size,
                "oob_score": True,
            }
            RandomForestClassifier(200, **options).fit(X, y)
    RandomForestClassifier(500, min_samples_leaf=5).fit(X, y)


def fit_prevalidated_pls_forests(X, y):
    scores = PLSRegression(3, scale=False).fit(X, y).transform(X)
    for train, test in StratifiedKFold(10).split(X, y):
        scores[test] = PLSRegression(3, scale=False).fit(X[train], y[train]).transform(X[test])
    for count in (1, 2, 3):
        RandomForestClassifier(500, min_samples_leaf=5, oob_score=True).fit(scores[:, :count], y)


REFERENCES = [
    ("tsp", "blocked NumPy", search_pairs_blocked),
    ("tsp", "blocked NumPy, tuned", search_pairs_optimized),
    ("logistic", "`LogisticRegression`", fit_logistic),
    ("logistic_l2", "`LogisticRegressionCV`", tune_ridge),
    ("logistic_l1", "`LogisticRegressionCV`, liblinear", tune_lasso),
    ("svm", "`GridSearchCV(SVC)`", tune_svm),
    ("pam", "`GridSearchCV(NearestCentroid)`", tune_centroids),
    ("forest_tuned", "`RandomForestClassifier`", tune_forest),
    ("plsrf_x_pv", "`PLSRegression`, `RandomForestClassifier`", fit_prevalidated_pls_forests),
]


def compare_fit_times(cohort, names):
    _, genes, labels = load_cohort(cohort)
    X, y = np.ascontiguousarray(genes), labels.to_numpy()
    for name, title, reference in REFERENCES:
        if name in names:
            model = PRESETS[name]().set_params(random_state=0)
            our_time, _ = measure_min_time(lambda model=model: model.fit(X, y))
            reference_time, score = measure_min_time(lambda reference=reference: reference(X, y))
            if name == "tsp":
                np.testing.assert_allclose(model.pair_scores_, score)
            times = [f"{1000 * seconds:,.0f} ms" for seconds in (our_time, reference_time)]
            yield [f"`{name}`", title, *times, f"{reference_time / our_time:.1f}x"]


def measure_fit(name, size):
    """The processor time of one fit, and the peak memory of its process, including data."""
    import resource  # Windows lacks it, and asv imports every module here

    model, X, y = make_workload(name, *size)
    start = time.process_time()
    model.fit(X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts KiB
    return f"{time.process_time() - start:.2f} s, {peak:,.0f} MiB"


def measure_scaling(names):
    # A new process for each fit, so that its peak memory is its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            values = (pool.apply(measure_fit, (name, size)) for size in SIZES.values())
            yield [f'`"{name}"`', *values]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the presets, on one thread.")
    parser.add_argument("table", choices=[*SHAPES, "growth"])
    parser.add_argument("names", nargs="*", default=list(PRESETS))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        if arguments.table == "growth":
            print(format_table(["name", *SIZES], measure_scaling(arguments.names)))
        else:
            rows = compare_fit_times(arguments.table, arguments.names)
            print(
                format_table(
                    ["name", "reference", "stepwise time", "reference time", "speed-up"], rows
                )
            )
