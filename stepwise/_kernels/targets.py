"""The regression targets and the solution of an LS-SVM."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data import Outcome


@dataclass(frozen=True)
class Targets:
    values: np.ndarray  # (samples, outputs) real values; -1 and +1 for classes
    weights: np.ndarray  # (samples) non-negative
    groups: np.ndarray | None = None  # integer codes; a group is held out as a unit
    ridge_prior: float | None = None  # prior median of the ridge: the noise-to-signal ratio

    @classmethod
    def from_labels(cls, outcome: Outcome, class_weights: np.ndarray) -> Targets:
        """Encode one output for two classes, otherwise one output per class."""
        signs = 2 * np.eye(len(outcome.classes)) - 1
        signs = signs[:, 1:] if len(signs) == 2 else signs
        weights = class_weights[outcome.codes] * outcome.normalize_weights(outcome.weights)
        return cls(signs[outcome.codes], weights, outcome.groups)

    def take(self, rows: np.ndarray) -> Targets:
        groups = None if self.groups is None else self.groups[rows]
        return Targets(self.values[rows], self.weights[rows], groups, self.ridge_prior)

    @cached_property
    def group_rows(self) -> list[np.ndarray]:
        """The rows held out together: one (groups, size) array for each group size.

        A single group cannot be held out, so its samples are held out individually.
        """
        if self.groups is None or not np.ptp(self.groups[self.weights > 0]):
            return [np.arange(len(self.values))[:, None]]
        order = np.argsort(self.groups, kind="stable")
        _, starts, sizes = np.unique(self.groups[order], return_index=True, return_counts=True)
        return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]

    @property
    def n_units(self) -> int:
        return sum(map(len, self.group_rows))

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ values / self.weights.sum()

    def compute_loss(self, outputs: np.ndarray) -> float:
        """Return the weighted mean squared error of `outputs`."""
        return float(self.compute_mean((self.values - outputs) ** 2).mean())


@dataclass(frozen=True)
class Solution:
    coefficients: np.ndarray  # (samples, outputs) for a kernel, (columns, outputs) for features
    intercepts: np.ndarray
    held_out: np.ndarray  # (samples, outputs) leave-one-group-out outputs
    ridge: float  # 1 / C
