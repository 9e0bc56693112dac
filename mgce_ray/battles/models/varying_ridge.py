"""Ridge regression with varying coefficients: each feature's effect is a piecewise linear function of the log odds."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

STEPS = 12  # of conjugate gradients for each penalty; more changed the held-out error by under 1%


def hat_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[..., knot]: the weights of linear interpolation between the knots, constant beyond them."""
    numbers = np.arange(float(len(knots)))
    return np.maximum(1 - np.abs(np.interp(values, knots, numbers)[..., None] - numbers), 0)


class VaryingRidge:
    """A row's estimate is `features @ weights @ basis`, and a target is the sum of `group` consecutive rows'.

    A feature's weight at a knot is a part that all knots share plus a part of its own. So a rare feature shrinks
    towards one constant effect, and then towards none.
    """

    def __init__(self, features: sparse.csr_array, basis: np.ndarray, target: np.ndarray, group: int) -> None:
        self.features, self.target, self.group = features.astype(np.float32), target, group
        self.basis = np.column_stack([basis, np.ones(len(basis))]).astype(np.float32)
        self.shape = features.shape[1], self.basis.shape[1]
        self._diagonal = (self.features.power(2).T @ np.square(self.basis)).ravel()
        self._moments = self._transposed(target.astype(np.float32))

    def solve(self, penalty: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """[feature, knot + 1], with the shared part last, for a `penalty` on each feature's squared weights."""
        ridge, size = penalty.repeat(self.shape[1]).astype(np.float32), len(self._diagonal)
        gram = LinearOperator((size, size), lambda w: self._transposed(self._estimates(w)) + ridge * w, dtype="f4")
        jacobi = sparse.diags_array(1 / (self._diagonal + ridge))
        solution = cg(gram, self._moments, None if start is None else start.ravel(), maxiter=STEPS, M=jacobi)[0]
        return np.asarray(solution.reshape(self.shape))

    def squared_error(self, solution: np.ndarray) -> float:
        return float(np.square(self._estimates(solution) - self.target).mean())

    @staticmethod
    def weights(solution: np.ndarray) -> np.ndarray:
        """[feature, knot]"""
        return np.asarray(solution[:, :-1] + solution[:, -1:])

    def _estimates(self, solution: np.ndarray) -> np.ndarray:
        rows = np.einsum("rk,rk->r", self.features @ solution.reshape(self.shape), self.basis)
        return np.asarray(sum(rows[n :: self.group] for n in range(self.group)))

    def _transposed(self, residuals: np.ndarray) -> np.ndarray:
        return np.asarray(self.features.T @ (self.basis * residuals.repeat(self.group)[:, None])).ravel()
