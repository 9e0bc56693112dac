"""The default capability model: MGCE gives the profile, and Gaussian processes give the scores."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.base_scores import ScoreEstimates, estimate_base_scores
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.gp.new_strategy_scores import NewStrategyGp, StrategyPosterior
from mgce_ray.capability.gp.shift_prior import PRIOR_NOISE, ShiftPrior
from mgce_ray.capability.gp.shift_scores import ShiftPosterior
from mgce_ray.capability.mgce import Mgce, mgce_job
from mgce_ray.capability.model import DEFAULT_MODEL, Ability, error_figures
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.capability.theta_from_probes import ThetaReadout
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.fitting.fit_loop import Fitter, Weights, fit_here
from mgce_ray.fitting.model_folder import StoredModel


@dataclass(frozen=True, eq=False, repr=False)
class MgceGp(Mgce):
    name: ClassVar[str] = DEFAULT_MODEL
    abilities = frozenset(Ability)
    new_strategy_gp: NewStrategyGp
    shift_hyperparameters: dict[str, np.ndarray]  # for each shift that has trials

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "MgceGp":
        with one_blas_thread():
            network_job = mgce_job(dataset, seed, k)[0]
            (network_weights,) = fitter([network_job])
            base, errors = estimate_base_scores(dataset, seed)
            network: Any = network_job.learner.load(network_weights)
            model = cls(dataset, error_figures(errors), network, NewStrategyGp(ShiftPrior(dataset, base)), {})
        return model._with_shifts_fitted(dataset, list(dataset.cells["environment"].unique()))

    @property
    def shift_prior(self) -> ShiftPrior:
        return self.new_strategy_gp.prior

    @cached_property
    def theta_readout(self) -> ThetaReadout:
        with one_blas_thread():
            return ThetaReadout.of(self, self.new_strategy_gp)

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        return self._with_shifts_fitted(self.dataset.with_shifts(cells), list(cells["environment"].unique()))

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        """`trials` must be the dataset's own: add new ones with `with_shifts` first."""
        if trials is None:
            return self.shift_prior.base.mean[cells], self.shift_prior.base.variance[cells]
        return self._shift_posteriors[trials["environment"].iloc[0]].scores(cells)

    def shift_posterior(self, environment: str) -> ShiftPosterior:
        if environment in self._shift_posteriors:
            return self._shift_posteriors[environment]
        return ShiftPosterior(self.shift_prior, self.dataset.cells_in(environment))

    def episode_variance(self) -> np.ndarray:
        observed = self.shift_prior.episode_variance
        return np.broadcast_to(PRIOR_NOISE**2, self.measured.shape) if observed is None else observed.mean(0)

    def place_strategy(
        self, j: np.ndarray, scores: np.ndarray, episode_variance: np.ndarray, episodes: np.ndarray, freedom: np.ndarray
    ) -> "GpPlacement":
        observed = self.shift_prior.episode_variance
        scenario_variance = None if observed is None else observed[1, 0, j]
        noise = self.shift_prior.noise(scenario_variance, episode_variance, episodes, freedom)
        posterior = self.new_strategy_gp.place(j, scores, noise)
        return GpPlacement(self, posterior, self.dataset.clipped(posterior.mean, slice(None)))

    def probe_prior(self, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = np.zeros(len(j)) if self.shift_prior.episode_variance is None else self.episode_variance().mean(0)[j]
        return self.new_strategy_gp.between(j, j), noise

    def parts(self) -> tuple[dict[str, Any], Weights]:
        (details, weights), base = super().parts(), self.shift_prior.base
        weights |= {"table": np.stack([base.mean, base.variance]), "newcomers": self.new_strategy_gp.multipliers}
        weights |= {f"shift.{n}": values for n, values in enumerate(self.shift_hyperparameters.values())}
        return details | {"shifts": list(self.shift_hyperparameters)}, weights

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "MgceGp":
        mgce, arrays = Mgce.from_parts(dataset, stored), stored.arrays
        new_strategy_gp = NewStrategyGp(ShiftPrior(dataset, ScoreEstimates(*arrays["table"])), arrays["newcomers"])
        hyperparameters = {name: arrays[f"shift.{n}"] for n, name in enumerate(stored.details["shifts"])}
        return cls(dataset, mgce.validation, mgce.network, new_strategy_gp, hyperparameters)

    @cached_property
    def _shift_posteriors(self) -> dict[str, ShiftPosterior]:
        return {
            name: ShiftPosterior(self.shift_prior, self.dataset.cells_in(name), hyperparameters)
            for name, hyperparameters in self.shift_hyperparameters.items()
        }

    def _with_shifts_fitted(self, dataset: ScoreDataset, environments: list[str]) -> Self:
        def fit(name: str) -> np.ndarray:
            return ShiftPosterior(self.shift_prior, dataset.cells_in(name)).hyperparameters

        shifts = [name for name in environments if name != dataset.base]
        with one_blas_thread(), ThreadPoolExecutor(os.cpu_count()) as threads:
            fitted = dict(zip(shifts, threads.map(fit, shifts), strict=True))
        return replace(self, dataset=dataset, shift_hyperparameters=self.shift_hyperparameters | fitted)


@dataclass(frozen=True)
class GpPlacement:
    """The `Placement` of one new strategy by the Gaussian processes."""

    model: MgceGp
    posterior: StrategyPosterior
    scores: np.ndarray

    def estimate(self, j: np.ndarray, environment: str) -> tuple[np.ndarray, np.ndarray]:
        if environment == self.model.dataset.base:
            return self.scores[j], self._variance[j]
        cells = Cells(np.full(len(j), len(self.model.dataset.strategies)), j)
        return self.model.shift_posterior(environment).scores(cells, self._shift_prior)

    def capabilities(self) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self.model.theta_readout.read(self.posterior, self.scores)
        return means.reshape(2, -1), variances.reshape(2, -1)

    @cached_property
    def _variance(self) -> np.ndarray:
        return self.model.new_strategy_gp.variance(self.posterior)

    @cached_property
    def _shift_prior(self) -> ShiftPrior:
        """The model's, with this strategy after the known ones."""
        return self.model.shift_prior.with_strategies(ScoreEstimates(self.scores[None], self._variance[None]))
