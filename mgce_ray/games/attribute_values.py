"""Reading, writing and multiplying the value at an attribute path of a game."""

import copy
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mgce_ray.common.errors import UserError, suggest
from mgce_ray.core.attribute_paths import Steps

FLOAT32_ROUNDING = 1e-6  # a game may keep a value in single precision


def read(game: Any, steps: Steps) -> Any:
    """The value itself, not a copy. A dot also reads a mapping's key."""
    value, owner = game, "the game"
    for step in steps:
        if isinstance(value, Mapping):
            if step.key not in list(value):
                raise UserError(f"{owner} has no key {step.key!r}. {suggest(step.key, map(str, value))}")
            value = value[step.key]
        elif step.is_index:
            try:
                value = value[step.key]
            except (LookupError, TypeError, ValueError) as error:
                raise UserError(f"{owner} has no such element: {error}. Check the index.") from error
        elif hasattr(value, step.key):
            value = getattr(value, step.key)
        else:
            names = sorted((name for name in dir(value) if "__" not in name), key=lambda name: name.startswith("_"))
            raise UserError(f"{owner} has no attribute {step.key!r}. {suggest(step.key, names)}")
        owner = step.text
    return value


def snapshot(game: Any, steps: Steps) -> Any:
    """As `read`, but later writes do not change it."""
    value = read(game, steps)
    return copy.deepcopy(value) if isinstance(value, np.ndarray | list) else value


def container(game: Any, steps: Steps) -> Any:
    """The object that `write` changes."""
    if _is_array(value := read(game, steps)):
        return value
    owner = read(game, steps[:-1])
    return container(game, steps[:-1]) if isinstance(owner, tuple) else owner


def write(game: Any, steps: Steps, value: Any) -> None:
    """Raises `UserError` unless the game then has this `value`. An array is filled in place, as simulators need."""
    current, owner, last = read(game, steps), read(game, steps[:-1]), steps[-1]
    if _is_numeric(current) and not np.size(current):
        raise UserError("it selects nothing. Check the index.")
    if _is_numeric(current) and value is not None and not _is_numeric(value):
        raise UserError(f"it is a number, and {value!r:.40} is not. Give a number.")
    try:
        if _is_array(current):
            current[...] = value
            if not holds(current, value):
                raise TypeError(f"it is an array of {current.dtype}")
            if holds(read(game, steps), value):
                return
            value = current  # a property gave out a copy, and may take it back
        if isinstance(owner, tuple):
            parts = list(owner)
            parts[last.key] = value
            write(game, steps[:-1], tuple(parts))
        elif last.is_index or isinstance(owner, Mapping):
            owner[last.key] = value
        else:
            setattr(owner, last.key, tuple(value) if isinstance(current, tuple) and isinstance(value, list) else value)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"it cannot take this value: {str(error).rstrip('.')}. Check the path and the value."
        ) from error
    if _is_numeric(value) and not holds(kept := read(game, steps), value):
        raise UserError(
            f"it is {kept!r:.60} after it was given {value!r:.60}. It may hold only whole numbers, or be a copy that "
            "the game computes. Name the attribute that it comes from, or use a wrapper."
        )


def multiplied(value: Any, factor: float) -> Any:
    """`value` times `factor`, as the same kind of thing. A whole number stays an integer, since it may be a count."""
    if isinstance(value, list | tuple) and _is_numeric(value):
        parts = [multiplied(part, factor) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if not _is_numeric(value) or np.asarray(value).dtype == bool:
        raise UserError(
            f"it is {value!r:.40}, and only numbers can be scaled. Name a number or an array, or use `set`."
        )
    product = value * factor
    is_whole = isinstance(value, int | np.integer) and np.isclose(product, round(product), 1e-12, 0)
    return round(product) if is_whole else product


def holds(kept: Any, value: Any, tolerance: float = FLOAT32_ROUNDING) -> bool:
    """Whether the numbers that a game has `kept` are this `value`."""
    if (
        type(kept) is float and type(value) is float and kept == value
    ):  # numpy takes as long as several steps of a small game
        return True
    try:
        return bool(np.allclose(kept, value, tolerance, 0, equal_nan=True))
    except (TypeError, ValueError):
        return False


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, Real) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf")
