"""MGCE: an ensemble of the paper's networks, fitted to resampled scores."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from mgce_ray.core.model_folder import StoredModel
from mgce_ray.models.capability import CapabilityModel, Z, error_figures, schedule
from mgce_ray.models.evidence import Evidence
from mgce_ray.models.fitting import FitJob, Fitter, Learner, Weights, fit_here, fit_loop, seeded
from mgce_ray.models.mgce_network import MEMBERS, Calibration, MgceNetwork
from mgce_ray.models.processes.kernels import Cells

FOLDS = 8
# ŷ lies between 0 and 1. A range that was only seen, not declared, fills the middle, to leave room beyond it.
ROOM = 0.15
# Before any trial, a shift is thought to move a score by about this share of its range, on the word of two trials.
PRIOR_CHANGE, PRIOR_TRIALS = 0.3, 2


@dataclass(frozen=True, eq=False, repr=False)
class Mgce(CapabilityModel):
    name: ClassVar[str] = "mgce"
    network: MgceNetwork

    @classmethod
    def fit(cls, evidence: Evidence, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "Mgce":
        job, held_out = mgce_job(evidence, seed, k)
        model = cls(evidence, {}, job.learner.load(fitter([job])[0]))  # type: ignore[arg-type]
        cells = evidence.cells_in(evidence.base)
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        # Each cell is judged by the members that never saw it.
        unseen = (model.expect(i, j).T * held_out).sum(1) / held_out.sum(1)
        return replace(model, validation=error_figures(unseen - evidence.normalised(cells["score"].to_numpy(), j)))

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        members, usual = self.expect(*cells, trials), (self.validation["error_90"] / Z) ** 2
        if trials is None:  # the held-out error already holds the ensemble's usual disagreement
            return members.mean(0), np.maximum(members.var(0, ddof=1), usual)
        before = self.base_scores[cells]
        missed = np.where(self.measured[cells], np.square(before - self.expect(*cells).mean(0)), usual)
        return members.mean(0), missed + self._unseen_change(trials)[cells.j]

    def theta(self) -> np.ndarray:
        """[member, strategy, capability]"""
        return self.network.theta().numpy().astype(float)

    def anchor(self) -> str:
        """The strategy with the highest geometric mean of θ: equations 9 and 10."""
        return self.evidence.strategies[np.log(self.theta().mean(0)).mean(1).argmax()]

    def scenario_traits(self) -> pd.DataFrame:
        """Each scenario's difficulty (δ, averaged by q), discrimination α and floor γ, in its own units."""
        q, delta, alpha, gamma = (t.numpy().astype(float) for t in self.network.traits(self.network.scenario_logits()))
        j = np.arange(len(self.evidence.scenarios))
        floor = self.evidence.in_units(from_response(self.evidence, gamma[..., 0].mean(0), j), j)
        traits = {"difficulty": (q * delta).sum(2).mean(0), "discrimination": alpha[..., 0].mean(0), "floor": floor}
        return pd.DataFrame({"scenario": self.evidence.scenarios, **traits, "informative": self.evidence.informative()})

    def expect(self, i: np.ndarray, j: np.ndarray, trials: pd.DataFrame | None = None) -> np.ndarray:
        """[member, cell]: normalised scores in the base environment, or in the one where `trials` were played."""
        if trials is None:
            return self._respond(self.network, i, j)
        return self._respond(self._calibrated(trials), i, j) + self._out_of_reach(trials)[j]

    def parts(self) -> tuple[dict[str, Any], Weights]:
        return {"anchor": self.anchor()}, self.network.weights()

    @classmethod
    def from_parts(cls, evidence: Evidence, stored: StoredModel) -> "Mgce":
        return cls(evidence, stored.details["validation"], _network(evidence, 0, None).load(stored.arrays))

    def _respond(self, network: Learner, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        parts = zip(torch.tensor(i).split(16384), torch.tensor(j).split(16384), strict=True)
        with torch.no_grad():
            response = torch.cat([network(*part) for part in parts], 1).numpy().astype(float)
        return from_response(self.evidence, response, j)

    def _calibrated(self, trials: pd.DataFrame) -> Calibration:
        trials = trials.sort_values(["j", "i"])
        own = self.evidence.features.get(trials["environment"].iloc[0])
        calibration = Calibration(self.network, len(trials), None if own is None else torch.tensor(own))
        rows = _rows(self.evidence, trials, np.random.default_rng(0))
        job = FitJob(calibration, rows, *schedule(len(trials), least=120), peak_rate=0.05)
        return calibration.load(fit_loop(job, torch.device("cpu")))

    def _out_of_reach(self, trials: pd.DataFrame) -> np.ndarray:
        """Per scenario, how far its trials lie beyond anything that ŷ can express."""
        j = trials["j"].to_numpy()
        y = self.evidence.normalised(trials["score"].to_numpy(), j)
        beyond = y - from_response(self.evidence, to_response(self.evidence, y, j).clip(0, 1), j)
        scenarios = len(self.evidence.scenarios)
        return np.bincount(j, beyond, scenarios) / np.maximum(np.bincount(j, minlength=scenarios), 1)

    def _unseen_change(self, trials: pd.DataFrame) -> np.ndarray:
        """Per scenario, the variance of what a shift does to one strategy alone, which another's trials cannot show.

        It is taken to be as large as the changes that they did show, in the same scenario and in all
        alike. A scenario with no trial gets twice the latter.
        """
        i, j = trials["i"].to_numpy(), trials["j"].to_numpy()
        change = pd.Series((self.evidence.normalised(trials["score"].to_numpy(), j) - self.base_scores[i, j]) ** 2)
        overall = (change.sum() + PRIOR_TRIALS * PRIOR_CHANGE**2) / (len(change) + PRIOR_TRIALS)
        local = change.groupby(j).mean().reindex(range(len(self.evidence.scenarios)), fill_value=3 * overall)
        return (local.to_numpy() + overall) / 2


def mgce_job(evidence: Evidence, seed: int, k: float | None) -> tuple[FitJob, np.ndarray]:
    """The job, and which cells each member does not see."""
    cells, rng = evidence.cells_in(evidence.base), np.random.default_rng(seed)
    held_out = rng.permutation(len(cells))[:, None] % FOLDS == np.arange(MEMBERS) % FOLDS
    i, j, y, weight = _rows(evidence, cells, rng)
    rows = (i, j, y, weight * torch.from_numpy(~held_out))
    return FitJob(_network(evidence, seed, k), rows, *schedule(len(cells)), peak_rate=0.05, seed=seed), held_out


def _network(evidence: Evidence, seed: int, k: float | None) -> MgceNetwork:
    tags, features = torch.tensor(evidence.tags), torch.tensor(evidence.features[evidence.base])
    with seeded(seed):
        return MgceNetwork(len(evidence.strategies), tags, features, len(evidence.cells_in(evidence.base)), k)


def _filled(evidence: Evidence, j: np.ndarray) -> np.ndarray:
    """The share of ŷ's range that lies between a scenario's bounds."""
    return np.where(evidence.declared[j], 1.0, 1 - 2 * ROOM)


def to_response(evidence: Evidence, normalised: np.ndarray, j: np.ndarray) -> np.ndarray:
    return 0.5 + (normalised - 0.5) * _filled(evidence, j)


def from_response(evidence: Evidence, response: np.ndarray, j: np.ndarray) -> np.ndarray:
    return 0.5 + (response - 0.5) / _filled(evidence, j)


def _rows(evidence: Evidence, cells: pd.DataFrame, rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    """Each member sees every score redrawn within its standard error, under Bayesian-bootstrap weights."""
    i, j, shape = cells["i"].to_numpy(), cells["j"].to_numpy(), (len(cells), MEMBERS)
    y = evidence.normalised(cells["score"].to_numpy(), j)
    noise = np.nan_to_num(evidence.standard_errors(cells)["stderr"].to_numpy() / np.abs(evidence.span(j)))
    # Opposite draws in pairs leave the ensemble's mean on the measured score.
    draws = rng.standard_normal((len(cells), MEMBERS // 2)) * noise[:, None]
    draws += (rng.standard_normal((len(evidence.strategies), MEMBERS // 2)) * evidence.run_errors[:, None])[i]
    targets = to_response(evidence, y + np.concatenate([draws, -draws], 1).T, j).clip(0, 1).T
    weight = (cells["episodes"] / cells["episodes"].mean()).to_numpy()[:, None] * rng.exponential(size=shape)
    return torch.tensor(i), torch.tensor(j), torch.tensor(targets).float(), torch.tensor(weight).float()
