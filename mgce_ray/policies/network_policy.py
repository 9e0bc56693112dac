"""Any feed-forward network as a policy: feeding it observations, and reading its outputs as actions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.rng import normals, start_streams, uniforms
from mgce_ray.games.space_batches import choice_sizes, leaves, map_leaves, shape_of
from mgce_ray.policies.action_checks import checked_actions, require_finite, rescaled
from mgce_ray.policies.dense.dense_network import DenseNetwork, StepReader, dense_copy
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.random_and_idle import best_choices, random_actions

# The most rows in one call. A small network's calls cost more than its cache misses, so this is large.
MAX_BATCH_ROWS = 8192
CHECK_ROWS = 32  # random observations that a network is tried on when it is loaded
CHECK_RANGE = 3  # their values are clipped to ± this, so that a space with huge bounds does not overflow it
TINY = 1e-300  # keeps the logarithm of 0 finite


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | None, ...] | None = None  # without the batch; None where the file does not say
    dtype: Any = None


@dataclass(frozen=True)
class Network:
    """A network of any framework, as a function from input arrays to output arrays."""

    run: Callable[[list[np.ndarray]], list[np.ndarray]]
    inputs: list[Input]
    fixed_rows: int | None = None  # the only batch size that it takes, if it was exported with one
    max_rows: int = MAX_BATCH_ROWS
    read_steps: StepReader | None = None  # from its one input to its first output; None on a GPU
    _dense_copies: dict[Any, DenseNetwork | None] = field(default_factory=dict, init=False, compare=False)

    def outputs(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """`run` for `inputs` with any number of rows."""
        rows, fixed = len(inputs[0]), self.fixed_rows
        # As few calls as possible, of nearly equal size.
        size = fixed or math.ceil(rows / math.ceil(rows / self.max_rows))
        if fixed and rows % fixed:  # pad the last call
            padded_rows = math.ceil(rows / fixed) * fixed
            inputs = [np.resize(values, (padded_rows, *values.shape[1:])) for values in inputs]
        calls = [self.run([values[at : at + size] for values in inputs]) for at in range(0, rows, size)]
        return [np.concatenate([np.atleast_1d(part) for part in parts])[:rows] for parts in zip(*calls, strict=True)]

    def dense(self, example: np.ndarray) -> DenseNetwork | None:
        """A faster way to the first output, for an only input that is shaped like `example`."""
        key, read_steps = (example.shape[1:], example.dtype), self.read_steps
        if read_steps and key not in self._dense_copies:
            self._dense_copies[key] = dense_copy(
                lambda batch: read_steps(
                    np.resize(batch, (self.fixed_rows or min(len(batch), self.max_rows), *batch.shape[1:]))
                ),
                lambda batch: self.outputs([batch])[0],
                example,
            )
        return self._dense_copies.get(key)


class OutputPolicy(Policy):
    """Turns logits, means and ready actions into legal actions, greedy or sampled."""

    def __init__(self, spec: StrategySpec, seat: Seat) -> None:
        super().__init__(seat)
        self.spec = spec

    def start(self, seeds: np.ndarray) -> None:
        self._streams = self.agent_streams(seeds, "sample") if self.spec.sample else np.zeros(0)

    def from_logits(self, leaf: Space, logits: np.ndarray, turn: Turn) -> np.ndarray:
        if not math.isfinite(logits.max()):  # −inf is how a network rules an action out
            require_finite(logits)
        if self.spec.sample:  # the Gumbel-max trick
            logits = logits - np.log(-np.log(uniforms(self._streams, turn.slots, logits.shape[1]) + TINY))
        return best_choices(leaf, logits, turn.mask)

    def from_gaussian(self, mean: np.ndarray, log_std: np.ndarray, turn: Turn) -> np.ndarray:
        return mean + np.exp(log_std) * normals(self._streams, turn.slots, mean.shape[1]) if self.spec.sample else mean


class NetworkPolicy(OutputPolicy):
    """It tries the network on random observations first, to refuse a faulty one and to see what its outputs mean."""

    def __init__(self, network: Network, spec: StrategySpec, seat: Seat) -> None:
        super().__init__(spec, seat)
        self._network, self._feeds = network, _feeds(network.inputs, seat.observation_space)
        samples = random_actions(
            seat.observation_space, start_streams(np.arange(CHECK_ROWS)), Turn(None, np.arange(CHECK_ROWS))
        )
        samples = map_leaves(
            lambda _, values: values.clip(-CHECK_RANGE, CHECK_RANGE) if values.dtype.kind == "f" else values,
            seat.observation_space,
            samples,
        )
        try:
            outputs, repeated = self._outputs(samples), self._outputs(samples)
            first_two = self._outputs(map_leaves(lambda _, values: values[:2], seat.observation_space, samples))
        except Exception as error:
            cause = str(error).strip().splitlines()[-1]
            raise UserError(
                f"the network rejects a batch of observations of shape {shape_of(seat.observation_space)}: {cause}"
            ) from error
        is_random = not np.array_equal(outputs[0], repeated[0], equal_nan=True)
        if is_random and not spec.sample:
            raise UserError("its answers are random. Save it after eval(), or set `sample: true` if it samples.")
        if not is_random and not np.allclose(outputs[0][:2], first_two[0], atol=1e-3, rtol=1e-3, equal_nan=True):
            raise UserError(
                "its answer to one row depends on the others in the batch. Look for a softmax over dimension 0."
            )
        self._space = _action_space(seat, outputs, spec.sample and not is_random)
        self._forms = [
            _output_form(leaf, output) for (leaf,), output in zip(leaves(self._space), outputs, strict=False)
        ]
        is_plain = len(self._feeds) == 1 and not isinstance(self._space, spaces.Dict | spaces.Tuple)
        self.dense = network.dense(self._inputs(samples)[0]) if is_plain and not is_random else None

    def act(self, turn: Turn) -> Batch:
        if self.dense:
            return self._to_actions(self._space, self._forms[0], self.dense(self._inputs(turn.observations)[0]), turn)
        outputs = zip(self._forms, self._outputs(turn.observations), strict=False)
        return map_leaves(lambda leaf: self._to_actions(leaf, *next(outputs), turn), self._space)

    def _inputs(self, observations: Batch) -> list[np.ndarray]:
        if type(self.seat.observation_space) is spaces.Box:
            return [self._feeds[0]([observations])]
        arrays = [values for _, values in leaves(self.seat.observation_space, observations)]
        return [feed(arrays) for feed in self._feeds]

    def _outputs(self, observations: Batch) -> list[np.ndarray]:
        return self._network.outputs(self._inputs(observations))

    def _to_actions(self, leaf: Any, form: str | None, output: np.ndarray, turn: Turn) -> np.ndarray:
        flat = output.reshape(len(output), -1)
        if form == "logits":
            if isinstance(leaf, spaces.MultiBinary):
                flat = np.stack([np.zeros_like(flat), flat], axis=2).reshape(len(flat), -1)
            elif self.spec.sample and flat.min() >= 0 and np.allclose(flat.sum(1), len(choice_sizes(leaf))):
                flat = np.log(flat + TINY)  # probabilities
            return self.from_logits(leaf, flat, turn)
        if form == "gaussian":
            flat = self.from_gaussian(flat[:, : flat.shape[1] // 2], flat[:, flat.shape[1] // 2 :], turn)
        actions = flat.reshape(-1, *leaf.shape)
        if self.spec.rescale:
            actions = rescaled(leaf, actions)
        return checked_actions(leaf, actions, turn)


def flattened(leaf: Any, values: np.ndarray) -> np.ndarray:
    """[row, feature], with choices one-hot, as `gymnasium.spaces.flatten` has it."""
    flat = values.reshape(len(values), -1)
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return flat
    offsets = flat - np.ravel(leaf.start)
    return np.hstack([offsets[:, [n]] == np.arange(size) for n, size in enumerate(choice_sizes(leaf))])


def _output_form(leaf: Any, output: np.ndarray) -> str | None:
    """What an output holds for this space: actions, logits, or a Gaussian's means and log deviations."""
    width, size, is_float = output[0].size, np.prod(leaf.shape), output.dtype.kind == "f"
    if isinstance(leaf, spaces.Box):
        if leaf.dtype.kind == "f" and not is_float:
            return None
        return {size: "actions", 2 * size: "gaussian"}.get(width)
    if is_float and width == (size if isinstance(leaf, spaces.MultiBinary) else choice_sizes(leaf).sum()):
        return "logits"
    return "actions" if width == size else None


def _action_space(seat: Seat, outputs: list[np.ndarray], must_sample: bool) -> Space:
    """The one action space of the seat that the network's outputs fit."""

    def forms(space: Space) -> list[str | None]:
        parts = [leaf for (leaf,) in leaves(space)]
        if len(outputs) < len(parts):
            return [None]
        return [_output_form(leaf, output) for leaf, output in zip(parts, outputs, strict=False)]

    fitting = [space for space in seat.action_spaces if all(forms(space))]
    shapes = ", ".join(str(output.shape[1:]) for output in outputs)
    if not fitting:
        raise UserError(
            f"the network's output has shape {shapes}, which does not fit {' or '.join(map(str, seat.action_spaces))}."
        )
    if len(fitting) > 1:
        raise UserError(
            f"the network's output of shape {shapes} could be logits or a continuous action, and the game takes both. "
            "Say which with `actions: discrete` or `actions: continuous`."
        )
    if must_sample and set(forms(fitting[0])) == {"actions"}:
        raise UserError("sample: the network returns actions, not a distribution to sample. Remove `sample`.")
    for (leaf,), output in zip(leaves(fitting[0]), outputs, strict=False):
        if isinstance(leaf, spaces.MultiBinary) and ((output > 0) & (output < 1)).all():
            raise UserError(
                "its outputs lie between 0 and 1, so they could be logits or probabilities. Remove the sigmoid."
            )
    return fitting[0]


# Makes one input of a network from the arrays of a batch of observations.
Feed = Callable[[list[np.ndarray]], np.ndarray]


def _feeds(inputs: list[Input], space: Space) -> list[Feed]:
    """How to make each input from the observation's arrays: one each, or all but the mask flattened into one."""
    parts = [leaf for (leaf,) in leaves(space)]
    names = list(space) if isinstance(space, spaces.Dict) and len(space) == len(parts) else [""] * len(parts)
    indices = [n for n in range(len(parts)) if len(inputs) == len(parts) or names[n] != "action_mask"]
    if len(inputs) == len(indices):
        if sorted(network_input.name for network_input in inputs) == sorted(names[n] for n in indices):
            indices = [names.index(network_input.name) for network_input in inputs]
        return [_feed(network_input, {n: parts[n]}) for network_input, n in zip(inputs, indices, strict=True)]
    if len(inputs) == 1:
        return [_feed(inputs[0], {n: parts[n] for n in indices})]
    raise UserError(
        f"the network takes {len(inputs)} inputs, but the observation has {len(parts)}: {shape_of(space)}. "
        "If it is recurrent, wrap it in an object with initial_state."
    )


def _cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Without a `dtype`, go by the values' type and not their space's, since normalising turns integers to floats."""
    return values.astype(dtype or (np.float32 if values.dtype.kind == "f" else values.dtype), copy=False)


def _accepts(declared: tuple[int | None, ...] | None, shape: tuple[int, ...]) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(a in (None, b) for a, b in zip(declared, shape, strict=True))


def _feed(network_input: Input, parts: dict[int, Any]) -> Feed:
    """Pass one part of the observation as it is if its shape fits the input; otherwise flatten `parts` into one."""
    (index, leaf), *other_parts = parts.items()
    shape = network_input.shape
    if not other_parts and _accepts(shape, leaf.shape):
        return lambda arrays: _cast(arrays[index], network_input.dtype)
    if not other_parts and len(shape or ()) == len(leaf.shape) - 1 and shape in ((), leaf.shape[1:]):
        raise UserError("the network has no batch dimension. Export it with an example of shape (rows, ...).")
    width = sum(spaces.flatdim(part) for part in parts.values())
    if shape not in (None, (None,), (width,)):
        observed = leaf.shape if not other_parts else (width,)
        raise UserError(f"the network takes observations of shape {shape}, but the game's have shape {observed}.")
    dtype = network_input.dtype or np.float32
    return lambda arrays: np.hstack([flattened(part, arrays[n]) for n, part in parts.items()]).astype(dtype)
