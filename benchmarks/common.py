"""Data loading, timing and formatting for the benchmarks."""

import os
import sys
import time
from functools import cache
from pathlib import Path

import pandas as pd

SHARED_DIRECTORY = Path(os.environ.get("STEPWISE_SHARED", Path(__file__).parents[2] / "shared"))
FIGURE_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"
HORIZONS = {"mds": 3, "pbc": 5, "wilms": 3, "nhanes": 15}  # years
SMALL_COHORTS = ["breast", "cns", "prostate", "nki295", "glioma", "heart", "lung"]


@cache
def load_cohort(name):
    """(clinical, molecular, y), where y is follow-up for the cohorts in `HORIZONS`.

    asv skips a benchmark whose set-up raises NotImplementedError.
    """
    directory = SHARED_DIRECTORY / "data" / name
    if not directory.is_dir():
        raise NotImplementedError(f"{directory} is absent; set STEPWISE_SHARED.")
    clinical, molecular, labels = (
        pd.read_csv(directory / file, index_col=0)
        for file in ("clinical.csv", "molecular.csv.gz", "labels.csv")
    )
    return clinical, molecular, labels[["time", "event"]] if name in HORIZONS else labels["label"]


def load_labelled_cohort(name):
    """`load_cohort` with binary labels, excluding patients censored before the horizon."""
    clinical, molecular, y = load_cohort(name)
    if name not in HORIZONS:
        return clinical, molecular, y
    is_observed = (y["event"] > 0) | (y["time"] >= HORIZONS[name])
    classes = (y["event"] == 1) & (y["time"] <= HORIZONS[name])
    return clinical[is_observed], molecular[is_observed], classes[is_observed].astype(int)


def load_priced_tests(name):
    """A cohort's molecular columns by test, and the price of each."""
    tests = pd.read_csv(SHARED_DIRECTORY / "data" / name / "tests.csv", index_col=0).groupby("test")
    results = load_cohort(name)[1]
    return {test: results[rows.index] for test, rows in tests}, dict(tests["price"].first())


def encode_views(*views):
    """Concatenate `views` and one-hot encode text, as other libraries require."""
    return pd.get_dummies(pd.concat(views, axis=1)).to_numpy(float)


def run_sections(**sections):
    """Run the sections named on the command line, or all if none is named."""
    for name, run_section in sections.items():
        if name in sys.argv or len(sys.argv) == 1:
            run_section()


def measure_min_time(function, min_duration=0.5):
    """Call `function` for `min_duration` seconds. Return the minimum time and the last result.

    It makes at least three calls, unless they take ten seconds: the first incurs page faults.
    """
    times = []
    while True:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        if sum(times) > (min_duration if len(times) >= 3 else max(min_duration, 10)):
            return min(times), result
        del result


def format_duration(seconds):
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    scale, unit = next(pair for pair in units if seconds >= pair[0])
    return f"{seconds / scale:.3g} {unit}"


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
