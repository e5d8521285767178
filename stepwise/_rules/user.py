"""A user-defined referral rule."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._data import Table
from .._stats.splitting import Split
from .._utils.typing import RuleLike, TableLike, VectorLike
from .base import ClinicalProba, Rule, RuleTrainingData
from .cutoffs import read_scores


@dataclass(frozen=True)
class UserRule(Rule):
    function: Callable[[TableLike, np.ndarray], VectorLike]
    held_out_scores: np.ndarray | None = None  # cross-fitted scores, if the rule has a `fit` method

    @classmethod
    def fit(cls, rule: RuleLike, rule_data: RuleTrainingData, splits: list[Split]) -> Self:
        if not hasattr(rule, "fit"):
            return cls(rule)
        clinical, risks, test_proba = (
            rule_data.clinical,
            rule_data.pretest,
            rule_data.test_predictions.proba,
        )

        def fit_copy(rows: np.ndarray) -> UserRule:
            fitted = copy.deepcopy(rule)
            views = (
                clinical.take(rows).restore_input(),
                rule_data.results.take(rows).restore_input(),
            )
            fitted.fit(
                *views, rule_data.outcome.values[rows], risks.uncalibrated[rows], test_proba[rows]
            )
            return cls(fitted.score)

        scores = np.empty(len(clinical))
        for train, test in splits:
            scores[test] = fit_copy(train).score(clinical.take(test), risks.take(test), None)
        return cls(fit_copy(np.arange(len(clinical))).function, scores)

    def returns_booleans(self, table: Table, risks: ClinicalProba) -> bool:
        return (
            np.asarray(self.function(table.restore_input(), risks.uncalibrated.copy())).dtype
            == bool
        )

    def score(self, table: Table, risks: ClinicalProba, n_threads: int | None) -> np.ndarray:
        scores = read_scores(
            self.function(table.restore_input(), risks.uncalibrated.copy()), "The result of rule"
        )
        if len(scores) != len(table):
            raise ValueError(f"rule returned {len(scores)} scores for {len(table)} patients.")
        return scores

    def score_held_out(
        self, samples: np.ndarray, table: Table, risks: ClinicalProba, n_threads: int | None
    ) -> np.ndarray:
        if self.held_out_scores is None:
            return self.score(table, risks, n_threads)
        return self.held_out_scores[samples]
