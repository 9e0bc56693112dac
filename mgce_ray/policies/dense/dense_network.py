"""A network as a plain chain of steps, and checking that it answers as the network that it was read from."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mgce_ray.common.log import log
from mgce_ray.policies.dense.linear_kernel import IDENTITY, RELU, TANH, packed, run_layers

# Of the observations that a copy is checked on. The largest reach any clipping that the reader might have missed.
CHECK_SCALES = (0.1, 1, 10, 1000)
CHECK_ROWS = 8  # at each scale
TOLERANCE = 1e-4  # relative to a row's largest output, if that is above 1. Rounding alone gives about 1e-6.
CHUNK_ROWS = 512  # between steps, this many rows of a 64-wide layer stay in the cache


class Step(NamedTuple):
    """A function of [row, feature] arrays: "linear", or one in `FUNCTIONS`."""

    name: str
    constants: tuple[Any, ...] = ()  # for "linear", the [output, input] weight and the bias


Steps = tuple[Step, ...]


def _log_softmax(x: np.ndarray) -> np.ndarray:
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _leaky_relu(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return (np.maximum if slope[0] <= 1 else np.minimum)(x, slope[0] * x)


def _elu(x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    negative = np.minimum(x, 0)
    return (x - negative) + alpha[0] * (np.exp(negative) - 1)


def _standardise(x: np.ndarray, epsilon: float) -> np.ndarray:
    centred = x - x.mean(1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(1, keepdims=True) + epsilon)


FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "at_least": np.maximum,
    "at_most": np.minimum,
    "log": np.log,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "standardise": _standardise,  # layer normalisation, before its weight and bias
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
    "argmax": lambda x: x.argmax(1),
}
_FUSED = {"relu": RELU, "tanh": TANH}  # which the kernel applies to the linear layer before them


def extended(steps: Steps, step: Step) -> Steps:
    """`steps` and then `step`, without what that makes needless."""
    if step.name in ("argmax", "softmax", "log_softmax") and steps and steps[-1].name == "log_softmax":
        return extended(steps[:-1], step)
    if step.name == "argmax" and steps and steps[-1].name == "softmax":
        return extended(steps[:-1], step)
    if step.name == "add" and steps and steps[-1].name == "linear" and not steps[-1].constants[1].any():
        weight, bias = steps[-1].constants
        return (*steps[:-1], Step("linear", (weight, bias + step.constants[0])))
    return (*steps, step)


class DenseNetwork:
    """Evaluates `steps` in float32 on a batch, whose rows it first flattens."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)
        self._stages: list[Callable[[np.ndarray], np.ndarray]] = []
        marked = [
            (step, step.name == "linear" or (step.name in _FUSED and before.name == "linear"))
            for before, step in itertools.pairwise([Step("input"), *steps])
        ]
        for is_fused, group in itertools.groupby(marked, lambda pair: pair[1]):
            members = [step for step, _ in group]
            self._stages += [_LinearLayers(members)] if is_fused else map(_function, members)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if batch.ndim != 2 or batch.dtype != np.float32:
            batch = batch.reshape(len(batch), -1).astype(np.float32)
        if len(batch) > CHUNK_ROWS and len(self._stages) > 1:
            return np.concatenate([self(batch[at : at + CHUNK_ROWS]) for at in range(0, len(batch), CHUNK_ROWS)])
        for stage in self._stages:
            batch = stage(batch)
        return batch


def _function(step: Step) -> Callable[[np.ndarray], np.ndarray]:
    function, constants = FUNCTIONS[step.name], step.constants
    return np.errstate(all="ignore")(lambda batch: function(batch, *constants))  # as quiet as the frameworks are


class _LinearLayers:
    def __init__(self, steps: list[Step]) -> None:
        layers: list[list[int]] = []
        for step in steps:
            if step.name == "linear":
                layers.append([*step.constants[0].shape[::-1], IDENTITY])
            else:
                layers[-1][2] = _FUSED[step.name]
        # The kernel checks no bounds.
        if any(layer[1] != following[0] for layer, following in itertools.pairwise(layers)):
            raise ValueError("a layer's inputs are not the outputs of the one before it")
        self._layers, self._inputs = np.array(layers, np.int64), layers[0][0]
        self._weights = np.concatenate([packed(*step.constants) for step in steps if step.name == "linear"])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if batch.shape[1] != self._inputs:
            raise ValueError(f"the network takes {self._inputs} features, not {batch.shape[1]}")
        is_transposed = batch.strides[0] < batch.strides[1]  # as built-in games give it
        stored = np.ascontiguousarray(batch.T if is_transposed else batch)
        return run_layers(self._weights, self._layers, stored, is_transposed).T


# Finds the steps of a network from a batch to try it on. It raises, or returns None, if the network is not dense.
StepReader = Callable[[np.ndarray], Steps | None]


def dense_copy(
    read_steps: StepReader, original: Callable[[np.ndarray], np.ndarray], example: np.ndarray
) -> DenseNetwork | None:
    """A faster copy of a network, or None if it is not dense or the copy disagrees with it.

    Args:
        read_steps: finds the network's steps.
        original: the network as its framework plays it. It is the judge, on other observations than `read_steps` saw.
        example: a batch with the shape and type that the network takes.
    """
    draws = np.random.default_rng(0).standard_normal((1 + len(CHECK_SCALES), CHECK_ROWS, *example.shape[1:]))
    checked = np.concatenate([scale * rows for scale, rows in zip(CHECK_SCALES, draws[1:], strict=True)])
    seen, checked = (
        (rows if example.dtype.kind == "f" else np.abs(rows).astype(np.int64)).astype(example.dtype)
        for rows in (draws[0], checked)
    )
    try:
        steps = read_steps(seen)
        if steps and any(step.name == "linear" for step in steps):
            copy = DenseNetwork(steps)
            if _agree(copy(checked), original(checked.copy())):
                return copy
        log.debug("the network is not a chain of dense layers, so its own framework plays it")
    except Exception as error:
        log.debug("the network's layers cannot be read, so its own framework plays it: %r", error)
    return None


def _agree(copied: np.ndarray, original: np.ndarray) -> bool:
    if copied.size != original.size or copied.dtype != original.dtype:
        return False
    copied, original = (values.reshape(len(values), -1) for values in (copied, original))
    return bool((np.abs(copied - original) <= TOLERANCE * np.abs(original).max(1, keepdims=True).clip(1)).all())
