"""Bayesian logistic regression on a sparse matrix, by Laplace's approximation.

The columns come in groups, and each group's coefficients are Normal(0, σ²). σ follows from the evidence (MacKay, 1992),
under a log-normal prior. A coefficient that is far too large for its group is an outlier, and gets a wide prior of its
own. Traces and posterior draws come from solving with random right-hand sides (Antorán et al., 2023).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, ndtri

DRAWS = 64  # of the posterior; a standard deviation from so many is off by about 9%
PROBES = 12  # random right-hand sides for the traces; they add a twelfth to the variance of σ²
PRIOR_LOG_SD = 1.5  # of each σ, so its 95% range spans a factor of 360
TUNING_ROUNDS, NEWTON_STEPS, CG_STEPS = 14, 25, 150
CG_TOLERANCE = 2e-3  # of the residual's norm, relative to the right-hand side's
SETTLED_LOG_SD, SETTLED_NATS = 0.05, 0.01
DAMPING = 0.7  # groups that overlap would otherwise overshoot together
OUTLIER_SD, FALSE_OUTLIERS = 1.0, 0.02  # its σ at least; the chance that a group without any gets one
MAX_DENSE_COLUMNS = 2500
_LOG_SD_STEPS = np.linspace(-1.5, 1.5, 121)[:, None]  # the changes that one round considers


@dataclass(frozen=True)
class Regression:
    """The log odds of `outcome` are `offset + matrix @ coefficients`. `group` is each column's."""

    matrix: sparse.csr_array
    group: np.ndarray
    outcome: np.ndarray
    offset: np.ndarray

    def of_rows(self, rows: np.ndarray) -> "Regression":
        return Regression(self.matrix[rows], self.group, self.outcome[rows], self.offset[rows])

    def of_columns(self, kept: np.ndarray) -> "Regression":
        return self if kept.all() else Regression(self.matrix[:, kept], self.group[kept], self.outcome, self.offset)

    def logits(self, coefficients: np.ndarray) -> np.ndarray:
        return self.offset + self.matrix @ coefficients.astype(np.float32)

    def mode(self, sd: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The most probable coefficients, given each column's prior `sd`."""
        precision = sd**-2.0
        coefficients = np.zeros(len(precision)) if start is None else start
        for _ in range(NEWTON_STEPS):
            curvature, gradient = self._derivatives(coefficients, precision)
            step = self._solve(curvature, precision, gradient[:, None])[:, 0]
            coefficients = self._line_search(coefficients, step, precision)
            if step @ gradient / 2 < SETTLED_NATS:
                break
        return coefficients

    def column_sd(self, group_sd: np.ndarray, is_outlier: np.ndarray) -> np.ndarray:
        return np.maximum(group_sd[self.group], OUTLIER_SD * is_outlier)

    def tuned(self, median: np.ndarray, start: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each group's σ, given its prior `median`, and which columns are outliers.

        The search begins at `start`, which should be on the high side.
        """
        sd, noise = start, rng.choice(np.array([-1, 1], np.float32), (len(self.outcome), PROBES))
        coefficients, solved = self.mode(sd[self.group]), np.zeros((len(self.group), 1 + PROBES), np.float32)
        is_outlier = np.zeros(len(self.group), bool)
        for _ in range(TUNING_ROUNDS):
            precision = self.column_sd(sd, is_outlier) ** -2.0
            curvature, gradient = self._derivatives(coefficients, precision)
            probes = self.matrix.T @ (np.sqrt(curvature)[:, None] * noise)
            solved[:, 0] = 0
            solved = self._solve(curvature, precision, np.column_stack([gradient, probes]), solved)
            coefficients = self._line_search(coefficients, solved[:, 0], precision)
            information = self._squares.T @ curvature
            shrinkage = information / (information + precision)
            determined, size, first, second = (
                np.bincount(self.group, values * ~is_outlier, len(sd))
                for values in ((solved[:, 1:] * probes).mean(1), precision * coefficients**2, shrinkage, shrinkage**2)
            )
            moderation = _moderation(determined.sum() / curvature.sum())
            step = _log_sd_step(determined, size / moderation, second / np.maximum(first, 1e-12), np.log(sd / median))
            is_new = ~is_outlier & self._is_too_large(coefficients, precision, information)
            sd, is_outlier = sd * np.exp(DAMPING * step), is_outlier | is_new
            if np.abs(step).max(initial=0) < SETTLED_LOG_SD and not is_new.any():
                break
        return sd, is_outlier

    def _is_too_large(self, coefficients: np.ndarray, precision: np.ndarray, information: np.ndarray) -> np.ndarray:
        """Bonferroni's test within each group. Residuals count as information too, so that one upset is no evidence."""
        residuals = (self.outcome - expit(self.logits(coefficients))).astype(np.float32)
        information = np.maximum(information, self._squares.T @ residuals**2)
        score = np.abs(coefficients) * np.sqrt(precision * (1 + precision / (information + 1e-12)))
        return score > ndtri(1 - FALSE_OUTLIERS / 2 / np.bincount(self.group)[self.group])

    def draws(self, coefficients: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[column, DRAWS]: deviations from the mode, scaled so that their squares add up to the posterior variance."""
        precision = sd**-2.0
        curvature = self._derivatives(coefficients, precision)[0]
        from_data = np.sqrt(curvature)[:, None] * rng.standard_normal((len(curvature), DRAWS), np.float32)
        from_prior = np.sqrt(precision)[:, None] * rng.standard_normal((len(precision), DRAWS), np.float32)
        return self._solve(curvature, precision, self.matrix.T @ from_data + from_prior) / np.sqrt(DRAWS)

    def widening(self, coefficients: np.ndarray, draws: np.ndarray) -> float:
        """The factor on standard deviations that undoes the moderation of the mode."""
        curvature = self._derivatives(coefficients, np.zeros(1))[0]
        variance = np.square(self.matrix @ draws.astype(np.float32)).sum(1)
        return _moderation(curvature @ variance / curvature.sum()) ** -0.5

    def responses(self, coefficients: np.ndarray, sd: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """[column, change]: how the mode would make up for each of the [row, change] `changes` to the offset."""
        precision = sd**-2.0
        curvature = self._derivatives(coefficients, precision)[0]
        return -self._solve(curvature, precision, self.matrix.T @ (curvature[:, None] * changes).astype(np.float32))

    @cached_property
    def _squares(self) -> sparse.csr_array:
        return self.matrix.power(2)

    def _derivatives(self, coefficients: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's curvature, and the gradient of the log posterior."""
        chance = expit(self.logits(coefficients))
        gradient = self.matrix.T @ (self.outcome - chance).astype(np.float32) - precision * coefficients
        return (chance * (1 - chance)).astype(np.float32), gradient

    def _line_search(self, coefficients: np.ndarray, step: np.ndarray, precision: np.ndarray) -> np.ndarray:
        logits, direction = self.logits(coefficients), self.matrix @ step

        def loss(share: float) -> float:
            moved = logits + share * direction
            penalty = precision @ np.square(coefficients + share * step) / 2
            return float(np.sum(np.logaddexp(0, moved) - self.outcome * moved) + penalty)

        before = loss(0)
        return coefficients + next((share for share in 0.5 ** np.arange(12) if loss(share) <= before), 0) * step

    def _solve(
        self, curvature: np.ndarray, precision: np.ndarray, right: np.ndarray, start: np.ndarray | None = None
    ) -> np.ndarray:
        """The Hessian's inverse times `right`: directly if it is small, and else by conjugate gradients."""
        columns, matrix = len(precision), self.matrix
        if columns <= MAX_DENSE_COLUMNS and columns**2 < matrix.nnz * right.shape[1] / 4 and right.shape[1] > 1:
            weighted = sparse.diags_array(np.sqrt(curvature, dtype=float)) @ matrix
            hessian = (weighted.T @ weighted).toarray() + np.diag(precision)
            return linalg.cho_solve(linalg.cho_factor(hessian), right).astype(np.float32)
        prior, right = precision.astype(np.float32)[:, None], right.astype(np.float32)
        scale = 1 / ((self._squares.T @ curvature)[:, None] + prior)

        def times_hessian(vectors: np.ndarray) -> np.ndarray:
            return matrix.T @ (curvature[:, None] * (matrix @ vectors)) + prior * vectors

        solution = np.zeros_like(right) if start is None else start.copy()
        residual = right.copy() if start is None else right - times_hessian(solution)
        direction = scale * residual
        norm, enough = _dot(residual, direction), CG_TOLERANCE**2 * _dot(right, scale * right)
        for _ in range(CG_STEPS):
            if (norm <= enough).all():
                break
            image = times_hessian(direction)
            length = norm / np.maximum(_dot(direction, image), 1e-30)
            solution += length * direction
            residual -= length * image
            scaled, before = scale * residual, norm
            norm = _dot(residual, scaled)
            direction = scaled + norm / np.maximum(before, 1e-30) * direction
        return solution


def _moderation(variance: float) -> float:
    """κ: the mode's log odds as a share of their posterior mean, where Laplace gives a typical row this `variance`.

    A chance that is averaged over a variance v has the log odds κ = (1 + πv/8)^-½ times the mean (MacKay, 1992). With
    that in the likelihood, the mode is κ times the mean and Laplace's variance is κv. Ignoring it makes σ too small.
    """
    half = np.pi * variance / 16
    return float(np.hypot(1, half) - half)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)


def _log_sd_step(determined: np.ndarray, size: np.ndarray, shrinkage: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    """The change to each group's log σ that maximises its posterior.

    The evidence's slope is `size - determined`: the coefficients' squared size in units of σ, less the number that the
    data determines. MacKay's own update crawls where that number is small. So the evidence is extrapolated as if all
    of a group's coefficients had its typical `shrinkage`, which has the same fixed point. `log_sd` is relative to the
    prior's median.
    """
    shrinkage = np.clip(shrinkage, 1e-6, 1 - 1e-6)
    growth = np.exp(2 * _LOG_SD_STEPS)
    spread = 1 + shrinkage * (growth - 1)
    evidence = size * (growth - 1) / spread - determined / shrinkage * np.log(spread)
    return _LOG_SD_STEPS[np.argmax(evidence - np.square((log_sd + _LOG_SD_STEPS) / PRIOR_LOG_SD), axis=0), 0]
