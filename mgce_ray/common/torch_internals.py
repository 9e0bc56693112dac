"""Every private or experimental name of torch that the package uses.

Any release of torch may change these, so tests/common/test_torch_internals.py checks the effect of each. Each is looked
up only when it is needed, and those that only add speed tell their caller when it must make the plain call instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mgce_ray.common.log import log

COMPILED_PREFIX = "_orig_mod."  # what torch.compile puts before the names in a module's state dict
_FUSED_ADAMW = "_fused_adamw_"


@cache
def has_onednn_linear() -> bool:
    """Whether oneDNN's fused linear layer exists here, and gives the same answer as torch's own."""
    rows, weight, bias = (torch.linspace(-1, 1, 6).view(2, 3), torch.linspace(-2, 1, 12).view(4, 3), torch.ones(4))
    expected = torch.nn.functional.linear(rows, weight, bias)
    try:
        packed = onednn_pack_weight(weight, len(rows))
        fused = onednn_linear_operator()(*onednn_linear_arguments(rows, packed, bias, "relu"))
        return torch.allclose(fused, expected.relu()) and torch.allclose(onednn_linear(rows, weight, bias), expected)
    except (AttributeError, RuntimeError, TypeError) as error:
        log.debug("oneDNN's linear layer is unavailable, so torch's own is used: %s", error)
        return False


def adamw_step(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    **settings: Any,
) -> None:
    """One step of the fused AdamW, in place. The arguments are those of `torch.optim.adamw.adamw`.

    Every public way to it first imports torch's compiler, which takes a second.
    """
    settings |= {"amsgrad": False, "maximize": False}
    if fused := getattr(torch, _FUSED_ADAMW, None):
        torch._foreach_add_(steps, 1)
        fused(parameters, gradients, means, squares, [], steps, **settings)
    else:
        adamw(parameters, gradients, means, squares, [], steps, fused=True, **settings)


def onednn_linear_operator() -> Any:
    """A linear layer and its activation in one call, as the target of a graph's node. Check `has_onednn_linear`."""
    return torch.ops.mkldnn._linear_pointwise.default


def onednn_linear_arguments(rows: Any, weight: Any, bias: Any, activation: str | None = None) -> tuple[Any, ...]:
    """The arguments of that operator, from tensors or from a graph's nodes. `activation` is "relu" or "tanh"."""
    return rows, weight, bias, activation or "none", [], ""


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `torch.nn.functional.linear`. Check `has_onednn_linear` first."""
    return onednn_linear_operator()(*onednn_linear_arguments(rows, weight, bias))


def onednn_pack_weight(weight: Tensor, usual_rows: int) -> Tensor:
    """A linear layer's weight in the layout that oneDNN reads fastest. Check `has_onednn_linear` first."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, usual_rows)


def trace_operators(function: Callable[..., Any], examples: Sequence[Tensor]) -> torch.fx.GraphModule | None:
    """The ATen operators that `function` runs on tensors shaped like `examples`, those of autograd included.

    Returns None if this release of torch cannot trace it. The caller then calls `function` itself.
    """
    try:
        from torch.fx.experimental.proxy_tensor import make_fx

        return make_fx(function, _error_on_data_dependent_ops=False)(*examples)
    except Exception as error:
        log.debug("torch cannot trace the function, so it runs untraced: %s", error)
        return None


class OperatorCall(NamedTuple):
    """An ATen operator that has just run."""

    name: str  # without the underscore of an in-place form
    arguments: dict[str, Any]  # by name and in order, with their defaults
    result: Any
    written: list[Any]  # the arguments that it changed
    is_random: bool


def watch_operators(record: Callable[[OperatorCall], None]) -> AbstractContextManager[Any]:
    """A context that passes every operator to `record`, those inside TorchScript too. The caller handles any error."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # otherwise the first operator imports torch's compiler, which takes a second

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result, declared = func(*args, **(kwargs or {})), func._schema.arguments
            arguments = {argument.name: argument.default_value for argument in declared}
            arguments |= dict(zip(arguments, args, strict=False)) | (kwargs or {})
            written = [arguments[a.name] for a in declared if a.alias_info and a.alias_info.is_write]
            name, is_random = (
                func.overloadpacket.__name__.removesuffix("_"),
                torch.Tag.nondeterministic_seeded in func.tags,
            )
            record(OperatorCall(name, arguments, result, written, is_random))
            return result

    return Watcher()


@contextmanager
def unvalidated_distributions() -> Iterator[None]:
    """A context in which distributions do not check their arguments."""
    distribution = torch.distributions.Distribution
    validated = distribution._validate_args
    distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        distribution.set_default_validate_args(validated)


def exported_input_names(program: torch.export.ExportedProgram) -> list[str]:
    """The name of each input tensor: its key if it is passed in a dict, and otherwise its name in the graph."""
    from torch.utils import _pytree

    nested = _pytree.tree_unflatten(list(program.graph_signature.user_inputs), program.call_spec.in_spec)
    return [str(getattr(path[-1], "key", name)) for path, name in _pytree.tree_flatten_with_path(nested)[0]]


def exported_size_limit(program: torch.export.ExportedProgram, size: torch.SymInt, at_most: int) -> int:
    """The largest value, up to `at_most`, that the program accepts for one of its dynamic dimensions."""
    return int(min(program.range_constraints[size.node.expr].upper, at_most))


def exported_flat_module(program: torch.export.ExportedProgram) -> torch.fx.GraphModule:
    """The program as a module whose `forward` takes and returns flat tensors, unchecked. Call that, not the module.

    Nesting them as the network's author did, and checking their shapes, costs as much as a small layer.
    """
    module = program.module(check_guards=False)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return module
