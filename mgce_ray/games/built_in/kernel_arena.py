"""What the built-in games share: buffers, action decoding, and dropping finished episodes.

Arrays are [feature, episode], so that loops over episodes vectorise. The first `live` columns are in play.
In every kernel, `e` is such a column.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field

from mgce_ray.core.spec_base import Spec
from mgce_ray.games.arena import Agents, Arena, Outcomes, Turn
from mgce_ray.games.built_in.pictures import Disc, draw
from mgce_ray.games.rng import kernel, start_streams


class GameParams(Spec):
    horizon: int = Field(ge=1, le=1_000_000)
    stop_on_success: bool = False


@dataclass(frozen=True, eq=False)
class Team:
    """Agents with the same spaces. Their actions are decoded to controls, such as forces, which the rules read."""

    agents: Agents
    observation_size: int
    low: float  # of a continuous action; its high is 1
    effects: np.ndarray  # [continuous action's component, control]
    moves: np.ndarray  # [discrete action, control]

    @cached_property
    def spaces(self) -> tuple[Space, tuple[Space, ...]]:
        continuous = spaces.Box(self.low, 1.0, (len(self.effects),), np.float32)
        observed = spaces.Box(-np.inf, np.inf, (self.observation_size,), np.float32)
        return observed, (continuous, spaces.Discrete(len(self.moves)))


class KernelArena(Arena):
    """A game whose rules are numba kernels over `state`.

    A subclass's module docstring is the game's description in scenario embeddings, so rewording it changes them.
    """

    Params: ClassVar[type[GameParams]]
    truncates_at_horizon = True

    def __init__(self, params: GameParams, teams: list[Team], state_size: int) -> None:
        self.teams, self.horizon, self.live = teams, params.horizon, 0
        self.agents = tuple(agent for team in teams for agent in team.agents)
        self._team_of = {agent: team for team in teams for agent in team.agents}
        self._numbers = {agent: n for n, agent in enumerate(self.agents)}
        self._seat_numbers: dict[Agents, np.ndarray] = {}
        self.stop_on_success, self._state_size = params.stop_on_success, state_size
        self.state = np.empty((state_size, 0))

    @abstractmethod
    def _place(self) -> None:
        """Draw every episode's start into `state`, which is zero."""

    @abstractmethod
    def discs(self, column: int = 0) -> list[Disc]:
        """The episode in a `column` seen from above, always in the same order."""

    @abstractmethod
    def advance(self) -> None:
        """Apply `controls` to `state`, and fill in `rewards` and `solved`."""

    @abstractmethod
    def _sense(self, agent: int, out: np.ndarray, offset: int) -> None:
        """Write the agent's observations to `out[:, offset : offset + live]`."""

    def spaces(self, agent: str) -> tuple[Space, tuple[Space, ...]]:
        return self._team_of[agent].spaces

    def reset(self, seeds: np.ndarray) -> None:
        episodes, agents = len(seeds), len(self.agents)
        if self.state.shape[1] != episodes:
            self.state = np.empty((self._state_size, episodes))
            self.controls = np.zeros((agents, max(team.moves.shape[1] for team in self.teams), episodes))
            self.rewards, self.solved = np.zeros((agents, episodes)), np.zeros(episodes, np.bool_)
            self._buffers: dict[Agents, np.ndarray] = {}
        self.state[:] = 0
        self.streams = start_streams(seeds, "game")
        self.live, self.clock = episodes, 0
        self._episodes = np.arange(episodes)  # the episode in each column
        self._earned = np.zeros((agents, episodes))
        self._succeeded = np.zeros(episodes, np.int32)  # the first step of success, or 0
        self._results = np.zeros((agents + 2, episodes))  # each agent's return, the steps and `_succeeded`
        self._turns: dict[Agents, Turn] = {}
        self._place()
        if self.camera is not None:
            self.camera.begin(partial(self._picture, self.camera.episode))

    def observe(self, agents: Agents) -> Turn:
        turn = self._turns.get(agents) or self._allocate_turn(agents)
        columns = turn.observations.T
        for n, agent in enumerate(agents):
            self._sense(self._numbers[agent], columns, n * self.live)
        return turn

    def submit(self, agents: Agents, actions: np.ndarray) -> None:
        if agents not in self._seat_numbers:
            self._seat_numbers[agents] = np.array([self._numbers[agent] for agent in agents])
        team, numbers = self._team_of[agents[0]], self._seat_numbers[agents]
        if actions.ndim == 1:
            _decode_discrete(actions, numbers, team.moves, self.controls)
        else:
            _decode_continuous(actions.T, numbers, team.low, team.effects, self.controls)

    def step(self) -> None:
        self.advance()
        self.settle()

    def settle(self) -> None:
        """Count the step's rewards, and retire the episodes that it ended."""
        self.clock += 1
        _accumulate(self.rewards, self.solved, self._earned, self._succeeded, self.live, self.clock)
        at_horizon = self.clock == self.horizon
        if self.camera is not None:
            for column in np.flatnonzero(self._episodes[: self.live] == self.camera.episode):
                is_last = at_horizon or (self.stop_on_success and self._succeeded[column] > 0)
                self.camera.follow(partial(self._picture, int(column)), is_last)
        if at_horizon or self.stop_on_success:
            records = (self._episodes, self._earned, self._succeeded, self._results)
            live = _retire(self.state, self.streams, *records, self.live, self.clock, at_horizon)
            if live != self.live:
                self.live, self._turns = live, {}

    def outcomes(self, agents: Agents) -> Outcomes:
        returns = self._results[[self._numbers[agent] for agent in agents]].mean(axis=0)
        steps, first = self._results[-2:]
        success, success_steps, no_info = (
            (first > 0).astype(float),
            np.where(first, first, steps),
            np.empty((len(steps), 0)),
        )
        return Outcomes(returns, steps.astype(np.int64), success, success_steps, no_info, steps[:, None] > 0)

    def earnings(self, agents: Agents) -> np.ndarray:
        numbers = [self._numbers[agent] for agent in agents]
        earned = self._results[numbers]
        earned[:, self._episodes[: self.live]] = self._earned[numbers, : self.live]
        return earned

    def _picture(self, column: int) -> np.ndarray:
        return draw(self.discs(column))

    def _allocate_turn(self, agents: Agents) -> Turn:
        size, capacity = self._team_of[agents[0]].observation_size, self.state.shape[1]
        if agents not in self._buffers:
            self._buffers[agents] = np.empty(size * len(agents) * capacity, np.float32)
        observations = self._buffers[agents][: size * len(agents) * self.live].reshape(size, -1)
        slots = (np.arange(len(agents))[:, None] * capacity + self._episodes[: self.live]).ravel()
        self._turns[agents] = Turn(observations.T, slots)
        return self._turns[agents]


@kernel
def _decode_discrete(actions: np.ndarray, agents: np.ndarray, moves: np.ndarray, controls: np.ndarray) -> None:
    live = len(actions) // len(agents)
    for n, agent in enumerate(agents):
        chosen = actions[n * live :]
        for control in range(moves.shape[1]):
            out = controls[agent, control]
            for e in range(live):
                out[e] = moves[np.uint64(chosen[e]), control]


@kernel
def _decode_continuous(
    actions: np.ndarray, agents: np.ndarray, low: float, effects: np.ndarray, controls: np.ndarray
) -> None:
    live, lowest, highest = actions.shape[1] // len(agents), np.float32(low), np.float32(1)
    for n, agent in enumerate(agents):
        for control in range(effects.shape[1]):
            out = controls[agent, control]
            for e in range(live):
                out[e] = 0.0
            for component in range(len(effects)):
                effect, chosen = effects[component, control], actions[component, n * live :]
                for e in range(live if effect else 0):
                    out[e] += effect * min(max(chosen[e], lowest), highest)


@kernel
def _accumulate(
    rewards: np.ndarray, solved: np.ndarray, earned: np.ndarray, succeeded: np.ndarray, live: int, clock: int
) -> None:
    for agent in range(len(rewards)):
        total, reward = earned[agent], rewards[agent]
        for e in range(live):
            total[e] += reward[e]
    for e in range(live):
        succeeded[e] += clock * (solved[e] & (succeeded[e] == 0))


@kernel
def _retire(
    state: np.ndarray, streams: np.ndarray, episodes: np.ndarray, earned: np.ndarray, succeeded: np.ndarray,
    results: np.ndarray, live: int, clock: int, at_horizon: bool,
) -> int:  # fmt: skip
    """Record the finished episodes, and fill each gap with the last live one."""
    for e in range(live - 1, -1, -1):
        if at_horizon or succeeded[e]:
            for agent in range(len(earned)):
                results[agent, episodes[e]] = earned[agent, e]
            results[-2, episodes[e]], results[-1, episodes[e]] = clock, succeeded[e]
            live -= 1
            if e != live:
                for row in range(len(state)):
                    state[row, e] = state[row, live]
                for agent in range(len(earned)):
                    earned[agent, e] = earned[agent, live]
                streams[e], episodes[e], succeeded[e] = streams[live], episodes[live], succeeded[live]
    return live
