"""Follow-up at times other than the horizon."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data import Outcome
from .._utils import defaults
from .aggregation import select_patient_rows


def replace_horizon(outcome: Outcome, horizon: float) -> Outcome:
    """Return `outcome` with the class codes at `horizon`, and without censoring weights."""
    assert outcome.times is not None
    codes = ((outcome.events == 1) & (outcome.times <= horizon)).astype(np.intp)
    return replace(outcome, codes=codes, horizon=float(horizon), censoring_weights=None)


def select_patients(outcome: Outcome) -> Outcome:
    """Return one sample for each patient with a positive weight."""
    outcome = outcome.take(np.flatnonzero(outcome.base_weights > 0))
    return outcome.take(select_patient_rows(outcome, len(outcome))) if len(outcome) else outcome


def count_at_risk(outcome: Outcome, times: np.ndarray) -> np.ndarray:
    """Count the samples that are under observation and event-free just before each time."""
    assert outcome.times is not None
    n_entered = len(outcome)
    if outcome.entry_times is not None:
        n_entered = np.sort(outcome.entry_times).searchsorted(times, "right")
    return n_entered - np.sort(outcome.times).searchsorted(times)


def find_max_time(patients: Outcome) -> float:
    """Return the end of the supported follow-up, which is at least the horizon.

    It is rounded down, unless enough patients share it, so that it identifies no patient.
    """
    assert patients.times is not None
    assert patients.horizon is not None
    times, counts = np.unique(patients.times, return_counts=True)
    horizon, n_steps = patients.horizon, defaults.INCIDENCE_STEPS_PER_HORIZON
    rounded = np.floor(times / horizon * n_steps) * horizon / n_steps
    candidates = np.where(counts >= defaults.MIN_GROUP_SIZE, times, rounded)
    min_at_risk = max(
        defaults.INCIDENCE_MIN_AT_RISK, defaults.INCIDENCE_MIN_AT_RISK_FRACTION * len(patients)
    )
    is_supported = count_at_risk(patients, candidates) >= min_at_risk
    return float(candidates[is_supported].max(initial=horizon))


def parse_times(times: Any, max_time: float) -> np.ndarray:
    """Return a vector of times from 0 to `max_time`, in the given order."""
    try:
        values = np.atleast_1d(times)
    except ValueError:  # rows of unequal length
        values = np.empty(0)
    if values.ndim > 1 or not len(values) or values.dtype.kind not in "iuf" or not all(values >= 0):
        raise ValueError(
            f"times must be one or more non-negative numbers in the unit of horizon; got {times!r}."
        )
    if values.max() > max_time * (1 + 1e-9):
        limit = np.floor(max_time * (scale := 10 ** (4 - np.floor(np.log10(max_time))))) / scale
        raise ValueError(
            f"times must be at most {limit:.5g}, the end of the supported follow-up; got "
            f"{values.max():g}. Later, too few patients are at risk or have the event. Pass "
            "earlier times, in the unit of horizon."
        )
    return np.minimum(values.astype(np.float64), max_time)
