"""The paper's MGCE model: an ensemble of its networks, fitted to resampled scores."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from mgce_ray.capability.canonical_order import Places, canonical_places
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.mgce_network import MEMBERS, Calibration, MgceNetwork
from mgce_ray.capability.model import (
    CALIBRATION_STEPS,
    CELLS_PER_PASS,
    PEAK_RATE,
    Ability,
    CapabilityModel,
    error_figures,
    schedule,
)
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.intervals import Z
from mgce_ray.fitting.fit_loop import FitJob, Fitter, Learner, Weights, fit_here, fit_loop, seeded
from mgce_ray.fitting.model_folder import StoredModel

FOLDS = 8  # each member of the ensemble is fitted without one of them
# ŷ lies between 0 and 1. Without declared bounds, this much is left free at each end, for scores beyond those seen.
HEADROOM = 0.15
# Before any trial, a shift is taken to move a score by this share of its range. That guess weighs as two trials.
PRIOR_CHANGE, PRIOR_TRIALS = 0.3, 2


@dataclass(frozen=True, eq=False, repr=False)
class Mgce(CapabilityModel):
    name: ClassVar[str] = "mgce"
    abilities = frozenset({Ability.INTERVALS, Ability.PROFILES, Ability.TRIAL_PLANS})
    network: MgceNetwork

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "Mgce":
        job, held_out = mgce_job(dataset, seed, k, as_published=True)
        model = cls(dataset, {}, job.learner.load(fitter([job])[0]))  # type: ignore[arg-type]
        cells = dataset.cells_in(dataset.base)
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        # Each cell is judged by the members that never saw it.
        out_of_fold = (model.member_scores(i, j).T * held_out).sum(1) / held_out.sum(1)
        return replace(model, validation=error_figures(out_of_fold - dataset.normalised(cells["score"].to_numpy(), j)))

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        members, held_out_variance = self.member_scores(*cells, trials), (self.validation["error_90"] / Z) ** 2
        if trials is None:  # the held-out error already holds the ensemble's usual disagreement
            return members.mean(0), np.maximum(members.var(0, ddof=1), held_out_variance)
        before = self.base_scores[cells]
        base_error = np.where(
            self.measured[cells], np.square(before - self.member_scores(*cells).mean(0)), held_out_variance
        )
        return members.mean(0), base_error + self._interaction_variance(trials)[cells.j]

    def theta(self) -> np.ndarray:
        """[member, strategy, capability]"""
        return self.network.theta().numpy().astype(float)

    def anchor(self) -> str:
        """The strategy with the highest geometric mean of θ: equations 9 and 10."""
        return self.dataset.strategies[np.log(self.theta().mean(0)).mean(1).argmax()]

    def scenario_traits(self) -> pd.DataFrame:
        """Each scenario's difficulty (δ, averaged by q), discrimination α and floor γ, in its own units."""
        q, delta, alpha, gamma = (t.numpy().astype(float) for t in self.network.traits(self.network.scenario_logits()))
        j = np.arange(len(self.dataset.scenarios))
        floor = self.dataset.in_units(from_response(self.dataset, gamma[..., 0].mean(0), j), j)
        traits = {"difficulty": (q * delta).sum(2).mean(0), "discrimination": alpha[..., 0].mean(0), "floor": floor}
        return pd.DataFrame({"scenario": self.dataset.scenarios, **traits, "informative": self.dataset.informative()})

    def member_scores(self, i: np.ndarray, j: np.ndarray, trials: pd.DataFrame | None = None) -> np.ndarray:
        """[member, cell]: normalised scores in the base environment, or in the one where `trials` were played."""
        if trials is None:
            return self._forward(self.network, i, j)
        return self._forward(self._calibrated(trials), i, j) + self._excess_beyond_range(trials)[j]

    def parts(self) -> tuple[dict[str, Any], Weights]:
        return {"anchor": self.anchor()}, self.network.weights()

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "Mgce":
        return cls(dataset, stored.details["validation"], _network(dataset, 0, None).load(stored.arrays))

    def _forward(self, network: Learner, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        parts = zip(torch.tensor(i).split(CELLS_PER_PASS), torch.tensor(j).split(CELLS_PER_PASS), strict=True)
        with torch.no_grad():
            response = torch.cat([network(*part) for part in parts], 1).numpy().astype(float)
        return from_response(self.dataset, response, j)

    def _calibrated(self, trials: pd.DataFrame) -> Calibration:
        trials = trials.sort_values(["j", "i"])
        features = self.dataset.features.get(trials["environment"].iloc[0])
        calibration = Calibration(self.network, len(trials), None if features is None else torch.tensor(features))
        rows = _training_rows(self.dataset, trials, np.random.default_rng(0))
        job = FitJob(calibration, rows, *schedule(len(trials), CALIBRATION_STEPS), peak_learning_rate=PEAK_RATE)
        return calibration.load(fit_loop(job, torch.device("cpu")))

    def _excess_beyond_range(self, trials: pd.DataFrame) -> np.ndarray:
        """Per scenario, how far its trials lie beyond anything that ŷ can express."""
        j = trials["j"].to_numpy()
        y = self.dataset.normalised(trials["score"].to_numpy(), j)
        beyond = y - from_response(self.dataset, to_response(self.dataset, y, j).clip(0, 1), j)
        scenarios = len(self.dataset.scenarios)
        return np.bincount(j, beyond, scenarios) / np.maximum(np.bincount(j, minlength=scenarios), 1)

    def _interaction_variance(self, trials: pd.DataFrame) -> np.ndarray:
        """Per scenario, the variance of a shift's effect on one strategy alone, which others' trials cannot show.

        It is taken to be the trials' mean squared change: half that in the same scenario, and half that in all.
        A scenario with no trial gets twice the overall figure.
        """
        i, j = trials["i"].to_numpy(), trials["j"].to_numpy()
        change = pd.Series((self.dataset.normalised(trials["score"].to_numpy(), j) - self.base_scores[i, j]) ** 2)
        overall = (change.sum() + PRIOR_TRIALS * PRIOR_CHANGE**2) / (len(change) + PRIOR_TRIALS)
        local = change.groupby(j).mean().reindex(range(len(self.dataset.scenarios)), fill_value=3 * overall)
        return (local.to_numpy() + overall) / 2


def mgce_job(
    dataset: ScoreDataset, seed: int, k: float | None, as_published: bool = False
) -> tuple[FitJob, np.ndarray]:
    """The ensemble's fit job, and as [row of the job, member] which cells are held out.

    Unless it is `as_published`, random numbers are dealt in an order that no name affects, and the scores of a strategy
    with training runs are not redrawn, since that would move everyone's θ. The profile adds their error to its own.
    """
    cells, rng, network = dataset.cells_in(dataset.base), np.random.default_rng(seed), _network(dataset, seed, k)
    if not as_published:
        places = canonical_places(dataset)
        cells = cells.iloc[np.lexsort((places.strategies[cells["i"]], places.scenarios[cells["j"]]))]
        _deal_initial_weights(network, places)
    held_out = rng.permutation(len(cells))[:, None] % FOLDS == np.arange(MEMBERS) % FOLDS
    i, j, y, weight = _training_rows(dataset, cells, rng, redraw_runs=as_published)
    rows = (i, j, y, weight * torch.from_numpy(~held_out))
    return FitJob(network, rows, *schedule(len(cells)), peak_learning_rate=PEAK_RATE, seed=seed), held_out


def _deal_initial_weights(network: MgceNetwork, places: Places) -> None:
    """Give each strategy, scenario and capability the random start of its place."""
    network.w_theta.data = network.w_theta.data[:, places.strategies][:, :, places.capabilities].contiguous()
    for weights in network.w_delta, network.w_gamma:
        weights.data = weights.data[:, places.scenarios].contiguous()
    # The features are principal components, whose signs depend on the order of the scenarios.
    network.v_in.data[:, places.scenarios @ network.features.sum(1).numpy() < 0] *= -1


def _network(dataset: ScoreDataset, seed: int, k: float | None) -> MgceNetwork:
    tags, features = torch.tensor(dataset.tags), torch.tensor(dataset.features[dataset.base])
    with seeded(seed):
        return MgceNetwork(len(dataset.strategies), tags, features, len(dataset.cells_in(dataset.base)), k)


def _used_share(dataset: ScoreDataset, j: np.ndarray) -> np.ndarray:
    """The share of ŷ's range that lies between a scenario's bounds."""
    return np.where(dataset.declared[j], 1.0, 1 - 2 * HEADROOM)


def to_response(dataset: ScoreDataset, normalised: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Normalised scores on the scale of the network's output, ŷ."""
    return 0.5 + (normalised - 0.5) * _used_share(dataset, j)


def from_response(dataset: ScoreDataset, response: np.ndarray, j: np.ndarray) -> np.ndarray:
    return 0.5 + (response - 0.5) / _used_share(dataset, j)


def _training_rows(
    dataset: ScoreDataset, cells: pd.DataFrame, rng: np.random.Generator, redraw_runs: bool = True
) -> tuple[torch.Tensor, ...]:
    """Each member sees every score redrawn within its standard error, under Bayesian-bootstrap weights."""
    i, j, shape = cells["i"].to_numpy(), cells["j"].to_numpy(), (len(cells), MEMBERS)
    y = dataset.normalised(cells["score"].to_numpy(), j)
    noise = np.nan_to_num(dataset.standard_errors(cells)["stderr"].to_numpy() / np.abs(dataset.span(j)))
    # Antithetic pairs of draws leave the ensemble's mean on the measured score.
    draws = rng.standard_normal((len(cells), MEMBERS // 2)) * noise[:, None]
    if redraw_runs:
        draws += (rng.standard_normal((len(dataset.strategies), MEMBERS // 2)) * dataset.run_errors[:, None])[i]
    else:
        draws[dataset.has_runs[i]] = 0
    targets = to_response(dataset, y + np.concatenate([draws, -draws], 1).T, j).clip(0, 1).T
    weight = (cells["episodes"] / cells["episodes"].mean()).to_numpy()[:, None] * rng.exponential(size=shape)
    return torch.tensor(i), torch.tensor(j), torch.tensor(targets).float(), torch.tensor(weight).float()
