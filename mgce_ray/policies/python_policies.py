"""Policies written in Python: a function of a batch, or an object with state."""

import copy
import inspect
import random
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.common.user_code import import_reference
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.space_batches import map_leaves
from mgce_ray.policies.action_checks import as_array, checked_actions, rescaled
from mgce_ray.policies.frame_stack import with_frame_stack
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.recurrent_state import RecurrentState

OPTIONAL_ARGUMENTS = ("action_mask", "action_space", "agents", "sample")


def load_python(reference: str, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    return python_policy(import_reference(reference, root), spec, seat, reference)


def python_policy(target: Any, spec: StrategySpec, seat: Seat, reference: str) -> Policy:
    """A function, class or object as a policy, with the strategy's options. Messages call it `reference`."""
    return with_frame_stack(lambda stacked: object_policy(target, spec, stacked, reference), spec.frame_stack, seat)


def object_policy(target: Any, spec: StrategySpec, seat: Seat, reference: str) -> Policy:
    """As `python_policy`, for a seat whose frames are already stacked."""
    if inspect.ismethod(target) and target.__name__ == "act":
        target = target.__self__
    is_class = inspect.isclass(target)
    if is_class:
        _require_callable(reference, target, 0, "without arguments. Give them defaults, or name an instance")
        target = target()
    torch = sys.modules.get("torch")  # if nothing has imported it, then the target is no torch module
    is_module = torch and isinstance(target, torch.nn.Module)
    if is_module:
        target.eval()
    if hasattr(target, "initial_state"):
        return RecurrentPolicy(target, spec, seat, reference)
    if is_module and not hasattr(target, "act"):
        if hasattr(target, "reset"):
            raise UserError(
                f"{reference} has state, as its reset() shows. Give it act(observations), returning actions."
            )
        from mgce_ray.policies.checkpoints.torch_networks import module_policy

        return module_policy(target, spec, seat)
    if hasattr(getattr(target, "__self__", target), "reset") or hasattr(target, "act") or is_class:
        return PerEpisodePolicy(target, spec, seat, reference)
    return FunctionPolicy(target, spec, seat, reference)


def _require_callable(reference: str, function: Any, arguments: int, expectation: str, **optional: Any) -> None:
    try:
        inspect.signature(function).bind(*[None] * arguments, **optional)
    except TypeError as error:
        raise UserError(f"{reference} cannot be called {expectation} ({error}).") from error
    except ValueError:
        pass  # a built-in function has no signature to check


def _act_function(target: Any) -> Callable[..., Any]:
    return getattr(target, "act", target)


class FunctionPolicy(Policy):
    """`act(observations)`, which may also take any of `OPTIONAL_ARGUMENTS` by name."""

    ARGUMENTS: tuple[str, ...] = ("observations",)

    def __init__(self, target: Any, spec: StrategySpec, seat: Seat, reference: str) -> None:
        super().__init__(seat)
        self.target, self._sample, self._rescale = target, spec.sample, spec.rescale
        self._optional = [name for name in OPTIONAL_ARGUMENTS if name in _parameters(_act_function(target))]
        expectation = (
            f"as act({', '.join(self.ARGUMENTS)}). Make it take those, and optionally {', '.join(OPTIONAL_ARGUMENTS)}"
        )
        _require_callable(
            reference, _act_function(target), len(self.ARGUMENTS), expectation, **dict.fromkeys(self._optional)
        )

    def start(self, seeds: np.ndarray) -> None:
        self._agents = np.repeat(self.seat.agents, len(seeds))

    def act(self, turn: Turn) -> Batch:
        actions = self._choose(turn)
        space = self.space_of(actions)
        if self._rescale:
            actions = map_leaves(lambda leaf, values: rescaled(leaf, as_array(values)), space, actions)
        return checked_actions(space, actions, turn)

    def _choose(self, turn: Turn) -> Batch:
        try:
            return self._call(self.target, turn)
        except (TypeError, ValueError) as error:
            if re.search("0-dimensional arrays|length-1 arrays|truth value of an array", str(error)):
                raise PlayError(
                    f"the policy gets a batch, one row per observation, and seems to expect one: {error}"
                ) from error
            raise

    def _call(self, target: Any, turn: Turn, *state: Any) -> Any:
        # A copy, because built-in games reuse their buffers and the policy may keep what it saw.
        observations = map_leaves(lambda _, values: values.copy(), self.seat.observation_space, turn.observations)
        offered = {"action_mask": turn.mask, "action_space": self.seat.action_spaces[0], "sample": self._sample}
        optional = {name: offered[name] if name != "agents" else self._agents[turn.slots] for name in self._optional}
        return _act_function(target)(observations, *state, **optional)


class RecurrentPolicy(FunctionPolicy):
    """`initial_state(rows)`, and `act(observations, state)` returning the actions and the next state."""

    ARGUMENTS = ("observations", "state")

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        self._state = RecurrentState(self.target.initial_state(len(self._agents)), len(self._agents))

    def _choose(self, turn: Turn) -> Batch:
        result = self._call(self.target, turn, self._state.read(turn.slots))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise PlayError("a policy with initial_state must return (actions, state).")
        self._state.write(turn.slots, result[1])
        return result[0]


class PerEpisodePolicy(FunctionPolicy):
    """An object that may keep state in itself. Every agent of every episode gets a copy, and batches of one."""

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        self._copies: dict[int, Any] = {}
        self._streams = self.agent_streams(seeds, "copies")

    def _choose(self, turn: Turn) -> Batch:
        actions = [self._choose_one(turn, row) for row in range(len(turn.slots))]
        space = self.space_of(actions[0])
        return map_leaves(
            lambda leaf, *parts: np.stack([_without_batch_axis(leaf, part) for part in parts]), space, *actions
        )

    def _choose_one(self, turn: Turn, row: int) -> Batch:
        slot, rows = int(turn.slots[row]), slice(row, row + 1)
        if slot not in self._copies:
            seed = int(self._streams[slot] >> np.uint64(33))  # 31 bits, which every generator accepts
            self._copies[slot] = _fresh_copy(self.target, seed)
        observations = map_leaves(lambda _, values: values[rows], self.seat.observation_space, turn.observations)
        return self._call(
            self._copies[slot], Turn(observations, turn.slots[rows], None if turn.mask is None else turn.mask[rows])
        )


def _fresh_copy(target: Any, seed: int) -> Any:
    """A deep copy, reset, with its random generators reseeded so that episodes do not all draw the same numbers."""
    copied: dict[int, Any] = {}
    fresh, torch = copy.deepcopy(target, copied), sys.modules.get("torch")
    for number, value in enumerate(copied.values()):
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)([seed, number]).state
        elif isinstance(value, np.random.RandomState | random.Random | Space):
            value.seed(seed + number)
        elif torch and isinstance(value, torch.Generator):
            value.manual_seed(seed + number)
    owner = getattr(fresh, "__self__", fresh)  # `target` may be a bound method
    if hasattr(owner, "reset"):
        owner.reset()
    return fresh


def _without_batch_axis(leaf: Any, action: Any) -> np.ndarray:
    values = as_array(action)
    return values.reshape(leaf.shape) if values.size == np.prod(leaf.shape) else values


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []
