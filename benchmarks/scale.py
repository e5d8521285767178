"""How time and memory grow with patients and threads.

python -m benchmarks.scale [sizes] [threads]
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn.datasets import make_classification

import stepwise as sw

from .common import format_duration, format_table, measure_min_time, run_sections

SIZES = [(1000, 200), (10_000, 200), (100_000, 200), (1_000_000, 50), (1000, 50_000)]


def make_clinical(y, discrete, rng):
    clinical = rng.standard_normal((len(y), 15))
    clinical[:, :6] += 0.5 * y[:, None]
    if discrete:  # an age in years, and sparse binary indicators
        return np.column_stack([np.round(60 + 10 * clinical[:, 0]), clinical[:, 1:] > 1.3])
    return clinical


def fit_and_triage(n_patients, n_genes, discrete):
    import resource  # Windows lacks it, and asv imports every module here

    rng = np.random.default_rng(0)
    _, genes, y = sw.datasets.make_cohort(
        n_patients, n_genes=n_genes, as_frame=False, random_state=0
    )
    clinical = make_clinical(y, discrete, rng)
    new = make_clinical(rng.integers(2, size=min(10 * n_patients, 10**6)), discrete, rng)
    start = time.perf_counter()
    model = sw.fit(clinical, genes, y, random_state=0)
    fit_end = time.perf_counter()
    referred = model.triage(new).refer.mean()
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts KiB
    return (
        format_duration(fit_end - start),
        format_duration(time.perf_counter() - fit_end),
        f"{peak_memory:.2f} GiB",
        f"{referred:.1%}",
    )


def report_size_scaling():
    rows = []
    # A new process for each, so that its peak memory is its own.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for n_patients, n_genes in SIZES:
            for column_type in ("continuous", "discrete")[: 1 + (n_patients == 100_000)]:
                values = pool.submit(
                    fit_and_triage, n_patients, n_genes, column_type == "discrete"
                ).result()
                rows.append([f"{n_patients:,} x {n_genes:,}", column_type, *values])
    print(
        format_table(
            [
                "patients x genes",
                "clinical",
                "fit",
                "triage of 10 times as many, up to a million",
                "peak memory",
                "referred",
            ],
            rows,
        ),
        end="\n\n",
    )


def report_thread_scaling():
    def make_workloads(n_samples):
        X, y = make_classification(n_samples, 12, n_informative=6, flip_y=0.1, random_state=0)
        forest = sw.ForestClassifier(200, oob_score=True, random_state=0).fit(X, y)
        leaves, proba = forest.apply(X), forest.oob_decision_function_
        genes = np.random.default_rng(0).standard_normal((60, n_samples))
        rules = {
            (rule, n_threads): sw.fit_rule(
                X, X, y, proba, proba, rule=rule, n_trees=200, random_state=0, n_threads=n_threads
            )
            for rule in ("rank", "gain")
            for n_threads in (1, 2)
        }
        query_leaves = leaves[: n_samples // 5]
        return {
            "grow": lambda n_threads: sw.ForestClassifier(200, n_threads=n_threads).fit(X, y),
            "leaf IDs": lambda n_threads: sw.leaf_ids(forest, X, n_threads=n_threads),
            "dense proximities": lambda n_threads: sw.proximity(
                query_leaves, leaves, n_threads=n_threads
            ),
            "sparse proximities": lambda n_threads: sw.proximity(
                query_leaves, leaves, sparse=True, n_threads=n_threads
            ),
            "nearest neighbours": lambda n_threads: sw.nearest_neighbors(
                leaves, leaves, 10, n_threads=n_threads
            ),
            "rank scores": lambda n_threads: rules["rank", n_threads].score(X),
            "expected gain": lambda n_threads: rules["gain", n_threads].score(X, proba),
            "top scoring pairs": lambda n_threads: sw.TopScoringPairClassifier(
                n_threads=n_threads
            ).fit(genes, y[:60]),
        }

    def measure_speedup(function):
        times = [
            [
                measure_min_time(lambda n_threads=n_threads: function(n_threads), 0.3)[0]
                for n_threads in (1, 2)
            ]
            for _ in range(3)
        ]
        return f"{np.divide(*np.min(times, axis=0)):.2f}"

    large, small = make_workloads(20_000), make_workloads(60)
    rows = [[name, measure_speedup(large[name]), measure_speedup(small[name])] for name in large]
    print(
        format_table(["speed-up on two threads", "20,000 samples (or genes)", "60"], rows),
        end="\n\n",
    )


if __name__ == "__main__":
    run_sections(sizes=report_size_scaling, threads=report_thread_scaling)
