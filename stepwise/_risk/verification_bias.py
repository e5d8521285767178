"""Partial testing: inverse probability weights for the tested, and hot-deck imputation."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import chdtri

from .._adapters.cache import FitCache
from .._data import Outcome, Table
from .._data.cohort import CohortData
from .._estimators.blend import BlendClassifier
from .._estimators.rank_ridge import RankRidgeClassifier
from .._stats.calibration import compute_clipped_logits, compute_deviance_reduction, fit_calibration
from .._stats.censoring import add_censoring_weights
from .._utils import defaults
from .._utils.validation import warn


def apply_verification_weights(
    cohort: CohortData, test: str, fit_cache: FitCache, *, given_clinical: bool
) -> CohortData:
    """The patients who had `test`, weighted by the inverse of their probability of having it.

    A model that is conditional on the clinical data (`given_clinical`) is unbiased however those
    data selected the tested. It needs weights only for any further selection by outcome.
    """
    tested, is_tested = cohort.select_tested(test), cohort.tested_masks[test]
    if is_nearly_complete(is_tested, cohort.outcome):
        return tested
    propensity, clinical_propensity, depends_on_outcome = fit_cache.get_or_compute(
        ("propensity", test),
        lambda: fit_testing_propensity(cohort.clinical, cohort.outcome, is_tested, fit_cache),
    )
    if given_clinical and not depends_on_outcome:
        return tested
    numerators = clinical_propensity if given_clinical else np.ones(len(is_tested))
    weights = compute_verification_weights(propensity, numerators, is_tested, cohort.outcome)
    sample_weights = tested.outcome.base_weights * weights[is_tested]
    return replace(tested, outcome=replace(tested.outcome, sample_weights=sample_weights))


def is_nearly_complete(is_tested: np.ndarray, outcome: Outcome) -> bool:
    n_untested = np.count_nonzero(outcome.base_weights[~is_tested])
    return bool(n_untested < defaults.VERIFICATION_MIN_UNTESTED)


def get_sampling_strata(outcome: Outcome) -> np.ndarray:
    """What a design may sample by: class and, with follow-up, late events and early censoring."""
    arm_offsets = 0 if outcome.treatment is None else 4 * outcome.treatment
    if outcome.times is None:
        return outcome.codes + arm_offsets
    is_censored_early = (outcome.events == 0) & (outcome.times < outcome.horizon)
    return outcome.codes + (outcome.events == 1) + 3 * is_censored_early + arm_offsets


def fit_testing_propensity(
    table: Table, outcome: Outcome, is_tested: np.ndarray, fit_cache: FitCache
) -> tuple[np.ndarray, np.ndarray, bool]:
    """P(tested | clinical data, outcome), P(tested | clinical data), and whether they differ.

    Both are logistic regressions on two held-out summaries of the clinical data: the logit of being
    tested, and the risk.
    """
    if is_nearly_complete(is_tested, outcome):
        return np.ones(len(is_tested)), np.ones(len(is_tested)), False
    testing = Outcome(1 * is_tested, np.arange(2), None, outcome.sample_weights, outcome.groups)
    seed = fit_cache.derive_seed("chances")
    model = BlendClassifier(random_state=seed, n_threads=fit_cache.n_threads).fit(table, testing)
    scores = [compute_clipped_logits(model.held_out_proba_)]
    if table.schema.n_columns:
        proba = RankRidgeClassifier().fit(table, add_censoring_weights(outcome)).held_out_proba_
        scores += [
            np.outer(logit, [0, 1]) for logit in np.diff(compute_clipped_logits(proba)).T[:3]
        ]

    def fit_rows(rows: np.ndarray) -> np.ndarray:
        selected = [score[rows] for score in scores]
        return fit_calibration(
            testing.take(rows), selected, l2_penalty=1, allow_negative_slopes=True
        )(*selected)

    pooled, strata = fit_rows(np.arange(len(is_tested))), get_sampling_strata(outcome)
    stratified = np.empty_like(pooled)
    for stratum in (present := np.unique(strata)):
        stratified[strata == stratum] = fit_rows(np.flatnonzero(strata == stratum))
    degrees_of_freedom = (len(present) - 1) * (len(scores) + 1)
    critical_value = chdtri(degrees_of_freedom, defaults.VERIFICATION_OUTCOME_ALPHA)
    depends_on_outcome = bool(
        compute_deviance_reduction(testing, pooled, stratified) > critical_value
    )
    return stratified[:, 1], pooled[:, 1], depends_on_outcome


def compute_verification_weights(
    propensity: np.ndarray, numerators: np.ndarray, is_tested: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """numerators / propensity for the tested, capped, and scaled to their stratum's total."""
    weights, base = is_tested * numerators / np.maximum(propensity, 1e-9), outcome.base_weights
    for stratum in np.unique((strata := get_sampling_strata(outcome))[is_tested & (base > 0)]):
        in_stratum = strata == stratum
        total = base[in_stratum] @ numerators[in_stratum]
        cap = defaults.VERIFICATION_MAX_WEIGHT_RATIO * total / base[in_stratum & is_tested].sum()
        capped = np.minimum(weights[in_stratum], cap)
        weights[in_stratum] = capped * total / (base[in_stratum] @ capped)
    return weights


def find_donors(
    pretest_proba: np.ndarray, increments: list[np.ndarray], outcome: Outcome
) -> list[np.ndarray]:
    """By test, the row whose result each patient takes.

    Where `increments` is NaN, it is the tested patient of the same stratum with the nearest risk.
    """
    strata, logits = get_sampling_strata(outcome), compute_clipped_logits(pretest_proba)
    donors = [np.arange(len(logits)) for _ in increments]
    for test in np.argsort([np.isnan(each[:, 0]).sum() for each in increments], kind="stable"):
        is_tested = ~np.isnan(increments[test][:, 0])
        keys = logits[np.arange(len(logits)), outcome.codes] - logits.mean(axis=1)
        for stratum in np.unique(strata[~is_tested]) if is_tested.any() else ():
            pool = np.flatnonzero(is_tested & (strata == stratum))
            pool = pool if len(pool) else np.flatnonzero(is_tested)
            pool = pool[np.argsort(keys[pool], kind="stable")]
            recipients = np.flatnonzero(~is_tested & (strata == stratum))
            nearest = np.interp(keys[recipients], keys[pool], np.arange(len(pool)))
            donors[test][recipients] = pool[nearest.round().astype(np.intp)]
        logits = logits + np.nan_to_num(increments[test][donors[test]])
    return donors


def warn_if_double_weighted(cohort: CohortData) -> None:
    """Design weights on the tested count the untested twice, if those are in the cohort too."""
    weights, strata = cohort.outcome.sample_weights, get_sampling_strata(cohort.outcome)
    if weights is None:
        return
    for (test, is_tested), stratum in product(cohort.tested_masks.items(), np.unique(strata)):
        tested, untested = (weights[(strata == stratum) & mask] for mask in (is_tested, ~is_tested))
        n_compared = min(len(tested), np.count_nonzero(untested))
        if n_compared >= defaults.VERIFICATION_MIN_COMPARED and tested.min() > untested.max():
            warn(
                f"sample_weight is higher for every patient with {test} data (at least "
                f"{tested.min():g}) than for those of the same outcome without (at most "
                f"{untested.max():g}). If it holds sampling weights, the untested now count twice: "
                "omit it, since verification weights are applied automatically."
            )
            return
