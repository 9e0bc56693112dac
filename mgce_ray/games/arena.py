"""The interface between games and everything that plays them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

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
    """One value per episode. `success` and `info` are NaN where the game reported none.

    An episode that has not finished has 0 steps.
    """

    returns: np.ndarray
    steps: np.ndarray
    success: np.ndarray
    info: np.ndarray


class Arena(ABC):
    """Many episodes of one game, stepped together. Finished episodes leave the batch."""

    agents: Agents
    horizon: int | None
    turn_based: bool = False
    live: int  # episodes still going
    clock: int  # steps that the longest of them has taken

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

    def close(self) -> None:  # noqa: B027 - most arenas hold nothing
        """Release what the episodes hold."""

    def seats(self, agents: Agents) -> list[Seat]:
        """Group agents by their spaces."""
        spaces = [self.spaces(agent) for agent in agents]
        groups: dict[int, list[str]] = {}
        for agent, own in zip(agents, spaces, strict=True):
            groups.setdefault(spaces.index(own), []).append(agent)
        return [Seat(tuple(group), *spaces[first]) for first, group in groups.items()]
