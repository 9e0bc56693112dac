"""Files that hold only weights: building the class that the study names, and finding its weights in the file."""

import argparse
import inspect
import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.torch_internals import COMPILED_PREFIX
from mgce_ray.common.user_code import REFERENCE, import_reference
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.games.space_batches import leaves
from mgce_ray.policies.checkpoints.action_methods import ActionMethod, default_method
from mgce_ray.policies.checkpoints.torch_networks import module_policy
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.python_policies import OPTIONAL_ARGUMENTS, object_policy

Tensors = dict[str, torch.Tensor]
# What training scripts save beside weights: scores, statistics and their settings. None of these runs code.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    *(np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bhilqBHILQefd")),
    *(
        (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")  # type: ignore[union-attr]
        for rebuild in (np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0])
        for core in ("core", "_core")  # NumPy 1 and 2
    ),
]


def load_state_dict(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    reference = spec.network or ""
    build, method = _resolve_network(reference, root)
    module = _build_and_load(build, _read_tensors(path), spec, seat).eval()
    if method:
        if not hasattr(module, method):
            raise UserError(f"network: {type(module).__name__} has no method or layer {method!r}. Check the name.")
        return _network_policy(module, method, spec, seat)
    if _is_python_policy(module):
        return object_policy(module, spec, seat, reference)
    method = default_method(module)
    try:
        return _network_policy(module, method, spec, seat)
    except UserError as error:
        raise UserError(
            f"{method or 'forward'}(): {error} To play another method, write `network: {reference}.METHOD`. "
            "A recurrent network needs initial_state(rows) and act(observations, state)."
        ) from error


def _is_python_policy(module: Any) -> bool:
    """Whether its `act` is written for mgce-ray: it has state, or takes one of `OPTIONAL_ARGUMENTS`."""
    if not inspect.ismethod(getattr(module, "act", None)):
        return False
    takes_optional = any(name in OPTIONAL_ARGUMENTS for name in inspect.signature(module.act).parameters)
    return takes_optional or hasattr(module, "initial_state") or hasattr(module, "reset")


def _network_policy(module: torch.nn.Module, method: str | None, spec: StrategySpec, seat: Seat) -> Policy:
    # Training loops cast every array to floats, images too. Only an embedding needs whole numbers.
    are_arrays = all(isinstance(leaf, spaces.Box | spaces.MultiBinary) for (leaf,) in leaves(seat.observation_space))
    embeds = any(isinstance(layer, torch.nn.Embedding) for layer in module.modules())
    if method:
        module = ActionMethod(module, method, seat.action_spaces, spec.sample)
    return module_policy(module, spec, seat, np.float32 if are_arrays and not embeds else None)


def _resolve_network(reference: str, root: str) -> tuple[Callable[..., Any], str | None]:
    """What builds the network, and the method or layer in `module:Class.method`."""
    if not REFERENCE.fullmatch(reference):
        raise UserError(f"network: {reference!r} is not of the form module:Class.")
    owner, _, method = reference.rpartition(".")
    if ":" in owner and inspect.isclass(network_class := import_reference(owner, root)):
        member = inspect.getattr_static(network_class, method, None)
        if member is None or inspect.isfunction(member):  # a layer exists only once the class is built
            return network_class, method
    target = import_reference(reference, root)
    if isinstance(target, torch.nn.Module) or not callable(target):
        raise UserError(f"network: {reference} is an object. Name its class, or a function that builds it.")
    return target, None


def _build_and_load(build: Callable[..., Any], tensors: Tensors, spec: StrategySpec, seat: Seat) -> torch.nn.Module:
    """The network with its weights. Each set of constructor arguments is tried until the weights fit."""
    failures: list[Exception] = []
    for offered in _constructor_arguments(seat):
        try:
            module = build(**_bind_arguments(build, offered, spec))
            if not isinstance(module, torch.nn.Module):
                raise UserError(f"network: {spec.network} gives a {type(module).__name__}, not a torch.nn.Module.")
            module.load_state_dict(_matching_weights(module.state_dict(), tensors, spec))
            return module
        except Exception as error:
            failures.append(error)
    raise failures[0]


def _constructor_arguments(seat: Seat) -> Iterator[dict[str, Any]]:
    """The arguments that a class may ask for by name: one set per action space, for a single game and for a vector."""
    observation_space = seat.observation_space
    for action_space in seat.action_spaces:
        single = {"single_observation_space": observation_space, "single_action_space": action_space, "num_envs": 1}
        for env_observation_space, env_action_space in (
            (observation_space, action_space),
            (batch_space(observation_space), batch_space(action_space)),
        ):
            game = SimpleNamespace(observation_space=env_observation_space, action_space=env_action_space, **single)
            yield {
                "env": game,
                "envs": game,
                "observation_space": observation_space,
                "obs_space": observation_space,
                "action_space": action_space,
            }


def _bind_arguments(build: Callable[..., Any], offered: dict[str, Any], spec: StrategySpec) -> dict[str, Any]:
    named = [
        parameter
        for parameter in inspect.signature(build).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    arguments = {
        parameter.name: offered[parameter.name] for parameter in named if parameter.name in offered
    } | spec.arguments
    if missing := [
        parameter.name
        for parameter in named
        if parameter.default is parameter.empty and parameter.name not in arguments
    ]:
        example = ", ".join(f"{name}: ..." for name in missing)
        raise UserError(f"network: {spec.network} needs {listing(missing)}. Add `arguments: {{{example}}}`.")
    return arguments


def _read_tensors(path: Path) -> Tensors:
    if path.suffix == ".safetensors":
        return dict(_flattened(safetensors.torch.load_file(path), ""))
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return dict(_flattened(torch.load(path, map_location="cpu", weights_only=True), ""))
    except pickle.UnpicklingError as error:
        raise UserError(
            "it is damaged, or holds Python objects besides weights, as torch.save(network) writes. "
            "Save it with torch.save(network.state_dict(), file)."
        ) from error


def _flattened(saved: Any, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor under its dotted path, without the prefix that torch.compile adds."""
    if isinstance(saved, torch.Tensor):
        yield prefix.replace(COMPILED_PREFIX, "").removesuffix("."), saved
    elif isinstance(saved, Mapping | list | tuple):
        for key, part in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(part, f"{prefix}{key}.")


def _matching_weights(expected: Tensors, tensors: Tensors, spec: StrategySpec) -> Tensors:
    """The entry of the file, at any depth, that has exactly the names and shapes of `expected`."""
    required_prefix = f"{spec.weights}." if spec.weights else ""
    first_name = next(iter(expected), "")
    prefixes = [name.removesuffix(first_name) for name in tensors if f".{name}".endswith(f".{first_name}")]
    entries = {
        prefix: {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in prefixes
        if prefix.startswith(required_prefix)
    }
    differences = {prefix: _differences(expected, entry) for prefix, entry in entries.items()}
    fitting = [prefix for prefix in entries if not differences[prefix]]
    if not entries:
        where = f" in {spec.weights!r}" if spec.weights else ""
        raise UserError(
            f"it has no {first_name!r}{where}, which {spec.network} needs. "
            f"It has {listing(tensors)}. Check `network` and `weights`."
        )
    if not fitting:
        nearest = min(differences.values(), key=len)
        raise UserError(f"its weights do not fit {spec.network}: {nearest[0]}. Check `arguments`, and the game.")
    chosen = entries[fitting[0]]
    if not all(torch.equal(entries[other][name], chosen[name]) for other in fitting[1:] for name in chosen):
        names = [prefix.removesuffix(".") for prefix in fitting]
        raise UserError(
            f"its entries {listing(names)} each fit {spec.network}. Name one, as in `weights: {json.dumps(names[0])}`."
        )
    return chosen


def _differences(expected: Tensors, entry: Tensors) -> list[str]:
    differences = [f"the file has no {name}" for name in expected if name not in entry]
    differences += [f"the class has no {name}" for name in entry if name not in expected]
    return differences + [
        f"{name} has shape {tuple(entry[name].shape)} in the file and {tuple(tensor.shape)} in the class"
        for name, tensor in expected.items()
        if name in entry and not torch.nn.parameter.is_lazy(tensor) and tensor.shape != entry[name].shape
    ]
