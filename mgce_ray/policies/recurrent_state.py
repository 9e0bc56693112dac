"""Recurrent state, kept per agent and episode so that it never crosses between them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgce_ray.common.errors import PlayError


def map_nested(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    if isinstance(first, dict):
        return {key: map_nested(function, value, *(other[key] for other in rest)) for key, value in first.items()}
    if isinstance(first, tuple | list):
        return tuple(map_nested(function, *parts) for parts in zip(first, *rest, strict=True))
    return function(first, *rest)


class RecurrentState:
    """Arrays or tensors with one row per slot, or dicts and tuples of them."""

    def __init__(self, initial: Any, slots: int) -> None:
        def checked_copy(values: Any) -> Any:
            if getattr(values, "shape", ())[:1] != (slots,):
                raise PlayError(f"the initial state must hold arrays with one row per observation, {slots} here.")
            return values.detach().clone() if hasattr(values, "detach") else values.copy()

        self._state = map_nested(checked_copy, initial)

    def read(self, slots: np.ndarray) -> Any:
        return map_nested(lambda values: values[slots], self._state)

    def write(self, slots: np.ndarray, state: Any) -> None:
        def store(values: Any, new: Any) -> Any:
            if hasattr(new, "detach"):
                values, new = values.to(new.dtype), new.detach()
            else:  # an initial state of integer zeros must not round later states
                values = values.astype(np.result_type(values, new), copy=False)
            values[slots] = new
            return values

        self._state = map_nested(store, self._state, state)
