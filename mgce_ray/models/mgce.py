"""MGCE: an ensemble of the paper's networks, fitted to resampled scores."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

from mgce_ray.core.hashing import digest
from mgce_ray.core.model_folder import StoredModel
from mgce_ray.models.evidence import Evidence
from mgce_ray.models.fitting import FitJob, Fitter, Learner, fit_here, fit_loop, seeded
from mgce_ray.models.mgce_network import MEMBERS, Calibration, MgceNetwork
from mgce_ray.models.model import Model

FOLDS = 8
BATCH_SIZE = 256
# ŷ lies between 0 and 1. A range that was only seen, not declared, fills the middle, to leave room beyond it.
ROOM = 0.15


@dataclass(frozen=True, eq=False, repr=False)
class Mgce(Model):
    name: ClassVar[str] = "mgce"
    evidence: Evidence
    network: MgceNetwork
    validation: dict[str, float]

    @classmethod
    def fit(cls, evidence: Evidence, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "Mgce":
        cells = evidence.cells_in(evidence.base)
        rng = np.random.default_rng(seed)
        held_out = rng.permutation(len(cells))[:, None] % FOLDS == np.arange(MEMBERS) % FOLDS
        i, j, y, weight = _rows(evidence, cells, rng)
        rows = (i, j, y, weight * torch.from_numpy(~held_out))
        with seeded(seed):
            network = _network(evidence, k)
        steps = max(400, 30 * math.ceil(len(cells) / BATCH_SIZE))
        network.load(fitter([FitJob(network, rows, steps, BATCH_SIZE, peak_rate=0.05, seed=seed)])[0])
        model = cls(evidence, network, {})
        return replace(model, validation=model._validate(cells, held_out))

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
        floor = self.evidence.in_units(_from_response(self.evidence, gamma[..., 0].mean(0), j), j)
        traits = {"difficulty": (q * delta).sum(2).mean(0), "discrimination": alpha[..., 0].mean(0), "floor": floor}
        return pd.DataFrame({"scenario": self.evidence.scenarios, **traits, "informative": self.evidence.informative()})

    def expect(self, i: np.ndarray, j: np.ndarray, trials: pd.DataFrame | None = None) -> np.ndarray:
        """[member, cell]: normalised scores in the base environment, or in the one where `trials` were played."""
        if trials is None:
            return self._respond(self.network, i, j)
        return self._respond(self._calibrated(trials), i, j) + self._out_of_reach(trials)[j]

    @cached_property
    def misses(self) -> np.ndarray:
        """[strategy, scenario]: the normalised base score less the fitted one, or 0 where none was measured."""
        cells = self.evidence.cells_in(self.evidence.base)
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        misses = np.zeros((len(self.evidence.strategies), len(self.evidence.scenarios)))
        misses[i, j] = self.evidence.normalised(cells["score"].to_numpy(), j) - self.expect(i, j).mean(0)
        return misses

    def carried_error(self) -> np.ndarray:
        """[strategy, scenario]: how far off a shifted prediction would be even if the shift changed nothing."""
        cells = self.evidence.cells_in(self.evidence.base)
        errors = np.full(self.misses.shape, self.validation["error_90"] / norm.ppf(0.95))
        errors[cells["i"], cells["j"]] = self.misses[cells["i"], cells["j"]]
        return errors

    def to_stored(self) -> StoredModel:
        details, arrays = self.evidence.to_stored()
        data_hash = digest(details, *(np.ascontiguousarray(array).tobytes() for array in arrays.values()))
        details |= {"data_hash": data_hash, "anchor": self.anchor(), "validation": self.validation}
        return StoredModel(self.name, details, arrays | self.network.weights())

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "Mgce":
        evidence = Evidence.from_stored(stored.details, stored.arrays)
        with seeded(0):
            network = _network(evidence, None)
        return cls(evidence, network.load(stored.arrays), stored.details["validation"])

    def _respond(self, network: Learner, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        parts = zip(torch.tensor(i).split(4096), torch.tensor(j).split(4096), strict=True)
        with torch.no_grad():
            response = torch.cat([network(*part) for part in parts], 1).numpy().astype(float)
        return _from_response(self.evidence, response, j)

    def _calibrated(self, trials: pd.DataFrame) -> Calibration:
        trials = trials.sort_values(["j", "i"])
        calibration = Calibration(self.network, len(trials))
        rows = _rows(self.evidence, trials, np.random.default_rng(0))
        steps = max(120, 20 * math.ceil(len(trials) / BATCH_SIZE))
        job = FitJob(calibration, rows, steps, BATCH_SIZE, peak_rate=0.05)
        return calibration.load(fit_loop(job, torch.device("cpu")))

    def _out_of_reach(self, trials: pd.DataFrame) -> np.ndarray:
        """Per scenario, how far its trials lie beyond anything that ŷ can express."""
        j = trials["j"].to_numpy()
        y = self.evidence.normalised(trials["score"].to_numpy(), j)
        beyond = y - _from_response(self.evidence, _to_response(self.evidence, y, j).clip(0, 1), j)
        scenarios = len(self.evidence.scenarios)
        return np.bincount(j, beyond, scenarios) / np.maximum(np.bincount(j, minlength=scenarios), 1)

    def _validate(self, cells: pd.DataFrame, held_out: np.ndarray) -> dict[str, Any]:
        """Errors in normalised units, each cell judged by the members that never saw it."""
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        errors = (self.expect(i, j).T * held_out).sum(1) / held_out.sum(1)
        errors = np.abs(errors - self.evidence.normalised(cells["score"].to_numpy(), j))
        figures = {
            "mae": errors.mean(),
            "rmse": np.sqrt(np.square(errors).mean()),
            "error_90": np.quantile(errors, 0.9),
        }
        return {"cells": len(cells)} | {name: float(value) for name, value in figures.items()}


class Residual(Mgce):
    """MGCE predicts only the change: a shifted cell starts from its measured base score, not the fitted one."""

    name: ClassVar[str] = "mgce-residual"

    def expect(self, i: np.ndarray, j: np.ndarray, trials: pd.DataFrame | None = None) -> np.ndarray:
        if trials is None:
            return super().expect(i, j)
        tried_i, tried_j = trials["i"].to_numpy(), trials["j"].to_numpy()
        explained = trials["score"] - self.misses[tried_i, tried_j] * self.evidence.span(tried_j)
        return super().expect(i, j, trials.assign(score=explained)) + self.misses[i, j]

    def carried_error(self) -> np.ndarray:
        """A measured cell's own standard error is all that remains."""
        base = self.evidence.standard_errors(self.evidence.cells_in(self.evidence.base))
        errors = super().carried_error()
        errors[base["i"], base["j"]] = np.nan_to_num(base["stderr"] / self.evidence.span(base["j"].to_numpy()))
        return errors


def _network(evidence: Evidence, k: float | None) -> MgceNetwork:
    tags, features = torch.tensor(evidence.tags), torch.tensor(evidence.features)
    return MgceNetwork(len(evidence.strategies), tags, features, len(evidence.cells_in(evidence.base)), k)


def _filled(evidence: Evidence, j: np.ndarray) -> np.ndarray:
    """The share of ŷ's range that lies between a scenario's bounds."""
    return np.where(evidence.scale["declared"].to_numpy()[j], 1.0, 1 - 2 * ROOM)


def _to_response(evidence: Evidence, normalised: np.ndarray, j: np.ndarray) -> np.ndarray:
    return 0.5 + (normalised - 0.5) * _filled(evidence, j)


def _from_response(evidence: Evidence, response: np.ndarray, j: np.ndarray) -> np.ndarray:
    return 0.5 + (response - 0.5) / _filled(evidence, j)


def _rows(evidence: Evidence, cells: pd.DataFrame, rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    """Each member sees every score redrawn within its standard error, under Bayesian-bootstrap weights."""
    i, j, shape = cells["i"].to_numpy(), cells["j"].to_numpy(), (len(cells), MEMBERS)
    y = evidence.normalised(cells["score"].to_numpy(), j)
    noise = np.nan_to_num(evidence.standard_errors(cells)["stderr"].to_numpy() / np.abs(evidence.span(j)))
    # Opposite draws in pairs leave the ensemble's mean on the measured score.
    draws = rng.standard_normal((len(cells), MEMBERS // 2))
    targets = _to_response(evidence, y + np.concatenate([draws, -draws], 1).T * noise, j).clip(0, 1).T
    weight = (cells["episodes"] / cells["episodes"].mean()).to_numpy()[:, None] * rng.exponential(size=shape)
    return torch.tensor(i), torch.tensor(j), torch.tensor(targets).float(), torch.tensor(weight).float()
