"""The held-out cohort of a treatment study: its propensities or weights, and notes on them."""

from dataclasses import replace

import numpy as np

from .._data import Outcome
from .._data.cohort import CohortData
from .._policy.treatment import TreatmentOptions, check_trial
from .._risk.treatment_weights import (
    compute_propensity_weights,
    compute_untreated_weights,
    measure_balance,
    measure_poor_overlap,
)
from .._utils import defaults
from .._utils.parallel import limit_blas_threads


def prepare_treatment_outcome(
    cohort: CohortData, options: TreatmentOptions | None, n_threads: int | None
) -> tuple[Outcome, list[str]]:
    """The outcome by which policies are evaluated, in the row order of `cohort`, and notes."""
    if options is None:
        return cohort.outcome, []
    order, notes = cohort.rows_by_id, []
    with limit_blas_threads():
        cohort = check_trial(cohort.take(order), options, n_threads)
        outcome = cohort.outcome
        if options.published_effect is not None:
            weights = outcome.base_weights * compute_untreated_weights(
                cohort, options.published_effect
            )
            outcome = replace(outcome, sample_weights=weights).drop_trivial_fields()
        elif options.estimates_propensity:
            notes = [_describe_propensity(cohort)]
    return outcome.take(np.argsort(order)), notes


def _describe_propensity(cohort: CohortData) -> str:
    outcome, limit = cohort.outcome, defaults.OVERLAP_MIN_PROPENSITY
    weights = outcome.base_weights * compute_propensity_weights(outcome)
    before, after = (measure_balance(cohort, each) for each in (outcome.base_weights, weights))
    low, high = np.quantile(outcome.propensity, [0.025, 0.975])
    return (
        "Propensities were estimated, which assumes that every confounder is recorded. Overlap: "
        f"95% are from {low:.2f} to {high:.2f}, and {measure_poor_overlap(outcome):.1%} are "
        f"outside {limit:g} to {1 - limit:g}. Balance: the largest standardized difference is "
        f"{before.difference:.2f} ({before.column}) before weighting and {after.difference:.2f} "
        f"({after.column}) after."
    )
