"""Playing Stable-Baselines3 and sb3-contrib checkpoints, as their training saw the game."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.space_batches import map_leaves, shape_of
from mgce_ray.policies.action_checks import checked_actions, matching_action_space, rescaled
from mgce_ray.policies.checkpoints.network_cache import CACHE_SIZE
from mgce_ray.policies.checkpoints.rl_zoo import find_run
from mgce_ray.policies.checkpoints.sb3_models import greedy_outputs, load_model
from mgce_ray.policies.checkpoints.sb3_statistics import training_statistics
from mgce_ray.policies.dense.dense_network import DenseNetwork, dense_copy
from mgce_ray.policies.dense.torch_steps import torch_steps
from mgce_ray.policies.frame_stack import with_frame_stack
from mgce_ray.policies.network_policy import OutputPolicy
from mgce_ray.policies.observation_statistics import NormalisedPolicy
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.recurrent_state import RecurrentState


def load_sb3(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    run = find_run(path)
    file = run.model if run else path
    model = load_model(file)
    statistics = training_statistics(model, file, run, spec.statistics)
    frames = spec.frame_stack
    # If the shapes already agree, then the game stacks the frames itself.
    if run and not frames and not _same_shape(model.observation_space, seat.observation_space):
        frames = run.frame_stack
    # VecNormalize may have been inside VecFrameStack, as in RL Zoo, or around it. Its shape shows which.
    per_frame_statistics = statistics if statistics and statistics.fits(seat.observation_space) else None

    def load(stacked: Seat) -> Policy:
        if not _same_shape(model.observation_space, stacked.observation_space):
            remedy = (
                "If training stacked frames, set `frame_stack`; name a function that adds other wrappers as the game."
            )
            if run and run.env_kwargs:
                remedy = f"Training gave the game {run.env_kwargs}; the scenario's `params` may need the same."
            raise UserError(
                f"it was trained on observations of shape {shape_of(model.observation_space)}, "
                f"but the game's have shape {shape_of(stacked.observation_space)}. {remedy}"
            )
        policy = Sb3Policy(model.policy, spec, stacked)
        return NormalisedPolicy(policy, statistics) if statistics and not per_frame_statistics else policy

    policy = with_frame_stack(load, frames, seat)
    return NormalisedPolicy(policy, per_frame_statistics) if per_frame_statistics else policy


class Sb3Policy(OutputPolicy):
    def __init__(self, network: Any, spec: StrategySpec, seat: Seat) -> None:
        super().__init__(spec, seat)
        self._network = network
        self._space = matching_action_space(network.action_space, seat, spec.rescale)
        self._recurrent = hasattr(network, "lstm_hidden_state_shape")
        self._q_network = getattr(network, "q_net", None) or getattr(network, "quantile_net", None)
        self._has_distribution = hasattr(network, "get_distribution")
        if spec.sample and not (self._has_distribution or hasattr(getattr(network, "actor", None), "action_dist")):
            raise UserError("sample: this algorithm's policy is deterministic. Remove `sample`.")
        is_plain = (
            not (spec.sample or self._recurrent) and seat.observation_space.shape == network.observation_space.shape
        )
        self.dense = _dense_copy(network) if is_plain else None

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        if self._recurrent:
            slots, (layers, _, width) = len(seeds) * len(self.seat.agents), self._network.lstm_hidden_state_shape
            self._state = RecurrentState([np.zeros((slots, layers, width), np.float32)] * 2, slots)

    def act(self, turn: Turn) -> Batch:
        if self.dense:
            outputs = self.dense(turn.observations)
            if isinstance(self._space, spaces.Discrete):
                return self.from_logits(self._space, outputs, turn)
            return self._checked(self._within_bounds(outputs), turn)
        state = tuple(part.swapaxes(0, 1) for part in self._state.read(turn.slots)) if self._recurrent else None
        actions, state = self._predict(turn, state) if turn.mask is None else self._predict_masked(turn, state)
        if self._recurrent:
            self._state.write(turn.slots, [part.swapaxes(0, 1) for part in state])
        return actions

    def _predict(self, turn: Turn, state: Any) -> tuple[Batch, Any]:
        if self.spec.sample and getattr(getattr(self._network, "actor", self._network), "use_sde", False):
            self._network.reset_noise(len(turn.slots))
        actions, state = self._network.predict(turn.observations, state, deterministic=not self.spec.sample)
        return self._checked(actions, turn), state

    def _within_bounds(self, outputs: np.ndarray) -> np.ndarray:
        """The last thing that `predict` does to continuous actions."""
        trained = self._network.action_space
        actions = outputs.reshape(-1, *trained.shape)
        if self._network.squash_output:
            return self._network.unscale_action(actions)
        return np.minimum(np.maximum(actions, trained.low), trained.high)

    def _checked(self, actions: Batch, turn: Turn) -> Batch:
        return checked_actions(self._space, rescaled(self._space, actions) if self.spec.rescale else actions, turn)

    @torch.no_grad()
    def _predict_masked(self, turn: Turn, state: Any) -> tuple[Batch, Any]:
        """`predict` takes no mask in most algorithms, so this masks their logits or action values."""
        network = self._network
        tensor = network.obs_to_tensor(turn.observations)[0]
        if self._recurrent:
            state = tuple(torch.as_tensor(part, device=network.device).contiguous() for part in state)
            distribution, state = network.get_distribution(
                tensor, state, torch.zeros(len(turn.slots), device=network.device)
            )
            logits, state = _logits(distribution), [part.numpy(force=True) for part in state]
        elif self._has_distribution:
            logits = _logits(network.get_distribution(tensor))
        elif self._q_network:
            values = self._q_network(tensor)
            logits = values.mean(1) if values.ndim == 3 else values  # QR-DQN has one per quantile
        else:  # ARS
            logits = network.action_net(network.extract_features(tensor, network.features_extractor))
        return self.from_logits(self._space, logits.numpy(force=True), turn), state


@lru_cache(maxsize=CACHE_SIZE)
def _dense_copy(network: Any) -> DenseNetwork | None:
    """A faster way to the policy's greedy continuous actions, or to the logits or values of its discrete ones."""
    observed, acts = network.observation_space, network.action_space
    is_discrete = isinstance(acts, spaces.Discrete) and acts.start == 0
    libraries = {method.__module__.partition(".")[0] for method in (network.predict, network.obs_to_tensor)}
    if not (
        libraries <= {"stable_baselines3", "sb3_contrib"}  # a user's own `predict` may do anything
        and network.device.type == "cpu"
        and isinstance(observed, spaces.Box)
        and not is_image_space(observed)
        and (is_discrete or isinstance(acts, spaces.Box))
    ):
        return None
    greedy = partial(greedy_outputs, network)
    example = np.zeros((1, *observed.shape), np.float32)
    dense = dense_copy(partial(torch_steps, greedy), lambda batch: greedy(torch.tensor(batch)).numpy(), example)
    if dense and is_discrete:  # a mask must come before the choice
        return DenseNetwork(dense.steps[:-1]) if dense.steps[-1].name == "argmax" else None
    return dense


def _logits(distribution: Any) -> torch.Tensor:
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    logits = torch.cat([part.logits for part in parts], 1) if isinstance(parts, list) else parts.logits
    if isinstance(parts, torch.distributions.Bernoulli):
        logits = torch.stack([torch.zeros_like(logits), logits], 2).flatten(1)
    return logits


def _same_shape(trained: Space, observed: Space) -> bool:
    """An image may have its channels last, because `predict` moves them to the front by itself."""

    def channels_first(leaf: Any) -> Any:
        return (leaf.shape[2], *leaf.shape[:2]) if is_image_space(leaf) else shape_of(leaf)

    return shape_of(trained) in (shape_of(observed), map_leaves(channels_first, observed))
