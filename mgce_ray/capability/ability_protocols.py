"""The methods that a capability model implements for each `Ability` that it declares.

`INTERVALS` and `NEW_PARAMETERS` ask for no further method, only for finite variances from `estimate`. Scores are
normalised throughout, and `j` holds scenario numbers.
"""

from typing import Literal, Protocol, overload

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import DEFAULT_MODEL, Ability, CapabilityModel
from mgce_ray.common.errors import UserError


class Profiles(Protocol):
    def theta(self) -> np.ndarray:
        """[sample, strategy, capability], strictly between 0 and 1. The samples' spread gives the intervals."""

    def scenario_traits(self) -> pd.DataFrame:
        """A row per `scenario`, with its `difficulty`, `discrimination`, `floor`, and whether it is `informative`."""


class TrialPlans(Protocol):
    def anchor(self) -> str:
        """The strategy that plays all the trials, unless the model has a `JOINT_SHIFT_POSTERIOR` to plan by."""


class ShiftBelief(Protocol):
    """What a model believes of one shift, given its trials."""

    def covariance(self, cells: Cells) -> np.ndarray:
        """[cell, cell]: of the shifted scores."""

    def episode_noise(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The standard deviation of one episode's score: normalised, and in a unit that all scenarios share."""

    def conclusive(self) -> pd.Series:
        """By the trials' index: whether the trial is reported as measured, in place of the model's estimate."""


class JointShiftPosterior(Protocol):
    def shift_posterior(self, environment: str) -> ShiftBelief:
        """For an environment without trials, this is the prior."""


class Placement(Protocol):
    """What a model believes of one new strategy, given its probes."""

    @property
    def scores(self) -> np.ndarray:
        """By scenario, in the base environment."""

    def estimate(self, j: np.ndarray, environment: str) -> tuple[np.ndarray, np.ndarray]:
        """Its scores in these scenarios and their variances, in the base environment or a shift that has trials."""

    def capabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, each [2, capability]: of θ's logit, and of the mean score in the tagged scenarios."""


class NewStrategies(Protocol):
    """A new strategy's profile also needs `PROFILES`."""

    def place_strategy(
        self, j: np.ndarray, scores: np.ndarray, episode_variance: np.ndarray, episodes: np.ndarray, freedom: np.ndarray
    ) -> Placement:
        """Each argument is by probe. `episode_variance` has `freedom` degrees of freedom, and is NaN if unknown."""

    def probe_prior(self, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Before any probe: the covariance of a new strategy's scores in `j`, and one episode's variance in each."""


def require(model: CapabilityModel, ability: Ability) -> None:
    if not model.can(ability):
        raise UserError(
            f"the {model.name} model cannot give {ability.value}. Fit the default model, {DEFAULT_MODEL}, instead."
        )


@overload
def methods_for(model: CapabilityModel, ability: Literal[Ability.PROFILES]) -> Profiles: ...
@overload
def methods_for(model: CapabilityModel, ability: Literal[Ability.TRIAL_PLANS]) -> TrialPlans: ...
@overload
def methods_for(model: CapabilityModel, ability: Literal[Ability.JOINT_SHIFT_POSTERIOR]) -> JointShiftPosterior: ...
@overload
def methods_for(model: CapabilityModel, ability: Literal[Ability.NEW_STRATEGIES]) -> NewStrategies: ...
def methods_for(model: CapabilityModel, ability: Ability) -> object:
    """The model, typed as the protocol of `ability`. A model that does not declare it is refused."""
    require(model, ability)
    return model
