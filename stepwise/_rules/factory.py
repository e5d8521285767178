"""Construction of referral rules from held-out predictions, for `fit` and `fit_rule`."""

from dataclasses import dataclass

from .._adapters.cache import FitCache
from .._data import Table
from .._estimators.blend import make_smooth_forest
from .._forest.classifier import ForestClassifier
from .._forest.neighborhood import Neighborhood, find_leaves
from .._stats.decision import Decision
from .._stats.splitting import make_stratified_splits
from .._utils.random import derive_generator
from .._utils.typing import EstimatorLike, RuleLike
from .._utils.validation import MAX_TREES, check_choice, check_count
from .base import RandomRule, Rule, RuleTrainingData, UncertaintyRule
from .expected_gain import GainRule
from .neighbor_gain import NeighborGainRule
from .reclassification import NeighborRule, parse_ties
from .user import UserRule

NEIGHBOR_RULES = ("rank", "proximity")
RULES = ("gain", *NEIGHBOR_RULES, "uncertainty", "random")

_IGNORED_PARAMS = {"oob_score": None, "random_state": None, "n_threads": None}


@dataclass(frozen=True)
class NeighborRuleOptions:
    n_trees: int
    n_neighbors: int | None
    ties: str
    indirect_mapping: bool

    def __post_init__(self) -> None:
        parse_ties(self.ties)
        check_count("n_trees", self.n_trees, max_value=MAX_TREES)
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)


@dataclass(frozen=True)
class FittedForests:
    """Fitted forests that a rule may reuse."""

    clinical: EstimatorLike = None
    molecular: EstimatorLike = None
    are_user_supplied: bool = False  # if not, they are reused only if their hyperparameters match
    use_neighbor_gain: bool = False


def check_rule(rule: RuleLike, n_tests: int = 1) -> None:
    is_trainable = hasattr(rule, "fit") and hasattr(rule, "score")
    if not (is_trainable or callable(rule)):
        check_choice("rule, if not a callable,", rule, RULES)
    if n_tests > 1 and rule != "gain":
        raise ValueError(f"Only rule='gain' supports multiple tests; got {rule=}.")


def build_rule(
    rule: RuleLike,
    rule_data: RuleTrainingData,
    decision: Decision,
    options: NeighborRuleOptions,
    *,
    forests: FittedForests,
    fit_cache: FitCache,
) -> Rule:
    outcome, n_threads = rule_data.outcome, fit_cache.n_threads

    def get_forest(
        table: Table, name: str, template: ForestClassifier, existing: EstimatorLike
    ) -> tuple[EstimatorLike, bool]:
        """A forest, and whether it was fitted on the encoded table."""
        if existing is not None and forests.are_user_supplied:
            return existing, False
        if existing is not None and _match_hyperparameters(existing, template):
            return existing, True
        return fit_cache.fit_forest(
            f"{name} forest", template, table, outcome, rule_data.test
        ), True

    def build_neighborhood(name: str, template: ForestClassifier) -> Neighborhood:
        forest, is_internal = get_forest(rule_data.clinical, name, template, forests.clinical)
        return Neighborhood.from_forest(forest, rule_data.clinical, is_internal, n_threads)

    if rule == "uncertainty":
        return UncertaintyRule(decision, calibrated=decision.overrides_classifier)
    if rule == "random":
        return RandomRule(fit_cache.derive_seed("lottery"))
    if rule == "gain" and forests.use_neighbor_gain:
        neighborhood = build_neighborhood("smooth", make_smooth_forest(outcome))
        return NeighborGainRule.fit(neighborhood, rule_data, decision, n_threads)
    if rule == "gain":
        return GainRule.fit(rule_data, decision)
    if rule not in NEIGHBOR_RULES:
        splits = make_stratified_splits(
            outcome, fit_cache.cv, derive_generator(fit_cache.seed, "rule")
        )
        return UserRule.fit(rule, rule_data, splits)
    molecular_leaves = None
    if options.indirect_mapping:
        template = ForestClassifier(options.n_trees)
        forest, is_internal = get_forest(
            rule_data.results, "molecular", template, forests.molecular
        )
        molecular_leaves = find_leaves(forest, rule_data.results, is_internal, n_threads)
    return NeighborRule.fit(
        build_neighborhood("clinical", ForestClassifier(options.n_trees)),
        molecular_leaves,
        rule_data.get_pretest_actions(decision) == outcome.codes,
        rule_data.get_test_only_actions(decision) == outcome.codes,
        outcome.weights,
        by_rank=rule == "rank",
        n_neighbors=options.n_neighbors,
        ties=options.ties,
        n_threads=n_threads,
    )


def _match_hyperparameters(forest: ForestClassifier, template: ForestClassifier) -> bool:
    return forest.get_params() | _IGNORED_PARAMS == template.get_params() | _IGNORED_PARAMS
