"""The LS-SVM for one kernel and one C, with the gradient of its held-out loss."""

import numpy as np
from scipy.linalg.blas import dgemm, dger
from scipy.linalg.lapack import dlauum, dpotrf, dtrtri
from scipy.sparse import csr_array

from .checks import SingularKernelError
from .targets import Solution, Targets

# Relative to the mean weight. Such a row does not affect the fit but has a held-out value.
_MIN_RELATIVE_WEIGHT = 1e-20


class BorderedSystem:
    """Solves A a + b = y with sum(a) = 0, where A = kernel + ridge / weights. Overwrites `kernel`.

    With z = inv(A) 1 and M = inv(A) - z z' / sum(z), the solution is a = M y, and a group's
    held-out residuals are its rows of a, left-divided by its diagonal block of M. Those blocks need
    only the inverse of A's Cholesky factor.
    """

    def __init__(self, kernel: np.ndarray, targets: Targets, ridge: float) -> None:
        weights = np.maximum(targets.weights, _MIN_RELATIVE_WEIGHT * targets.weights.mean())
        diagonal_scale = kernel.diagonal().max() + ridge / weights.max()
        kernel.flat[:: len(kernel) + 1] += ridge / weights
        factor, lapack_status = dpotrf(kernel.T, lower=True, overwrite_a=True)
        if lapack_status or not factor.diagonal().min() ** 2 > 1e-14 * diagonal_scale:
            raise SingularKernelError
        self._targets = targets
        self._inverse_factor = inverse_factor = dtrtri(factor, lower=True, overwrite_c=True)[0]
        rhs = np.column_stack([np.ones(len(kernel)), targets.values])
        solved = inverse_factor.T @ (inverse_factor @ rhs)
        self._border = border = solved[:, 0]
        intercepts = border @ targets.values / border.sum()
        dual = solved[:, 1:] - np.outer(border, intercepts)
        self._diagonal = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
        self._diagonal -= border**2 / border.sum()
        self._has_groups = targets.n_units < len(kernel)
        if self._has_groups:
            self._blocks = [self._compute_diagonal_blocks(rows) for rows in targets.group_rows]
        held_out = targets.values - self._solve_blocks(dual)
        self.solution = Solution(dual, intercepts, held_out, ridge)
        self.loss = targets.compute_loss(held_out)

    def _compute_diagonal_blocks(self, group_rows: np.ndarray) -> np.ndarray:
        """Return each group's diagonal block of M, scaled to a unit diagonal for conditioning."""
        columns, border = self._inverse_factor.T[group_rows], self._border[group_rows]
        blocks = columns @ columns.swapaxes(1, 2)
        blocks -= border[:, :, None] * border[:, None] / self._border.sum()
        norms = np.sqrt(self._diagonal[group_rows])
        return blocks / (norms[:, :, None] * norms[:, None])

    def _solve_blocks(self, values: np.ndarray) -> np.ndarray:
        """Left-divide each group's rows of `values` by its diagonal block of M."""
        if not self._has_groups:
            return values / self._diagonal[:, None]
        norms = np.sqrt(self._diagonal)[:, None]
        values = values / norms
        for group_rows, block in zip(self._targets.group_rows, self._blocks, strict=True):
            values[group_rows] = np.linalg.solve(block, values[group_rows])
        return values / norms

    def compute_gradient(self) -> np.ndarray:
        """Return G such that a small symmetric perturbation E of A changes the loss by sum(G * E).

        Derived from dM = -M E M. Overwrites the Cholesky factor, so it can be called only once.
        """
        targets, dual = self._targets, self.solution.coefficients
        lower = dlauum(self._inverse_factor, lower=True, overwrite_c=True)[0]
        del self._inverse_factor
        inverse = np.add(lower, lower.T, order="F")
        np.fill_diagonal(inverse, lower.diagonal())
        border = self._border
        inverse = dger(-1 / border.sum(), border, border, a=inverse, overwrite_a=True)

        loss_weights = 2 * targets.weights / (targets.weights.sum() * dual.shape[1])
        residuals = targets.values - self.solution.held_out
        dual_gradient = self._solve_blocks(residuals * loss_weights[:, None])
        adjoint = inverse @ dual_gradient
        if self._has_groups:
            assert targets.groups is not None
            coordinates = (np.unique(targets.groups, return_inverse=True)[1], np.arange(len(dual)))
            block_gradient = np.zeros(inverse.shape)
            for left, right in zip(dual_gradient.T, residuals.T, strict=True):
                sums = [csr_array((vector, coordinates)) @ inverse.T for vector in (left, right)]
                block_gradient += sums[0].T @ sums[1]
        else:  # the blocks are positive scalars, which halves the cost
            inverse *= np.sqrt(np.abs((dual_gradient * residuals).sum(axis=1)))
            block_gradient = np.matmul(inverse, inverse.T, out=lower.T)
        return dgemm(-1.0, adjoint, dual, 1.0, block_gradient.T, trans_b=True, overwrite_c=True).T
