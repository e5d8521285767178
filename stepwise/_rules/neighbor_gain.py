"""The expected gain from a test, averaged over a patient's neighbors in a clinical forest."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import softmax

from .._core.gain import compute_neighbor_gains
from .._data import Table
from .._forest.neighborhood import Neighborhood
from .._stats.calibration import Calibration, compute_clipped_logits, fit_proba_stacker
from .._stats.decision import Decision
from .base import ClinicalProba, Rule, RuleTrainingData

_TIE_BREAK_SCALE, _EPSILON = 1e-9, 1e-300
_MAX_SHRINKAGE_SAMPLES = 5_000
_WEIGHT_PRIOR_MEAN, _WEIGHT_PRIOR_SD = 0.3, 0.5  # the prior dominates in small cohorts


@dataclass(frozen=True)
class NeighborGainRule(Rule):
    """The mean reduction in loss if the patient had each clinical neighbor's test result."""

    neighborhood: Neighborhood
    recalibration: Calibration  # of the clinical probabilities alone
    stacker: Calibration
    test_proba: np.ndarray  # the training patients' held-out probabilities from the test
    forced_actions: np.ndarray  # the action that each result forces; -1 if the stacker decides
    decision: Decision
    neighbor_weight: float  # the coefficient of the neighbors' gain
    baseline_curve: np.ndarray  # (2, knots): expected losses, and the baseline gain added at each

    @classmethod
    def fit(
        cls,
        neighborhood: Neighborhood,
        rule_data: RuleTrainingData,
        decision: Decision,
        n_threads: int | None,
    ) -> Self:
        """Shrink the neighbors' gain according to how well it predicts the observed savings."""
        outcome, n_samples = rule_data.outcome, len(rule_data.outcome)
        clinical_proba, test_proba = (
            rule_data.pretest.uncalibrated,
            rule_data.test_predictions.proba,
        )
        unshrunk = cls(
            neighborhood, fit_proba_stacker(outcome, clinical_proba),
            fit_proba_stacker(outcome, clinical_proba, test_proba), test_proba,
            np.full(n_samples, -1, np.int32), decision, neighbor_weight=1.0,
            baseline_curve=np.zeros((2, 1)),
        )  # fmt: skip
        samples = np.arange(0, n_samples, 1 + n_samples // _MAX_SHRINKAGE_SAMPLES)
        scorer = partial(unshrunk._score_leaves, rule_data.pretest.take(samples), n_threads)
        weight, baseline_curve = fit_gain_shrinkage(
            neighborhood.score_held_out(samples, scorer),
            decision.compute_expected_losses(rule_data.pretest.calibrated[samples]),
            rule_data.compute_loss_reductions(decision)[samples],
        )
        return replace(unshrunk, neighbor_weight=weight, baseline_curve=baseline_curve)

    def score(self, table: Table, risks: ClinicalProba, n_threads: int | None) -> np.ndarray:
        scorer = partial(self._score_leaves, risks, n_threads)
        return self.neighborhood.score(table, scorer, n_threads, extra_features=risks.uncalibrated)

    def score_held_out(
        self, samples: np.ndarray, table: Table, risks: ClinicalProba, n_threads: int | None
    ) -> np.ndarray:
        return self.neighborhood.score_held_out(
            samples, partial(self._score_leaves, risks, n_threads)
        )

    def check_indices(self) -> None:
        n_samples, n_classes = len(self.neighborhood.leaves), len(self.decision.loss_table)
        shapes = [
            (self.test_proba, (n_samples, n_classes)),
            (self.forced_actions, (n_samples,)),
            (self.decision.loss_table, (n_classes, n_classes)),
            (self.stacker.slopes, (2,)),
            (self.stacker.intercepts, (n_classes,)),
            (self.recalibration.slopes, (1,)),
            (self.recalibration.intercepts, (n_classes,)),
        ]
        if n_classes < 2 or any(array.shape != shape for array, shape in shapes):
            raise ValueError(f"The rule's array shapes do not match {n_samples=} and {n_classes=}.")

    @cached_property
    def _result_odds(self) -> np.ndarray:
        return _compute_odds(self.stacker.slopes[1] * compute_clipped_logits(self.test_proba))

    def _score_leaves(
        self,
        risks: ClinicalProba,
        n_threads: int | None,
        leaves: np.ndarray,
        excluded: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        index, logits = self.neighborhood.index, compute_clipped_logits(risks.uncalibrated[rows])
        pretest_proba, costs = risks.calibrated[rows], self.decision.loss_table
        offsets = np.log(pretest_proba / self.recalibration(logits))  # 0 at the training prevalence
        actions = self.decision.choose_actions(pretest_proba).actions.astype(np.int32)
        losses = self.decision.compute_expected_losses(pretest_proba)
        odds = _compute_odds(self.stacker.intercepts + self.stacker.slopes[0] * logits + offsets)
        gains = np.empty(len(leaves))
        row_cost = (
            index.inverted_index.list_query_cost
            * index.n_samples
            / index.inverted_index.n_groups
            * len(costs)
        )
        for batch, threads in index.iter_batches(leaves, row_cost, n_threads):
            gains[batch] = compute_neighbor_gains(
                index.inverted_index, leaves[batch], excluded[batch], odds[batch], actions[batch],
                self._result_odds, self.forced_actions, costs, threads,
            )  # fmt: skip
        return (
            self.neighbor_weight * gains
            + np.interp(losses, *self.baseline_curve)
            + _TIE_BREAK_SCALE * losses
        )


def fit_gain_shrinkage(
    gains: np.ndarray, losses: np.ndarray, savings: np.ndarray
) -> tuple[float, np.ndarray]:
    """Regress `savings` on the neighbors' gain and a baseline gain.

    With b the quantile of `gains` at the rank of the patient's expected loss, the model is

        saving = scale * (b + weight * (gain - b)) + noise

    `scale` is fitted first, by least squares. `weight` is then the precision-weighted mean of its
    least-squares estimate and a normal prior. Both are clipped to [0, 1]. Returns scale * weight,
    and the (2, deciles) curve of scale * (1 - weight) * b against the loss.
    """
    deciles = np.arange(11) * (len(gains) - 1) // 10
    loss_knots, gain_knots = np.sort(losses)[deciles], np.sort(gains)[deciles]
    baseline = np.interp(losses, loss_knots, gain_knots)
    # A neighbor's result contradicts a patient's clinical data more often than their own would,
    # so unscaled gains are biased upward, and would order tests that are not cost-effective.
    scale = np.clip(baseline @ savings / (baseline @ baseline + _EPSILON), 0, 1)
    predictor, residuals = scale * (gains - baseline), savings - scale * baseline
    information = predictor @ predictor + _EPSILON
    noise_variance = np.sum((predictor * residuals) ** 2) / information
    penalty = noise_variance / _WEIGHT_PRIOR_SD**2
    weight = (predictor @ residuals + penalty * _WEIGHT_PRIOR_MEAN) / (information + penalty)
    weight = np.clip(weight, 0, 1)
    return float(scale * weight), np.array([loss_knots, scale * (1 - weight) * gain_knots])


def _compute_odds(logits: np.ndarray) -> np.ndarray:
    """Relative odds of the classes, bounded away from 0."""
    return np.maximum(softmax(logits, axis=1), 1e-100)
