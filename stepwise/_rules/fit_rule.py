"""A standalone referral rule, fitted to the predictions of external classifiers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._adapters.cache import FitCache
from .._adapters.responses import encode_labels
from .._data import Outcome, Schema, Table, match_rows, read_labels, read_raw_table
from .._data.cohort import DEFAULT_TEST_NAME
from .._data.cohort_parsing import read_cohort
from .._stats.calibration import (
    Calibration,
    apply_stacker,
    fit_multinomial_logit,
    fit_proba_stacker,
)
from .._stats.decision import Predictions, parse_error_costs
from .._utils.parallel import limit_blas_threads
from .._utils.random import Seed, draw_seed, make_generator
from .._utils.typing import EstimatorLike, TableLike, VectorLike
from .._utils.validation import check_choice
from .base import ClinicalProba, Rule, RuleTrainingData, UncertaintyRule
from .expected_gain import GainRule
from .factory import RULES, FittedForests, NeighborRuleOptions, build_rule
from .neighbor_gain import NeighborGainRule


@dataclass(frozen=True, repr=False, eq=False)
class FittedRule:
    """Computes referral scores of new patients from their clinical data.

    See Also
    --------
    fit_rule : Creates a rule.
    """

    _rule: Rule
    _schema: Schema
    classes: np.ndarray
    _recalibration: Calibration
    _label_proba: np.ndarray | None  # class probabilities given each predicted label
    _n_threads: int | None

    def __repr__(self) -> str:
        return f"FittedRule({type(self._rule).__name__}, {self._schema.n_columns} clinical columns)"

    def score(self, clinical: TableLike, clinical_pred: TableLike = None) -> np.ndarray:
        """Compute each patient's score. Higher scores are referred first.

        The rules ``"gain"`` and ``"uncertainty"`` need the clinical classifier's predictions of
        these patients too, in the form that was passed to :func:`fit_rule`.

        Returns
        -------
        array (patients,)
        """
        table = self._schema.read_table(clinical, "clinical", "the rule")
        proba: Any = np.ones((len(table), len(self.classes)))
        if isinstance(self._rule, GainRule | NeighborGainRule | UncertaintyRule):
            if clinical_pred is None:
                raise ValueError(
                    "This rule needs the clinical classifier's predictions, but clinical_pred is "
                    "None. Call score(clinical, clinical_pred)."
                )
            codes, proba = _read_predictions(clinical_pred, "clinical_pred", table, self.classes)
            if (proba is None) == (self._label_proba is None):
                expected = "probabilities" if proba is None else "labels"
                raise ValueError(f"clinical_pred must contain {expected}, as it did in fit_rule.")
            if self._label_proba is not None:
                proba = self._label_proba[codes]
        risks = ClinicalProba(proba, apply_stacker(self._recalibration, proba))
        return self._rule.score(table, risks, self._n_threads)


def fit_rule(
    clinical: TableLike,
    molecular: TableLike,
    y: VectorLike,
    clinical_pred: TableLike,
    molecular_pred: TableLike,
    *,
    rule: str = "rank",
    clinical_forest: EstimatorLike = None,
    molecular_forest: EstimatorLike = None,
    n_trees: int = 500,
    n_neighbors: int | None = None,
    ties: str = "average",
    indirect_mapping: bool = True,
    error_costs: Any = None,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> FittedRule:
    """Fit a referral rule to any classifiers' held-out predictions.

    Scores are streamed from leaves, so memory grows with samples x trees, not with pairs.

    Parameters
    ----------
    clinical, molecular, y
        The training samples.
    clinical_pred, molecular_pred : labels (samples,), or probabilities (samples, classes)
        Each view's predictions, made **without training on that sample**. Probabilities are in the
        order of the sorted classes.
    rule : "rank", "proximity", "gain", "uncertainty" or "random"
    clinical_forest, molecular_forest : fitted forests, optional
        Any forest that :func:`leaf_ids` accepts. By default, ``"rank"`` and ``"proximity"`` fit
        their own. With a clinical forest, ``"gain"`` averages over each patient's neighbours in it.
    n_trees, n_neighbors, ties, indirect_mapping, error_costs, random_state, n_threads
        As in :func:`fit`.

    Returns
    -------
    FittedRule

    See Also
    --------
    fit : Fits the classifiers and the rule together.
    reclassification_score : The score of ``"rank"``, from proximity matrices.

    References
    ----------
    Obulkasim, Meijer and van de Wiel (2011), BMC Bioinformatics 12:422.

    Examples
    --------
    >>> import stepwise as sw
    >>> clinical, genes, y = sw.datasets.make_cohort(random_state=0)
    >>> held_out = [sw.LSSVMClassifier().fit(X, y).held_out_proba_ for X in (clinical, genes)]
    >>> rule = sw.fit_rule(clinical, genes, y, *held_out, random_state=0)
    >>> rule.score(sw.datasets.make_cohort(5, random_state=1).clinical).shape
    (5,)
    """
    check_choice("rule", rule, RULES)
    cohort = read_cohort(clinical, molecular, y)
    if list(cohort.tests) != [DEFAULT_TEST_NAME]:
        raise ValueError(f"molecular must be one table; got tests {list(cohort.tests)}. Use fit.")
    rows = cohort.rows_by_id if ties == "average" else np.arange(len(cohort))
    rows = rows[cohort.tested_masks[DEFAULT_TEST_NAME][rows]]
    classes = cohort.outcome.classes
    clinical_input = _read_predictions(clinical_pred, "clinical_pred", cohort.clinical, classes)
    molecular_input = _read_predictions(molecular_pred, "molecular_pred", cohort.clinical, classes)
    cohort = cohort.take(rows)
    table, results, outcome = cohort.clinical, cohort.tests[DEFAULT_TEST_NAME], cohort.outcome
    first_stage, label_proba = _build_predictions(*clinical_input, rows, outcome)
    second_stage, _ = _build_predictions(*molecular_input, rows, outcome)
    decision = parse_error_costs(error_costs, outcome.classes, outcome.has_evident_order)
    options = NeighborRuleOptions(n_trees, n_neighbors, ties, indirect_mapping)
    # Labels alone estimate the risk too coarsely, so the gain then uses the neighbors as well.
    use_neighbors = clinical_forest is not None or label_proba is not None
    forests = FittedForests(
        clinical_forest, molecular_forest, are_user_supplied=True, use_neighbor_gain=use_neighbors
    )
    fit_cache = FitCache(draw_seed(make_generator(random_state)), n_threads)
    with limit_blas_threads():
        probas = first_stage.proba, second_stage.proba
        recalibration = fit_proba_stacker(outcome, first_stage.proba)
        rule_data = RuleTrainingData(
            DEFAULT_TEST_NAME,
            rows,
            table,
            results,
            outcome,
            ClinicalProba(first_stage.proba, apply_stacker(recalibration, first_stage.proba)),
            first_stage.actions,
            second_stage,
            apply_stacker(fit_proba_stacker(outcome, second_stage.proba), second_stage.proba),
            posttest_proba := apply_stacker(fit_proba_stacker(outcome, *probas), *probas),
            posttest_proba,
        )
        fitted_rule = build_rule(
            rule, rule_data, decision, options, forests=forests, fit_cache=fit_cache
        )
    return FittedRule(fitted_rule, table.schema, classes, recalibration, label_proba, n_threads)


def _read_predictions(
    predictions: TableLike, name: str, table: Table, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Predicted class codes, and probabilities if supplied, in the row order of `table`."""
    if np.ndim(predictions) != 2 or np.shape(predictions)[1] == 1:
        outcome = read_labels(predictions, name).align_rows(table, ("clinical", name))
        return encode_labels(outcome.classes, classes, name)[outcome.codes], None
    raw = read_raw_table(predictions, name)
    if raw.columns is not None and set(raw.columns) == set(classes.tolist()):
        raw = raw.select_columns(raw.locate_columns(classes.tolist()))
    rows = match_rows(table, raw, ("clinical", name))
    proba = (raw if rows is None else raw.take(rows)).to_floats()
    if (
        proba is None
        or raw.n_columns != len(classes)
        or not ((proba >= 0) & (proba <= 1 + 1e-6)).all()
    ):
        raise ValueError(
            f"{name} must be labels, or probabilities from 0 to 1 with a column for each of the "
            f"{len(classes)} classes; got shape {np.shape(predictions)}."
        )
    return proba.argmax(axis=1), proba.astype(np.float64)


def _build_predictions(
    codes: np.ndarray, proba: np.ndarray | None, rows: np.ndarray, outcome: Outcome
) -> tuple[Predictions, np.ndarray | None]:
    """Predictions for `rows` and, if `proba` is None, the class probabilities given each label."""
    if proba is not None:
        return Predictions(codes, proba).take(rows), None
    indicators = np.eye(len(outcome.classes))
    with limit_blas_threads():
        label_proba = fit_multinomial_logit([indicators[codes[rows]]], outcome.codes)(indicators)
    return Predictions(codes, label_proba[codes]).take(rows), label_proba
