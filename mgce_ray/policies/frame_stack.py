"""Showing a policy its last few observations at once, laid out as Stable-Baselines3's `VecFrameStack` does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.space_batches import map_leaves
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.recurrent_state import RecurrentState


def with_frame_stack(load: Callable[[Seat], Policy], frames: int | None, seat: Seat) -> Policy:
    """A policy for `seat` that sees its last `frames` observations.

    Args:
        load: makes the policy for a seat, whose observations will be the stacked ones.
        frames: how many to stack. None is the same as 1.
        seat: as the game has it.
    """
    if not frames or frames == 1:
        return load(seat)
    policy = load(replace(seat, observation_space=_stacked_space(seat.observation_space, frames)))
    return FrameStackPolicy(policy, seat)


class FrameStackPolicy(Policy):
    """The newest frame is last, and those before an episode's start are zeros."""

    def __init__(self, policy: Policy, seat: Seat) -> None:
        super().__init__(seat)
        self._policy = policy

    def start(self, seeds: np.ndarray) -> None:
        slots, space = len(seeds) * len(self.seat.agents), self._policy.seat.observation_space
        self._stacks = RecurrentState(map_leaves(lambda leaf: np.zeros((slots, *leaf.shape), leaf.dtype), space), slots)
        self._policy.start(seeds)

    def act(self, turn: Turn) -> Batch:
        stacks = map_leaves(_push_frame, self.seat.observation_space, self._stacks.read(turn.slots), turn.observations)
        self._stacks.write(turn.slots, stacks)
        return self._policy.act(turn._replace(observations=stacks))


def _push_frame(leaf: Any, stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The stacks without their oldest frame, and with the new one."""
    axis = _stacking_axis(leaf) + 1  # after the rows
    return np.concatenate([np.split(stacks, [frames.shape[axis]], axis)[1], frames], axis)


def _stacking_axis(leaf: Any) -> int:
    """The channels of an image, whether first or last; otherwise the last axis."""
    is_image = len(leaf.shape) == 3 and leaf.dtype == np.uint8 and (leaf.low == 0).all() and (leaf.high == 255).all()
    return 0 if is_image and np.argmin(leaf.shape) == 0 else len(leaf.shape) - 1


def _stacked_space(space: Space, frames: int) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _stacked_space(part, frames)) for key, part in space.items()])
    if not (isinstance(space, spaces.Box) and space.shape):
        raise UserError(f"frame_stack: only arrays, or a Dict of them, can be stacked, and the game observes {space}.")
    low, high = (np.concatenate([bound] * frames, _stacking_axis(space)) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype.type)
