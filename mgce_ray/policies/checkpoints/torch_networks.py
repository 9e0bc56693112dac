"""`torch.export` and TorchScript files, and torch modules."""

import inspect
import warnings
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.export.passes
from gymnasium import spaces
from torch.utils import _pytree as pytree

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.checkpoints.torch_archives import moved_archive
from mgce_ray.policies.devices import torch_device
from mgce_ray.policies.network_policy import CHUNK, Input, Network, NetworkPolicy
from mgce_ray.policies.policy import Policy

FUSED_ROWS = 500  # below this, oneDNN's cost per call outweighs its speed
_ACTIVATIONS = {
    torch.ops.aten.relu.default: "relu",
    torch.ops.aten.relu_.default: "relu",
    torch.ops.aten.tanh.default: "tanh",
}


def load_exported(path: Path, spec: StrategySpec, seat: Seat) -> Policy:
    return NetworkPolicy(_exported(path), spec, seat)


def load_torchscript(path: Path, spec: StrategySpec, seat: Seat) -> Policy:
    with warnings.catch_warnings(action="ignore"):
        return module_policy(torch.jit.load(moved_archive(path, torch_device()), map_location="cpu"), spec, seat)


def module_policy(module: torch.nn.Module, spec: StrategySpec, seat: Seat, dtype: Any = None) -> Policy:
    """Such a module declares no shapes, only how many arguments it takes. With `dtype`, all are cast to that."""
    if isinstance(module, torch.jit.ScriptModule):
        signature = cast(Any, module.forward).schema
        arguments = {a.name: str(a.type) for a in signature.arguments[1:] if not a.has_default_value()}
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        arguments = {p.name: str(p.annotation) for p in parameters if p.default is p.empty}
    module, space = module.eval().to(torch_device()), seat.observation_space
    if isinstance(space, spaces.Dict) and ["dict" in kind.lower() for kind in arguments.values()] == [True]:
        network = Network(
            _runner(lambda *parts: module(dict(zip(space, parts, strict=True)))),
            [Input(key, dtype=dtype) for key in space],
        )
    else:
        network = Network(_runner(module), [Input(name, dtype=dtype) for name in arguments])
    return NetworkPolicy(network, spec, seat)


def _runner(function: Callable[..., Any]) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    device = torch_device()

    def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
        with torch.inference_mode():
            outputs = function(*(torch.as_tensor(np.ascontiguousarray(values), device=device) for values in inputs))
        return [output.numpy(force=True) for output in pytree.tree_leaves(outputs) if output is not None]

    return run


@cached_by_content
def _exported(path: Path) -> Network:
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.passes.move_to_device_pass(torch.export.load(moved_archive(path, "cpu")), torch_device())
    if any(_is_training(node) for node in program.graph.nodes):
        raise UserError("it was exported in training mode, with dropout or batch statistics. Call eval() first.")
    names, structure = program.graph_signature.user_inputs, program.call_spec.in_spec
    examples = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    paths = pytree.tree_flatten_with_path(pytree.tree_unflatten(list(names), structure))[0]
    inputs = [
        Input(
            str(getattr(path[-1], "key", name)),
            tuple(size if isinstance(size, int) else None for size in example.shape[1:]),
            torch.empty(0, dtype=example.dtype).numpy().dtype,
        )
        for (path, name), example in zip(paths, examples, strict=True)
    ]
    plain = _flat(program).forward
    fused = _fused(_flat(program)).forward if torch_device() == "cpu" else plain

    def call(*parts: torch.Tensor) -> Any:
        return (plain if len(parts[0]) < FUSED_ROWS else fused)(*parts)

    rows = examples[0].shape[0]
    if isinstance(rows, int):
        return Network(_runner(call), inputs, fixed_rows=rows)
    return Network(_runner(call), inputs, most_rows=int(min(program.range_constraints[rows.node.expr].upper, CHUNK)))


def _flat(program: torch.export.ExportedProgram) -> torch.fx.GraphModule:
    """It takes and returns flat tensors: packing them as the network's author did costs as much as a layer."""
    module = program.module(check_guards=False)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return module


def _is_training(node: torch.fx.Node) -> bool:
    flags = {
        torch.ops.aten.dropout.default: 2,
        torch.ops.aten.dropout_.default: 2,
        torch.ops.aten.batch_norm.default: 5,
    }
    return node.target in flags and bool(node.args[flags[node.target]]) and bool(node.args[1] != 0)


def _fused(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Run each linear layer and its activation as one oneDNN call: several times faster for small networks."""
    graph = module.graph
    layers = graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default)
    for linear in layers if torch.backends.mkldnn.is_available() else ():
        features, weight, bias = cast(Any, (*linear.args, None)[:3])
        if linear.meta["val"].dtype != torch.float32 or weight.op != "get_attr":
            continue
        packed = torch.ops.mkldnn._reorder_linear_weight(attrgetter(weight.target)(module).detach(), CHUNK)
        module.register_buffer(f"packed_{linear.name}", packed)
        followers = list(linear.users)
        activation = _ACTIVATIONS.get(followers[0].target) if len(followers) == 1 else None
        with graph.inserting_before(linear):
            linear.args = (features, graph.get_attr(f"packed_{linear.name}"), bias, activation or "none", [], "")
        linear.target = torch.ops.mkldnn._linear_pointwise.default
        if activation:
            followers[0].replace_all_uses_with(linear)
            graph.erase_node(followers[0])
    graph.eliminate_dead_code()
    module.recompile()
    return module
