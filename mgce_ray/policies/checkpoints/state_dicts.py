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
from mgce_ray.common.user_code import REFERENCE, import_reference
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.games.space_batches import leaves
from mgce_ray.policies.checkpoints.action_methods import ActionMethod, default_method
from mgce_ray.policies.checkpoints.torch_networks import module_policy
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.python_policies import EXTRAS, object_policy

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
    build, method = _resolve(reference, root)
    module = _restored(build, _read(path), spec, seat).eval()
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
    """Whether its `act` is written for mgce-ray: it has state, or takes one of the extra arguments."""
    if not inspect.ismethod(getattr(module, "act", None)):
        return False
    takes_extras = any(name in EXTRAS for name in inspect.signature(module.act).parameters)
    return takes_extras or hasattr(module, "initial_state") or hasattr(module, "reset")


def _network_policy(module: torch.nn.Module, method: str | None, spec: StrategySpec, seat: Seat) -> Policy:
    # Training loops cast every array to floats, images too. Only an embedding needs whole numbers.
    are_arrays = all(isinstance(leaf, spaces.Box | spaces.MultiBinary) for (leaf,) in leaves(seat.observation_space))
    embeds = any(isinstance(layer, torch.nn.Embedding) for layer in module.modules())
    if method:
        module = ActionMethod(module, method, seat.action_spaces, spec.sample)
    return module_policy(module, spec, seat, np.float32 if are_arrays and not embeds else None)


def _resolve(reference: str, root: str) -> tuple[Callable[..., Any], str | None]:
    """What builds the network, and the method or layer in `module:Class.method`."""
    if not REFERENCE.fullmatch(reference):
        raise UserError(f"network: {reference!r} is not of the form module:Class.")
    owner, _, method = reference.rpartition(".")
    if ":" in owner and inspect.isclass(kind := import_reference(owner, root)):
        member = inspect.getattr_static(kind, method, None)
        if member is None or inspect.isfunction(member):  # a layer exists only once the class is built
            return kind, method
    target = import_reference(reference, root)
    if isinstance(target, torch.nn.Module) or not callable(target):
        raise UserError(f"network: {reference} is an object. Name its class, or a function that builds it.")
    return target, None


def _restored(build: Callable[..., Any], tensors: Tensors, spec: StrategySpec, seat: Seat) -> torch.nn.Module:
    """The class may have been written for one game or for a vector of them, so the weights decide between the two."""
    failures: list[Exception] = []
    for offered in _offers(seat):
        try:
            module = build(**_arguments(build, offered, spec))
            if not isinstance(module, torch.nn.Module):
                raise UserError(f"network: {spec.network} gives a {type(module).__name__}, not a torch.nn.Module.")
            module.load_state_dict(_own_weights(module.state_dict(), tensors, spec))
            return module
        except Exception as error:
            failures.append(error)
    raise failures[0]


def _offers(seat: Seat) -> Iterator[dict[str, Any]]:
    """The arguments that a class may ask for by name."""
    seen = seat.observation_space
    for acts in seat.action_spaces:
        single = {"single_observation_space": seen, "single_action_space": acts, "num_envs": 1}
        for own_seen, own_acts in ((seen, acts), (batch_space(seen), batch_space(acts))):
            game = SimpleNamespace(observation_space=own_seen, action_space=own_acts, **single)
            yield {"env": game, "envs": game, "observation_space": seen, "obs_space": seen, "action_space": acts}


def _arguments(build: Callable[..., Any], offered: dict[str, Any], spec: StrategySpec) -> dict[str, Any]:
    named = [p for p in inspect.signature(build).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    arguments = {p.name: offered[p.name] for p in named if p.name in offered} | spec.arguments
    if missing := [p.name for p in named if p.default is p.empty and p.name not in arguments]:
        example = ", ".join(f"{name}: ..." for name in missing)
        raise UserError(f"network: {spec.network} needs {listing(missing)}. Add `arguments: {{{example}}}`.")
    return arguments


def _read(path: Path) -> Tensors:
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
    """Every tensor under its dotted path, less the level that torch.compile adds."""
    if isinstance(saved, torch.Tensor):
        yield prefix.replace("_orig_mod.", "").removesuffix("."), saved
    elif isinstance(saved, Mapping | list | tuple):
        for key, part in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(part, f"{prefix}{key}.")


def _own_weights(wanted: Tensors, tensors: Tensors, spec: StrategySpec) -> Tensors:
    """The entry of the file, at any depth, that has exactly the names and shapes of `wanted`."""
    within, first = f"{spec.weights}." if spec.weights else "", next(iter(wanted), "")
    prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")]
    entries = {
        prefix: {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in prefixes
        if prefix.startswith(within)
    }
    differences = {prefix: _differences(wanted, entry) for prefix, entry in entries.items()}
    fitting = [prefix for prefix in entries if not differences[prefix]]
    if not entries:
        raise UserError(
            f"it has no {first!r}{f' in {spec.weights!r}' if within else ''}, which {spec.network} needs. "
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


def _differences(wanted: Tensors, entry: Tensors) -> list[str]:
    found = [f"the file has no {name}" for name in wanted if name not in entry]
    found += [f"the class has no {name}" for name in entry if name not in wanted]
    return found + [
        f"{name} has shape {tuple(entry[name].shape)} in the file and {tuple(tensor.shape)} in the class"
        for name, tensor in wanted.items()
        if name in entry and not torch.nn.parameter.is_lazy(tensor) and tensor.shape != entry[name].shape
    ]
