"""Stable-Baselines3 and sb3-contrib checkpoints, with their `VecNormalize` statistics."""

import inspect
import pickle
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from mgce_ray.core.errors import UserError
from mgce_ray.core.study import NO_STATISTICS, StrategySpec
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.batches import leaves, map_leaves, shape_of
from mgce_ray.strategies.checked import checked_actions, matching_action_space, rescaled
from mgce_ray.strategies.checkpoints import statistics_beside
from mgce_ray.strategies.devices import torch_device
from mgce_ray.strategies.memory import Memory
from mgce_ray.strategies.network_policy import OutputPolicy
from mgce_ray.strategies.policy import Policy


def load_sb3(path: Path, spec: StrategySpec, seat: Seat) -> Policy:
    network, was_normalised = _network(path)
    found = None if was_normalised is False else statistics_beside(path)
    file = found if spec.statistics is None else Path(spec.statistics)
    if file is None and was_normalised:
        raise UserError(
            "it was trained under VecNormalize, and its statistics are not beside it. Name their file with "
            f"`statistics`, or write `statistics: {NO_STATISTICS}` if observations were not normalised."
        )
    statistics = None if file is None or spec.statistics == NO_STATISTICS else _statistics(file, seat)
    return Sb3Policy(network, statistics, spec, seat)


class Sb3Policy(OutputPolicy):
    def __init__(self, network: Any, statistics: VecNormalize | None, spec: StrategySpec, seat: Seat) -> None:
        super().__init__(spec, seat)
        self._network, self._statistics = network, statistics
        own, given = shape_of(network.observation_space), shape_of(seat.observation_space)
        if own not in (given, map_leaves(_channels_first, seat.observation_space)):
            raise UserError(
                f"it was trained on observations of shape {own}, but the game's have shape {given}. "
                "If training wrapped the game, as with frame stacking, name a function that does so as the game."
            )
        self._space = matching_action_space(network.action_space, seat, spec.rescale)
        self._recurrent = hasattr(network, "lstm_hidden_state_shape")
        self._values = getattr(network, "q_net", None) or getattr(network, "quantile_net", None)
        if spec.sample and (self._values or hasattr(network, "actor_target")):
            raise UserError("sample: this algorithm's policy is deterministic. Remove `sample`.")

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        if self._recurrent:
            slots, (layers, _, width) = len(seeds) * len(self.seat.agents), self._network.lstm_hidden_state_shape
            self._memory = Memory([np.zeros((slots, layers, width), np.float32)] * 2, slots)

    def act(self, turn: Turn) -> Batch:
        observations = self._statistics.normalize_obs(turn.observations) if self._statistics else turn.observations
        if turn.mask is not None and not self._recurrent:
            return self.from_logits(self._space, self._logits(observations), turn)
        if self.spec.sample and getattr(getattr(self._network, "actor", self._network), "use_sde", False):
            self._network.reset_noise(len(turn.slots))
        state = tuple(part.swapaxes(0, 1) for part in self._memory.read(turn.slots)) if self._recurrent else None
        actions, state = self._network.predict(observations, state, deterministic=not self.spec.sample)
        if self._recurrent:
            self._memory.write(turn.slots, [part.swapaxes(0, 1) for part in state])
        if self.spec.rescale:
            actions = rescaled(self._space, actions)
        return checked_actions(self._space, actions, turn)

    @torch.no_grad()
    def _logits(self, observations: Batch) -> np.ndarray:
        tensor = self._network.obs_to_tensor(observations)[0]
        if self._values:
            values = self._values(tensor)
            return (values.mean(1) if values.ndim == 3 else values).numpy(force=True)
        head = self._network.get_distribution(tensor)
        parts = getattr(head, "distributions", None) or head.distribution
        logits = torch.cat([part.logits for part in parts], 1) if isinstance(parts, list) else parts.logits
        if isinstance(parts, torch.distributions.Bernoulli):
            logits = torch.stack([torch.zeros_like(logits), logits], 2).flatten(1)
        return logits.numpy(force=True)


def _channels_first(leaf: Any) -> Any:
    return (leaf.shape[2], *leaf.shape[:2]) if is_image_space(leaf) else shape_of(leaf)


@lru_cache(maxsize=16)
def _network(path: Path) -> tuple[Any, bool | None]:
    """The policy alone, whatever its algorithm; and whether it was trained under VecNormalize, if it was trained."""
    unused = dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "clip_range_vf"), 0.0)
    data, weights, _ = load_from_zip_file(path, custom_objects=unused, device="cpu")
    assert data is not None
    kind, options = data["policy_class"], dict(data["policy_kwargs"])
    if "use_sde" in inspect.signature(kind).parameters:
        options.setdefault("use_sde", data["use_sde"])
    network = kind(data["observation_space"], data["action_space"], lambda _: 0.0, **options)
    network.load_state_dict(weights["policy"])
    # Off-policy algorithms keep the raw observation in any case, and it differs only under normalisation.
    raw, seen = data.get("_last_original_obs"), data.get("_last_obs")
    pairs = [] if raw is None or seen is None else leaves(data["observation_space"], raw, seen)
    differs = any(a.shape == b.shape and not np.array_equal(a, b) for _, a, b in pairs)
    return network.eval().to(torch_device()), differs if seen is not None else None


def _statistics(file: Path, seat: Seat) -> VecNormalize:
    """`normalize_obs` never updates them."""
    statistics = pickle.loads(file.read_bytes())
    if not isinstance(statistics, VecNormalize):
        raise UserError(f"statistics: {file.name} was not saved by VecNormalize. Name that file.")
    if (own := shape_of(statistics.observation_space)) != (given := shape_of(seat.observation_space)):
        raise UserError(
            f"statistics: {file.name} is for observations of shape {own}, but the game's have shape {given}."
        )
    return statistics
