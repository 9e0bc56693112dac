"""Stable-Baselines3's `VecEnv`, which resets a slot on the step that ends its episode and keeps that step's info."""

from typing import Any

import numpy as np

from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Batch
from mgce_ray.games.batched.info_series import list_report
from mgce_ray.games.batched.simulator import Frame, Simulator, is_instance
from mgce_ray.games.batched.slot_games import LARGEST_LOCAL_BATCH, LARGEST_REMOTE_BATCH, SlotGames
from mgce_ray.games.batched.vector_wrappers import Evaluation, vector_layers
from mgce_ray.games.env_runners import SOLE_AGENT
from mgce_ray.games.rendering import rendered
from mgce_ray.games.training_wrappers import TrainingSetup

MODULE = "stable_baselines3.common.vec_env"


class VecEnvSimulator(Simulator):
    shows_last_step = False

    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        super().__init__(env, spec, setup)
        self.size, self.spaces = env.num_envs, {SOLE_AGENT: (env.observation_space, env.action_space)}
        self._core = core = list(vector_layers(env))[-1]
        self._games: SlotGames | None = None
        evaluation = Evaluation(spec.keep_wrappers, setup)
        evaluation.wrappers(env)
        if is_local := is_instance(core, MODULE, "DummyVecEnv"):
            evaluation.slots(core.envs)
        if is_remote := is_instance(core, MODULE, "SubprocVecEnv"):
            evaluation.remote_slots(core.env_method, lambda kind: any(core.env_is_wrapped(kind)))
        if is_local or is_remote:
            self._games, self.seeds_each_slot = SlotGames(core.env_method), True
            self.limit = self._games.limit()
            self.largest_batch = LARGEST_LOCAL_BATCH if is_local else LARGEST_REMOTE_BATCH
        self.wrappers = evaluation.findings()

    @staticmethod
    def adapts(env: Any) -> bool:
        return is_instance(env, MODULE, "VecEnv")

    def step(self, actions: list[Batch], slots: np.ndarray) -> Frame:
        observations, rewards, is_over, infos = self.env.step(actions[0])
        reports = {(key, 0): list_report(infos, key) for key in self.keys}
        current = [new if over else info for info, new, over in zip(infos, self._reset_infos(), is_over, strict=True)]
        return self._frame([observations], (rewards, is_over), reports, self._masks(current))

    def picture(self, slot: int) -> Any:
        is_local = is_instance(self._core, MODULE, "DummyVecEnv")
        return rendered(self._core.envs[slot]) if is_local else self.env.get_images()[slot]

    def counted_steps(self) -> int | None:
        return self._games.counted_steps() if self._games else None

    def _reset(self, seeds: np.ndarray) -> Frame:
        pending = self.env.seed(int(seeds[0]))
        if self.seeds_each_slot:  # it returns the very list of consecutive seeds that its next reset will use
            pending[:] = seeds.tolist()
        observations, infos = self.env.reset(), self._reset_infos()
        reports = {(key, 0): list_report(infos, key) for key in self.keys}
        return self._frame([observations], None, reports, self._masks(infos))

    def _reset_infos(self) -> Any:
        return getattr(self._core, "reset_infos", None) or [{}] * self.size

    def _masks(self, infos: Any) -> Any:
        return (self._games and self._games.masks()) or [info.get("action_mask") for info in infos]
