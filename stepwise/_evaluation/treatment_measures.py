"""Measures of a treatment policy, from doubly robust scores of each patient's benefit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data import Outcome
from .._risk.treatment_effect import PublishedEffect
from .._risk.treatment_weights import get_propensity
from .._stats.intervals import Statistic
from .._stats.metrics import WeightedPredictions
from .._stats.potential_outcomes import compute_arm_risks

FIXED_ARMS = {"treat nobody": 0, "treat everyone": 1}
# Each discordant group's fraction of all patients, then the effect of treatment in it.
DISCORDANT_GROUPS = {"moved_to_treatment": (0, 1), "moved_from_treatment": (1, 0)}
GROUP_EFFECTS = {f"benefit_{name}": arms for name, arms in DISCORDANT_GROUPS.items()}
TREATMENT_MEASURES = (
    "net_benefit",
    "events_prevented",
    "treated",
    *DISCORDANT_GROUPS,
    *GROUP_EFFECTS,
)


def compute_doubly_robust_scores(
    has_event: np.ndarray,
    arms: np.ndarray,
    propensity: np.ndarray,
    arm_risks: np.ndarray,
    censoring_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Augmented inverse probability weighted scores, whose mean is the absolute risk reduction."""
    residuals = censoring_weights * (has_event - np.where(arms, arm_risks[1], arm_risks[0]))
    return (
        arm_risks[0]
        - arm_risks[1]
        - residuals * (arms - propensity) / (propensity * (1 - propensity))
    )


@dataclass(frozen=True)
class BenefitScores:
    """By entry of an evaluation set."""

    scores: np.ndarray  # unbiased for the benefit, in any subgroup that the baseline data define
    untreated_weights: np.ndarray  # under which the outcomes are those of untreated patients

    @classmethod
    def from_predictions(
        cls, outcome: Outcome, state_proba: np.ndarray, effect: PublishedEffect | None
    ) -> Self:
        """With a published `effect`, `outcome` must be weighted to be untreated."""
        arm_risks, has_event = compute_arm_risks(state_proba), outcome.is_positive
        censoring = 1.0 if outcome.censoring_weights is None else outcome.censoring_weights
        if effect is not None:  # the predicted benefit, corrected by its derivative in the risk
            corrections = (1 - effect.compute_slopes(arm_risks[0])) * (has_event - arm_risks[0])
            return cls(arm_risks[0] - arm_risks[1] + censoring * corrections, np.ones(len(outcome)))
        assert outcome.treatment is not None
        arms, propensity = outcome.treatment, get_propensity(outcome)
        scores = compute_doubly_robust_scores(has_event, arms, propensity, arm_risks, censoring)
        return cls(scores, (1 - arms) / (1 - propensity))


def compute_treatment_measure(
    measure: str,
    population: WeightedPredictions,
    scores: np.ndarray,
    untested_arms: np.ndarray,
    min_benefit: float,
) -> Statistic:
    """`scores` and `untested_arms` are by entry."""
    scores, arms = scores[population.entries], population.actions
    if measure == "treated":
        return population.compute_mean(arms)
    if measure in ("net_benefit", "events_prevented"):
        return compute_mean_score(
            population, arms * (scores - min_benefit * (measure == "net_benefit"))
        )
    before, after = (DISCORDANT_GROUPS | GROUP_EFFECTS)[measure]
    in_group = (untested_arms[population.entries] == before) & (arms == after)
    if measure in DISCORDANT_GROUPS:
        return population.compute_mean(in_group)
    return compute_mean_score(population, scores, in_group)


def compute_mean_score(
    population: WeightedPredictions, scores: np.ndarray, mask: np.ndarray | None = None
) -> Statistic:
    """Scores are unbounded, so their mean has a t interval."""
    return replace(population.compute_mean(scores, mask, (-np.inf, np.inf)), is_smooth=True)


def compute_interaction_statistic(
    population: WeightedPredictions, outcome: Outcome, pretest: np.ndarray
) -> Statistic:
    """The score for the held-out change in the log odds ratio of treatment that the results give.

    It is positive if the test is predictive. A test that only changes the risk has a mean of 0,
    although it changes the absolute benefit. `outcome` is by entry, and `pretest` by row.
    """
    assert outcome.treatment is not None
    entries, folds = population.entries, population.folds
    arms, propensity = outcome.treatment[entries], get_propensity(outcome)[entries]
    (untreated, treated), pretest_risks = (
        compute_arm_risks(population.proba),
        compute_arm_risks(pretest),
    )
    changes = _compute_log_odds_ratios(untreated, treated) - _compute_log_odds_ratios(
        *pretest_risks
    )
    risks = (untreated + treated) / 2
    variances = risks * (1 - risks)
    weights = population.weights * variances
    changes -= (np.bincount(folds, weights * changes) / (np.bincount(folds, weights) + 1e-300))[
        folds
    ]
    changes /= np.sqrt(np.bincount(folds, weights * changes**2) + 1e-12)[folds]
    censoring = 1.0 if outcome.censoring_weights is None else outcome.censoring_weights[entries]
    residuals = censoring * (outcome.is_positive[entries] - risks)
    contrasts = residuals * (arms - propensity) / (propensity * (1 - propensity))
    return compute_mean_score(population, changes * contrasts)


def _compute_log_odds_ratios(untreated: np.ndarray, treated: np.ndarray) -> np.ndarray:
    return np.log(treated * (1 - untreated) + 1e-300) - np.log(untreated * (1 - treated) + 1e-300)
