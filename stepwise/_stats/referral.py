"""Referral in descending order of score, and the fraction at which its benefit plateaus."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils import defaults
from .._utils.typing import VectorLike
from .._utils.validation import check_fraction


@dataclass(frozen=True)
class ScoreRanking:
    """Weighted ranks of samples in descending order of score, with ties kept together."""

    higher_weight: np.ndarray  # by sample, the weight with a higher score
    tied_weight: np.ndarray  # with the same score, itself included
    total_weight: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, weights: np.ndarray | None = None, strata: np.ndarray | None = None
    ) -> ScoreRanking:
        """Rank samples within `strata`, such as folds. By default there is one stratum."""
        strata = np.zeros(len(scores), np.intp) if strata is None else strata
        ranks = np.unique(-scores, return_inverse=True)[1]
        tie_blocks = np.unique(strata * len(scores) + ranks, return_inverse=True)[1]
        block_weights, totals = np.bincount(tie_blocks, weights), np.bincount(strata, weights)
        higher_weight = (np.cumsum(block_weights) - block_weights)[tie_blocks]
        higher_weight -= (np.cumsum(totals) - totals)[strata]
        return cls(higher_weight, block_weights[tie_blocks], totals[strata])

    def compute_referral_proba(self, fraction: float | np.ndarray) -> np.ndarray:
        """Each sample's referral probability. Ties at the cut-off are referred fractionally."""
        remaining_weight = fraction * self.total_weight - self.higher_weight
        proba = np.divide(
            remaining_weight,
            self.tied_weight,
            out=1.0 * (remaining_weight > 0),
            where=self.tied_weight > 0,
        )
        # Fractions 0 and 1 must be free of rounding error.
        return np.where(np.isin(fraction, (0, 1)), fraction, np.clip(proba, 0, 1))


def compute_referral_weights(
    scores: np.ndarray, fractions: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Referral probabilities at each fraction of the total weight: (n_fractions, n_samples)."""
    return ScoreRanking.from_scores(scores, weights).compute_referral_proba(fractions[:, None])


def parse_fractions(fractions: VectorLike | None) -> np.ndarray:
    if fractions is None:
        return np.arange(11) / 10
    values = np.array(
        [check_fraction("Each of fractions", f) for f in np.ravel(fractions).tolist()]
    )
    if not len(values):
        raise ValueError("fractions is empty. Pass at least one value between 0 and 1.")
    return values


def find_sufficient_fraction(
    fractions: np.ndarray, benefit: np.ndarray, *, is_net_of_prices: bool, max_fraction: float = 1
) -> Any:
    """The smallest fraction, up to `max_fraction`, at which each row of `benefit` plateaus.

    If the benefit is net of test prices, the plateau is its maximum.
    """
    target = (1 if is_net_of_prices else defaults.SUFFICIENT_BENEFIT_FRACTION) * benefit.max(
        axis=-1
    )
    target = np.minimum(target, benefit[..., fractions <= max_fraction + 1e-9].max(axis=-1))
    return fractions[np.argmax(benefit >= target[..., None], axis=-1)].tolist()
