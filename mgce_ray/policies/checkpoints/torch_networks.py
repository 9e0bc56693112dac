"""Playing `torch.export` files, TorchScript files and live torch modules."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.export.passes
from gymnasium import spaces

from mgce_ray.common import torch_internals
from mgce_ray.common.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.checkpoints.torch_archives import moved_archive
from mgce_ray.policies.dense.dense_network import StepReader
from mgce_ray.policies.dense.torch_steps import torch_steps
from mgce_ray.policies.devices import torch_device
from mgce_ray.policies.network_policy import MAX_BATCH_ROWS, Input, Network, NetworkPolicy
from mgce_ray.policies.policy import Policy

MIN_FUSED_ROWS = 500  # below this, oneDNN's cost per call outweighs its speed
_ACTIVATIONS = {
    torch.ops.aten.relu.default: "relu",
    torch.ops.aten.relu_.default: "relu",
    torch.ops.aten.tanh.default: "tanh",
}


def load_exported(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    return NetworkPolicy(_exported(path), spec, seat)


def load_torchscript(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    with warnings.catch_warnings(action="ignore"):
        return module_policy(torch.jit.load(moved_archive(path, torch_device()), map_location="cpu"), spec, seat)


def module_policy(module: torch.nn.Module, spec: StrategySpec, seat: Seat, dtype: Any = None) -> Policy:
    """A module as a policy. It declares only its arguments, not their shapes. With `dtype`, all are cast to that."""
    if isinstance(module, torch.jit.ScriptModule):
        signature = cast(Any, module.forward).schema
        arguments = {
            argument.name: str(argument.type)
            for argument in signature.arguments[1:]
            if not argument.has_default_value()
        }
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        arguments = {
            parameter.name: str(parameter.annotation)
            for parameter in parameters
            if parameter.default is parameter.empty
        }
    module, space = module.eval().to(torch_device()), seat.observation_space
    takes_one_dict = len(arguments) == 1 and "dict" in next(iter(arguments.values())).lower()
    if isinstance(space, spaces.Dict) and takes_one_dict:
        network = Network(
            _runner(lambda *parts: module(dict(zip(space, parts, strict=True)))),
            [Input(key, dtype=dtype) for key in space],
        )
    else:
        inputs = [Input(name, dtype=dtype) for name in arguments]
        network = Network(_runner(module), inputs, read_steps=_step_reader(module))
    return NetworkPolicy(network, spec, seat)


def _runner(function: Callable[..., Any]) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    device = torch_device()

    def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
        with torch.inference_mode():
            outputs = function(*(torch.as_tensor(np.ascontiguousarray(values), device=device) for values in inputs))
        return [output.numpy(force=True) for output in _flatten(outputs)]

    return run


def _step_reader(function: Callable[..., Any]) -> StepReader | None:
    return partial(torch_steps, lambda batch: _flatten(function(batch))[0]) if torch_device() == "cpu" else None


def _flatten(outputs: Any) -> list[Any]:
    """The tensors in a network's result, in order, however it nests them."""
    if isinstance(outputs, torch.Tensor):
        return [outputs]
    if isinstance(outputs, Mapping):
        outputs = list(outputs.values())
    elif dataclasses.is_dataclass(outputs):
        outputs = [getattr(outputs, field.name) for field in dataclasses.fields(outputs)]
    if isinstance(outputs, tuple | list):
        return [tensor for part in outputs for tensor in _flatten(part)]
    return [] if outputs is None else [outputs]


@cached_by_content
def _exported(path: Path) -> Network:
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.passes.move_to_device_pass(torch.export.load(moved_archive(path, "cpu")), torch_device())
    if any(_is_training(node) for node in program.graph.nodes):
        raise UserError("it was exported in training mode, with dropout or batch statistics. Call eval() first.")
    names = program.graph_signature.user_inputs
    examples = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    inputs = [
        Input(
            name,
            tuple(size if isinstance(size, int) else None for size in example.shape[1:]),
            torch.empty(0, dtype=example.dtype).numpy().dtype,
        )
        for name, example in zip(torch_internals.exported_input_names(program), examples, strict=True)
    ]
    plain = fused = torch_internals.exported_flat_module(program).forward
    if torch_device() == "cpu" and torch_internals.has_onednn_linear():
        fused = _fuse_linear_layers(torch_internals.exported_flat_module(program)).forward

    def call(*parts: torch.Tensor) -> Any:
        return (plain if len(parts[0]) < MIN_FUSED_ROWS else fused)(*parts)

    rows = examples[0].shape[0]
    if isinstance(rows, int):
        return Network(_runner(call), inputs, fixed_rows=rows, read_steps=_step_reader(plain))
    max_rows = torch_internals.exported_size_limit(program, rows, MAX_BATCH_ROWS)
    return Network(_runner(call), inputs, max_rows=max_rows, read_steps=_step_reader(plain))


def _is_training(node: torch.fx.Node) -> bool:
    """Whether the node is a batch norm in training mode, or a dropout in training mode whose rate is not 0."""
    training_flag_positions = {
        torch.ops.aten.dropout.default: 2,
        torch.ops.aten.dropout_.default: 2,
        torch.ops.aten.batch_norm.default: 5,
    }
    return (
        node.target in training_flag_positions
        and bool(node.args[training_flag_positions[node.target]])
        and bool(node.args[1] != 0)
    )


def _fuse_linear_layers(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Run each linear layer and its activation as one oneDNN call. It serves networks that have no dense copy."""
    graph = module.graph
    for linear in graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default):
        features, weight, bias = cast(Any, (*linear.args, None)[:3])
        if linear.meta["val"].dtype != torch.float32 or weight.op != "get_attr":
            continue
        packed = torch_internals.onednn_pack_weight(attrgetter(weight.target)(module).detach(), MAX_BATCH_ROWS)
        module.register_buffer(f"packed_{linear.name}", packed)
        consumers = list(linear.users)
        activation = _ACTIVATIONS.get(consumers[0].target) if len(consumers) == 1 else None
        with graph.inserting_before(linear):
            packed_weight = graph.get_attr(f"packed_{linear.name}")
        linear.args = torch_internals.onednn_linear_arguments(features, packed_weight, bias, activation)
        linear.target = torch_internals.onednn_linear_operator()
        if activation:
            consumers[0].replace_all_uses_with(linear)
            graph.erase_node(consumers[0])
    graph.eliminate_dead_code()
    module.recompile()
    return module
