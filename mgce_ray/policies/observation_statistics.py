"""Observation statistics that training saved, applied frozen."""

import json
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError
from mgce_ray.games.arena import Batch, Turn
from mgce_ray.games.space_batches import shape_of
from mgce_ray.policies.policy import Policy

EPSILON = 1e-8  # added to the variance: the default of both VecNormalize and NormalizeObservation


class MeanStd(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    clip: float

    def normalise(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.mean) / self.std, -self.clip, self.clip).astype(np.float32)


@dataclass(frozen=True)
class Statistics:
    """Normalises an observation, or a batch of them."""

    name: str  # of their file
    parts: dict[str | None, MeanStd]  # by the key of a Dict observation, or None for the whole of an array

    def __call__(self, observations: Batch) -> Batch:
        if None in self.parts:
            return self.parts[None].normalise(observations)
        if not self.parts:
            return observations
        return {**observations, **{key: part.normalise(observations[key]) for key, part in self.parts.items()}}

    def fits(self, space: Space) -> bool:
        observed: dict[Any, Space] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        return all(key in observed and part.mean.shape == observed[key].shape for key, part in self.parts.items())

    def checked_for(self, space: Space) -> "Statistics":
        if not self.fits(space):
            shapes = {key: part.mean.shape for key, part in self.parts.items()}
            raise UserError(
                f"statistics: {self.name} is for observations of shape {shapes.get(None, shapes)}, "
                f"but the game's have shape {shape_of(space)}."
            )
        return self


class NormalisedPolicy(Policy):
    def __init__(self, policy: Policy, statistics: Statistics) -> None:
        super().__init__(policy.seat)
        self._policy, self._normalise = policy, statistics.checked_for(policy.seat.observation_space)

    def start(self, seeds: np.ndarray) -> None:
        self._policy.start(seeds)

    def act(self, turn: Turn) -> Batch:
        return self._policy.act(turn._replace(observations=self._normalise(turn.observations)))


def load_statistics(file: Path, space: Space) -> Callable[[Batch], Batch]:
    """The function that normalises an observation of `space`, or a batch of them, by the statistics in `file`."""
    return read_statistics(file).checked_for(space)


def normalised(policy: Policy, file: Path) -> Policy:
    """`policy`, given observations that are normalised by the statistics in `file`."""
    return NormalisedPolicy(policy, read_statistics(file))


def read_statistics(file: Path) -> Statistics:
    """Reads a `VecNormalize` file, a pickled `RunningMeanStd`, or a mean and variance in a pickle, npz or JSON file."""
    try:
        return Statistics(file.name, _mean_stds(_fields(_read_file(file))))
    except ModuleNotFoundError as error:
        raise UserError(f"statistics: reading {file.name} needs the module {error.name!r}. Install it.") from error
    except Exception as error:
        raise UserError(
            f"statistics: cannot read {file.name} ({type(error).__name__}: {error}). Name a VecNormalize file, "
            "a pickled RunningMeanStd, or an .npz or .json file with `mean` and `var`."
        ) from error


def _read_file(file: Path) -> Any:
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return dict(arrays)
    return (json.loads if file.suffix == ".json" else pickle.loads)(file.read_bytes())


def _fields(saved: Any) -> Mapping[str, Any]:
    return saved if isinstance(saved, Mapping) else vars(saved)


def _mean_stds(saved: Mapping[str, Any]) -> dict[str | None, MeanStd]:
    if not saved.get("norm_obs", True):  # a VecNormalize of rewards alone
        return {}
    epsilon, clip = float(saved.get("epsilon", EPSILON)), float(saved.get("clip_obs", saved.get("clip", np.inf)))
    moments = _fields(saved.get("obs_rms", saved))
    by_key = {k: _fields(part) for k, part in moments.items() if isinstance(part, Mapping) or hasattr(part, "__dict__")}
    if "mean" in moments or not by_key:
        return {None: _mean_std(moments, epsilon, clip)}
    return {key: _mean_std(by_key[key], epsilon, clip) for key in saved.get("norm_obs_keys") or by_key}


def _mean_std(moments: Mapping[str, Any], epsilon: float, clip: float) -> MeanStd:
    mean = np.asarray(moments["mean"])
    has_only_std = "std" in moments and "var" not in moments
    with np.errstate(invalid="ignore"):
        std = np.asarray(moments["std"]) if has_only_std else np.sqrt(np.asarray(moments["var"]) + epsilon)
    if mean.shape != std.shape or not (np.isfinite(mean).all() and (std > 0).all()):
        raise ValueError("it needs a finite mean and a positive variance for each value")
    return MeanStd(mean, std, clip)
