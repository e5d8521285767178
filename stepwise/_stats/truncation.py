"""Delayed entry: weights that add the patients whose event preceded their entry."""

from dataclasses import replace

import numpy as np

from .._data import Outcome
from .._data.follow_up import is_early_entry
from .._utils import defaults
from .risk_sets import list_strata, sum_weights_from


def add_truncation_weights(outcome: Outcome, training: Outcome | None = None) -> Outcome:
    """Multiply the sample weights by truncation weights, unless they already include them.

    The weighted patients are an ordinary right-censored cohort, followed from time 0, so no later
    step needs the entry times. The weights are estimated from `training`, by default `outcome`.
    """
    if outcome.entry_times is None or outcome.truncation_weights is not None:
        return outcome
    weights = np.empty(len(outcome))
    reference = outcome if training is None else training
    for rows, stratum in list_strata(outcome, reference, _has_early_entries):
        weights[rows] = _compute_truncation_weights(outcome.take(rows), stratum)
    return replace(
        outcome, sample_weights=outcome.base_weights * weights, truncation_weights=weights
    )


def _has_early_entries(stratum: Outcome) -> bool:
    n_entries = np.count_nonzero(stratum.base_weights[is_early_entry(stratum)])
    return bool(n_entries >= defaults.STRATUM_MIN_OBSERVED)


def _compute_truncation_weights(outcome: Outcome, reference: Outcome) -> np.ndarray:
    """Turnbull's (1976) self-consistent weights, which reproduce the product-limit estimate.

    A patient who enters at time e stands for 1 / S(e) patients, of whom all but one had an event
    by e. Those are represented by the patients who were observed to have an event at the same time.
    """
    assert outcome.times is not None
    assert outcome.entry_times is not None
    assert reference.times is not None
    assert reference.entry_times is not None
    exits, entries, weights = reference.times, reference.entry_times, reference.base_weights
    if reference.truncation_weights is not None:
        weights = weights / reference.truncation_weights
    if not weights.any():
        return np.ones(len(outcome))
    # Without this bound, one event in a risk set of one would stand for the whole cohort.
    min_at_risk = defaults.ENTRY_MIN_AT_RISK * weights[weights > 0].mean()

    def count_at_risk(times: np.ndarray) -> np.ndarray:
        n_not_entered = sum_weights_from(entries, weights, times)
        return np.maximum(sum_weights_from(exits, weights, times) - n_not_entered, min_at_risk)

    times, time_indices = np.unique(exits, return_inverse=True)
    hazards = np.bincount(time_indices, weights * (reference.events != 0)) / count_at_risk(times)
    survival = np.maximum(np.cumprod(np.append(1, 1 - hazards)), 1e-9)
    entry_survival, own_entry_survival = (
        survival[np.searchsorted(times, values, "right")]
        for values in (entries, outcome.entry_times)
    )
    # A very late entry is down-weighted together with those it stands for, which adds no bias.
    cohort_sizes = weights / np.maximum(entry_survival, defaults.MIN_OBSERVATION_PROBABILITY)
    own_weights = np.minimum(own_entry_survival / defaults.MIN_OBSERVATION_PROBABILITY, 1)
    n_unobserved = sum_weights_from(entries, cohort_sizes, outcome.times)
    n_unobserved *= survival[np.searchsorted(times, outcome.times)]
    return own_weights + (outcome.events != 0) * n_unobserved / count_at_risk(outcome.times)
