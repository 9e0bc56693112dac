"""Reading the steps of any torch function, by watching the operators that it runs on one batch.

That takes about a millisecond, and works alike for modules, TorchScript and exported programs.
"""

import itertools
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mgce_ray.common import torch_internals
from mgce_ray.policies.dense.dense_network import Step, Steps, extended

# Operators that keep each row's values and their order, if they keep the number of rows and of values.
_SAME_VALUES = {
    *("view", "_unsafe_view", "reshape", "expand", "squeeze", "unsqueeze", "alias", "detach", "clone", "_to_copy"),
    "lift_fresh",
}
_SAME_NAME = {"relu", "tanh", "sigmoid", "silu", "log"}
_ALONG_FEATURES = {"_softmax": "softmax", "_log_softmax": "log_softmax", "argmax": "argmax", "logsumexp": "logsumexp"}
_IGNORE_VALUES = {"zero", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "_assert_tensor_metadata"}
_READ_BY_PYTHON = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}  # these run no operator


class _Value(NamedTuple):
    """How a tensor follows from the observations."""

    tensor: Tensor  # held so that its id is not used again
    steps: Steps | None  # None if not by a chain of known steps
    parts: dict[tuple[int, int], Steps | None]  # of a concatenation, by their columns


def torch_steps(function: Callable[[Tensor], Tensor], batch: np.ndarray) -> Steps | None:
    """The steps that `function` takes on `batch`, or None if they are not a chain of known ones.

    Raises `ValueError` if its code could take another branch for other observations, or if it keeps state.
    """
    inputs = torch.tensor(batch)
    reader = _Reader(inputs)
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        torch.jit.optimized_execution(False),  # fused kernels would go unseen
        torch_internals.unvalidated_distributions(),  # their checks branch on values
        _no_python_state(),
        _NoEscape(reader),
        torch_internals.watch_operators(reader.record),
    ):
        output = function(inputs)
    return reader.values[id(output)].steps if id(output) in reader.values else None


@contextmanager
def _no_python_state() -> Iterator[None]:
    """Raises `ValueError` if the body draws from Python's or numpy's generators, or changes a module's attributes.

    No operator shows those, yet they can make the next call take another branch.
    """
    modules: dict[int, tuple[torch.nn.Module, bytes]] = {}

    def note_module(frame: FrameType, event: str, _: object) -> None:
        takes_self = event == "call" and frame.f_code.co_varnames[:1] == ("self",)
        if (
            takes_self
            and isinstance(module := frame.f_locals.get("self"), torch.nn.Module)
            and id(module) not in modules
        ):
            modules[id(module)] = module, _plain_attributes(module)

    generators, profiler = _global_generators(), sys.getprofile()
    sys.setprofile(note_module if profiler is None else profiler)
    try:
        yield
    finally:
        sys.setprofile(profiler)
    if generators != _global_generators() or any(state != _plain_attributes(m) for m, state in modules.values()):
        raise ValueError("it keeps state, or draws random numbers, outside torch")


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def _plain_attributes(module: torch.nn.Module) -> bytes:
    kinds = (int, float, str, np.generic, np.ndarray, np.random.Generator, np.random.RandomState, random.Random)
    plain = {name: value for name, value in vars(module).items() if isinstance(value, kinds)}
    return pickle.dumps((plain, [len(value) for value in vars(module).values() if isinstance(value, list | deque)]))


class _NoEscape(TorchFunctionMode):
    def __init__(self, reader: "_Reader") -> None:
        super().__init__()
        self._reader = reader

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READ_BY_PYTHON and id(args[0]) in self._reader.values:
            raise ValueError("it reads the observations outside torch")
        return func(*args, **(kwargs or {}))


class _Reader:
    """Follows every tensor that depends on the observations or on a random draw. All others are constants."""

    def __init__(self, inputs: Tensor) -> None:
        self._rows, self.values = len(inputs), {id(inputs): _Value(inputs, (), {})}

    def record(self, operator: torch_internals.OperatorCall) -> None:
        name, arguments, results = operator.name, operator.arguments, _tensors(operator.result)
        for written in _tensors(operator.written):
            if id(written) not in self.values:
                raise ValueError("it writes to a tensor that may be its state")
        varying = [tensor for tensor in _tensors(list(arguments.values())) if id(tensor) in self.values]
        if not varying and not operator.is_random:
            return
        if not results and name not in _IGNORE_VALUES:
            raise ValueError("it may branch on the observations")
        found = [_Value(result, None, {}) for result in results]
        if name == "cat" and results[0].ndim == 2 and arguments["dim"] in (1, -1):
            parts = [self._steps(part) for part in arguments["tensors"]]
            whole = parts[0] if len(parts) == 1 else None
            found = [_Value(results[0], whole, dict(zip(_columns(arguments["tensors"]), parts, strict=True)))]
        elif name in ("split", "split_with_sizes") and results[0].ndim == 2 and arguments["dim"] in (1, -1):
            pairs = zip(results, _columns(results), strict=True)
            found = [_Value(result, self._sliced(varying[0], *columns), {}) for result, columns in pairs]
        elif varying and results and results[0].shape[:1] == (self._rows,):
            found[0] = _Value(results[0], self._after(name, arguments, varying, results[0]), {})
        for written in _tensors(operator.written):  # its other views have changed too
            shared = [value.tensor for value in self.values.values() if _share_memory(value.tensor, written)]
            self.values |= {id(tensor): _Value(tensor, None, {}) for tensor in shared}
        for value in found:
            self.values[id(value.tensor)] = value
            if name in _IGNORE_VALUES:
                del self.values[id(value.tensor)]

    def _steps(self, tensor: Tensor) -> Steps | None:
        return self.values[id(tensor)].steps if id(tensor) in self.values else None

    def _sliced(self, tensor: Tensor, start: int, stop: int) -> Steps | None:
        """The steps to some columns of a concatenation, or of a linear layer."""
        _, steps, parts = self.values[id(tensor)]
        if (start, stop) == (0, tensor.shape[1]):
            return steps
        if steps and steps[-1].name == "linear":
            return (*steps[:-1], Step("linear", tuple(values[start:stop] for values in steps[-1].constants)))
        return parts.get((start, stop))

    def _after(self, name: str, arguments: dict[str, Any], varying: list[Tensor], result: Tensor) -> Steps | None:
        source, steps = varying[0], self._steps(varying[0])
        if name == "slice" and source.ndim == 2 and arguments["dim"] in (1, -1) and arguments["step"] == 1:
            return self._sliced(source, *slice(arguments["start"], arguments["end"]).indices(source.shape[1])[:2])
        if steps is None:
            return None
        if len(varying) > 1:  # only as `Categorical` normalises its logits
            other = self._steps(varying[1]) or (Step("unknown"),)
            is_own_sum = other[-1].name == "logsumexp" and list(map(id, other[:-1])) == list(map(id, steps))
            is_normalising = name == "sub" and arguments["alpha"] == 1 and varying[1].ndim == 2 and is_own_sum
            return extended(steps, Step("log_softmax")) if is_normalising else None
        if name in _SAME_VALUES:
            return steps if result.numel() == source.numel() and result.dtype in (source.dtype, torch.float32) else None
        if source.dtype != torch.float32 or (result.dtype != torch.float32 and name != "argmax"):
            return None
        new = _new_steps(name, arguments, source, result)
        for step in new or ():
            steps = extended(steps, step)
        return None if new is None else steps


def _new_steps(name: str, arguments: dict[str, Any], source: Tensor, result: Tensor) -> list[Step] | None:
    """The steps of an operator whose only varying argument is `source`."""

    def constant(value: Any, like: Tensor = result) -> np.ndarray:
        rows = np.broadcast_to(_array(value), like.shape).reshape(len(like), -1)
        if (rows != rows[0]).any():
            raise ValueError("it treats rows differently")
        return rows[0].copy()

    def optional(**values: Any) -> list[Step]:
        return [Step(step, (constant(value),)) for step, value in values.items() if value is not None]

    is_first, is_flat = source is next(iter(arguments.values())), source.ndim == 2
    if name == "addmm" and source is arguments["mat1"] and arguments["alpha"] == arguments["beta"] == 1:
        return [Step("linear", (_array(arguments["mat2"]).T, constant(arguments["self"])))]
    if name == "mm" and is_first:
        return [Step("linear", (_array(arguments["mat2"]).T, constant(0)))]
    if name in _ALONG_FEATURES and is_flat and arguments["dim"] in (1, -1, [1], [-1]):
        return [Step(_ALONG_FEATURES[name])]
    if result.shape != source.shape or not (is_first or name in ("add", "mul")):
        return None
    if name in _SAME_NAME:
        return [Step(name)]
    if name in ("add", "sub", "mul", "div") and arguments.get("alpha", 1) == 1 and not arguments.get("rounding_mode"):
        return optional(**{name: arguments["other" if is_first else "self"]})
    if name in ("clamp", "clamp_min", "clamp_max"):
        return optional(at_least=arguments.get("min"), at_most=arguments.get("max"))
    if name == "hardtanh":
        return optional(at_least=arguments["min_val"], at_most=arguments["max_val"])
    if name == "leaky_relu":
        return optional(leaky_relu=arguments["negative_slope"])
    if name == "elu" and arguments["scale"] == arguments["input_scale"] == 1:
        return optional(elu=arguments["alpha"])
    if name == "native_layer_norm" and is_flat and len(arguments["normalized_shape"]) == 1:
        return [Step("standardise", (arguments["eps"],)), *optional(mul=arguments["weight"], add=arguments["bias"])]
    if name == "native_batch_norm" and is_flat and not arguments["training"]:
        deviation = np.sqrt(_array(arguments["running_var"]) + arguments["eps"])
        return optional(sub=arguments["running_mean"], div=deviation, mul=arguments["weight"], add=arguments["bias"])
    return None


def _array(value: Any) -> np.ndarray:
    return np.array(value.numpy(force=True) if isinstance(value, Tensor) else value, np.float32)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


def _columns(parts: list[Tensor]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate((part.shape[1] for part in parts), initial=0)))


def _share_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
