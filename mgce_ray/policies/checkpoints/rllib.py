"""RLlib checkpoints: an RLModule, with the observation filter and action scaling that it was trained with."""

import inspect
import pickle
from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.utils import force_list
from ray.rllib.utils.numpy import flatten_inputs_to_1d_tensor
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, unsquash_action

from mgce_ray.common.errors import UserError, listing
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.space_batches import shape_of
from mgce_ray.policies.action_checks import checked_actions, matching_action_space
from mgce_ray.policies.checkpoints.network_cache import CACHE_SIZE, cached_by_content
from mgce_ray.policies.checkpoints.rllib_files import algorithm_folder
from mgce_ray.policies.dense.dense_network import DenseNetwork, dense_copy
from mgce_ray.policies.dense.torch_steps import torch_steps
from mgce_ray.policies.network_policy import OutputPolicy
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.recurrent_state import RecurrentState

# Every private name of RLlib that this loader relies on. tests/policies/test_rllib.py looks for each in a checkpoint.
CONSTRUCTOR_FILE = "class_and_ctor_args.pkl"  # in the folder of each saved component
CONSTRUCTOR_KEY = "ctor_args_and_kwargs"  # in that file
TO_MODULE_FACTORY, TO_ENV_FACTORY = "_env_to_module_connector", "_module_to_env_connector"  # in an algorithm's config
FILTERS_ATTRIBUTE = "_filters"  # of a MeanStdFilter: its running statistics, by agent

# The connectors that only arrange a batch, which `act` does for itself.
_BATCHING_CONNECTORS = {
    *("AddObservationsFromEpisodesToBatch", "AddStatesFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad"),
    *("AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "GetActions", "TensorToNumpy"),
    *("UnBatchToIndividualItems", "ModuleToAgentUnmapping", "RemoveSingleTsTimeRankFromBatch"),
    *("NormalizeAndClipActions", "ListifyDataForVectorEnv"),
}
# What a connector does: it takes observations and each row's agent, and returns observations.
Preprocessor = Callable[[Batch, np.ndarray], Batch]


def load_rllib(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    module, algorithm = _module(path), algorithm_folder(path)
    if algorithm:
        preprocessors, unsquash = _connectors(algorithm, seat)
    else:  # a module saved alone: RLlib's defaults
        needs_flat = isinstance(module.observation_space, spaces.Box) and not isinstance(
            seat.observation_space, spaces.Box
        )
        preprocessors, unsquash = [_flatten(seat)] if needs_flat else [], True
    return RllibPolicy(module, preprocessors, unsquash, spec, seat)


class RllibPolicy(OutputPolicy):
    def __init__(
        self, module: Any, preprocessors: list[Preprocessor], unsquash: bool, spec: StrategySpec, seat: Seat
    ) -> None:
        super().__init__(spec, seat)
        self._module, self._steps, self._unsquash = module, preprocessors, unsquash
        trained, observed = module.observation_space, seat.observation_space
        flat = any(preprocess.__name__ == "flatten" for preprocess in preprocessors)
        if shape_of(trained) != ((spaces.flatdim(observed),) if flat else shape_of(observed)):
            raise UserError(
                f"it was trained on observations of shape {shape_of(trained)}, "
                f"but the game's have shape {shape_of(observed)}."
            )
        self._space = matching_action_space(module.action_space, seat, spec.rescale)
        self._has_choices = isinstance(self._space, spaces.Discrete | spaces.MultiDiscrete)
        self._structure = get_base_struct_from_space(self._space)
        self.dense = _dense_copy(module) if self._has_choices or not spec.sample else None

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        self._agents = np.repeat(self.seat.agents, len(seeds))
        rows, initial = len(self._agents), self._module.get_initial_state()
        self._state = RecurrentState(
            tree.map_structure(lambda s: torch.as_tensor(s).expand(rows, *s.shape), initial), rows
        )

    def act(self, turn: Turn) -> Batch:
        observations = turn.observations
        for preprocess in self._steps:
            observations = preprocess(observations, self._agents[turn.slots])
        if self.dense:
            actions = self.dense(observations)
            are_logits = self._has_choices and actions.ndim == 2
        else:
            outputs = self._forward(tree.map_structure(_tensor, observations), turn.slots)
            actions = _actions_or_logits(self._module, outputs, self.spec.sample)
            actions = tree.map_structure(lambda part: part.numpy(), actions)
            are_logits = self._has_choices and "actions" not in outputs
        if are_logits:
            return self.from_logits(self._space, actions, turn)
        if self._unsquash or self.spec.rescale:
            actions = unsquash_action(actions, self._structure)
        return checked_actions(self._space, actions, turn)

    @torch.no_grad()
    def _forward(self, observations: Batch, slots: np.ndarray) -> dict[str, Any]:
        if not self._module.is_stateful():
            return self._module.forward_inference({"obs": observations})
        one_step = tree.map_structure(lambda part: part[:, None], observations)
        outputs = self._module.forward_inference({"obs": one_step, "state_in": self._state.read(slots)})
        self._state.write(slots, outputs.pop("state_out"))
        return tree.map_structure(lambda part: part[:, 0], outputs)


def _actions_or_logits(module: Any, outputs: dict[str, Any], sample: bool) -> Any:
    """Logits where the actions are choices and the module has not made them, since a mask must come first."""
    if "actions" in outputs:
        return outputs["actions"]
    if isinstance(module.action_space, spaces.Discrete | spaces.MultiDiscrete):
        return outputs["action_dist_inputs"]
    distribution = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
    return (distribution if sample else distribution.to_deterministic()).sample()


@lru_cache(maxsize=CACHE_SIZE)
def _dense_copy(module: Any) -> DenseNetwork | None:
    """A faster way to the module's greedy `_actions_or_logits`."""
    observed = module.observation_space
    is_flat = isinstance(observed, spaces.Box) and len(observed.shape) == 1 and observed.dtype.kind == "f"
    if module.is_stateful() or not is_flat or len(module.action_space.shape or ()) > 1:
        return None

    @torch.no_grad()
    def greedy(observations: torch.Tensor) -> torch.Tensor:
        return _actions_or_logits(module, module.forward_inference({"obs": observations}), sample=False)

    example = np.zeros((1, *observed.shape), np.float32)
    return dense_copy(partial(torch_steps, greedy), lambda batch: greedy(torch.tensor(batch)).numpy(), example)


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)


@cached_by_content
def _module(path: Path) -> Any:
    folder = path / "learner_group/learner/rl_module" if algorithm_folder(path) == path else path
    if not (folder / CONSTRUCTOR_FILE).is_file():
        raise UserError(
            "this folder holds no RLModule and no RL Zoo run. Name a checkpoint that RLlib's new API stack wrote, "
            "or a file."
        )
    modules = sorted(state.parent for state in folder.glob("*/module_state.*"))
    if len(modules) > 1:
        raise UserError(
            f"it holds several modules: {listing(module.name for module in modules)}. Name one, such as {modules[0]}."
        )
    return RLModule.from_checkpoint(modules[0] if modules else folder).eval()  # type: ignore[attr-defined]


def _connectors(algorithm: Path, seat: Seat) -> tuple[list[Preprocessor], bool]:
    """What turns the game's observations into the module's, and whether its actions lie in [−1, 1]."""
    # An algorithm with no local env runner saves its connectors at the top; an offline one, at most for evaluation.
    folders = (algorithm / "env_runner", algorithm, algorithm / "eval_env_runner")
    runner = next((folder for folder in folders if (folder / "env_to_module_connector").is_dir()), None)
    to_module, to_env, unsquash = _saved_connectors(runner) if runner else _configured_connectors(algorithm)
    preprocessors = []
    for connector in to_module:
        if type(connector).__name__ == "FlattenObservations":
            preprocessors.append(_flatten(seat))
        elif type(connector).__name__ != "MeanStdFilter":
            _require_batching_only(type(connector))
        elif runner:
            preprocessors.append(_normalise(connector))
        else:
            raise UserError("it was trained with a MeanStdFilter, whose statistics it lacks. Restore env_runner/.")
    for connector_class in to_env:
        _require_batching_only(connector_class)
    return preprocessors, unsquash


def _saved_connectors(runner: Path) -> tuple[list[Any], list[type], bool]:
    """The connectors before the module, the classes of those after it, and whether actions are normalised."""
    to_module = EnvToModulePipeline.from_checkpoint(runner / "env_to_module_connector").connectors
    to_env = _constructor_arguments(runner / "module_to_env_connector")[1]["connectors"]
    return (
        to_module,
        [connector_class for connector_class, _, _ in to_env],
        any(options.get("normalize_actions") for _, _, options in to_env),
    )


def _configured_connectors(algorithm: Path) -> tuple[list[Any], list[type], bool]:
    """As `_saved_connectors`, but built anew from the algorithm's configuration."""
    config = _constructor_arguments(algorithm)[0][0]

    def build(name: str) -> list[Any]:
        factory = config.get(name)  # it takes the game, its spaces and a device, or the first of them
        if not factory:
            return []
        arguments = [None] * len(inspect.signature(factory).parameters)
        return list(force_list(factory(*arguments)))

    to_env = [type(connector) for connector in build(TO_ENV_FACTORY)]
    return build(TO_MODULE_FACTORY), to_env, config["normalize_actions"]


def _constructor_arguments(folder: Path) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return pickle.loads((folder / CONSTRUCTOR_FILE).read_bytes())[CONSTRUCTOR_KEY]


def _require_batching_only(connector_class: type) -> None:
    if connector_class.__name__ not in _BATCHING_CONNECTORS:
        raise UserError(
            f"it was trained with the connector {connector_class.__name__}, which is not supported. "
            "Wrap it in a Python policy."
        )


def _flatten(seat: Seat) -> Preprocessor:
    structure = get_base_struct_from_space(seat.observation_space)

    def flatten(observations: Batch, agents: np.ndarray) -> Batch:
        return flatten_inputs_to_1d_tensor(observations, structure)

    return flatten


def _normalise(connector: Any) -> Preprocessor:
    filters = {
        agent if agent is None else str(agent): agent_filter
        for agent, agent_filter in getattr(connector, FILTERS_ATTRIBUTE).items()
    }

    def normalise(observations: Batch, agents: np.ndarray) -> Batch:
        if None in filters:
            return filters[None](observations, update=False)
        parts = []
        for agent in dict.fromkeys(agents):  # an agent's rows are contiguous, so joining the parts keeps their order
            of_agent = tree.map_structure(itemgetter(agents == agent), observations)
            parts.append(filters[agent](of_agent, update=False))
        return tree.map_structure(lambda *values: np.concatenate(values), *parts)

    return normalise
