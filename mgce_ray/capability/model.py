"""The base class of capability models, and the abilities that a model may declare."""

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

DEFAULT_MODEL = "mgce-gp"
# The schedule of a fit, tuned on the bundled studies and the public tables.
MIN_BATCH, MAX_BATCHES_PER_EPOCH, EPOCHS, MAX_STEPS = 256, 100, 30, 1000
PEAK_RATE = 0.05
CALIBRATION_STEPS = 120  # the fewest, when a fitted network is tuned to a shift's trials
CELLS_PER_PASS = 16384  # bounds the memory of a forward pass


class Ability(enum.Enum):
    """What a model can give besides scores. Each value completes the message "the model cannot give ...".

    `ability_protocols.py` has the methods that each asks for.
    """

    INTERVALS = "intervals"
    PROFILES = "a profile"
    TRIAL_PLANS = "a plan"
    NEW_STRATEGIES = "results for a new strategy"
    NEW_PARAMETERS = "scores for new parameters"
    JOINT_SHIFT_POSTERIOR = "a joint posterior over a shift's cells"


@dataclass(frozen=True, eq=False, repr=False)
class CapabilityModel(Model):
    """A model of strategies' scores in scenarios.

    To add one, subclass this in a file of its own, give it a `name` and the four abstract methods, and list it in
    `catalog.py`. That is enough to fit, save, load, predict, compare, serve and report it.
    """

    abilities: ClassVar[frozenset[Ability]] = frozenset()
    dataset: ScoreDataset
    validation: dict[str, float]  # errors on held-out cells, as `error_figures` gives them; or empty

    @classmethod
    def can(cls, ability: Ability) -> bool:
        """Whether the model declares `ability`.

        Args:
            ability: a member of `Ability`.

        Returns:
            True if the functions that need it will accept this model.

        Example:
            >>> from mgce_ray.capability.mgce import Mgce
            >>> from mgce_ray.capability.model import Ability
            >>> Mgce.can(Ability.PROFILES), Mgce.can(Ability.NEW_STRATEGIES)
            (True, False)
        """
        return ability in cls.abilities

    @classmethod
    @abstractmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0) -> "CapabilityModel":
        """Fit to the dataset. `fitter` runs the jobs of any torch networks, in this process or on Ray Train."""

    @abstractmethod
    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The normalised scores of `cells` and their variances, which are NaN without `Ability.INTERVALS`.

        They are those of the base environment or, given `trials` (rows of `dataset.cells`), of the trials' shift.
        """

    @abstractmethod
    def parts(self) -> tuple[dict[str, Any], Weights]:
        """What to store besides the dataset: JSON for the manifest, and named arrays."""

    @classmethod
    @abstractmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "CapabilityModel":
        """The model again, from what `parts` stored."""

    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame:
        """Each strategy's capabilities, with 90% intervals. A served model has this method too.

        Args:
            scores: new strategies' scores in a few scenarios. The profile is then of these strategies alone.

        Returns:
            A row per `strategy` and `capability`, with `theta`, `low`, `high` and the rest of `mgce_ray.profile`.

        Example:
            >>> import mgce_ray
            >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
            >>> len(mgce_ray.fit(scores, tags=tags, model="mgce").profile())
            8
        """
        return mgce_ray.profile(self, scores=scores)

    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame:
        """Every cell's score, with a 90% interval. A served model has this method too.

        Args:
            trials: scores measured in a new environment. The cells are then those of that environment.
            scores: new strategies' scores in a few scenarios. The cells are then those of these strategies.

        Returns:
            The columns `strategy`, `scenario`, `environment`, `score`, `low`, `high` and `source`.

        Example:
            >>> import mgce_ray
            >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
            >>> mgce_ray.fit(scores[1:], model="delta").predict()["source"].value_counts().to_dict()
            {'measured': 23, 'predicted': 1}
        """
        return mgce_ray.predict(self, trials=trials, scores=scores)

    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame:
        """Where to play next: cells of a shift, or scenarios for a new strategy. A served model has this method too.

        Args:
            budget: how many episodes to spend.
            trials: the scores measured so far in the new environment.
            environment: the shift to plan further trials in.
            probes: choose this many scenarios for a new strategy instead.

        Returns:
            The columns `strategy`, `scenario`, `episodes` and `first_episode`; with `probes`, `scenario` and
            `episodes`.

        Example:
            >>> import mgce_ray
            >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
            >>> mgce_ray.fit(scores, model="mgce").plan(budget=60)["episodes"].tolist()
            [10, 10, 10, 10, 10, 10]
        """
        return mgce_ray.plan(self, budget=budget, trials=trials, environment=environment, probes=probes)

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        """A copy of the model that has these trials, in place of any that it had in the same environments."""
        return replace(self, dataset=self.dataset.with_shifts(cells))

    @cached_property
    def measured(self) -> np.ndarray:
        """[strategy, scenario]: whether the cell has a score in the base environment."""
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
        model_details, weights = self.parts()
        details |= {"data_hash": data_hash, "validation": self.validation} | model_details
        return StoredModel(self.name, details, arrays | weights)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Any:
        return cls.from_parts(ScoreDataset.from_stored(stored.details, stored.arrays), stored)


def error_figures(errors: np.ndarray) -> dict[str, float]:
    """The count, MAE, RMSE and 90th percentile of the normalised errors of held-out cells."""
    errors = np.abs(errors)
    figures = {"mae": errors.mean(), "rmse": np.sqrt(np.square(errors).mean()), "error_90": np.quantile(errors, 0.9)}
    return {"cells": len(errors)} | {name: float(value) for name, value in figures.items()}


def schedule(cells: int, min_steps: int = 400) -> tuple[int, int]:
    """Steps and batch size. Every step moves every weight, so a larger table gets larger batches, not more steps."""
    batch = max(MIN_BATCH, cells // MAX_BATCHES_PER_EPOCH)
    return min(max(min_steps, EPOCHS * math.ceil(cells / batch)), MAX_STEPS), batch
