"""One episode of a user's game, through the Gymnasium, PettingZoo parallel or PettingZoo AEC API."""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from mgce_ray.core.errors import UserError

SOLE_AGENT = "agent"


class Episode(ABC):
    """Owns an environment, and is reused from seed to seed. It is over when nobody is `waiting`."""

    def __init__(self, env: Any, keys: list[str]) -> None:
        self.env, self._keys = env, [(key, key.partition(".")[0]) for key in keys]
        # Stands in for numpy's global generator while this episode runs, so that games which use that repeat.
        self.generator = np.random.MT19937(0)
        self.waiting: dict[Any, Any] = {}  # the observations of the agents who must act now
        self.masks: dict[Any, Any] = {}

    @property
    def agents(self) -> list[Any]:
        return list(self.env.possible_agents)

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def begin(self, seed: int) -> None:
        self.steps = 0
        self.returns: dict[Any, float] = defaultdict(float)
        self.took_part: set[Any] = set()
        self.reports: dict[str, dict[Any, Any]] = {key: {} for key, _ in self._keys}  # each agent's last value
        self.actions: dict[Any, Any] = {}
        np.random.seed(seed)
        random.seed(seed)
        self._reset(seed)

    @abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abstractmethod
    def advance(self) -> None:
        """Play `actions`."""

    def cut_off(self) -> None:
        self.waiting = {}

    def _wait_for(self, agent: Any, observation: Any, info: Any) -> None:
        self.waiting[agent] = observation
        self.took_part.add(agent)
        if isinstance(observation, dict) and "action_mask" in observation:
            self.masks[agent] = observation["action_mask"]
        elif info and "action_mask" in info:
            self.masks[agent] = info["action_mask"]

    def _note(self, agent: Any, info: Any) -> None:
        for key, head in self._keys:
            if key in info:
                self.reports[key][agent] = info[key]
            elif head in info:
                value = info
                for part in key.split("."):
                    value = value.get(part) if isinstance(value, Mapping) else None
                if value is not None:
                    self.reports[key][agent] = value


class GymnasiumEpisode(Episode):
    def __init__(self, env: Any, keys: list[str]) -> None:
        super().__init__(env, keys)
        # The convention of Stable-Baselines3's MaskablePPO.
        self._masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None

    @property
    def agents(self) -> list[Any]:
        return [SOLE_AGENT]

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self.env.observation_space, self.env.action_space

    def _reset(self, seed: int) -> None:
        self.env.action_space.seed(seed)
        observation, info = self.env.reset(seed=seed)
        self._see(observation, info, over=False)

    def advance(self) -> None:
        result = self.env.step(self.actions[SOLE_AGENT])
        if len(result) != 5:
            raise UserError(
                "game: its step() follows the old Gym API. Return terminated and truncated, as Gymnasium does."
            )
        observation, reward, terminated, truncated, info = result
        self.returns[SOLE_AGENT] += float(reward)
        self.steps += 1
        self._see(observation, info, terminated or truncated)

    def _see(self, observation: Any, info: Any, over: bool) -> None:
        self.waiting, self.masks = {}, {}
        if info:
            self._note(SOLE_AGENT, info)
        if not over:
            self._wait_for(SOLE_AGENT, observation, {"action_mask": self._masks()} if callable(self._masks) else info)


class ParallelEpisode(Episode):
    def _reset(self, seed: int) -> None:
        observations, infos = self.env.reset(seed=seed)
        self._see(observations, infos, {}, {})

    def advance(self) -> None:
        actions, self.actions = {agent: self.actions[agent] for agent in self.waiting}, {}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        returns = self.returns
        for agent, reward in rewards.items():
            returns[agent] += float(reward)
        self.steps += 1
        self._see(observations, infos, terminations, truncations)

    def _see(self, observations: Any, infos: Any, terminations: Any, truncations: Any) -> None:
        self.waiting, self.masks = {}, {}
        for agent in self.env.agents:
            if not (terminations.get(agent) or truncations.get(agent)):  # many games leave finished agents listed
                self._wait_for(agent, observations[agent], infos.get(agent))
        for agent, info in infos.items():
            if not isinstance(info, dict):
                self._note(None, infos)  # one info for the whole game
            elif info:
                self._note(agent, info)


class TurnEpisode(Episode):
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
        self.steps = (
            most if all(self._moves[waiting] == most for waiting in self.waiting) else max(self.steps, most - 1)
        )

    def cut_off(self) -> None:
        """Rewards wait for an agent's next turn, which will not come."""
        for agent in self.env.agents:
            if agent not in self.waiting:
                self.returns[agent] += float(self.env._cumulative_rewards[agent])
                self._note(agent, self.env.infos[agent])
        super().cut_off()

    def _next_turn(self) -> None:
        self.waiting, self.masks = {}, {}
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            self.returns[agent] += float(reward)
            self._note(agent, info)
            if not (terminated or truncated):
                self._wait_for(agent, observation, info)
                return
            self.env.step(None)
