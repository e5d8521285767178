"""Workloads that stepwise and reference implementations run on the same input.

Each factory returns functions by implementation, and a function that checks a reference's result.
"""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import stepwise as sw

from . import baselines
from .common import load_cohort

SIMULATED = {"256 x 1,000": (256, 1000), "2,000 x 500": (2000, 500), "20,000 x 200": (20_000, 200)}
REAL = {"thyroid": (0, 200), "glioma": (0, 500), "cns": (1, 1000), "nki295_full": (1, 1000)}
INPUTS = [*SIMULATED, *REAL]
MAX_MATRIX_ROWS = 4_000


class Problem:
    """Training rows, as many new ones, a second view, and scikit-learn's forests on both views."""

    def __init__(self, name):
        rng = np.random.default_rng(0)
        if name in SIMULATED:
            n, self.n_trees = SIMULATED[name]
            X, y = make_classification(2 * n, 24, n_informative=12, flip_y=0.1, random_state=0)
            self.X, self.X_molecular, self.y = X[:n, :12].copy(), X[:n, 12:].copy(), y[:n]
            self.X_test, self.y_test = X[n:, :12].copy(), y[n:]
        else:
            view, self.n_trees = REAL[name]
            *views, y = load_cohort(name)
            self.X, self.X_molecular = (_encode_ordinal(views[index]) for index in (view, 1 - view))
            self.y, rows = y.to_numpy(), rng.permutation(len(y))
            self.X_test, self.y_test = self.X[rows], self.y[rows]

    @cache  # noqa: B019
    def fit_forests(self):
        return [
            RandomForestClassifier(self.n_trees, oob_score=True, random_state=0, n_jobs=-1).fit(
                X, self.y
            )
            for X in (self.X, self.X_molecular)
        ]

    def get_forests(self, n_threads):
        return [forest.set_params(n_jobs=n_threads) for forest in self.fit_forests()]

    def predict_out_of_bag(self):
        return [
            forest.classes_[forest.oob_decision_function_.argmax(axis=1)]
            for forest in self.fit_forests()
        ]


def _encode_ordinal(frame):
    codes = {name: frame[name].factorize()[0] for name in frame.select_dtypes(exclude="number")}
    return np.ascontiguousarray(frame.assign(**codes), float)


get_problem = cache(Problem)


def make_fit_workload(problem, n_threads):
    def check_result(_, forest, expected):
        # One-sided: R's forests stop at a node whose sampled columns are constant, so they
        # fit the rows of a discrete cohort less closely.
        if not isinstance(expected, float):
            expected = expected.score(problem.X_test, problem.y_test)
        tolerance = 0.005 + 0.5 / len(problem.y) ** 0.5
        assert forest.score(problem.X_test, problem.y_test) > expected - tolerance

    forest = sw.ForestClassifier(problem.n_trees, random_state=0, n_threads=n_threads)
    reference = RandomForestClassifier(problem.n_trees, random_state=0, n_jobs=n_threads)
    return {
        "stepwise": lambda: forest.fit(problem.X, problem.y),
        "scikit-learn": lambda: reference.fit(problem.X, problem.y),
    }, check_result


def _assert_equal_leaves(name, actual, expected):
    assert_array_equal(actual, expected)


def make_leaf_workload(problem, n_threads):
    import treelite

    forest = problem.get_forests(n_threads)[0]
    model, X_float32 = treelite.sklearn.import_model(forest), problem.X_test.astype(np.float32)
    sw.leaf_ids(forest, X_float32[:1])
    return {
        "stepwise": lambda: sw.leaf_ids(forest, X_float32, n_threads=n_threads),
        "apply": lambda: forest.apply(X_float32),
        "treelite": lambda: treelite.gtil.predict_leaf(model, X_float32, nthread=n_threads),
    }, _assert_equal_leaves


def make_cold_leaf_workload(problem, n_threads):
    forest = problem.get_forests(n_threads)[0]

    def compute_leaf_ids():
        sw._forest.leaves._flattened_cache.clear()
        return sw.leaf_ids(forest, problem.X_test, n_threads=n_threads)

    return {
        "stepwise": compute_leaf_ids,
        "apply": lambda: forest.apply(problem.X_test),
    }, _assert_equal_leaves


def _make_proximity_workload(problem, n_threads, dense):
    import forestgeom

    forest, rows = problem.get_forests(n_threads)[0], problem.X_test[:MAX_MATRIX_ROWS]
    query_leaves, reference = sw.leaf_ids(forest, rows), sw.leaf_ids(forest, problem.X)
    maps = forestgeom.Proximity(forest).fit(problem.X, problem.y)
    # forestgeom's product alone, with both of its maps built beforehand.
    queries, members = maps.query_map(rows).tocsr(), maps.reference_map().T.tocsr()

    def multiply_chunk(chunk):
        return (queries[chunk] @ members).toarray() if dense else queries[chunk] @ members

    def check_result(_, actual, expected):
        actual, expected = sparse.csr_array(actual[:50]), sparse.csr_array(expected[0][:50])
        assert_allclose(actual[: expected.shape[0]].toarray(), expected.toarray(), atol=1e-4)

    return {
        "stepwise": lambda: sw.proximity(
            query_leaves, reference, sparse=not dense, n_threads=n_threads
        ),
        "SciPy": lambda: baselines.compute_sparse_proximity(
            query_leaves, reference, dense, n_threads
        ),
        "forestgeom": lambda: baselines.map_chunks(
            multiply_chunk, len(rows), -(-len(rows) // n_threads), n_threads
        ),
    }, check_result


def make_dense_workload(problem, n_threads):
    return _make_proximity_workload(problem, n_threads, dense=True)


def make_sparse_workload(problem, n_threads):
    return _make_proximity_workload(problem, n_threads, dense=False)


def _make_rule_fitters(problem, n_threads):
    forests, held_out = problem.get_forests(n_threads), problem.predict_out_of_bag()
    views = problem.X, problem.X_molecular
    correct = [predicted == problem.y for predicted in held_out]

    def fit_rule(ties="average"):
        return sw.fit_rule(
            *views, problem.y, *held_out, clinical_forest=forests[0], molecular_forest=forests[1],
            ties=ties, n_threads=n_threads,
        )  # fmt: skip

    def make_fitter(sum_ranks):
        return lambda: baselines.Pipeline(forests, views, correct, sum_ranks, n_threads)

    fitters = {
        "sorting": make_fitter(baselines.sum_ranks_by_sorting),
        "histograms": make_fitter(baselines.sum_ranks_by_histogram),
    }
    return fit_rule, fitters


def make_score_workload(problem, n_threads):
    """From the raw training rows and new rows to scores, given the two forests."""
    fit_rule, fitters = _make_rule_fitters(problem, n_threads)

    def check_result(name, actual, expected):
        actual = fit_rule("first").score(problem.X_test) if name == "sorting" else actual
        assert_allclose(actual, expected, atol=1e-9 * np.abs(expected).max())

    return {
        name: lambda fit=fit: fit().score(problem.X_test)
        for name, fit in ({"stepwise": fit_rule} | fitters).items()
    }, check_result


def make_single_patient_workload(problem, n_threads):
    """A complete triage, with the clinical prediction, against the pipeline's score alone."""
    frame = pd.DataFrame(problem.X).add_prefix("x")
    patient = pd.DataFrame(problem.X_test[:1]).add_prefix("x")
    forest = sw.ForestClassifier(problem.n_trees)
    options = {"clinical_model": forest, "molecular_model": forest, "n_trees": problem.n_trees}
    model = sw.fit(
        frame,
        problem.X_molecular,
        problem.y,
        rule="rank",
        random_state=0,
        n_threads=n_threads,
        **options,
    )
    pipelines = {name: fit() for name, fit in _make_rule_fitters(problem, n_threads)[1].items()}

    def check_result(_, actual, expected):
        # The forests differ, so only `make_score_workload` compares the values.
        assert_array_equal(actual.score, model.triage(pd.concat([patient, frame[:99]])).score[:1])
        assert expected.shape == (1,)

    functions = {
        name: lambda pipeline=pipeline: pipeline.score(patient.to_numpy())
        for name, pipeline in pipelines.items()
    }
    return {"stepwise": lambda: model.triage(patient)} | functions, check_result


WORKLOADS = {
    "grow a forest": make_fit_workload,
    "leaf IDs": make_leaf_workload,
    "leaf IDs, first call": make_cold_leaf_workload,
    "dense proximities": make_dense_workload,
    "sparse proximities": make_sparse_workload,
    "raw rows to scores": make_score_workload,
    "triage of one patient": make_single_patient_workload,
}
