"""The default capability model: MGCE gives the profile, and Gaussian processes give the scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mgce_ray.capability.dominance import ordered_theta
from mgce_ray.capability.gp.base_scores import ScoreEstimates, estimate_base_scores
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.gp.new_strategy_scores import NewStrategyGp, StrategyPosterior
from mgce_ray.capability.gp.shift_prior import ShiftPrior
from mgce_ray.capability.gp.shift_scores import ShiftPosterior
from mgce_ray.capability.gp.trial_noise import CELL_FREEDOM, PRIOR_NOISE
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
    stored_multipliers: dict[str, np.ndarray]  # by shift; those of any other are fitted when first needed

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "MgceGp":
        with one_blas_thread():
            network_job = mgce_job(dataset, seed, k)[0]
            (network_weights,) = fitter([network_job])
            base, errors = estimate_base_scores(dataset, seed)
            network: Any = network_job.learner.load(network_weights)
            return cls(dataset, error_figures(errors), network, NewStrategyGp(ShiftPrior(dataset, base)), {})

    @property
    def shift_prior(self) -> ShiftPrior:
        return self.new_strategy_gp.prior

    @cached_property
    def theta_readout(self) -> ThetaReadout:
        with one_blas_thread():
            return ThetaReadout.of(self, self.new_strategy_gp)

    def theta(self) -> np.ndarray:
        """The ensemble's, moved so that a strategy that wins every scenario of a capability has the higher θ there."""
        return ordered_theta(super().theta(), self.dataset)

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        replaced = set(cells["environment"].unique())
        kept = {name: values for name, values in self.stored_multipliers.items() if name not in replaced}
        return replace(self, dataset=self.dataset.with_shifts(cells), stored_multipliers=kept)

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        """`trials` must be the dataset's own: add new ones with `with_shifts` first."""
        if trials is None:
            return self.shift_prior.base.mean[cells], self.shift_prior.base.variance[cells]
        return self.shift_posterior(trials["environment"].iloc[0]).scores(cells)

    def shift_posterior(self, environment: str) -> ShiftPosterior:
        if environment not in self._shift_posteriors:
            trials, multipliers = self.dataset.cells_in(environment), self.stored_multipliers.get(environment)
            self._shift_posteriors[environment] = ShiftPosterior(self.shift_prior, trials, multipliers)
        return self._shift_posteriors[environment]

    def place_strategy(
        self, j: np.ndarray, scores: np.ndarray, episode_variance: np.ndarray, episodes: np.ndarray, freedom: np.ndarray
    ) -> "GpPlacement":
        is_stated = ~np.isnan(episode_variance)
        if self._scenario_noise is not None:
            expected = self._scenario_noise[j]
        else:  # with no error stated anywhere, scores are noisy only if they rest on fewer episodes
            expected = (
                episode_variance[is_stated].mean()
                if is_stated.any()
                else PRIOR_NOISE**2 * (episodes < self.dataset.episodes)
            )
        trust = (
            is_stated * freedom / (freedom + 4 * CELL_FREEDOM)
        )  # a scenario's base cells say more than a shift's prior
        noise = (expected + trust * (np.nan_to_num(episode_variance) - expected)) / episodes
        posterior = self.new_strategy_gp.place(j, scores, noise)
        return GpPlacement(self, posterior, self.dataset.clipped(posterior.mean, slice(None)))

    def probe_prior(self, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = np.zeros(len(j)) if self._scenario_noise is None else self._scenario_noise[j]
        return self.new_strategy_gp.between(j, j), noise

    def parts(self) -> tuple[dict[str, Any], Weights]:
        (details, weights), base = super().parts(), self.shift_prior.base
        weights |= {"table": np.stack([base.mean, base.variance]), "newcomers": self.new_strategy_gp.multipliers}
        shifts = [name for name in self.dataset.environments[1:] if len(self.dataset.cells_in(name))]
        with one_blas_thread():
            weights |= {f"multipliers.{n}": self.shift_posterior(name).multipliers for n, name in enumerate(shifts)}
        return details | {"multiplied": shifts}, weights

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "MgceGp":
        mgce, arrays = Mgce.from_parts(dataset, stored), stored.arrays
        new_strategy_gp = NewStrategyGp(ShiftPrior(dataset, ScoreEstimates(*arrays["table"])), arrays["newcomers"])
        # Format 1 stored those of other terms, so its shifts are fitted again from their trials.
        multipliers = {name: arrays[f"multipliers.{n}"] for n, name in enumerate(stored.details.get("multiplied", ()))}
        return cls(dataset, mgce.validation, mgce.network, new_strategy_gp, multipliers)

    @cached_property
    def _shift_posteriors(self) -> dict[str, ShiftPosterior]:
        return {}

    @cached_property
    def _scenario_noise(self) -> np.ndarray | None:
        """By scenario, the variance of one base episode. None if the base table does not tell."""
        by_cell = self.shift_prior.episode_variance
        return None if by_cell is None else 0.9 * by_cell.mean(0) + 0.1 * by_cell.mean()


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
