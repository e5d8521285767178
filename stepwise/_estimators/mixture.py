"""A mixture of logistic experts, and the EM algorithm that fits it.

No M-step decreases the expected log posterior, and a momentum step is accepted only if it improves
the objective, so the log posterior is non-decreasing. Weak priors keep the estimates finite with
separable classes, an empty expert or a duplicated gene.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data import NumericEncoder, Outcome, Table

_PSEUDO_COUNT = 1.0  # added to each expert, and to each category in each expert
_MEAN_PRIOR_SIZE = 1.0  # pseudo-observations that shrink each mean and location offset towards 0
_COVARIANCE_PRIOR_SIZE = 1.0  # pseudo-observations that shrink the covariance towards the identity
_INTERCEPT_L2_PENALTY = 1e-2
_MIN_CLASSES_FOR_MOMENTUM = 4  # the curvature bound loosens as the class count grows
_MAX_INTEGER_LEVELS = 12  # a clinical column with at most this many integer values is categorical


@dataclass(frozen=True)
class MixtureInputs:
    """Encoded samples, as the experts and the gates use them."""

    design: np.ndarray  # a column of ones, then all variables
    continuous: np.ndarray  # the genes and the continuous clinical variables
    indicators: np.ndarray  # of each categorical variable's levels; all 0 for a missing value
    indicator_columns: np.ndarray  # (indicators) the source column of each
    location_design: np.ndarray  # a column of ones, then the indicators of the location variable


@dataclass(frozen=True)
class InputEncoder:
    """Encodes a table whose clinical columns precede its genes."""

    numeric_encoder: NumericEncoder
    indicator_columns: np.ndarray  # (indicators) the source column of each
    levels: np.ndarray  # (indicators) the value that each represents
    location: int = -1  # the column of the location variable

    @classmethod
    def fit(cls, table: Table, n_clinical: int, weights: np.ndarray) -> Self:
        columns, levels = [], []
        for index, column in enumerate(table.values.T[:n_clinical]):
            values = np.unique(column[~np.isnan(column)])
            is_discrete = len(values) <= _MAX_INTEGER_LEVELS and not (values % 1).any()
            if is_discrete or index in table.schema.categories:
                columns += [index] * len(values)
                levels += values.tolist()
        encoder, _ = NumericEncoder.fit_transform(table, weights=weights)
        return cls(encoder, np.array(columns, np.intp), np.array(levels, np.float64))

    def transform(self, table: Table) -> MixtureInputs:
        matrix, ones = self.numeric_encoder.transform(table), np.ones((len(table), 1))
        indicators = (table.values[:, self.indicator_columns] == self.levels).astype(np.float64)
        return MixtureInputs(
            np.hstack([ones, matrix]),
            matrix[:, ~np.isin(self.numeric_encoder.source_columns, self.indicator_columns)],
            indicators,
            self.indicator_columns,
            np.hstack([ones, indicators[:, self.indicator_columns == self.location]]),
        )

    def select_location(self, table: Table, weights: np.ndarray) -> InputEncoder:
        """Select the variable whose between-level variance most exceeds its null expectation."""
        inputs = self.transform(table)
        weighted_indicators = inputs.indicators.T * weights
        sums = weighted_indicators @ inputs.continuous
        if not sums.size:
            return self
        excess_variance = (sums**2).mean(axis=1) / weighted_indicators.sum(axis=1) - 1
        scores = np.bincount(self.indicator_columns, excess_variance)[self.indicator_columns]
        return replace(self, location=int(self.indicator_columns[scores.argmax()]))


def _apply_log_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise over axis -2. The last axis indexes samples."""
    shifted = logits - logits.max(axis=-2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))


@dataclass(frozen=True)
class MultinomialLogit:
    """L2-penalised multinomial logits: one for the gate, or a stack with one for each expert."""

    weights: np.ndarray  # (..., outcomes, design columns)
    l2_penalties: np.ndarray  # (design columns)

    @classmethod
    def from_shape(cls, shape: tuple[int, ...], inputs: MixtureInputs, alpha: float) -> Self:
        penalties = np.full(inputs.design.shape[1], alpha, np.float64)
        penalties[0] = _INTERCEPT_L2_PENALTY
        return cls(np.zeros((*shape, len(penalties))), penalties)

    def compute_log_scores(self, inputs: MixtureInputs) -> np.ndarray:
        """Return log probabilities (..., outcomes, samples)."""
        return _apply_log_softmax(self.weights @ inputs.design.T)

    def compute_log_prior(self) -> float:
        return -(self.l2_penalties * self.weights**2).sum() / 2

    def run_m_step(self, inputs: MixtureInputs, counts: np.ndarray, log_scores: np.ndarray) -> Self:
        """Maximise Boehning's (1992) quadratic lower bound, which guarantees ascent."""
        design, totals = inputs.design, counts.sum(axis=-2, keepdims=True)
        gradient = (
            counts - totals * np.exp(log_scores)
        ) @ design - self.l2_penalties * self.weights
        curvature = (design.T * totals) @ design / 2 + np.diag(self.l2_penalties)
        step = np.linalg.solve(curvature, gradient.swapaxes(-1, -2)).swapaxes(-1, -2)
        return replace(self, weights=self.weights + step)

    def apply_momentum(self, previous: Self, momentum: float) -> Self:
        return replace(self, weights=self.weights + momentum * (self.weights - previous.weights))


@dataclass(frozen=True)
class DensityGate:
    """Scores each expert by its mixing proportion times its density of the inputs.

    Categorical variables are independent, and continuous ones are jointly normal. In the location
    model, their mean depends on one categorical variable.
    """

    log_proportions: np.ndarray  # (experts)
    log_frequencies: np.ndarray  # (experts, indicators)
    means: np.ndarray  # (experts, 1 + location levels, continuous) an intercept, then the offsets
    whitening_matrices: np.ndarray  # (experts, continuous, continuous) inverse Cholesky factors

    @classmethod
    def run_m_step(
        cls, inputs: MixtureInputs, counts: np.ndarray, log_scores: np.ndarray | None
    ) -> Self:
        """Return the closed-form maximum for the weighted responsibilities (experts, samples)."""
        sizes, columns = counts.sum(axis=1), inputs.indicator_columns
        proportions = (sizes + _PSEUDO_COUNT) / (sizes + _PSEUDO_COUNT).sum()
        level_counts = counts @ inputs.indicators + _PSEUDO_COUNT
        frequencies = level_counts / (level_counts @ (columns[:, None] == columns))

        design, continuous = inputs.location_design, inputs.continuous
        weighted = design.T * counts[:, None]
        sums = weighted @ continuous
        gram = weighted @ design + _MEAN_PRIOR_SIZE * np.eye(design.shape[1])
        means = np.linalg.solve(gram, sums)
        scatter = (continuous.T * counts[:, None]) @ continuous - means.swapaxes(1, 2) @ sums
        scatter += _COVARIANCE_PRIOR_SIZE * np.eye(continuous.shape[1])
        cholesky = np.linalg.cholesky(scatter / (sizes + _COVARIANCE_PRIOR_SIZE)[:, None, None])
        return cls(np.log(proportions), np.log(frequencies), means, np.linalg.inv(cholesky))

    def compute_log_scores(self, inputs: MixtureInputs) -> np.ndarray:
        """Return joint log densities (experts, samples)."""
        residuals = inputs.continuous - inputs.location_design @ self.means
        whitened = self.whitening_matrices @ residuals.swapaxes(1, 2)
        squares = np.einsum("hjn,hjn->hn", whitened, whitened)
        squares += whitened.shape[1] * np.log(2 * np.pi)
        constants = self.log_proportions + self._log_determinants
        return constants[:, None] + self.log_frequencies @ inputs.indicators.T - squares / 2

    def compute_log_prior(self) -> float:
        covariance_term = self._log_determinants.sum() - (self.whitening_matrices**2).sum() / 2
        return (
            _PSEUDO_COUNT * (self.log_proportions.sum() + self.log_frequencies.sum())
            - _MEAN_PRIOR_SIZE
            * np.square(self.whitening_matrices @ self.means.swapaxes(1, 2)).sum()
            / 2
            + _COVARIANCE_PRIOR_SIZE * covariance_term
        )

    @property
    def _log_determinants(self) -> np.ndarray:
        return np.log(self.whitening_matrices.diagonal(axis1=1, axis2=2)).sum(axis=1)


@dataclass(frozen=True)
class Mixture:
    gate: MultinomialLogit | DensityGate
    experts: MultinomialLogit

    def predict_gates(self, inputs: MixtureInputs) -> np.ndarray:
        """Return the gate weights (experts, samples)."""
        return np.exp(_apply_log_softmax(self.gate.compute_log_scores(inputs)))

    def predict_proba(self, inputs: MixtureInputs) -> np.ndarray:
        expert_proba = np.exp(self.experts.compute_log_scores(inputs))
        return np.einsum("hn,hkn->nk", self.predict_gates(inputs), expert_proba)

    def apply_momentum(self, previous: Mixture, momentum: float) -> Mixture:
        """Extrapolate the logit coefficients along their last update (Nesterov 1983)."""
        gate = self.gate
        if isinstance(gate, MultinomialLogit) and isinstance(previous.gate, MultinomialLogit):
            gate = gate.apply_momentum(previous.gate, momentum)
        return Mixture(gate, self.experts.apply_momentum(previous.experts, momentum))


@dataclass(frozen=True)
class _EMState:
    mixture: Mixture
    gate_log_scores: np.ndarray
    expert_log_scores: np.ndarray
    responsibilities: np.ndarray  # (experts, samples), times the sample weights
    log_posterior: float


def fit_mixture(
    inputs: MixtureInputs,
    outcome: Outcome,
    responsibilities: np.ndarray,
    *,
    logit_gate: bool,
    alpha: float,
    max_iter: int,
    tol: float,
) -> tuple[Mixture, np.ndarray]:
    """Run EM from `responsibilities` (experts, samples). Also return each step's log posterior."""
    targets, weights = np.ascontiguousarray(outcome.indicators.T), outcome.weights
    responsibilities = responsibilities * weights

    def run_e_step(mixture: Mixture) -> _EMState:
        gate_scores = mixture.gate.compute_log_scores(inputs)
        expert_scores = mixture.experts.compute_log_scores(inputs)
        log_joint = gate_scores + np.einsum("hkn,kn->hn", expert_scores, targets)
        log_resp = _apply_log_softmax(log_joint)
        objective = (log_joint[0] - log_resp[0]) @ weights + mixture.gate.compute_log_prior()
        objective += mixture.experts.compute_log_prior()
        return _EMState(mixture, gate_scores, expert_scores, np.exp(log_resp) * weights, objective)

    previous = Mixture(
        MultinomialLogit.from_shape((len(responsibilities),), inputs, alpha)
        if logit_gate
        else DensityGate.run_m_step(inputs, responsibilities, None),
        MultinomialLogit.from_shape((len(responsibilities), len(targets)), inputs, alpha),
    )
    state = replace(run_e_step(previous), responsibilities=responsibilities)
    history: list[float] = []
    min_improvement, n_momentum_steps = tol * weights.sum(), 0
    while len(history) < max_iter and not has_converged(history, min_improvement):
        class_counts = state.responsibilities[:, None] * targets
        updated = Mixture(
            state.mixture.gate.run_m_step(inputs, state.responsibilities, state.gate_log_scores),
            state.mixture.experts.run_m_step(inputs, class_counts, state.expert_log_scores),
        )
        momentum = n_momentum_steps / (n_momentum_steps + 3)
        state = run_e_step(updated.apply_momentum(previous, momentum) if momentum else updated)
        if momentum and state.log_posterior < history[-1] + min_improvement:
            state, n_momentum_steps = run_e_step(updated), 0
        elif len(targets) >= _MIN_CLASSES_FOR_MOMENTUM:
            n_momentum_steps += 1
        previous = updated
        history.append(state.log_posterior)
    return state.mixture, np.array(history)


def has_converged(history: list[float] | np.ndarray, min_improvement: float) -> bool:
    return len(history) > 1 and history[-1] - history[-2] < min_improvement
