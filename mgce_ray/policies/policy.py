"""The policy interface."""

from abc import ABC, abstractmethod

import numpy as np
from gymnasium import Space

from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.rng import start_streams


class Policy(ABC):
    """Plays one seat: a batch of observations in, a batch of actions out."""

    def __init__(self, seat: Seat) -> None:
        self.seat = seat

    def start(self, seeds: np.ndarray) -> None:  # noqa: B027 - a policy may have no state
        """Forget all state: new episodes begin, one per seed."""

    @abstractmethod
    def act(self, turn: Turn) -> Batch: ...

    def agent_streams(self, seeds: np.ndarray, purpose: str) -> np.ndarray:
        """One random stream per slot, that is, per agent and episode. Each `purpose` gives unrelated streams."""
        return np.concatenate([start_streams(seeds, purpose, agent) for agent in self.seat.agents])

    def space_of(self, actions: Batch) -> Space:
        """The action space that `actions` are in. If the seat has two, one number per row means the discrete one."""
        action_spaces = self.seat.action_spaces
        return action_spaces[-1] if len(action_spaces) > 1 and np.ndim(actions) == 1 else action_spaces[0]
