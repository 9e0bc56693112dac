"""The Gaussian process posterior over a shift's scores, given trials in some of its cells."""

from functools import cached_property

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.inference import Posterior, Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.gp.shift_prior import TERMS, ShiftPrior
from mgce_ray.capability.gp.trial_noise import PRIOR_NOISE, TrialNoise

SAMPLE_CELLS, SAMPLES = 400, 2  # the trials that the terms' weights are fitted to
LOG_WEIGHT_SD = 2  # of each term's log-normal prior
SHARED_STARTS = 0.2  # the prior share of noise that all strategies have in common, if their starts are not known
# The calibration. A few episodes often miss a rare collapse, and a cell that looks quiet is given no more. So a
# variance is multiplied by 1 + RARE_OUTCOMES / episodes, which gave 90% coverage in development.
RARE_OUTCOMES = 2.5


class ShiftPosterior:
    """`multipliers` are those of the kernel's terms, if they were fitted before."""

    def __init__(self, prior: ShiftPrior, trials: pd.DataFrame, multipliers: np.ndarray | None = None) -> None:
        self.prior, self.trials = prior, trials.sort_values(["j", "i"])
        self.seen = Cells(self.trials["i"].to_numpy(), self.trials["j"].to_numpy())
        if multipliers is not None:
            self.multipliers = multipliers

    def scores(self, cells: Cells, prior: ShiftPrior | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Normalised, with their variance. Another `prior` has this one's strategies and more."""
        prior, unit = prior or self.prior, self.prior.unit[cells.j]
        change, variance = self._posterior.at(cells, self._weighted(self._kernel(prior)))
        episodes = np.full(prior.base.mean.shape, self.trials["episodes"].median(), float)
        episodes[self.seen] = self.trials["episodes"]
        # The part of the base score's error that the control variate brought in, no trial can show.
        variance = variance * unit**2 + self._slopes(prior)[cells.i] ** 2 * prior.base.variance[cells]
        return prior.dataset.clipped(prior.base.mean[cells] + change * unit, cells.j), variance * (
            1 + RARE_OUTCOMES / episodes[cells]
        )

    def conclusive(self) -> pd.Series:
        """By trial: whether it is about as good as a base measurement."""
        return self.trials["episodes"] >= self.prior.dataset.episodes / 2

    def covariance(self, cells: Cells) -> np.ndarray:
        unit = self.prior.unit[cells.j]
        return np.outer(unit, unit) * self._posterior.covariance(cells)

    def episode_noise(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The standard deviation of one episode: normalised, and in a unit that all scenarios share."""
        deviation = np.sqrt(self._noise.variance[cells])
        return deviation * self.prior.unit[cells.j], deviation

    @cached_property
    def multipliers(self) -> np.ndarray:
        """The most probable ones. Noise is as the trials state it, unless they state too little."""
        kernel, noise_sd = self._kernel(self.prior), LOG_WEIGHT_SD / np.sqrt(1 + self._noise.freedom)
        by_scenario = np.random.default_rng(0).permutation(len(self.prior.order))[self.seen.j].argsort(kind="stable")
        blocks = [by_scenario[start : start + SAMPLE_CELLS] for start in range(0, len(by_scenario), SAMPLE_CELLS)]
        samples = [
            Sample(kernel.parts(self.seen.take(b)), self._changes[b], np.zeros(len(b))) for b in blocks[:SAMPLES]
        ]
        prior_sd = np.array([*[LOG_WEIGHT_SD] * len(TERMS), 0, noise_sd, 1])
        return fit_hyperparameters(samples, np.arange(len(prior_sd)) < len(TERMS), prior_sd)[0]

    @cached_property
    def _noise(self) -> TrialNoise:
        prior, trials = self.prior, self.trials
        base = prior.episode_variance
        base = np.full(prior.base.mean.shape, PRIOR_NOISE**2) if base is None else base
        size = np.abs(prior.dataset.span(self.seen.j)) * prior.unit[self.seen.j]
        errors = {name: trials[name] / size for name in ("stderr", "paired_stderr")}
        return TrialNoise.of(base / prior.unit**2, trials.assign(**errors))

    @cached_property
    def _changes(self) -> np.ndarray:
        prior, seen = self.prior, self.seen
        change, luck = (
            prior.dataset.normalised(self.trials[column].to_numpy(), seen.j) - prior.base.mean[seen]
            for column in ("score", "paired")
        )
        return (change - self._noise.slope[seen.i] * np.nan_to_num(luck)) / prior.unit[seen.j]

    @cached_property
    def _posterior(self) -> Posterior:
        kernel = self._weighted(self._kernel(self.prior))
        return Posterior(kernel, self.seen, self._changes, np.zeros(len(self._changes)), self.prior.order)

    def _weighted(self, kernel: Kernel) -> Kernel:
        return kernel.weighted(kernel.weights * self.multipliers)

    def _slopes(self, prior: ShiftPrior) -> np.ndarray:
        return np.pad(self._noise.slope, (0, len(prior.base.mean) - len(self._noise.slope)))

    def _kernel(self, prior: ShiftPrior) -> Kernel:
        """The `TERMS`; the base score's own error; the trials' noise; and the noise of starts that they may share."""
        shape, variance, trials = prior.base.mean.shape, self._noise.variance, self.trials
        cell = identity("i", shape[0]), identity("j", shape[1])
        base_error = (1 - self._slopes(prior))[:, None] * np.sqrt(prior.base.variance) / prior.unit
        error = np.sqrt(variance[self.seen] / trials["episodes"].to_numpy())
        if self.prior.episode_variance is None:  # then a bare score is taken to be as exact as a base score
            error *= (trials["stderr"].notna() | (trials["episodes"] < prior.dataset.episodes)).to_numpy()
        errors = np.zeros((2, *shape))
        errors[:, self.seen.i, self.seen.j] = error, error * trials["paired"].isna().to_numpy()
        everyones = np.vstack([variance, np.tile(variance.mean(0), (shape[0] - len(variance), 1))])
        return Kernel(
            [
                *prior.terms(everyones),
                Term(1.0, (*cell, Factor("dot", "ij", base_error))),
                Term(1.0, (*cell, Factor("dot", "ij", errors[0])), of_noise=True),
                Term(SHARED_STARTS, (cell[1], Factor("dot", "ij", errors[1])), of_noise=True),
            ]
        )
