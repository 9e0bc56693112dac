"""The Gaussian process that estimates a new strategy's scores in every scenario from its probes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack

from mgce_ray.capability.gp.inference import JITTER, Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.gp.shift_prior import ShiftPrior
from mgce_ray.common.svd import main_axes

RANK = 24
SAMPLE_SCENARIOS, SAMPLES = 150, 16
# Probes that are far from every known strategy widen the intervals. The known ones count for this many probes.
TRUST = 6


@dataclass(frozen=True)
class StrategyPosterior:
    mean: np.ndarray  # by scenario, normalised
    explained: np.ndarray  # [probe, scenario]: its square is the variance that the probes removed
    stretch: float


class NewStrategyGp:
    """A new strategy differs from the mean as the known ones do, and in ways of its own among like scenarios."""

    def __init__(self, prior: ShiftPrior, multipliers: np.ndarray | None = None) -> None:
        self.prior, self.mean = prior, prior.base.mean.mean(0)
        self.multipliers = self._learn() if multipliers is None else multipliers
        self._towards = lru_cache(8)(lambda probes: self.between(np.frombuffer(probes, np.int64), self._everywhere))

    def __reduce__(self) -> tuple[object, ...]:
        return NewStrategyGp, (self.prior, self.multipliers)

    def place(self, j: np.ndarray, y: np.ndarray, noise: np.ndarray) -> StrategyPosterior:
        towards = self._towards(j.astype(np.int64).tobytes())  # a tuning loop asks about the same probes
        root = lapack.dpotrf(towards[:, j] + np.diag(noise + JITTER), lower=True)[0]
        inverse = lapack.dtrtri(root, lower=True)[0]
        explained, z = inverse @ towards, inverse @ (y - self.mean[j])
        return StrategyPosterior(self.mean + z @ explained, explained, max((TRUST + z @ z) / (TRUST + len(z)), 1.0))

    def variance(self, posterior: StrategyPosterior) -> np.ndarray:
        unexplained = np.maximum(self._kernel.diagonal(_row(self._everywhere)) - (posterior.explained**2).sum(0), 0)
        # The known strategies met the same starts, so what they teach has a common error.
        return posterior.stretch * unexplained + np.median(self.prior.base.variance, 0)

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._kernel.between(_row(a), _row(b))

    def variance_of(self, weights: np.ndarray) -> np.ndarray:
        """Before any probe, of each weighted sum of the scores."""
        parts = np.array_split(self._everywhere, len(self.mean) // 500 + 1)
        return np.sum([(weights[:, p] @ self.between(p, self._everywhere) * weights).sum(1) for p in parts], 0)

    @cached_property
    def _everywhere(self) -> np.ndarray:
        return np.arange(len(self.mean))

    @cached_property
    def _kernel(self) -> Kernel:
        kernel = self._prior(self.prior.base.mean)
        return kernel.weighted(kernel.weights * self.multipliers)

    def _prior(self, known: np.ndarray) -> Kernel:
        differences = (known - known.mean(0)) * np.sqrt((1 + 1 / len(known)) / (len(known) - 1))
        _, strength, axes = main_axes(differences, RANK)
        variance = np.square(differences).sum(0)
        size = Factor("dot", "j", np.sqrt(0.7 * variance + 0.3 * variance.mean() + 1e-6))
        alike = self.prior.scenario_kernels
        return Kernel(
            [
                Term(0.6, (Factor("dot", "j", axes.T * strength),)),
                Term(0.2, (size,)),
                *(Term(0.2 / len(alike), (size, factor)) for factor in alike),
                Term(0.1, (size, identity("j", len(variance)))),
            ]
        )

    def _learn(self) -> np.ndarray:
        """The terms' multipliers, by leaving out each known strategy in turn."""
        table, rng, samples = self.prior.base, np.random.default_rng(0), []
        for i in rng.permutation(len(table.mean))[:SAMPLES]:
            others = np.delete(table.mean, i, 0)
            own = self.prior.dataset.cells_in(self.prior.dataset.base).query("i == @i")
            own = self.prior.dataset.standard_errors(own.sample(min(len(own), SAMPLE_SCENARIOS), random_state=0))
            j = own["j"].to_numpy()
            y = self.prior.dataset.normalised(own["score"].to_numpy(), j) - others.mean(0)[j]
            noise = np.nan_to_num(own["stderr"].to_numpy() / self.prior.dataset.span(j)) ** 2
            samples.append(Sample(self._prior(others).parts(_row(j)), y, noise))
        terms = len(samples[0].parts)
        return fit_hyperparameters(samples, np.zeros(terms), np.ones(terms))[0]


def _row(j: np.ndarray) -> Cells:
    return Cells(np.zeros_like(j), j)
