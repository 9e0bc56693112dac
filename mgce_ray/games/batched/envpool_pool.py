"""EnvPool's pools. They can step some slots alone, and take seeds only when they are built."""

import warnings
from typing import Any

import numpy as np

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Batch
from mgce_ray.games.batched.info_series import batch_report
from mgce_ray.games.batched.simulator import Frame, Simulator, is_instance
from mgce_ray.games.batched.vector_wrappers import Evaluation, vector_layers
from mgce_ray.games.env_runners import SOLE_AGENT
from mgce_ray.games.training_wrappers import TrainingSetup

TRAINING_OPTIONS = ("reward_clip", "episodic_life")
NO_LIMIT = 2**31 - 1  # its default max_episode_steps


class EnvPoolSimulator(Simulator):
    """Each batch gets a new pool with the configuration of the user's."""

    seeds_each_slot = skips_slots = resizes = True

    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        super().__init__(env, spec, setup)
        if not _is_pool(env):
            raise UserError(
                f"game: a pool takes seeds only when it is built, which cannot be done inside a {type(env).__name__}. "
                "Return the pool itself."
            )
        if not is_instance(env, "envpool.python.gymnasium_envpool", "GymnasiumEnvPoolMixin"):
            raise UserError("game: the pool does not follow Gymnasium's API. Make it with envpool.make_gymnasium.")
        config, evaluation = env.config, Evaluation(spec.keep_wrappers, setup)
        if config["max_num_players"] > 1:
            raise UserError("game: EnvPool's games of several players are not supported. Use a PettingZoo version.")
        self._config = config | evaluation.options("EnvPool", config, TRAINING_OPTIONS)
        self._config["num_threads"] = config["num_threads"] or 1  # by default, each worker would take every core
        self._kinds = type(env), type(env.spec)
        self._rendering = {name: value for name, value in vars(env).items() if name.startswith("_render_")}
        self.size, self.wrappers = len(env), evaluation.findings()
        with warnings.catch_warnings(action="ignore"):
            self.spaces = {SOLE_AGENT: (env.spec.gymnasium_observation_space, env.spec.gymnasium_action_space)}
        self.limit = config["max_episode_steps"] if config["max_episode_steps"] < NO_LIMIT else None

    @staticmethod
    def adapts(env: Any) -> bool:
        return any(map(_is_pool, vector_layers(env)))

    def step(self, actions: list[Batch], slots: np.ndarray) -> Frame:
        observations, rewards, terminated, truncated, info = self.env.step(actions[0], slots)
        return self._seen(observations, (rewards, terminated | truncated), info)

    def picture(self, slot: int) -> Any:
        return self.env.render(env_ids=[slot])[0]

    def close(self) -> None:
        super().close()
        self.env = None  # its threads end when it is collected

    def _reset(self, seeds: np.ndarray) -> Frame:
        self.close()
        self.size, (pool, spec) = len(seeds), self._kinds
        batch = {"num_envs": self.size, "batch_size": self.size, "env_seed": seeds.tolist()}
        self.env = pool(spec(spec.gen_config(**self._config | batch)))
        vars(self.env).update(self._rendering)
        with warnings.catch_warnings(action="ignore"):  # about the precision of its own spaces
            observations, info = self.env.reset()
        return self._seen(observations, None, info)

    def _seen(self, observations: Batch, outcome: tuple[Any, Any] | None, info: dict[str, Any]) -> Frame:
        reports = {(key, 0): batch_report(info, key) for key in self.keys}
        return self._frame([observations], outcome, reports, info.get("action_mask", info.get("legal_action_mask")))


def _is_pool(env: Any) -> bool:
    return is_instance(env, "envpool.python.envpool", "EnvPoolMixin")
