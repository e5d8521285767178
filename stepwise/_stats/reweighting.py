"""Transfer of weight from rows that lack a result to similar rows that have one, the donors.

The weights do not depend on the measure, so they apply to any weighted statistic of the rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._utils import defaults


@dataclass(frozen=True)
class WeightTransfer:
    """The transfer for one result, within blocks. Each block keeps its total weight."""

    rows: np.ndarray
    blocks: np.ndarray
    factors: np.ndarray  # new weight / old weight, which is 0 unless the row is a donor
    weights: np.ndarray  # before the transfer
    residual_scales: np.ndarray  # `factors`, with a small-sample correction

    @classmethod
    def from_blocks(
        cls,
        rows: np.ndarray,
        blocks: np.ndarray,
        weights: np.ndarray,
        odds: np.ndarray,
        donor_counts: np.ndarray,
    ) -> Self:
        """`odds` of lacking the result divide the weight among donors, and are 0 for other rows."""
        is_donor = odds > 0
        untested_weights = np.bincount(blocks, weights * ~is_donor)[blocks]
        factors = is_donor + odds * untested_weights / np.bincount(blocks, weights * odds)[blocks]
        # A residual from the mean of few donors is too small. Use the leave-one-out one (HC3) for
        # the variance that the transfer adds.
        inflation = (donor_counts / np.maximum(donor_counts - 1, 1)) ** 2
        scales = np.sqrt(is_donor * (1 + (factors**2 - 1) * inflation))
        return cls(rows, blocks, factors, weights, scales)

    def compute_block_means(self, values: np.ndarray) -> np.ndarray:
        """For each of `rows`, the mean of `values` over its block's donors."""
        totals = np.bincount(self.blocks, self.weights * self.factors * values[self.rows])
        return totals[self.blocks] / np.bincount(self.blocks, self.weights)[self.blocks]


@dataclass(frozen=True)
class Reweighting:
    """The transfers for the successive results that a policy orders."""

    transfers: list[WeightTransfer]
    initial_weights: np.ndarray
    weights: np.ndarray
    #: Whether the weight that no donor represents is negligible.
    is_identifiable: bool

    def attribute_influence(self, influence: np.ndarray) -> np.ndarray:
        """Convert influences at fixed `weights` to those that allow for estimating the weights.

        Every row has the mean influence of its block. A donor also has its residual from that mean,
        scaled by the weight that it represents.
        """
        values = np.divide(
            influence, self.weights, out=np.zeros(len(influence)), where=self.weights > 0
        )
        corrected = values.copy()
        for transfer in reversed(self.transfers):
            means = transfer.compute_block_means(values)
            for array, scale in (values, transfer.factors), (corrected, transfer.residual_scales):
                array[transfer.rows] = means + scale * (array[transfer.rows] - means)
        return self.initial_weights * corrected

    def scale_leverage(self, leverage: np.ndarray) -> np.ndarray:
        """Scale `leverage`, so that the effective sample size is that of the donors.

        They contribute most of the variance, so an interval's pseudo-observation must have their
        weight (Fay and Feuer 1997). The scale is 1 if all weights changed by the same factor.
        """
        if not self.transfers or not leverage.any():
            return leverage
        factors = self.weights / np.where(self.weights > 0, self.initial_weights, 1)
        by_variance, by_weight = (np.average(factors, weights=leverage**k) for k in (2, 1))
        return leverage * np.sqrt(max(by_variance / by_weight, 1))

    def impute_values(self, values: np.ndarray) -> np.ndarray:
        """Give each row that lacks a result the mean of its donors' `values`."""
        values = values.astype(float)
        for transfer in reversed(self.transfers):
            is_recipient = transfer.factors == 0
            values[transfer.rows[is_recipient]] = transfer.compute_block_means(values)[is_recipient]
        return values


def partition_rows(strata: np.ndarray, cells: np.ndarray, is_donor: np.ndarray) -> np.ndarray:
    """Return the block index of each row. The rows are sorted by stratum, cell and similarity.

    A cell with d donors is divided into blocks of about sqrt(d), so that both the bias from a
    block's width and that from normalizing within it vanish. A cell with too few donors to estimate
    a variance joins the adjacent block. No block spans two strata.
    """
    is_new_stratum = _mark_changes(strata)
    is_new_cell = is_new_stratum | _mark_changes(cells)
    cells = np.cumsum(is_new_cell) - 1
    counts = np.bincount(cells, is_donor)[cells]
    n_blocks = counts // np.maximum(np.sqrt(counts), defaults.VERIFICATION_BLOCK_SIZE)
    ranks = np.minimum(_count_preceding(is_donor, is_new_cell), counts - 1)
    is_start = is_new_cell | _mark_changes(ranks * n_blocks // np.maximum(counts, 1))
    is_start &= counts >= defaults.VERIFICATION_MIN_DONORS
    is_start &= _count_preceding(is_start, is_new_stratum) > 0
    return np.cumsum(is_start | is_new_stratum) - 1


def _mark_changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


def _count_preceding(flags: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """Count the `flags` before each row, within the segments that `is_start` begins."""
    counts = np.cumsum(flags) - flags
    return counts - np.maximum.accumulate(counts * is_start)
