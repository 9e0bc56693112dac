"""Any built-in game as a PettingZoo `ParallelEnv`: a batch of one episode."""

import copy
from typing import Any

import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv

from mgce_ray.games.built_in.pictures import draw
from mgce_ray.games.catalog import built_in


def parallel_env(
    game: str, continuous_actions: bool = False, render_mode: str | None = "rgb_array", **params: Any
) -> ParallelEnv:
    """A built-in game as a PettingZoo `ParallelEnv`, for training or watching with other tools.

    Args:
        game: `pursuit`, `spread`, `speaker_listener` or `tag`.
        continuous_actions: whether each agent's action space is a `Box`, rather than `Discrete`.
        render_mode: reported as the environment's `render_mode`. `render()` always returns an RGB array.
        **params: the game's own parameters, as a scenario's `params` would give them.

    Returns:
        The environment. `reset(seed=...)` with the seed of one of a run's episodes gives that episode's start. On the
        last step, each agent's info has `is_success`.

    Raises:
        UserError: if there is no such game, or a parameter is unknown or out of range.

    Example:
        >>> import mgce_ray
        >>> env = mgce_ray.parallel_env("spread", agents=2)
        >>> observations, infos = env.reset(seed=0)
        >>> env.agents, observations["agent_0"].shape
        (['agent_0', 'agent_1'], (12,))
        >>> observations, rewards, terminated, truncated, infos = env.step({"agent_0": 1, "agent_1": 0})
        >>> terminated
        {'agent_0': False, 'agent_1': False}
    """
    return BuiltInEnv(game, continuous_actions, render_mode, params)


class BuiltInEnv(ParallelEnv):
    def __init__(self, game: str, continuous_actions: bool, render_mode: str | None, params: dict[str, Any]) -> None:
        self.metadata = {"name": game, "render_modes": ["rgb_array"], "is_parallelizable": True}
        self.arena, self.render_mode = built_in(game, params), render_mode
        self.possible_agents = list(self.arena.agents)
        self.agents: list[str] = []
        spaces = {agent: copy.deepcopy(self.arena.spaces(agent)) for agent in self.possible_agents}
        self.observation_spaces = {agent: observed for agent, (observed, _) in spaces.items()}
        self.action_spaces = {
            agent: continuous if continuous_actions else discrete
            for agent, (_, (continuous, discrete)) in spaces.items()
        }
        self._seeds = np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """A seed from a run's episodes gives that episode's start. The option `start` places the particles."""
        if seed is None:
            seed = int(self._seeds.integers(2**31))
        else:
            self._seeds = np.random.default_rng(seed)
        self.arena.reset(np.array([int(seed) % 2**63]))
        if options and "start" in options:
            self.arena.arrange(**options["start"])  # type: ignore[attr-defined]
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        agents, arena = self.agents, self.arena
        if not agents:
            return {}, {}, {}, {}, {}
        for agent in agents:
            space = self.action_spaces[agent]
            action = np.asarray(actions[agent], space.dtype).reshape(1, *space.shape or ())
            if not (np.isfinite(action).all() if space.shape else space.contains(action[0])):
                raise ValueError(f"{agent}: the action {actions[agent]!r} is not in {space}")
            arena.submit((agent,), action)
        arena.advance()
        observations, rewards = self._observations(), dict(zip(agents, arena.rewards[:, 0].tolist(), strict=True))
        terminated = bool(arena.solved[0]) and arena.stop_on_success
        arena.settle()
        infos: dict[str, Any] = {agent: {} for agent in agents}
        if not arena.live:
            self.agents = []
            infos = {agent: {"is_success": bool(arena.outcomes((agent,)).success[0])} for agent in agents}
        truncated = not (arena.live or terminated)
        return observations, rewards, dict.fromkeys(agents, terminated), dict.fromkeys(agents, truncated), infos

    def render(self) -> np.ndarray:
        """An RGB image, seen from above."""
        return draw(self.arena.discs())

    def _observations(self) -> dict[str, np.ndarray]:
        return {agent: self.arena.observe((agent,)).observations[0].copy() for agent in self.agents}
