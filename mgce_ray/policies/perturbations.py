"""Observation noise, action delay and action noise, around any policy."""

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import Perturbations
from mgce_ray.games.arena import Batch, Turn
from mgce_ray.games.rng import normals, uniforms
from mgce_ray.games.space_batches import leaves, map_leaves
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.random_and_idle import are_legal, idle_actions, random_actions, where_rows


def perturbed(policy: Policy, perturb: Perturbations) -> Policy:
    """`policy` inside each perturbation that `perturb` turns on."""
    for wrapper, amount in (
        (ObservationNoise, perturb.observation_noise),
        (ActionDelay, perturb.action_delay),
        (ActionNoise, perturb.action_noise),
    ):
        if amount:
            policy = wrapper(policy, amount)
    return policy


class Perturbed(Policy):
    """A subclass's name seeds its random streams, so renaming one changes its episodes."""

    def __init__(self, inner: Policy, amount: float) -> None:
        super().__init__(inner.seat)
        self.inner, self.amount = inner, amount

    def start(self, seeds: np.ndarray) -> None:
        self.inner.start(seeds)
        self.streams = self.agent_streams(seeds, type(self).__name__)


class ObservationNoise(Perturbed):
    """Gaussian noise on every real number and pixel, in the observation's own units."""

    def __init__(self, inner: Policy, amount: float) -> None:
        super().__init__(inner, amount)
        if not any(_takes_noise(leaf) for (leaf,) in leaves(self.seat.observation_space)):
            raise UserError("perturb.observation_noise: the game observes no real numbers or pixels. Remove it.")

    def act(self, turn: Turn) -> Batch:
        def add_noise(leaf: Space, values: np.ndarray) -> np.ndarray:
            if not _takes_noise(leaf):
                return values
            noise = normals(self.streams, turn.slots, values[0].size).reshape(values.shape)
            noise *= np.float32(self.amount)
            if values.dtype == np.float32:
                return np.add(values, noise, out=np.empty_like(values))
            noisy = np.add(values, noise, out=np.empty_like(values, float))
            if values.dtype == np.uint8:
                noisy = np.clip(noisy.round(), leaf.low, leaf.high)  # type: ignore[attr-defined]
            return noisy.astype(values.dtype)

        observations = map_leaves(add_noise, self.seat.observation_space, turn.observations)
        if isinstance(observations, dict) and "action_mask" in observations:
            observations["action_mask"] = turn.observations["action_mask"]
        return self.inner.act(turn._replace(observations=observations))


class ActionDelay(Perturbed):
    """An action takes effect `amount` of the agent's turns later. Until then, or if it became illegal, it idles."""

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        self._turns = np.zeros(len(self.streams), np.int64)
        self._queue: Batch = None

    def act(self, turn: Turn) -> Batch:
        actions, delay = self.inner.act(turn), int(self.amount)
        space = self.space_of(actions)
        if self._queue is None:
            self._queue = idle_actions(space, len(self._turns) * delay, None)
        # Each slot has a ring buffer of `delay` actions.
        places = turn.slots * delay + self._turns[turn.slots] % delay
        self._turns[turn.slots] += 1

        def exchange(_: Space, queue: np.ndarray, new: np.ndarray) -> np.ndarray:
            due, queue[places] = queue[places], new
            return due

        due = map_leaves(exchange, space, self._queue, actions)
        if turn.mask is None:
            return due
        return where_rows(space, are_legal(space, due, turn.mask), due, idle_actions(space, len(due), turn.mask))


class ActionNoise(Perturbed):
    """With probability `amount`, a random legal action replaces the chosen one."""

    def act(self, turn: Turn) -> Batch:
        actions = self.inner.act(turn)
        space = self.space_of(actions)
        replaced = uniforms(self.streams, turn.slots, 1)[:, 0] < self.amount
        return where_rows(space, replaced, random_actions(space, self.streams, turn), actions)


def _takes_noise(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Box) and (np.dtype(leaf.dtype).kind == "f" or leaf.dtype == np.uint8)
