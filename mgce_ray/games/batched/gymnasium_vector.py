"""Gymnasium's vector environments, in each of their autoreset modes, and ALE's."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Batch
from mgce_ray.games.batched.info_series import Report, batch_report, list_report
from mgce_ray.games.batched.simulator import Frame, Simulator, as_numpy, is_instance
from mgce_ray.games.batched.slot_games import LARGEST_LOCAL_BATCH, LARGEST_REMOTE_BATCH, SlotGames
from mgce_ray.games.batched.vector_wrappers import Evaluation
from mgce_ray.games.env_runners import SOLE_AGENT
from mgce_ray.games.rendering import rendered
from mgce_ray.games.space_batches import leaves, map_leaves
from mgce_ray.games.training_wrappers import TrainingSetup, layers


class VectorSimulator(Simulator):
    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        super().__init__(env, spec, setup)
        self.size, self.spaces = env.num_envs, {SOLE_AGENT: (env.single_observation_space, env.single_action_space)}
        declared_mode = env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared_mode) if declared_mode else None
        self.shows_last_step = self._mode is AutoresetMode.NEXT_STEP
        self._scored_keys = set(filter(None, map(spec.key_of, spec.measures)))
        self._games: SlotGames | None = None
        evaluation = Evaluation(spec.keep_wrappers, setup)
        evaluation.wrappers(env)
        self._examine(env.unwrapped, evaluation)
        self.wrappers = evaluation.findings()

    @staticmethod
    def adapts(env: Any) -> bool:
        return isinstance(env, VectorEnv)

    def step(self, actions: list[Batch], slots: np.ndarray) -> Frame:
        [given] = actions
        if self._example is not None:
            given = map_leaves(lambda _, values: _like(self._example, values), self.spaces[SOLE_AGENT][1], given)
        observations, rewards, terminated, truncated, info = self.env.step(given)
        is_over = np.logical_or(as_numpy(terminated), as_numpy(truncated)).ravel()
        reports = {(key, 0): self._last_report(info, key, is_over) for key in self.keys if len(info)}
        frame = self._frame([observations], (rewards, is_over), reports, self._mask(info))
        return self._restarted(frame) if self._mode is AutoresetMode.DISABLED and is_over.any() else frame

    def picture(self, slot: int) -> Any:
        core = self.env.unwrapped
        return rendered(core.envs[slot]) if isinstance(core, SyncVectorEnv) else _of_slot(self.env.render(), slot)

    def counted_steps(self) -> int | None:
        return self._games.counted_steps() if self._games else None

    def _examine(self, core: Any, evaluation: Evaluation) -> None:
        """Find out what the `core` beneath the wrappers is, and make it fit for `evaluation`."""
        if not isinstance(core, SyncVectorEnv | AsyncVectorEnv):
            declared = core.spec and core.spec.kwargs.get("max_episode_steps")
            self.limit = getattr(core, "max_episode_steps", None) or declared
            return
        self._games, self.seeds_each_slot = SlotGames(core.call), True
        self.limit = self._games.limit()
        if self._scored_keys:
            core._add_info = partial(_add_exactly, core._add_info)  # type: ignore[method-assign]
        if isinstance(core, SyncVectorEnv):
            self.largest_batch = LARGEST_LOCAL_BATCH
            evaluation.slots(core.envs)
        else:
            self.largest_batch = LARGEST_REMOTE_BATCH
            with closing(core.env_fns[0]()) as game:
                evaluation.remote_slots(core.call, lambda kind: any(isinstance(part, kind) for part in layers(game)))

    def _seed(self, seeds: np.ndarray) -> Any:
        return seeds.tolist() if self.seeds_each_slot else int(seeds[0])

    def _reset(self, seeds: np.ndarray) -> Frame:
        observations, info = self.env.reset(seed=self._seed(seeds))
        first = leaves(self.spaces[SOLE_AGENT][0], observations)[0][1]
        self._example = None if isinstance(first, np.ndarray) else first  # of the arrays that it works with
        return self._frame([observations], None, {(key, 0): _report(info, key) for key in self.keys}, self._mask(info))

    def _restarted(self, frame: Frame) -> Frame:
        """Reset the finished slots, which it would refuse to step. Their idle actions need the new masks."""
        frame = copy.deepcopy(frame)  # the reset may write to the same arrays
        observations, info = self.env.reset(options={"reset_mask": frame.is_over.copy()})
        restarted = self._frame([observations], None, {}, self._mask(info))
        parts = leaves(self.spaces[SOLE_AGENT][0], frame.observations[0], restarted.observations[0])
        going = ~frame.is_over
        if not self._games and not all(np.array_equal(old[going], new[going], True) for _, old, new in parts):
            raise UserError(
                "game: its reset() restarts every slot, so episodes would run into each other. Reset only those in "
                'options["reset_mask"], as Gymnasium asks when autoreset is disabled.'
            )
        [before], [after] = frame.masks, restarted.masks
        if after is None:
            return frame
        return frame._replace(masks=[np.where(frame.is_over[:, None], after, True if before is None else before)])

    def _mask(self, info: Any) -> Any:
        if self._games and (asked := self._games.masks()) is not None:
            return asked
        if not isinstance(info, Mapping):
            return [part.get("action_mask") for part in info]
        if "action_mask" not in info:
            return None
        masks, is_given = as_numpy(info["action_mask"]), as_numpy(info.get("_action_mask", True))
        return (
            masks if is_given.all() else [mask if given else None for mask, given in zip(masks, is_given, strict=True)]
        )

    def _last_report(self, info: Any, key: str, is_over: np.ndarray) -> Report | None:
        """A slot that resets on the step that ends its episode moves that step's info to `final_info`."""
        if not isinstance(info, Mapping):
            return list_report([part.get("final_info", part) for part in info], key)
        report = batch_report(info, key)
        if "final_info" not in info:
            if self._mode in (AutoresetMode.SAME_STEP, None) and key in self._scored_keys and report and is_over.any():
                raise UserError(
                    f"game: it may reset on an episode's last step, and gives no final_info, so {key!r} could be the "
                    'next episode\'s. Report final_info; or if it resets later, say so in metadata["autoreset_mode"].'
                )
            return report
        nothing = Report(np.zeros(self.size), np.zeros(self.size, bool))
        final, usual = _report(info["final_info"], key) or nothing, report or nothing
        return Report(np.where(is_over, final.values, usual.values), np.where(is_over, final.is_given, usual.is_given))


class AleSimulator(VectorSimulator):
    TRAINING_OPTIONS = ("reward_clipping", "episodic_life", "life_loss_info")
    seeds_each_slot, largest_batch = True, LARGEST_LOCAL_BATCH

    def __init__(self, env: Any, spec: ScenarioSpec, setup: TrainingSetup) -> None:
        if env.unwrapped.batch_size != env.num_envs:
            raise UserError("game: with `batch_size`, it steps only some of its environments at a time. Remove that.")
        if not (env.unwrapped.spec or spec.keep_wrappers is True):
            raise UserError(
                "game: an AtariVectorEnv clips rewards by default, and does not tell whether it does. Make it with "
                "gymnasium.make_vec; or write `keep_wrappers: true` to score it as it is."
            )
        super().__init__(env, spec, setup)

    @staticmethod
    def adapts(env: Any) -> bool:
        return isinstance(env, VectorEnv) and is_instance(env.unwrapped, "ale_py.vector_env", "AtariVectorEnv")

    def _examine(self, core: Any, evaluation: Evaluation) -> None:
        if not core.spec:
            return
        parameters = inspect.signature(type(core)).parameters
        options = {name: core.spec.kwargs.get(name, parameter.default) for name, parameter in parameters.items()}
        if changes := evaluation.options("ALE", options, self.TRAINING_OPTIONS):
            core.ale = None  # its options are fixed when it is built, and two need not be in memory at once
            core.ale = type(core)(**options | changes | {"num_envs": self.size}).ale

    def _seed(self, seeds: np.ndarray) -> Any:
        return seeds


def _report(info: Any, key: str) -> Report | None:
    return batch_report(info, key) if isinstance(info, Mapping) else list_report(info, key)


def _of_slot(pictures: Any, slot: int) -> Any:
    return None if pictures is None else pictures[slot]


def _like(example: Any, values: np.ndarray) -> Any:
    """`values` as a tensor beside the `example`, if that is one. Other array libraries take numpy's arrays."""
    if not hasattr(example, "detach"):
        return values
    import torch

    return torch.as_tensor(values, device=example.device)


def _add_exactly(add: Callable[..., Any], infos: dict[str, Any], info: dict[str, Any], slot: int) -> Any:
    """Gymnasium types a key's array by the first slot's value, so after an integer 0 it would store 0.5 as 0."""
    for key, value in info.items():
        held = infos.get(key)
        if not (isinstance(held, np.ndarray) and isinstance(value, int | float | np.number | np.ndarray)):
            continue
        if (kind := np.asarray(value).dtype).kind in "biuf" and held.dtype.kind in "biuf":
            infos[key] = held.astype(np.promote_types(held.dtype, kind), copy=False)
    return add(infos, info, slot)
