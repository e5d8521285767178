"""A tuned RBF fit against other libraries: python -m benchmarks.kernel_peers 1000 [name ...]"""

import sys

import numpy as np
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import stepwise as sw
from stepwise._kernels.search import minimize_annealing_simplex

from .common import measure_min_time

N_COLUMNS = 70
# The references' grid is coarser and narrower than our search, which saves them time.
BANDWIDTHS = np.geomspace(0.1, 10, 5)  # times the number of columns
L2_PENALTIES = np.geomspace(1e-3, 10, 9)


def make_problem(n_samples, seed=0):
    """Standardised training rows, their labels of -1 and +1, and 2,000 of each for testing."""
    X, y = make_classification(
        n_samples + 2000, N_COLUMNS, n_informative=10, n_redundant=20, flip_y=0.1, random_state=seed
    )
    X, y = StandardScaler().fit(X[:n_samples]).transform(X), 2.0 * y - 1
    return X[:n_samples], y[:n_samples], X[n_samples:], y[n_samples:]


def fit_stepwise(X, y):
    return sw.LSSVMClassifier("rbf").fit(X, y).decision_function


def fit_stepwise_annealing(X, y):
    return sw.LSSVMClassifier("rbf", search="annealing", random_state=0).fit(X, y).decision_function


def fit_inverse_annealing(X, y):
    """The same annealing and simplex, with distances kept and an inverse for each candidate."""
    distances, signs = euclidean_distances(X, squared=True), np.append(y, 0)

    def solve_system(log_params):
        l2_penalty, sigma2 = np.exp(log_params)
        kernel = np.exp(np.maximum(distances / (-2 * sigma2), -60))
        system = np.ones((len(signs), len(signs)))
        system[:-1, :-1], system[-1, -1] = kernel, 0
        system[np.diag_indices(len(y))] += l2_penalty * (1 - kernel.mean())
        inverse = np.linalg.inv(system)
        return inverse @ signs, inverse.diagonal()

    def compute_loss(log_params):
        solution, diagonal = solve_system(log_params)
        return np.mean((solution[:-1] / diagonal[:-1]) ** 2)

    bounds = np.log([[1e-6, 1e3], [1e-3 * N_COLUMNS, 1e3 * N_COLUMNS]])
    best_params = minimize_annealing_simplex(compute_loss, bounds, np.random.default_rng(0))
    dual, sigma2 = solve_system(best_params)[0][:-1], np.exp(best_params[1])
    return lambda X_test: (
        np.exp(euclidean_distances(X_test, X, squared=True) / (-2 * sigma2)) @ dual
    )


def fit_himalaya(X, y):
    """Its search over kernels and L2 penalties, with 5 folds, given one kernel for each width."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV

    def compute_kernels(rows):
        widths = X.shape[1] * BANDWIDTHS[:, None, None]
        return np.exp(euclidean_distances(rows, X, squared=True) / (-2 * widths))

    search = {"n_iter": np.eye(len(BANDWIDTHS)), "alphas": L2_PENALTIES, "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, cv=5)
    with np.errstate(divide="ignore"):  # it takes the logarithm of the unused kernels' weights
        model.fit(
            compute_kernels(X).astype(np.float32), y.astype(np.float32)
        )  # faster than float64
    return lambda X_test: model.predict(compute_kernels(X_test).astype(np.float32))


def fit_scikit_learn(X, y):
    """A grid search with 5 folds, which computes each width's kernel only once."""
    distances = euclidean_distances(X, squared=True)
    search = GridSearchCV(
        KernelRidge(kernel="precomputed"), {"alpha": L2_PENALTIES}, cv=5, refit=False
    )
    candidates = []
    for width in X.shape[1] * BANDWIDTHS:
        search.fit(np.exp(distances / (-2 * width)), y)
        candidates.append((search.best_score_, search.best_params_["alpha"], width))
    _, l2_penalty, width = max(candidates)
    return KernelRidge(l2_penalty, kernel="rbf", gamma=0.5 / width).fit(X, y).predict


IMPLEMENTATIONS = {
    "stepwise": fit_stepwise,
    "stepwise_annealing": fit_stepwise_annealing,
    "inverse_annealing": fit_inverse_annealing,
    "himalaya": fit_himalaya,
    "scikit_learn": fit_scikit_learn,
}


def main(n_samples, *names):
    X, y, X_test, y_test = make_problem(int(n_samples))
    for name in names or IMPLEMENTATIONS:
        IMPLEMENTATIONS[name](X[:50], y[:50])  # imports
        seconds, predict = measure_min_time(lambda name=name: IMPLEMENTATIONS[name](X, y), 1)
        print(
            f"{name}: {seconds:.4g} s, AUC {roc_auc_score(y_test, predict(X_test)):.4f}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
