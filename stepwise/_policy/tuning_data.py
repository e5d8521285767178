"""The training patients' held-out predictions, on which a policy is simulated and tuned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._data import Outcome, Table
from .._data.cohort import CohortData
from .._risk.combination import SubsetStackers
from .._risk.stages import ClinicalStage, SecondStagePrediction
from .._risk.verification_bias import find_donors
from .._rules.base import ClinicalProba, Rule, RuleTrainingData
from .._rules.expected_gain import compute_logit_increments
from .._stats.aggregation import select_patient_rows
from .._stats.decision import Decision
from .._utils import defaults
from .._utils.defaults import MIN_GROUP_SIZE
from .._utils.hashing import group_hashes, hash_rows
from .execution import PolicyExecutor


@dataclass(frozen=True)
class PolicyTuningData:
    clinical: Table
    outcome: Outcome
    held_out_proba: ClinicalProba
    # Patients with a common clinical row take the deployed prediction for that row, so that the
    # cut-off is set on the same blocks of tied scores that new patients will have.
    has_common_row: np.ndarray
    deployment_proba: ClinicalProba
    rule_data: list[RuleTrainingData]  # by test

    @classmethod
    def from_cohort(
        cls,
        cohort: CohortData,
        stage: ClinicalStage,
        held_out: ClinicalProba,
        rule_data: list[RuleTrainingData],
    ) -> Self:
        table, outcome = cohort.clinical, cohort.outcome
        groups = group_hashes(hash_rows(table.values, 1))[1]
        sizes = np.bincount(
            groups[select_patient_rows(outcome, len(table))], minlength=groups.max() + 1
        )
        is_common, proba = sizes[groups] >= MIN_GROUP_SIZE, held_out.uncalibrated.copy()
        if is_common.any():
            proba[is_common] = stage.classifier.predict(table.take(is_common)).proba
        return cls(table, outcome, held_out, is_common, stage.calibrate_proba(proba), rule_data)

    def score(self, rule: Rule, data: RuleTrainingData, n_threads: int | None) -> np.ndarray:
        """Every patient's score, held out for those on whom the rule was trained."""
        scores = np.empty(len(self.clinical))
        samples = np.flatnonzero(~self.has_common_row[data.rows])
        trained_rows, is_other = data.rows[samples], np.ones(len(scores), bool)
        is_other[trained_rows] = False
        if len(trained_rows):
            inputs = self.clinical.take(trained_rows), self.deployment_proba.take(trained_rows)
            scores[trained_rows] = rule.score_held_out(samples, *inputs, n_threads)
        if is_other.any():
            inputs = self.clinical.take(is_other), self.deployment_proba.take(is_other)
            scores[is_other] = rule.score(*inputs, n_threads)
        return scores

    @cached_property
    def _observed_increments(self) -> list[np.ndarray]:
        """By test, with NaN for the patients who are not in its `rule_data`."""
        by_test = [np.full_like(self.held_out_proba.calibrated, np.nan) for _ in self.rule_data]
        for increments, data in zip(by_test, self.rule_data, strict=True):
            pretest_proba = data.pretest.calibrated
            increments[data.rows] = compute_logit_increments(pretest_proba, data.posttest_proba)
        return by_test

    @cached_property
    def donors(self) -> list[np.ndarray]:
        return find_donors(self.held_out_proba.calibrated, self._observed_increments, self.outcome)

    @cached_property
    def logit_increments(self) -> list[np.ndarray]:
        """By test, for every patient: observed, or else imputed."""
        pairs = zip(self._observed_increments, self.donors, strict=True)
        return [increments[donors] for increments, donors in pairs]

    def sample_rows(self, max_size: int = defaults.PLAN_MAX_TUNING_SAMPLES) -> np.ndarray:
        """A systematic sample of the cohort."""
        return np.arange(0, len(self.clinical), 1 + len(self.clinical) // max_size)

    def make_executor(
        self, stackers: SubsetStackers, decision: Decision, rows: np.ndarray
    ) -> PolicyExecutor:
        pretest_proba = self.deployment_proba.calibrated[rows]

        def predict_results(
            test: int, batch: np.ndarray
        ) -> tuple[np.ndarray, SecondStagePrediction]:
            data, increments = self.rule_data[test], self.logit_increments[test][rows[batch]]
            if data.second_stage == "fused":
                proba = stackers((test,), pretest_proba[batch], [increments])
            else:
                proba = data.test_only_proba[data.rows.searchsorted(self.donors[test][rows[batch]])]
            predictions = decision.choose_actions(proba)
            return batch, SecondStagePrediction(increments, predictions, predictions)

        pretest = decision.choose_actions(pretest_proba)
        executor = PolicyExecutor(pretest, pretest_proba, stackers, decision, predict_results)
        for test in range(len(self.rule_data)):  # one batch is far faster than many small ones
            executor.load_results(test, np.arange(len(rows)))
        return executor
