"""The post-test risks from which a test's expected gain is estimated."""

import numpy as np

from .._data import Outcome
from .._stats.calibration import compute_clipped_logits, convert_logits_to_proba
from .._utils import defaults
from .stacking import StackingResult


def compute_planning_proba(
    outcome: Outcome, pretest_proba: np.ndarray, stacking: StackingResult
) -> np.ndarray:
    """Held-out probabilities that include the forests on both views only if those add much.

    Their Monte Carlo error looks like information from the test, and it varies with the clinical
    data, so the subgroups and the ranking of tests would depend on the seed. The forests' weight
    is continuous in their reduction of the log loss, because a threshold would be as unstable.
    """
    linear_proba, full_proba = stacking.linear_proba, stacking.proba
    if linear_proba is full_proba:
        return full_proba
    logits = [compute_clipped_logits(proba) for proba in (pretest_proba, linear_proba, full_proba)]
    rows = np.arange(len(outcome))
    pretest_loss, linear_loss, full_loss = (
        -outcome.weights @ each[rows, outcome.codes] for each in logits
    )
    reduction = (linear_loss - full_loss) / pretest_loss
    weight = np.interp(reduction, defaults.PLANNING_FOREST_LOSS_REDUCTION_RANGE, (0, 1))
    return convert_logits_to_proba((1 - weight) * logits[1] + weight * logits[2])
