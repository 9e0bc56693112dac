"""What every model of a score table can do."""

import enum
import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

import mgce_ray
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.hashing import digest
from mgce_ray.fitting.fit_loop import Fitter, Weights, fit_here
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel
from mgce_ray.tables.table_files import TableSource


class Ability(enum.Enum):
    """What a model can give besides scores. Each value completes the message "the model cannot give ..."."""

    INTERVALS = "intervals"
    PROFILES = "a profile"
    TRIAL_PLANS = "a plan"
    NEW_STRATEGIES = "results for a new strategy"
    NEW_PARAMETERS = "scores for new parameters"
    JOINT_SHIFT_POSTERIOR = "a joint posterior over a shift's cells"


@dataclass(frozen=True, eq=False, repr=False)
class CapabilityModel(Model):
    abilities: ClassVar[frozenset[Ability]] = frozenset()
    dataset: ScoreDataset
    validation: dict[str, float]

    @classmethod
    def can(cls, ability: Ability) -> bool:
        return ability in cls.abilities

    @classmethod
    @abstractmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0) -> "CapabilityModel": ...

    @abstractmethod
    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Normalised scores in the base environment, or in the one where `trials` were played; and their variance,
        which is NaN from a model without intervals.
        """

    @abstractmethod
    def parts(self) -> tuple[dict[str, Any], Weights]:
        """What it stores besides the dataset."""

    @classmethod
    @abstractmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "CapabilityModel": ...

    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame:
        """`mgce_ray.profile` of this model. A served one has the same three methods."""
        return mgce_ray.profile(self, scores=scores)

    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame:
        return mgce_ray.predict(self, trials=trials, scores=scores)

    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame:
        return mgce_ray.plan(self, budget=budget, trials=trials, environment=environment, probes=probes)

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        """The model that knows these cells, in place of all that it knew of their environments."""
        return replace(self, dataset=self.dataset.with_shifts(cells))

    @cached_property
    def measured(self) -> np.ndarray:
        """[strategy, scenario], in the base environment."""
        cells = self.dataset.cells_in(self.dataset.base)
        measured = np.zeros((len(self.dataset.strategies), len(self.dataset.scenarios)), bool)
        measured[cells["i"], cells["j"]] = True
        return measured

    @cached_property
    def base_scores(self) -> np.ndarray:
        """[strategy, scenario], normalised: as measured, or else as predicted."""
        cells, scores = self.dataset.cells_in(self.dataset.base), np.zeros(self.measured.shape)
        scores[cells["i"], cells["j"]] = self.dataset.normalised(cells["score"].to_numpy(), cells["j"].to_numpy())
        if not self.measured.all():
            scores[~self.measured] = self.estimate(Cells.where(~self.measured))[0]
        return scores

    def to_stored(self) -> StoredModel:
        details, arrays = self.dataset.to_stored()
        data_hash = digest(details, *(np.ascontiguousarray(array).tobytes() for array in arrays.values()))
        own, weights = self.parts()
        details |= {"data_hash": data_hash, "validation": self.validation} | own
        return StoredModel(self.name, details, arrays | weights)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Any:
        return cls.from_parts(ScoreDataset.from_stored(stored.details, stored.arrays), stored)


def error_figures(errors: np.ndarray) -> dict[str, float]:
    """Of held-out cells, in normalised units."""
    errors = np.abs(errors)
    figures = {"mae": errors.mean(), "rmse": np.sqrt(np.square(errors).mean()), "error_90": np.quantile(errors, 0.9)}
    return {"cells": len(errors)} | {name: float(value) for name, value in figures.items()}


def schedule(cells: int, least: int = 400) -> tuple[int, int]:
    """Steps and batch size. Every step moves every weight, so a larger table gets larger batches, not more steps."""
    batch = max(256, cells // 100)
    return min(max(least, 30 * math.ceil(cells / batch)), 1000), batch
