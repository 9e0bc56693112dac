"""Loading a Stable-Baselines3 or sb3-contrib file through its algorithm's own `load`, for play only.

Every private name of Stable-Baselines3 that the package uses is in this file, and listed in `PRIVATE_NAMES`.
"""

import importlib.util
import inspect
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data

from mgce_ray.common.errors import UserError
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.devices import torch_device

LAST_RAW_OBSERVATION, LAST_OBSERVATION = "_last_original_obs", "_last_obs"
# Attributes of a model, and the methods that `PlayOnly` overrides. tests/policies/test_sb3.py looks for each.
PRIVATE_NAMES = (LAST_RAW_OBSERVATION, LAST_OBSERVATION, "_setup_model", "_get_torch_save_params")
PRIVATE_POLICY_NAMES = ("_predict",)
# Other pickled entries are left unread: schedules hold bytecode, which only the Python that wrote it can load.
_UNPICKLED = (
    "policy_class",
    "policy_kwargs",
    "observation_space",
    "action_space",
    LAST_OBSERVATION,
    LAST_RAW_OBSERVATION,
)
# In place of training's settings, so that loading allocates no buffers, needs no game and seeds no global generator.
_FOR_PLAY: dict[str, Any] = {
    **dict.fromkeys(("learning_rate", "clip_range", "delta_std"), 0.0),
    **dict.fromkeys(("buffer_size", "n_envs", "n_steps", "train_freq"), 1),
    **dict.fromkeys(("seed", "replay_buffer_class", "rollout_buffer_class")),
    **{"replay_buffer_kwargs": {}, "rollout_buffer_kwargs": {}, "optimize_memory_usage": False},
}


@cached_by_content
def load_model(path: Path) -> BaseAlgorithm:
    """The model in the zip file at `path`, without its optimisers' state."""
    with zipfile.ZipFile(path) as archive:
        saved = json.loads(archive.read("data"))
    pickled = {key: entry.get(":type:", "") for key, entry in saved.items() if _is_pickled(entry)}
    unread = [
        key for key, type_name in pickled.items() if key not in _UNPICKLED and not type_name.startswith("<class 'numpy")
    ]
    try:
        with warnings.catch_warnings(action="ignore"):  # they advise saving the file again, to go on training
            algorithm = _without_optimisers(_algorithm(saved["policy_class"]))
            model = algorithm.load(path, device=torch_device(), custom_objects=dict.fromkeys(unread) | _FOR_PLAY)
    except ModuleNotFoundError as error:
        remedy = "Install it, or put it beside the study."
        if (error.name or "").partition(".")[0] in ("gym", "shimmy", "sb3_contrib"):
            remedy = 'In a clone of mgce-ray, run: pip install ".[sb3]"'
        raise UserError(f"it needs the module {error.name!r}. {remedy}") from error
    model.policy.set_training_mode(False)
    return model


def last_observations(model: BaseAlgorithm) -> tuple[Any, Any]:
    """The last observation of training, as the game gave it and as the policy saw it. Either may be None."""
    return getattr(model, LAST_RAW_OBSERVATION), getattr(model, LAST_OBSERVATION)


@torch.no_grad()
def greedy_outputs(policy: Any, observations: torch.Tensor) -> torch.Tensor:
    """What the `policy`'s `predict` computes in torch from `observations`, before it scales or clips actions."""
    return policy._predict(observations, deterministic=True)


def _is_pickled(entry: Any) -> bool:
    return isinstance(entry, dict) and ":serialized:" in entry


def _algorithm(entry: dict[str, Any]) -> type[BaseAlgorithm]:
    """An algorithm that can load this pickled class of policy.

    A file does not name its algorithm, but those that share a class of policy, as PPO and A2C do, play it alike.
    """
    libraries = [stable_baselines3]
    if importlib.util.find_spec("sb3_contrib"):
        libraries.append(importlib.import_module("sb3_contrib"))
    by_policy: dict[type, type[BaseAlgorithm]] = {}
    for library in libraries:
        for algorithm in vars(library).values():
            if isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm):
                by_policy = dict.fromkeys(algorithm.policy_aliases.values(), algorithm) | by_policy
    policy = json_to_data(json.dumps({"policy": entry})).get("policy")
    algorithm_class = next((by_policy[base] for base in getattr(policy, "__mro__", ()) if base in by_policy), None)
    if algorithm_class is None:
        raise UserError(
            f"its class of policy, from {entry.get('__module__')}, cannot be read here or belongs to no algorithm of "
            "Stable-Baselines3 or sb3-contrib. Load it in a Python policy."
        )
    return algorithm_class


def _without_optimisers(algorithm: Any) -> type[BaseAlgorithm]:
    """Optimisers differ between versions and between algorithms that share a policy, and play needs none."""

    class PlayOnly(algorithm):
        def _setup_model(self) -> None:
            self.policy_kwargs.pop("sde_net_arch", None)  # removed in 1.7; had it been used, the weights would not fit
            # Building one of torch's optimisers imports its compiler, which takes longer than a small job.
            if "optimizer_class" in inspect.signature(self.policy_class).parameters:
                self.policy_kwargs["optimizer_class"] = lambda *arguments, **options: None
            self.ent_coef = 0.0  # one that is learnt has an optimiser too
            super()._setup_model()
            self.log_ent_coef = torch.zeros(1)  # `load` fills this in if the file has one

        def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
            return ["policy"], []

        def set_parameters(self, saved: dict[str, Any], *arguments: Any, **options: Any) -> None:
            super().set_parameters({"policy": saved["policy"]}, *arguments, **options)

    return PlayOnly
