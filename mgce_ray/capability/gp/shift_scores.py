"""The Gaussian process posterior over a shift's scores, given trials in some of its cells."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.inference import EXACT_CELLS, Posterior, Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.gp.shift_prior import SIZINGS, ShiftPrior

SAMPLE_CELLS, SAMPLES = 400, 2
PRIOR_FAMILIES = 10
TAILS = 3  # degrees of freedom


class Process(NamedTuple):
    sizing: int
    share: float
    outlier_scale: np.ndarray | None
    posterior: Posterior


class ShiftPosterior:
    """One process per sizing, mixed by how well each explains the trials.

    A sizing is a row of `SIZINGS`. `hyperparameters` is [sizing, term + 1]: each term's multiplier, and then the
    sizing's share.
    """

    def __init__(self, prior: ShiftPrior, trials: pd.DataFrame, hyperparameters: np.ndarray | None = None) -> None:
        self.prior, self.trials = prior, trials.sort_values(["j", "i"])
        self.seen = Cells(self.trials["i"].to_numpy(), self.trials["j"].to_numpy())
        self._noise = self._trial_variance()
        self.hyperparameters = self._learn() if hyperparameters is None else hyperparameters

    def scores(self, cells: Cells, prior: ShiftPrior | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Normalised, with their variance. Another `prior` has this one's strategies and more."""
        prior, total = prior or self.prior, np.zeros((2, len(cells.i)))
        for sizing, share, outlier_scale, posterior in self._processes:
            kernel = prior.kernel(sizing, outlier_scale)
            mean, variance = posterior.at(cells, kernel.weighted(posterior.kernel.weights[: len(kernel.terms)]))
            size = prior.sizes(sizing)[cells]
            total += share * np.stack([mean * size, (variance + mean**2) * size**2])
        scores = prior.dataset.clipped(prior.base.mean[cells] + total[0], cells.j)
        return scores, np.maximum(total[1] - total[0] ** 2, 0) + self._unforeseen[cells.j] * ~np.isin(
            cells.i, self.seen.i
        )

    def conclusive(self) -> pd.Series:
        """By trial: whether it is about as good as a base measurement."""
        return (self.trials["episodes"] >= self.prior.dataset.episodes / 2) | (self._noise.sum(0) == 0)

    def covariance(self, cells: Cells) -> np.ndarray:
        total = np.zeros((len(cells.i), len(cells.i)))
        for process in self._processes:
            size = self._sizes[process.sizing][cells]
            total += process.share * np.outer(size, size) * process.posterior.covariance(cells)
        return total

    @cached_property
    def _unforeseen(self) -> np.ndarray:
        """By scenario, more variance for a strategy with no trial.

        Variants of one family are strongly correlated, so they count as one observation. After only a few, the shift
        may still reorder the strategies.
        """
        family = pd.factorize(self.prior.dataset.scenario_info["family"])[0]
        families_tried = len(
            set(zip(self.seen.i, (family if family.any() else np.arange(len(family)))[self.seen.j], strict=True))
        )
        return self.prior.base.mean.var(0) * (PRIOR_FAMILIES / (PRIOR_FAMILIES + families_tried)) ** 3

    @cached_property
    def _sizes(self) -> list[np.ndarray]:
        return [self.prior.sizes(sizing) for sizing in range(len(SIZINGS))]

    @cached_property
    def _processes(self) -> list[Process]:
        processes = []
        for sizing in np.flatnonzero(self.hyperparameters[:, -1]).tolist():
            outlier_scale, posterior = None, self._posterior(sizing, None)
            if 0 < len(self.trials) <= EXACT_CELLS:
                outlier_scale = self._outlier_scale(posterior)
                posterior = self._posterior(sizing, outlier_scale)
            processes.append(Process(sizing, self.hyperparameters[sizing, -1], outlier_scale, posterior))
        return processes

    def _posterior(self, sizing: int, outlier_scale: np.ndarray | None) -> Posterior:
        kernel, y = self._prior(sizing, outlier_scale)
        kernel = kernel.weighted(kernel.weights * self.hyperparameters[sizing, :-1])
        return Posterior(kernel, self.seen, y, np.zeros(len(y)), self.prior.order)

    def _outlier_scale(self, posterior: Posterior) -> np.ndarray:
        """Changes have heavy tails: a scenario whose trial surprised is allowed more, and teaches the rest less."""
        squares, variance = posterior.surprises()
        clear = np.clip(1 - self._noise.sum(0) / self._sizes[0][self.seen] ** 2 / variance, 0, 1) ** 2
        excess, count = (np.bincount(self.seen.j, w, len(self.prior.order)) for w in (clear * squares, clear))
        return np.sqrt((TAILS + excess) / (TAILS + count))

    def _prior(self, sizing: int, outlier_scale: np.ndarray | None = None) -> tuple[Kernel, np.ndarray]:
        """The kernel, with six more terms for the trials' errors; and the changes."""
        prior, seen, sizes = self.prior, self.seen, self._sizes[sizing]
        change, paired = (
            prior.dataset.normalised(self.trials[column].to_numpy(), seen.j) - prior.base.mean[seen]
            for column in ("score", "paired")
        )

        def error(weight: float, amounts: np.ndarray, *shared_by: Factor) -> Term:
            values = np.zeros(sizes.shape)
            values[seen] = amounts / sizes[seen]
            return Term(weight, (Factor("dot", "ij", values), *shared_by), of_noise=True)

        strategy, scenario = identity("i", len(sizes)), identity("j", sizes.shape[1])
        noise, shaped = self._noise.sum(0), sizes[seen] ** 2 / self.trials["episodes"].to_numpy()
        shaped *= noise.sum() / (shaped.sum() or 1)
        errors = [
            # Episodes that went well in the base environment tend to go well in the shifted one.
            error(0.3, np.nan_to_num(paired)),
            # Trials that `run` did not choose may all have met the same few starts.
            *(error(0.2, np.isnan(paired) * np.sqrt(part), scenario) for part in (noise, shaped)),
            *(error(1.0, np.sqrt(part), scenario, strategy) for part in self._noise),
            # Without noise of the changes' own shape, a shift that adds some would be taken to move single cells.
            error(0.2, np.sqrt(shaped), scenario, strategy),
        ]
        return Kernel(prior.kernel(sizing, outlier_scale).terms + errors), change / sizes[seen]

    def _trial_variance(self) -> np.ndarray:
        """[2, trial], to be added: partly by the cell's base noise and partly by its scenario's."""
        dataset, usual = self.prior.dataset, self.prior.episode_variance
        episodes, freedom = self.trials["episodes"].to_numpy(), self.trials["freedom"].to_numpy()
        own = (self.trials["stderr"].to_numpy() / dataset.span(self.seen.j)) ** 2 * episodes
        expected = None if usual is None else usual[:, self.seen.i, self.seen.j]
        if expected is not None:
            # Together, a strategy's or a family's trials show how the shift changed the noise.
            told = np.where(np.isnan(own), 0, np.minimum(freedom, 10))
            for group in self.seen.i, pd.factorize(dataset.scenario_info["family"])[0][self.seen.j]:
                before = told * expected.mean(0)
                lean = 8 * (before.sum() / (told.sum() or 1) or 1)
                ratio = (np.bincount(group, told * np.nan_to_num(own)) + lean) / (np.bincount(group, before) + lean)
                expected = expected * ratio[group]
        return np.array([[0.65], [0.35]]) * self.prior.noise(expected, own, episodes, freedom)

    def _learn(self) -> np.ndarray:
        chosen = np.random.default_rng(0).permutation(len(self.prior.order))[self.seen.j].argsort(kind="stable")
        blocks = np.array_split(chosen, -(-len(chosen) // SAMPLE_CELLS))[:SAMPLES] if len(chosen) else []
        rows = []
        for sizing, sizes in enumerate(self._sizes):
            kernel, y = self._prior(sizing)
            samples = [Sample(kernel.parts(self.seen.take(b)), y[b], np.zeros(len(b))) for b in blocks]
            # The last seven terms are the base score's variance and the trials' errors.
            changes = len(kernel.terms) - 7
            prior_sd = np.array([2.5] * 2 + [1.0] * (changes - 2) + [0, 1, 1.5, 1.5, 0.8, 1, 1.5])
            multipliers, fit = fit_hyperparameters(samples, np.arange(len(prior_sd)) < changes, prior_sd)
            rows.append([*multipliers, fit - sum(np.log(sizes[self.seen.take(b)]).sum() for b in blocks)])
        hyperparameters = np.array(rows)
        # The likelihood takes changes to be normal, which makes it too sure of one sizing.
        shares = np.exp(0.2 * (hyperparameters[:, -1] - hyperparameters[:, -1].max()))
        shares[shares < 0.1] = 0
        hyperparameters[:, -1] = shares / shares.sum()
        return hyperparameters
