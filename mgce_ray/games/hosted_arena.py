"""Users' environments behind the arena interface: one object per episode, stepped together."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from pettingzoo import AECEnv, ParallelEnv

from mgce_ray.core.errors import PlayError, UserError
from mgce_ray.core.heartbeat import beat
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Agents, Arena, Batch, Outcomes, Turn
from mgce_ray.games.batches import CHOICES, leaves, stack, stack_masks, unstack
from mgce_ray.games.episode import Episode, GymnasiumEpisode, ParallelEpisode, TurnEpisode

APIS = {gymnasium.Env: GymnasiumEpisode, ParallelEnv: ParallelEpisode, AECEnv: TurnEpisode}
MAX_STEPS = 100_000
# If no episode has ended by then, one goes on alone, so that a game that never ends is found out cheaply.
SUSPICIOUS_STEPS = 2000


class HostedArena(Arena):
    def __init__(self, make: Callable[[], Any], spec: ScenarioSpec) -> None:
        self._make, self._cut_off = make, spec.horizon
        self._success, self._info = spec.success.key, spec.score.removeprefix("info.")
        self._keys = [self._success] + [self._info] * spec.score.startswith("info.")
        first = self._new_episode()
        self._episodes, self.live = [first], 0
        self.turn_based = isinstance(first, TurnEpisode)
        self._ids = {str(agent): agent for agent in _agents_of(first)}
        self.agents = tuple(self._ids)
        self._spaces = {name: _supported(*first.spaces(agent)) for name, agent in self._ids.items()}
        own = _own_horizon(first.env)
        if spec.horizon and own and spec.horizon > own:
            raise UserError(f"horizon: the game ends by itself after {own} steps. Raise its own limit, in params.")
        self.horizon, self._masked = spec.horizon or own, spec.masks
        self._rows: dict[Agents, list[tuple[dict[Any, Any], Any]]] = {}

    def spaces(self, agent: str) -> tuple[Space, tuple[Space, ...]]:
        return self._spaces[agent][0], self._spaces[agent][1:]

    def reset(self, seeds: np.ndarray) -> None:
        while len(self._episodes) < len(seeds):
            self._episodes.append(self._new_episode())
            if self._episodes[-1].env.unwrapped is self._episodes[0].env.unwrapped:
                raise UserError("game: it returns the same environment every time. Make a new one in each call.")
        self._batch, self.clock, self._any_ended = self._episodes[: len(seeds)], 0, False
        self._going = self._moving = list(enumerate(self._batch))
        starts = dict(zip(self._batch, seeds.tolist(), strict=True))
        self._each(lambda episode: episode.begin(starts[episode]))

    def observe(self, agents: Agents) -> Turn:
        rows, slots, seen, masks = [], [], [], []
        for place, agent in enumerate(map(self._ids.get, agents)):
            first = place * len(self._batch)
            for number, episode in self._moving:
                if agent in episode.waiting:
                    rows.append((episode.actions, agent))
                    slots.append(first + number)
                    seen.append(episode.waiting[agent])
                    masks.append(episode.masks.get(agent))
        self._rows[agents] = rows
        if not rows:
            return Turn(None, np.zeros(0, np.int64))
        observed, acts = self._spaces[agents[0]]
        return Turn(stack(observed, seen), np.array(slots), stack_masks(acts, masks) if self._masked else None)

    def submit(self, agents: Agents, actions: Batch) -> None:
        given = unstack(self._spaces[agents[0]][1], actions)
        for (chosen, agent), action in zip(self._rows[agents], given, strict=True):
            chosen[agent] = action

    def step(self) -> None:
        self._each(self._advance)

    def outcomes(self, agents: Agents) -> Outcomes:
        ids = [self._ids[agent] for agent in agents]
        rows = [self._outcome(episode, ids) for episode in self._batch]
        returns, steps, success, info = np.array(rows, float).T
        return Outcomes(returns, steps.astype(np.int64), success, info)

    def earnings(self, agents: Agents) -> np.ndarray:
        earned = [[episode.returns.get(self._ids[agent], 0.0) for episode in self._batch] for agent in agents]
        return np.array(earned)

    def close(self) -> None:
        for episode in self._episodes:
            with suppress(Exception):  # the results are in, whatever the game makes of its own end
                episode.env.close()

    def _new_episode(self) -> Episode:
        env = self._make()
        beat()
        for api, episode in APIS.items():
            if isinstance(env, api):
                return episode(env, self._keys)  # type: ignore[abstract]
        raise UserError(f"game: it gave a {type(env).__name__}. Return one Gymnasium or PettingZoo environment.")

    def _each(self, act: Callable[[Episode], None]) -> None:
        outer = get_bit_generator()
        try:
            for _, episode in self._moving:
                set_bit_generator(episode.generator)
                act(episode)
                beat()
        finally:
            set_bit_generator(outer)
        going = [entry for entry in self._going if entry[1].waiting]
        self._any_ended |= len(going) < len(self._going)
        self._going, self.live = going, len(going)
        self.clock = going[0][1].steps if going else self.clock
        self._moving = going if self._any_ended or self.horizon or self.clock < SUSPICIOUS_STEPS else going[:1]

    def _advance(self, episode: Episode) -> None:
        if episode.waiting:
            try:
                episode.advance()
            except KeyError:
                if strangers := [agent for agent in episode.waiting if str(agent) not in self._ids]:
                    raise PlayError(f"the agent {strangers[0]!r} is missing from the game's possible_agents.") from None
                raise
        if episode.steps == self._cut_off and episode.waiting:
            episode.cut_off()
        elif episode.steps > MAX_STEPS and episode.steps > (self.horizon or 0):
            raise PlayError(f"an episode had not ended after {episode.steps - 1:,} steps. Give the scenario a horizon.")

    def _outcome(self, episode: Episode, agents: list[Any]) -> tuple[float, int, float, float]:
        def reported(key: str) -> list[float]:
            """The agents' own values or, failing those, the whole game's."""
            by_agent = episode.reports.get(key, {})
            own = [by_agent[agent] for agent in agents if agent in by_agent]
            values = own or [value for owner, value in by_agent.items() if str(owner) not in self._ids]
            try:
                return [float(np.asarray(value).item()) for value in values if value is not None]
            except (TypeError, ValueError) as error:
                raise PlayError(f"the game's info has {values[0]!r:.60} under {key!r}, not a number.") from error

        returns = [
            episode.returns[agent] for agent in agents if agent in episode.took_part or episode.returns[agent]
        ] or [0.0]
        success, info = [value for value in reported(self._success) if not np.isnan(value)], reported(self._info)
        steps = 0 if episode.waiting else episode.steps
        return (
            sum(returns) / len(returns),
            steps,
            all(success) if success else np.nan,
            sum(info) / len(info) if info else np.nan,
        )


def _agents_of(episode: Episode) -> list[Any]:
    try:
        return episode.agents
    except AttributeError as error:
        raise UserError("game: it has no possible_agents. List every agent that can appear there.") from error


def _supported(*own: Space) -> tuple[Space, ...]:
    for space in own:
        for (leaf,) in leaves(space):
            if not isinstance(leaf, (spaces.Box, *CHOICES)):
                raise UserError(f"game: the space {leaf} is not supported. Wrap the game so that it uses arrays.")
    return own


def _own_horizon(env: Any) -> int | None:
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or getattr(env.unwrapped, "max_cycles", None)
    if limit is None and isinstance(env, gymnasium.Env) and env.has_wrapper_attr("_max_episode_steps"):
        limit = env.get_wrapper_attr("_max_episode_steps")
    return limit
