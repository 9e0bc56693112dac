"""The interface between games and everything that plays them."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space

from mgce_ray.games.training_wrappers import TrainingSetup, WrapperFindings

if TYPE_CHECKING:
    from mgce_ray.games.camera import Camera

# An array with one row per acting agent, or a dict or tuple of them, nested as its space is.
Batch = Any
Agents = tuple[str, ...]


@dataclass(frozen=True)
class Seat:
    """Agents with the same spaces, whom one policy plays in one call."""

    agents: Agents
    observation_space: Space
    action_spaces: tuple[Space, ...]  # built-in games take both a continuous and a discrete one


class Turn(NamedTuple):
    """What the agents of a seat who must act now can see."""

    observations: Batch
    slots: np.ndarray  # each row's (agent's place in the seat) × episodes + episode: an index for its state
    mask: np.ndarray | None = None  # the legal actions, where the game says


class Outcomes(NamedTuple):
    """One row per episode. An episode that has not finished has 0 steps."""

    returns: np.ndarray
    steps: np.ndarray
    success: np.ndarray  # NaN where the game did not say
    success_steps: np.ndarray  # when it came, in an episode that succeeded
    info: np.ndarray  # [episode, the scenario's `info_scores`]; NaN where the game did not say
    reported: np.ndarray  # [episode, its `info_keys`]: whether the game reported each

    def take(self, episodes: np.ndarray | slice) -> "Outcomes":
        return Outcomes(*(values[episodes] for values in self))


class Repeatability(enum.StrEnum):
    SEEDED = enum.auto()  # as far as is known, an episode follows from its seed and actions
    KEEPS_STATE = enum.auto()  # it does so only on a new copy of the game
    SHARES_STATE = enum.auto()  # and only while no other copy plays
    UNSEEDED = enum.auto()  # two new copies differ

    @property
    def needs_isolation(self) -> bool:
        """Whether episodes that were played without knowing this may be wrong."""
        return self in (Repeatability.KEEPS_STATE, Repeatability.SHARES_STATE)


class StartAgain(Exception):
    """The arena has found that it must play this batch in another way, from `reset`. It happens three times at most."""


class Arena(ABC):
    """Many episodes of one game, stepped together. Finished episodes leave the batch."""

    agents: Agents
    horizon: int | None
    turn_based: bool = False
    is_one_by_one = True  # whether each episode has its own copy of the game, which is stepped by itself
    largest_batch = 250  # beyond this, more episodes at once gain it nothing
    # Where the next `reset`'s episodes lie among their cell's, which are played in blocks of `block_size`. Only a
    # simulator with one generator for a whole batch needs to know.
    first_episode, block_size = 0, 0
    first_seed: int | None = None  # that episode's, if it may be left out of the seeds
    truncates_at_horizon = False  # whether the horizon only cuts an episode off, and pays no last reward
    live: int  # episodes still going
    clock: int  # steps that the longest of them has taken
    wrappers = WrapperFindings()
    # If set, an episode whose game raises ends alone, with its error in `errors` under its place in the batch.
    survives_errors = False
    errors: Mapping[int, BaseException] = MappingProxyType({})
    camera: "Camera | None" = None  # is shown its episode after the reset, and after each step
    may_render = True  # False if it is known that the game cannot draw itself

    @property
    def repeatability(self) -> Repeatability:
        return Repeatability.SEEDED

    @property
    def are_episodes_alike(self) -> bool:
        """Whether the batch's first episodes had the same start and the same actions."""
        return False

    @property
    def seconds_per_copy(self) -> float:
        """To build what one more episode in a batch needs, as far as the batches so far have shown."""
        return 0

    @abstractmethod
    def spaces(self, agent: str) -> tuple[Space, tuple[Space, ...]]:
        """The agent's observation space, and the action spaces that it may use."""

    @abstractmethod
    def reset(self, seeds: np.ndarray) -> None:
        """Start one episode per seed."""

    @abstractmethod
    def observe(self, agents: Agents) -> Turn:
        """The turn's arrays may be overwritten by the next step."""

    @abstractmethod
    def submit(self, agents: Agents, actions: Batch) -> None:
        """Give the actions for the rows of these agents' last turn."""

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def outcomes(self, agents: Agents) -> Outcomes:
        """The results, with returns averaged over `agents`."""

    @abstractmethod
    def earnings(self, agents: Agents) -> np.ndarray:
        """What each has earned so far, as [agent, episode]."""

    def suits(self, setup: TrainingSetup) -> bool:
        """Whether a strategy with this `setup` can play here, or needs an arena of its own."""
        return True

    def examine(self, seconds: float) -> None:  # noqa: B027 - most arenas are known to be seeded
        """Spend about `seconds` on finding out `repeatability`, from the episodes played so far."""

    def share_generators(self) -> None:  # noqa: B027 - most arenas use no global generator
        """From now on let a batch's episodes share Python's and torch's generators, as they did in format 1."""

    def close(self) -> None:  # noqa: B027 - most arenas hold nothing
        """Release what the episodes hold."""

    def seats(self, agents: Agents) -> list[Seat]:
        """Group agents by their spaces."""
        spaces = [self.spaces(agent) for agent in agents]
        groups: dict[int, list[str]] = {}
        for agent, own in zip(agents, spaces, strict=True):
            groups.setdefault(spaces.index(own), []).append(agent)
        return [Seat(tuple(group), *spaces[first]) for first, group in groups.items()]
