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
        """One random stream per slot."""
        return np.concatenate([start_streams(seeds, purpose, agent) for agent in self.seat.agents])

    def space_of(self, actions: Batch) -> Space:
        """Where a game takes either kind of action, one number a row is discrete."""
        options = self.seat.action_spaces
        return options[-1] if len(options) > 1 and np.ndim(actions) == 1 else options[0]
