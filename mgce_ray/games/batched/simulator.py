"""The interface to a batched simulator, which each library's adapter fills in."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.hashing import derive_seed
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Batch
from mgce_ray.games.batched.info_series import Report
from mgce_ray.games.space_batches import CHOICES, choice_sizes, map_leaves, stack_masks
from mgce_ray.games.training_wrappers import TrainingSetup, WrapperFindings


class Frame(NamedTuple):
    """What a reset or a step gave, with one row for each slot that took part in it."""

    observations: list[Batch]  # by agent
    rewards: np.ndarray  # [agent, row]
    is_over: np.ndarray
    reports: dict[tuple[str, int], Report]  # by info key and agent's place
    masks: list[np.ndarray | None]  # by agent: [row, option]


class Simulator(ABC):
    """A batched environment whose training wrappers are set aside. Each of its `size` slots holds a copy of the game.

    Args:
        env: as the user's factory made it.
        spec: the scenario that declares it.
        setup: what the strategy adds to it.
    """

    size: int
    spaces: dict[str, tuple[Space, Space]]  # by agent: what one slot observes, and how it acts
    limit: int | None = None  # the steps after which it ends an episode by itself
    wrappers = WrapperFindings()
    largest_batch = 4000
    seeds_each_slot = False  # otherwise one generator may serve them all
    skips_slots = False  # whether it can step some slots and leave the rest
    shows_last_step = True  # otherwise a slot may show its next episode by the time that its last step returns
    resizes = False  # whether `reset` takes any number of seeds, and builds the slots anew

    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        self.env = env
        self.keys = spec.info_keys

    @staticmethod
    @abstractmethod
    def adapts(env: Any) -> bool:
        """Whether `env` is of this adapter's library."""

    @abstractmethod
    def _reset(self, seeds: np.ndarray) -> Frame: ...

    @abstractmethod
    def step(self, actions: list[Batch], slots: np.ndarray) -> Frame:
        """Play each agent's `actions`. They are for the `slots` if it `skips_slots`, and else for all."""

    @abstractmethod
    def picture(self, slot: int) -> Any:
        """What a `slot` looks like."""

    def reset(self, seeds: np.ndarray) -> Frame:
        """Start every slot, from its own one of the `seeds` or all from the first."""
        seed = derive_seed(int(seeds[0]), "simulator")  # for one that draws from a global generator
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
        return self._reset(seeds)

    def counted_steps(self) -> int | None:
        """How far its time limit has counted, if it may count something other than steps."""
        return None

    def close(self) -> None:
        close_quietly(self.env)

    def idle_actions(self, frame: Frame) -> list[Batch]:
        """New arrays of each agent's action nearest to zero, or first legal choice, for all rows of the `frame`."""
        return [
            _idle(action_space, len(frame.is_over), mask)
            for (_, action_space), mask in zip(self.spaces.values(), frame.masks, strict=True)
        ]

    def _frame(
        self, observations: list[Batch], outcome: tuple[Any, Any] | None, reports: dict[Any, Any], mask: Any = None
    ) -> Frame:
        """A frame from a library's own arrays.

        Args:
            observations: by agent.
            outcome: the rewards and which episodes are over; None after a reset.
            reports: as in `Frame`, but None for a key that no slot reported.
            mask: the legal actions, for an agent whose observation does not hold them.
        """
        seen, masks = [], []
        for (observed, acts), batch in zip(self.spaces.values(), observations, strict=True):
            seen.append(map_leaves(_as_declared, observed, batch))
            has_mask = isinstance(batch, Mapping) and "action_mask" in batch
            masks.append(_legal(acts, as_numpy(batch["action_mask"]) if has_mask else mask))
        rewards, is_over = outcome or (np.zeros((len(seen), self.size)), np.zeros(self.size))
        return Frame(
            seen,
            as_numpy(rewards).reshape(len(seen), -1),
            as_numpy(is_over).astype(bool, copy=False).ravel(),
            {owner: report for owner, report in reports.items() if report},
            masks,
        )


def is_instance(value: Any, module: str, name: str) -> bool:
    """Whether `value` is of the class `name` in an optional `module`, which this does not import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_numpy(values: Any) -> np.ndarray:
    """`values` of any array library. A tensor on the CPU is not copied."""
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def close_quietly(env: Any) -> None:
    """The results are in, whatever `env` makes of its own end."""
    with suppress(Exception):
        env.close()


def _as_declared(leaf: Any, values: Any) -> np.ndarray:
    array = as_numpy(values)
    # If a game declares integers but gives fractions, they are kept rather than truncated.
    is_exact = leaf.dtype.kind == "f" or array.dtype.kind != "f"
    return (array.astype(leaf.dtype, copy=False) if is_exact else array).reshape(len(array), *leaf.shape)


def _legal(space: Space, masks: Any) -> np.ndarray | None:
    if masks is None or not isinstance(space, CHOICES):
        return None
    if isinstance(masks, np.ndarray) and masks.shape[1:] == (choice_sizes(space).sum(),):
        return masks.astype(bool)
    return stack_masks(space, list(masks))


def _idle(space: Space, rows: int, mask: np.ndarray | None) -> Batch:
    def idle(leaf: Any) -> np.ndarray:
        if mask is None:
            first = np.clip(0, leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else getattr(leaf, "start", 0)
            return np.full((rows, *leaf.shape), first, leaf.dtype)
        # An episode's last mask may allow nothing. The simulator then resets the slot, and ignores the action.
        parts = np.split(mask, np.cumsum(choice_sizes(leaf))[:-1], axis=1)
        choices = np.stack([part.argmax(axis=1) for part in parts], axis=1).reshape(rows, *leaf.shape)
        return (choices + getattr(leaf, "start", 0)).astype(leaf.dtype)

    return map_leaves(idle, space)
