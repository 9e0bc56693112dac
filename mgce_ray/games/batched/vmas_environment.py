"""VMAS's environments: several agents, tensors on a device, and one generator for the whole batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Batch
from mgce_ray.games.batched.info_series import batch_report
from mgce_ray.games.batched.simulator import Frame, Simulator, is_instance
from mgce_ray.games.batched.vector_wrappers import Evaluation
from mgce_ray.games.training_wrappers import TrainingSetup


class VmasSimulator(Simulator):
    """It never resets a slot by itself, and one that was done may stop being so."""

    largest_batch = 16000  # each step makes thousands of calls to torch, whatever their width

    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        super().__init__(env, spec, setup)
        if not (env.max_steps or spec.horizon):
            raise UserError("horizon: most VMAS games end only at a time limit, and this one has none. Add `horizon`.")
        self.size, self.limit = env.num_envs, env.max_steps
        self.wrappers = Evaluation(spec.keep_wrappers, setup).findings()
        self._names = [agent.name for agent in env.agents]
        pairs = zip(self._by_agent(env.observation_space), self._by_agent(env.action_space), strict=True)
        self.spaces = {
            name: (_space(seen), _space(acts)) for name, (seen, acts) in zip(self._names, pairs, strict=True)
        }
        if len(self.spaces) < len(self._names):
            raise UserError("game: two of its agents have the same name. Give each its own.")

    @staticmethod
    def adapts(env: Any) -> bool:
        return is_instance(env, "vmas.simulator.environment", "Environment")

    def step(self, actions: list[Batch], slots: np.ndarray) -> Frame:
        import torch

        with self._without_gradients():
            tensors = [torch.tensor(own.reshape(self.size, -1), device=self.env.device) for own in actions]
            observations, rewards, *ends, infos = self.env.step(tensors)
            rewards = torch.stack([reward.reshape(self.size) for reward in self._by_agent(rewards)])
            return self._seen(observations, (rewards, ends[0] | ends[-1]), infos)

    def picture(self, slot: int) -> Any:
        return self.env.render(mode="rgb_array", env_index=slot)

    def _reset(self, seeds: np.ndarray) -> Frame:
        with self._without_gradients():
            observations, infos = self.env.reset(seed=int(seeds[0]), return_info=True)
        return self._seen(observations, None, infos)

    def _without_gradients(self) -> Any:
        import torch

        return torch.inference_mode(not self.env.grad_enabled)

    def _by_agent(self, values: Any) -> list[Any]:
        return [values[name] for name in self._names] if self.env.dict_spaces else list(values)

    def _seen(self, observations: Any, outcome: tuple[Any, Any] | None, infos: Any) -> Frame:
        infos = self._by_agent(infos)
        reports = {(key, place): batch_report(info, key) for key in self.keys for place, info in enumerate(infos)}
        return self._frame(self._by_agent(observations), outcome, reports)


def _space(old: Any) -> Space:
    """Gymnasium's form of one of Gym's spaces, which VMAS uses."""
    if isinstance(parts := getattr(old, "spaces", None), Mapping):
        return spaces.Dict({key: _space(part) for key, part in parts.items()})
    if hasattr(old, "nvec"):
        return spaces.MultiDiscrete(old.nvec)
    return spaces.Discrete(old.n) if hasattr(old, "n") else spaces.Box(old.low, old.high, dtype=old.dtype)
