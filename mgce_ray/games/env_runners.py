"""A user's environment playing one episode at a time, through the Gymnasium or either PettingZoo API."""

import struct
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces, wrappers
from pettingzoo import AECEnv, ParallelEnv

from mgce_ray.common.errors import UserError
from mgce_ray.games.global_generators import SEED_RANGE
from mgce_ray.games.info_values import Series, info_value

SOLE_AGENT = "agent"
NO_LIMIT = 2**30 - 1  # steps; Python compares small integers quickest
_FLAT_SPACES = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
_PLAIN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_float_bytes = struct.Struct("d").pack


class Tally:
    """What an episode has come to so far."""

    def __init__(self) -> None:
        self.steps, self.is_over = 0, False
        self.returns: dict[Any, float] = defaultdict(float)
        self.took_part: set[Any] = set()
        self.reports: dict[tuple[str, Any], Series] = {}  # by info key and agent; the agent None is the whole game


class Runner(ABC):
    """Owns an environment, and notes the info `keys`. Its episode is over when nobody is `waiting`."""

    seed: int
    # Set by the arena, for the episode in play:
    number: int  # its place in the batch
    is_followed: bool  # whether its steps are recorded, compared or filmed
    generator_states: dict[str, Any]  # of the other global generators

    def __init__(self, env: Any, keys: list[str]) -> None:
        self.env = self.stepped = env  # `stepped` may lie beneath wrappers that the runner stands in for
        self._keys = [(key, key.partition(".")[0]) for key in dict.fromkeys(keys)]
        self._generator: np.random.MT19937 | None = None
        self.waiting: dict[Any, Any] = {}  # the observations of the agents who must act now
        self.masks: dict[Any, Any] = {}
        self.episodes_begun = 0

    @property
    def generator(self) -> np.random.MT19937:
        """Stands in for numpy's global one while this game runs. Making it takes a third as long as a small game."""
        if self._generator is None:
            self._generator = np.random.MT19937(0)
        return self._generator

    @property
    def agents(self) -> list[Any]:
        try:
            return list(self.env.possible_agents)
        except AttributeError as error:
            raise UserError("game: it has no possible_agents. List every agent that can appear there.") from error

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def begin(self, seed: int) -> None:
        self.seed, self.tally = seed, Tally()
        self.actions: dict[Any, Any] = {}
        self.episodes_begun += 1
        self._reset(seed)

    @abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abstractmethod
    def advance(self) -> None:
        """Play `actions`."""

    def cut_off(self) -> None:
        self.waiting = {}

    def fingerprint(self) -> int:
        """A checksum of all that a policy or a score can see now."""
        running, tally = 0, self.tally
        for by_agent in (self.waiting, self.masks, tally.returns):
            running = _dict_checksum(by_agent, running) if by_agent else running
        return checksum([series.last for series in tally.reports.values()], running) if tally.reports else running

    def _wait_for(self, agent: Any, observation: Any, info: Any) -> None:
        self.waiting[agent] = observation
        self.tally.took_part.add(agent)
        if isinstance(observation, dict) and "action_mask" in observation:
            self.masks[agent] = observation["action_mask"]
        elif info and "action_mask" in info:
            self.masks[agent] = info["action_mask"]

    def _note(self, agent: Any, info: Any, step: int) -> None:
        reports = self.tally.reports
        for key, head in self._keys:
            if info and (key in info or head in info) and (value := info_value(info, key)) is not None:
                if (key, agent) not in reports:
                    reports[key, agent] = Series(key)
                reports[key, agent].add(value, step)
            elif reports and (key, agent) in reports:
                reports[key, agent].is_current = False


class GymnasiumRunner(Runner):
    def __init__(self, env: Any, keys: list[str]) -> None:
        super().__init__(env, keys)
        # The convention of Stable-Baselines3's MaskablePPO.
        self._masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._limit = NO_LIMIT
        # These only count steps and check the API. Stepping past them saves a tenth of a small game's time.
        while type(self.stepped) in _PLAIN_WRAPPERS and "step" not in vars(self.stepped):
            self._limit = min(self._limit, vars(self.stepped).get("_max_episode_steps", NO_LIMIT))
            self.stepped = self.stepped.env

    @property
    def agents(self) -> list[Any]:
        return [SOLE_AGENT]

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self.env.observation_space, self.env.action_space

    def _reset(self, seed: int) -> None:
        _seed_when_sampled(self.env.action_space, seed + SEED_RANGE)
        observation, info = self.env.reset(seed=seed)
        self._see(observation, info, over=False)

    def advance(self) -> None:
        result = self.stepped.step(self.actions[SOLE_AGENT])
        try:
            observation, reward, terminated, truncated, info = result
        except ValueError:
            observation, reward, terminated, truncated, info = _five_results(result)
        tally = self.tally
        tally.returns[SOLE_AGENT] += float(reward)
        tally.steps += 1
        if terminated or truncated or tally.steps >= self._limit:
            self._see(observation, info, over=True)
        elif self._is_plain and not info:
            self.waiting[SOLE_AGENT] = observation
        else:
            self._see(observation, info, over=False)

    def _see(self, observation: Any, info: Any, over: bool) -> None:
        self.waiting, self.masks, reports = {}, {}, self.tally.reports
        if info or reports:
            self._note(SOLE_AGENT, info, self.tally.steps)
        if not over:
            self._wait_for(SOLE_AGENT, observation, {"action_mask": self._masks()} if callable(self._masks) else info)
            # If so, a step without info has nothing to note, and no mask.
            self._is_plain = not (reports or self.masks or isinstance(observation, dict))


class GymnasiumTeamRunner(Runner):
    """Several agents in one Gymnasium game, as in lbforaging and rware: spaces and rewards have one entry for each."""

    def __init__(self, env: Any, keys: list[str]) -> None:
        super().__init__(env, keys)
        self._agents = [f"{SOLE_AGENT}_{number}" for number in range(len(env.action_space))]

    @property
    def agents(self) -> list[Any]:
        return self._agents

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        number = self._agents.index(agent)
        return self.env.observation_space[number], self.env.action_space[number]

    def _reset(self, seed: int) -> None:
        self.env.action_space.seed(seed + SEED_RANGE)
        observations, info = self.env.reset(seed=seed)
        self._see(observations, info, set(self._agents))

    def advance(self) -> None:
        # An agent that has finished before the others repeats its last action.
        result = self.env.step(tuple(self.actions[agent] for agent in self._agents))
        observations, rewards, terminated, truncated, info = _five_results(result)
        over = np.broadcast_to(np.logical_or(terminated, truncated), len(self._agents))
        for agent, reward in zip(self._agents, rewards, strict=True):
            self.tally.returns[agent] += float(reward)
        self.tally.steps += 1
        ended = {agent for agent, is_over in zip(self._agents, over, strict=True) if is_over}
        self._see(observations, info, self.waiting.keys() - ended)

    def _see(self, observations: Any, info: Any, going: set[str]) -> None:
        self.waiting, self.masks = {}, {}
        infos = self._split(info) if isinstance(info, Mapping) else dict(zip(self._agents, info, strict=True))
        for agent, agent_info in infos.items():
            self._note(agent, agent_info, self.tally.steps)
        for agent, observation in zip(self._agents, observations, strict=True):
            if agent in going:
                self._wait_for(agent, observation, infos[agent])

    def _split(self, info: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """A value with one entry for each agent is dealt out; any other is everyone's."""

        def share(value: Any, number: int) -> Any:
            is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
            return value[number] if is_sequence and len(value) == len(self._agents) else value

        return {agent: {key: share(value, n) for key, value in info.items()} for n, agent in enumerate(self._agents)}


class ParallelRunner(Runner):
    def _reset(self, seed: int) -> None:
        observations, infos = self.env.reset(seed=seed)
        self._see(observations, infos, {}, {})

    def advance(self) -> None:
        actions, self.actions = {agent: self.actions[agent] for agent in self.waiting}, {}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        returns = self.tally.returns
        for agent, reward in rewards.items():
            returns[agent] += float(reward)
        self.tally.steps += 1
        self._see(observations, infos, terminations, truncations)

    def _see(self, observations: Any, infos: Any, terminations: Any, truncations: Any) -> None:
        acted, tally, is_shared = self.waiting, self.tally, False
        self.waiting, self.masks = {}, {}
        for agent in self.env.agents:
            if not (terminations.get(agent) or truncations.get(agent)):  # many games leave finished agents listed
                self._wait_for(agent, observations[agent], infos.get(agent))
        for agent, info in infos.items():
            if not isinstance(info, dict):
                is_shared = True
            elif info or tally.reports:
                has_left = agent in tally.took_part and agent not in acted and agent not in self.waiting
                if not has_left:  # some games repeat a finished agent's last info
                    self._note(agent, info, tally.steps)
        if is_shared or tally.reports:
            self._note(None, infos, tally.steps)


class TurnRunner(Runner):
    """A step is a round: the most moves that any one agent has made."""

    def _reset(self, seed: int) -> None:
        self._moves: dict[Any, int] = defaultdict(int)
        self.env.reset(seed=seed)
        self._next_turn()

    def advance(self) -> None:
        [agent] = self.waiting
        self.env.step(self.actions[agent])
        self._moves[agent] += 1
        self._next_turn()
        # A round counts once it is complete: when someone is about to start the next, or the game is over.
        most = max(self._moves.values())
        is_complete = all(self._moves[waiting] == most for waiting in self.waiting)
        self.tally.steps = most if is_complete else max(self.tally.steps, most - 1)

    def cut_off(self) -> None:
        """Rewards wait for an agent's next turn, which will not come."""
        for agent in self.env.agents:
            if agent not in self.waiting:
                self.tally.returns[agent] += float(self.env._cumulative_rewards[agent])
                self._note(agent, self.env.infos[agent], self.tally.steps)
        super().cut_off()

    def _next_turn(self) -> None:
        self.waiting, self.masks = {}, {}
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            self.tally.returns[agent] += float(reward)
            if not (terminated or truncated):
                self._note(agent, info, self._moves[agent])  # an agent's info follows its own last move
                self._wait_for(agent, observation, info)
                return
            self._note(agent, info, max(self._moves.values(), default=0))
            self.env.step(None)


def runner_kind(env: Any) -> type[Runner]:
    """The runner for the API of `env`. For one that `may_have_teams`, finding out takes a step of it."""
    if isinstance(env, gymnasium.Env):
        return GymnasiumTeamRunner if may_have_teams(env) and _pays_each_agent(env) else GymnasiumRunner
    if isinstance(env, ParallelEnv | AECEnv):
        return ParallelRunner if isinstance(env, ParallelEnv) else TurnRunner
    raise UserError(f"game: it gave a {type(env).__name__}. Return one Gymnasium or PettingZoo environment.")


def may_have_teams(env: Any) -> bool:
    """Whether the spaces of `env` would suit several agents. They also suit one agent with Tuple spaces."""
    both = env.observation_space, env.action_space
    return all(isinstance(space, spaces.Tuple | list) for space in both) and len(both[0]) == len(both[1])


def _pays_each_agent(env: Any) -> bool:
    env.reset(seed=0)
    env.action_space.seed(0)
    try:
        return np.ndim(env.step(env.action_space.sample())[1]) == 1
    except Exception:  # the action may have been illegal
        return hasattr(env.unwrapped, "n_agents")


def _seed_when_sampled(space: Any, seed: int) -> None:
    """Few games sample their own actions, and seeding takes as long as a reset.

    A space that has no generator calls its `seed()` when it needs one, so the seed waits there.
    """
    if type(space) in _FLAT_SPACES and hasattr(space, "_np_random"):
        space._np_random, space.seed = None, partial(_seed_now, space, seed)
    else:
        space.seed(seed)


def _seed_now(space: Space, pending: int, seed: int | None = None) -> Any:
    vars(space).pop("seed", None)
    return space.seed(pending if seed is None else seed)


def _five_results(result: Any) -> Any:
    if len(result) != 5:
        raise UserError("game: its step() follows the old Gym API. Return terminated and truncated, as Gymnasium does.")
    return result


def checksum(value: Any, running: int) -> int:
    """The `running` checksum, continued over a nested `value`."""
    if isinstance(value, float):
        return zlib.crc32(_float_bytes(value), running)
    if type(value) is np.ndarray:
        return running if value.dtype.hasobject else zlib.crc32(value.tobytes(), running)
    if isinstance(value, (list, tuple)):
        for part in value:
            running = checksum(part, running)
        return running
    if isinstance(value, (dict, Mapping)):
        return _dict_checksum(value, running)
    return checksum(np.asarray(value), running)


def _dict_checksum(values: Mapping[Any, Any], running: int) -> int:
    for key in sorted(values, key=str) if len(values) > 1 else values:
        running = checksum(values[key], zlib.crc32(str(key).encode(), running))
    return running
