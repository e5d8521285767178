"""Time stepwise and each reference with equal thread counts, and check that the results agree.

    python -m benchmarks.peers [--threads N] [--workloads TEXT ...] [--inputs TEXT ...]

The R forests need Debian's r-cran-ranger and r-cran-randomforest.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import stepwise as sw

from . import baselines
from .common import format_duration, format_table, load_cohort, measure_min_time
from .workloads import INPUTS, WORKLOADS, get_problem, make_fit_workload

STUDY_TREES = 500
# What `import stepwise` takes from scikit-learn.
SKLEARN_IMPORTS = "sklearn.base, sklearn.exceptions, sklearn.frozen, sklearn.utils.validation"


def time_r_forest(package, problem, n_threads):
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("train", "new")]
        np.column_stack([problem.y, problem.X]).tofile(paths[0])
        np.column_stack([problem.y_test, problem.X_test]).tofile(paths[1])
        script = Path(__file__).with_name("forests.R")
        sizes = problem.X.shape[1], problem.n_trees, n_threads
        output = subprocess.check_output(["Rscript", script, package, *paths, *map(str, sizes)])
    return tuple(map(float, output.split()))


def time_workload(workload, name, n_threads):
    functions, check_result = workload(get_problem(name), n_threads)
    times = {}
    times["stepwise"], actual = measure_min_time(functions.pop("stepwise"))
    for reference, function in functions.items():
        times[reference], expected = measure_min_time(function)
        check_result(reference, actual, expected)
    for package in ("ranger", "randomForest") if workload is make_fit_workload else ():
        times[package], accuracy = time_r_forest(package, get_problem(name), n_threads)
        check_result(package, actual, accuracy)
    return times


def time_study(n_threads):
    cohort = load_cohort("breast")
    options = {"random_state": 0, "n_threads": n_threads, "progress": False}
    forests = {"clinical_model": "forest", "molecular_model": "forest", "n_trees": STUDY_TREES}
    our_time, study = measure_min_time(
        lambda: sw.evaluate(*cohort, rule="rank", **forests, **options), 5
    )
    reference_time, curve = measure_min_time(
        lambda: baselines.cross_validate_curve(*cohort, STUDY_TREES, n_threads)
    )
    assert_allclose(study.accuracy, curve, atol=0.02)
    yield "the paper's study", "breast", {"stepwise": our_time, "scikit-learn": reference_time}


def time_imports(_):
    def time_import(modules):
        program = f"from time import time; start = time(); import {modules}; print(time() - start)"
        return float(subprocess.check_output([sys.executable, "-P", "-c", program]))

    our_time, reference_time = np.min(
        [[time_import("stepwise"), time_import(SKLEARN_IMPORTS)] for _ in range(10)], axis=0
    )
    yield "import", "", {"stepwise": our_time, "scikit-learn": reference_time}


def run_workloads(arguments):
    def is_selected(name, patterns):
        return not patterns or any(pattern in name for pattern in patterns)

    for title, workload in WORKLOADS.items():
        for name in INPUTS:
            if is_selected(title, arguments.workloads) and is_selected(name, arguments.inputs):
                yield title, name, time_workload(workload, name, arguments.threads)
    for title, workload in (("study", time_study), ("import", time_imports)):
        if is_selected(title, arguments.workloads):
            yield from workload(arguments.threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--workloads", nargs="*", help="substrings of the workload names to run")
    parser.add_argument("--inputs", nargs="*", help="substrings of the input names to use")
    arguments = parser.parse_args()
    print(format_table(["workload", "input", "stepwise", "references", "speed-up"], []))
    with threadpool_limits(arguments.threads):
        for title, name, times in run_workloads(arguments):
            our_time = times.pop("stepwise")
            reference_times = ", ".join(
                f"{reference} {format_duration(time)}" for reference, time in times.items()
            )
            ratio = min(times.values()) / our_time
            speedup = f"**{ratio:.{2 if ratio < 2 else 1}f}**"
            values = title, name, format_duration(our_time), reference_times, speedup
            print("| " + " | ".join(values) + " |", flush=True)


if __name__ == "__main__":
    main()
