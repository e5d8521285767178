"""The states of a treatment decision: each pair of outcomes, untreated and treated.

Only the two margins can be estimated, and only they affect a decision. The joint distribution is
their product, so that a test's result updates it by Bayes' rule, as it does class probabilities.
"""

import numpy as np

# The first two are in the order of the class codes of patients whom treatment does not affect.
NEITHER, BOTH, PREVENTED, CAUSED = range(4)  # in which arms the event occurs


def combine_arms(untreated: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """(patients, 4) state probabilities from the risk in each arm."""
    both = untreated * treated
    return np.column_stack(
        [(1 - untreated) * (1 - treated), both, untreated - both, treated - both]
    )


def compute_arm_risks(proba: np.ndarray) -> np.ndarray:
    """(2, patients) risks: untreated, then treated."""
    return proba[:, BOTH] + proba[:, [PREVENTED, CAUSED]].T


def compute_benefits(proba: np.ndarray) -> np.ndarray:
    """The untreated minus the treated risk."""
    return proba[:, PREVENTED] - proba[:, CAUSED]


def compute_arm_logits(logits: np.ndarray) -> np.ndarray:
    """(2, patients) log odds. Of two equal expressions, that with the unclipped state is used."""
    logits_from_neither = logits[:, [PREVENTED, CAUSED]].T - logits[:, NEITHER]
    logits_from_both = logits[:, BOTH] - logits[:, [CAUSED, PREVENTED]].T
    return np.where(logits[:, NEITHER] > logits[:, BOTH], logits_from_neither, logits_from_both)


def make_regret_table(min_benefit: float) -> np.ndarray:
    """(states, arms) losses, where an event loses 1 and a treatment loses `min_benefit`."""
    losses = np.array([[0, 0], [1, 1], [1, 0], [0, 1]]) + np.array([0, min_benefit])
    return losses - losses.min(axis=1, keepdims=True)
