"""What a learnt team's policies share, in play and in training: checking the seat, and arranging turns by episode."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mgce_ray.common.errors import UserError, listing
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.rng import kernel
from mgce_ray.policies.action_checks import require_bounds, require_finite
from mgce_ray.policies.learnt.roster import Roster, feature_count, features
from mgce_ray.policies.policy import Policy


def action_size(space: Any) -> int:
    return int(space.n if isinstance(space, spaces.Discrete) else np.prod(space.shape))


class TeamTurn(NamedTuple):
    """A turn as [episode, member] arrays, in which an agent that does not act now has only its first action."""

    observed: np.ndarray
    legal: np.ndarray
    # For each of the turn's rows: its episode, and its row and member in the arrays above.
    episode: np.ndarray
    row: np.ndarray
    member: np.ndarray


class TeamPolicy(Policy):
    def __init__(self, roster: Roster, seat: Seat) -> None:
        super().__init__(seat)
        self.roster = roster
        if unknown := [agent for agent in seat.agents if agent not in roster.agents]:
            raise UserError(f"it learnt to play {listing(roster.agents)}, not {listing(unknown)}. Check `controls`.")
        self.members = [roster.agents.index(agent) for agent in seat.agents]
        space_type, first = spaces.Discrete if roster.discrete else spaces.Box, self.members[0]
        self.space: Any = next((space for space in seat.action_spaces if isinstance(space, space_type)), None)
        if (feature_total := feature_count(seat.observation_space)) != roster.observed[first]:
            raise UserError(
                f"it learnt observations of shape ({roster.observed[first]},), but the game's have ({feature_total},)."
            )
        self.action_count = roster.actions[first]
        if self.space is None or action_size(self.space) != self.action_count:
            raise UserError(
                f"it learnt {roster.actions[first]} {space_type.__name__} actions, not {seat.action_spaces[0]}."
            )
        if isinstance(self.space, spaces.Box):
            require_bounds(self.space)
            exact = np.result_type(self.space.dtype, np.float32)
            self._low, self._span = (
                v.ravel().astype(exact) for v in (self.space.low, self.space.high - self.space.low)
            )

    def start(self, seeds: np.ndarray) -> None:
        self._episodes = len(seeds)

    def act(self, turn: Turn) -> np.ndarray:
        member, episode = np.divmod(turn.slots, self._episodes)
        is_acting = np.bincount(episode) > 0
        row = (np.cumsum(is_acting) - 1)[episode]
        roster, flat = self.roster, features(self.seat.observation_space, turn.observations)
        observed = np.zeros((np.count_nonzero(is_acting), len(self.members), flat.shape[1]), np.float32)
        _scatter(observed, row, member, flat)
        legal = np.zeros((*observed.shape[:2], roster.outputs), bool)
        legal[..., 0] = True
        _scatter(legal, row, member, np.ones((len(row), self.action_count), bool) if turn.mask is None else turn.mask)
        return self.in_space(self.choose(TeamTurn(observed, legal, episode, row, member))[row, member])

    @abstractmethod
    def choose(self, team_turn: TeamTurn) -> np.ndarray:
        """[episode, member] discrete actions, or [episode, member, component] ones in [−1, 1]."""

    def in_space(self, actions: np.ndarray) -> np.ndarray:
        """The game's actions, from one row of `choose`'s for each agent that acts."""
        if self.roster.discrete:
            return actions + self.space.start
        require_finite(actions)
        scaled = _within_bounds(actions, self._low, self._span)
        return scaled.astype(self.space.dtype, copy=False).reshape(-1, *self.space.shape)


@kernel
def _scatter(target: np.ndarray, row: np.ndarray, member: np.ndarray, values: np.ndarray) -> None:
    """`target[row, member, : values.shape[1]] = values`, which numpy does slowly for short rows."""
    if values.shape[0] != len(row) or values.shape[1] > target.shape[2]:
        raise ValueError("the observations or masks do not fit their space")
    for n in range(len(row)):
        for column in range(values.shape[1]):
            target[row[n], member[n], column] = values[n, column]


@kernel
def _within_bounds(actions: np.ndarray, low: np.ndarray, span: np.ndarray) -> np.ndarray:
    """`rescaled` for the first columns of `actions`, once clipped. In numpy it takes longer than a small network."""
    scaled, one, two = np.empty((len(actions), len(low)), low.dtype), np.float32(1), np.float32(2)
    for column in range(len(low)):
        for row in range(len(actions)):
            scaled[row, column] = low[column] + (min(max(actions[row, column], -one), one) + one) / two * span[column]
    return scaled
