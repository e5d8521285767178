"""Weights that turn a cohort into a simple randomized trial, or into an untreated cohort."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._adapters.cache import FitCache
from .._data import Outcome, Table
from .._data.cohort import CohortData
from .._estimators.blend import BlendClassifier
from .._estimators.normal_scores import NormalScores
from .._estimators.rank_ridge import RankRidgeClassifier
from .._stats.calibration import (
    apply_stacker,
    compute_clipped_logits,
    compute_deviance_reduction,
    fit_calibration,
    fit_proba_stacker,
)
from .._stats.censoring import add_censoring_weights
from .._utils import defaults
from .._utils.validation import format_items
from .model_averaging import fit_averaged_model
from .treatment_effect import PublishedEffect
from .verification_bias import is_nearly_complete


class PropensityFit(NamedTuple):
    held_out: np.ndarray  # each patient's probability of treatment
    is_predictable: bool  # whether the baseline data predict the arm beyond chance


class Balance(NamedTuple):
    """The baseline column with the largest standardized mean difference between the arms."""

    column: object
    difference: float


def get_treated_fraction(outcome: Outcome) -> float:
    return float(np.average(outcome.treatment, weights=outcome.base_weights))


def fit_propensity(cohort: CohortData, fit_cache: FitCache) -> PropensityFit:
    """Stack the default classifier of the clinical data with a linear score of each test."""
    outcome, fraction = cohort.outcome, get_treated_fraction(cohort.outcome)
    assert outcome.treatment is not None
    arms = Outcome(outcome.treatment, np.arange(2), None, outcome.sample_weights, outcome.groups)
    seed = fit_cache.derive_seed("propensity")
    model = BlendClassifier(random_state=seed, n_threads=fit_cache.n_threads)
    clinical_proba = model.fit(cohort.clinical, arms).held_out_proba_
    constant = np.tile([1 - fraction, fraction], (len(arms), 1))
    deviance = compute_deviance_reduction(arms, constant, clinical_proba)
    is_predictable = deviance > defaults.RANDOMIZATION_MAX_DEVIANCE
    scores, variance = [compute_clipped_logits(clinical_proba)], fraction * (1 - fraction)
    slopes = np.sqrt(arms.normalize_weights(arms.weights) * variance)
    residuals, n_clinical = (
        slopes * (arms.codes - fraction) / variance,
        cohort.clinical.schema.n_columns,
    )
    for table in _list_complete_tests(cohort):
        joined = cohort.clinical.join_columns(table)
        fit = fit_averaged_model(joined, n_clinical, arms, residuals, slopes)
        is_predictable |= fit.log_bayes_factor > np.log(defaults.RANDOMIZATION_MAX_BAYES_FACTOR)
        scores.append(np.outer(fit.held_out, [0, 1]))
    calibration = fit_calibration(arms, scores, prior_mean=1, l2_penalty=1)
    return PropensityFit(calibration(*scores)[:, 1], bool(is_predictable))


def check_randomization(cohort: CohortData, fit_cache: FitCache) -> None:
    if fit_propensity(cohort, fit_cache).is_predictable:
        balance = measure_balance(cohort, cohort.outcome.base_weights)
        raise ValueError(
            "treatment is predictable from the baseline data, so this is not a simple randomized "
            f"trial: the standardized difference in column {format_items([balance.column])} is "
            f"{balance.difference:.2f}. Pass each patient's known propensity; or propensity="
            "'estimate', if every confounder is recorded; or a published hazard_ratio or "
            "relative_risk."
        )


def estimate_propensity(cohort: CohortData, fit_cache: FitCache) -> CohortData:
    propensity = fit_propensity(cohort, fit_cache).held_out
    return replace(cohort, outcome=replace(cohort.outcome, propensity=_clip_propensity(propensity)))


def measure_poor_overlap(outcome: Outcome) -> float:
    """The fraction of patients who were almost certain of their arm."""
    is_extreme = np.abs(get_propensity(outcome) - 0.5) > 0.5 - defaults.OVERLAP_MIN_PROPENSITY
    return float(np.average(is_extreme, weights=outcome.base_weights))


def check_overlap(cohort: CohortData) -> None:
    if (fraction := measure_poor_overlap(cohort.outcome)) > defaults.OVERLAP_MAX_POOR_FRACTION:
        limit = defaults.OVERLAP_MIN_PROPENSITY
        column = measure_balance(cohort, cohort.outcome.base_weights).column
        raise ValueError(
            f"propensity='estimate' finds poor overlap: {fraction:.0%} of patients have a "
            f"probability of treatment below {limit:g} or above {1 - limit:g}, and the arms differ "
            f"most in column {format_items([column])}. Restrict the cohort to patients who could "
            "have received either arm, or pass a published hazard_ratio or relative_risk."
        )


def measure_balance(cohort: CohortData, weights: np.ndarray) -> Balance:
    """Compare the arms' weighted means of the normal scores and indicators."""
    arms, candidates = cohort.outcome.treatment, [Balance(None, 0.0)]
    contrast = sum(
        (2 * arm - 1) * weights * (arms == arm) / weights[arms == arm].sum() for arm in (0, 1)
    )
    for table in (cohort.clinical, *_list_complete_tests(cohort)):
        encoder = NormalScores.fit(table, cohort.outcome)
        features = encoder.transform(table.values)
        if len(differences := np.abs(contrast @ features) / (features.std(axis=0) + 1e-9)):
            (column,) = table.schema.get_column_names(
                [encoder.source_columns[differences.argmax()]]
            )
            candidates.append(Balance(column, float(differences.max())))
    return max(candidates, key=lambda balance: balance.difference)


def get_propensity(outcome: Outcome) -> np.ndarray:
    if outcome.propensity is None:
        return np.full(len(outcome), get_treated_fraction(outcome))
    return outcome.propensity


def compute_propensity_weights(outcome: Outcome) -> np.ndarray:
    """Stabilized inverse probability weights, which make the arm independent of the baseline."""
    propensity, fraction = get_propensity(outcome), get_treated_fraction(outcome)
    return np.where(outcome.treatment, fraction / propensity, (1 - fraction) / (1 - propensity))


def compute_untreated_weights(cohort: CohortData, effect: PublishedEffect) -> np.ndarray:
    """The likelihood of each treated patient's outcome if untreated, over that as treated.

    The weighted cohort is distributed as an untreated one, so any estimator learns the untreated
    risk from it. The ratios depend weakly on that risk, which a pilot model estimates.
    """
    outcome, weights = cohort.outcome, np.ones(len(cohort))
    if outcome.treatment is None or not outcome.treatment.any():
        return weights
    for _ in range(defaults.UNTREATED_WEIGHT_ITERATIONS):
        weighted = multiply_weights(outcome, weights)
        views = cohort.clinical, *_list_complete_tests(cohort)
        by_view = [
            RankRidgeClassifier().fit(t, weighted).held_out_proba_ for t in views if t.values.size
        ]
        risks = np.full(len(cohort), np.average(outcome.is_positive, weights=weighted.weights))
        if by_view:
            risks = apply_stacker(fit_proba_stacker(weighted, *by_view), *by_view)[
                :, outcome.positive
            ]
        risks = np.clip(risks, 1e-3, defaults.UNTREATED_WEIGHT_MAX_RISK)
        if outcome.times is None:
            has_event, event_ratios = (
                outcome.is_positive,
                risks / effect.compute_treated_risks(risks),
            )
        else:
            risks = -np.expm1(-compute_cumulative_hazards(weighted, -np.log1p(-risks)))
            risks = np.minimum(risks, defaults.UNTREATED_WEIGHT_MAX_RISK)
            has_event, event_ratios = outcome.events == 1, 1 / effect.compute_slopes(risks)
        ratios = np.where(
            has_event, event_ratios, (1 - risks) / (1 - effect.compute_treated_risks(risks))
        )
        weights = np.where(outcome.treatment, ratios, 1)
    return weights


def compute_cumulative_hazards(outcome: Outcome, relative_hazards: np.ndarray) -> np.ndarray:
    """Breslow's cause-specific cumulative hazard of each patient, at their own time."""
    _, indices = np.unique(outcome.times, return_inverse=True)
    at_risk = np.cumsum(np.bincount(indices, outcome.base_weights * relative_hazards)[::-1])[::-1]
    events = np.bincount(indices, outcome.base_weights * (outcome.events == 1))
    return relative_hazards * np.cumsum(events / np.maximum(at_risk, 1e-300))[indices]


def multiply_weights(outcome: Outcome, weights: np.ndarray) -> Outcome:
    weighted = replace(outcome, sample_weights=outcome.base_weights * weights)
    return add_censoring_weights(weighted.drop_trivial_fields())


def _list_complete_tests(cohort: CohortData) -> list[Table]:
    """Whether a patient was tested may depend on the outcome, and so on the arm."""
    masks = cohort.tested_masks
    return [
        table
        for test, table in cohort.tests.items()
        if is_nearly_complete(masks[test], cohort.outcome)
    ]


def _clip_propensity(propensity: np.ndarray) -> np.ndarray:
    return np.clip(propensity, defaults.PROPENSITY_CLIP, 1 - defaults.PROPENSITY_CLIP)
