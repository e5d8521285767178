"""Sums over risk sets, and the merging of strata whose risk sets are too small."""

from collections.abc import Callable

import numpy as np

from .._data import Outcome

type Rows = np.ndarray | slice


def sum_weights_from(values: np.ndarray, weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return, for each of `limits`, the total weight of the `values` that are at or above it."""
    order = np.argsort(values, kind="stable")
    totals = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    return totals[np.searchsorted(values[order], limits)]


def compute_hazards(n_events: np.ndarray, n_at_risk: np.ndarray) -> np.ndarray:
    is_defined = (n_events > 0) & (n_at_risk > 0)
    return np.divide(n_events, n_at_risk, out=np.zeros(len(n_events)), where=is_defined)


def list_strata(
    outcome: Outcome, reference: Outcome, is_supported: Callable[[Outcome], bool]
) -> list[tuple[Rows, Outcome]]:
    """Return each stratum's rows in `outcome`, and its patients in `reference`.

    A stratum of `reference` that is not supported is merged with the one whose code is nearest, or
    the higher at a tie. A code that `reference` lacks is assigned in the same way.
    """
    strata = reference.censoring_strata
    if strata is None or outcome.censoring_strata is None:
        return [(slice(None), reference)]
    codes = np.unique(strata)
    boundaries, gaps = list((codes[1:] + codes[:-1]) / 2), list(np.diff(codes))
    members: list[Outcome] = []
    while (index := len(members)) <= len(boundaries):
        member = reference.take(np.flatnonzero(np.digitize(strata, boundaries) == index))
        if not boundaries or is_supported(member):
            members.append(member)
            continue
        if index == len(gaps) or (index and gaps[index - 1] < gaps[index]):
            index -= 1
        del boundaries[index], gaps[index], members[index:]
    indices = np.digitize(outcome.censoring_strata, boundaries)
    return [(np.flatnonzero(indices == index), member) for index, member in enumerate(members)]
