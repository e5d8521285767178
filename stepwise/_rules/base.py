"""Referral rules score a patient from clinical data alone. A higher score is referred first."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data import Outcome, Table
from .._stats.decision import Decision, Predictions
from .._utils.hashing import hash_rows


@dataclass(frozen=True)
class ClinicalProba:
    """The probability of each class, from clinical data alone."""

    uncalibrated: np.ndarray  # as the clinical classifier returns it
    calibrated: np.ndarray  # by state of the decision

    def take(self, rows: np.ndarray) -> ClinicalProba:
        return ClinicalProba(self.uncalibrated[rows], self.calibrated[rows])


@dataclass(frozen=True)
class RuleTrainingData:
    """The training patients who had one test, and their held-out predictions."""

    test: str
    rows: np.ndarray  # in the training cohort
    clinical: Table
    results: Table
    outcome: Outcome
    pretest: ClinicalProba
    clinical_classes: np.ndarray  # predicted by the clinical classifier
    test_predictions: Predictions  # of the test's classifier
    test_only_proba: np.ndarray  # its probabilities, calibrated
    posttest_proba: np.ndarray  # from both views
    planning_proba: np.ndarray  # the same with less Monte Carlo error, for the expected gain
    second_stage: str = "fused"  # or "molecular" or "joint"
    is_informative: bool = True

    @property
    def ignores_clinical(self) -> bool:
        """Whether the final action depends on the test alone."""
        return self.second_stage == "molecular"

    def drop_zero_weights(self) -> Self:
        """Without the patients of weight 0, such as those censored before the horizon."""
        if len(kept := np.flatnonzero(self.outcome.weights > 0)) == len(self.rows):
            return self
        fields = {
            name: value[kept] if isinstance(value, np.ndarray) else value.take(kept)
            for name, value in vars(self).items()
            if name not in ("test", "second_stage", "is_informative")
        }
        return replace(self, **fields)

    def get_pretest_actions(self, decision: Decision) -> np.ndarray:
        if decision.overrides_classifier:
            return decision.choose_actions(self.pretest.calibrated).actions
        return self.clinical_classes

    def get_test_only_actions(self, decision: Decision) -> np.ndarray:
        if decision.overrides_classifier:
            return decision.choose_actions(self.test_only_proba).actions
        return self.test_predictions.actions

    def compute_loss_reductions(self, decision: Decision) -> np.ndarray:
        """The reduction in expected loss from each patient's observed result."""
        pretest_actions = decision.choose_actions(self.pretest.calibrated).actions
        if self.ignores_clinical:
            final_actions = self.get_test_only_actions(decision)
        else:
            final_actions = decision.choose_actions(self.posttest_proba).actions
        return decision.compute_loss_reductions(self.posttest_proba, pretest_actions, final_actions)


class Rule:
    def score(self, table: Table, proba: ClinicalProba, n_threads: int | None) -> np.ndarray:
        """Score new patients from their clinical rows and clinical probabilities."""
        raise NotImplementedError

    def score_held_out(
        self, samples: np.ndarray, table: Table, proba: ClinicalProba, n_threads: int | None
    ) -> np.ndarray:
        """Score the rule's own training `samples`, each as if it had been left out."""
        return self.score(table, proba, n_threads)


@dataclass(frozen=True)
class UncertaintyRule(Rule):
    """The expected loss of the pre-test action."""

    decision: Decision
    calibrated: bool = False  # otherwise it reads the classifier's uncalibrated probabilities

    def score(self, table: Table, proba: ClinicalProba, n_threads: int | None) -> np.ndarray:
        selected = proba.calibrated if self.calibrated else proba.uncalibrated
        return self.decision.compute_uncertainties(selected)


@dataclass(frozen=True)
class RandomRule(Rule):
    """A hash of the clinical row, so that a patient has the same score in any batch."""

    seed: int

    def score(self, table: Table, proba: ClinicalProba, n_threads: int | None) -> np.ndarray:
        return _hash_to_uniform(table.values, n_threads, self.seed)


def compute_tie_breakers(table: Table, n_threads: int | None) -> np.ndarray:
    """A number in [0, 1] for each distinct row, whatever the batch and the column order."""
    return _hash_to_uniform(table.values[:, table.schema.name_order], n_threads, 0)


def _hash_to_uniform(values: np.ndarray, n_threads: int | None, seed: int) -> np.ndarray:
    canonical = (
        np.fmin(values, np.inf, dtype=np.float32) + 0.0
    )  # one bit pattern for NaN, and for 0
    return hash_rows(canonical, n_threads, seed) / 2.0**64
