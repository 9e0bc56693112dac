"""Checking and converting a policy's actions before a game sees them, so that a broken policy is never scored."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.games.space_batches import choice_sizes, is_bounded, leaves, map_leaves, shape_of
from mgce_ray.policies.random_and_idle import are_legal


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def require_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:  # quicker than `all`
        raise PlayError("the policy returned NaN or infinity.")


def checked_actions(space: Space, actions: Batch, turn: Turn) -> Batch:
    """The actions in their space's types. Continuous ones are clipped to its bounds."""
    try:
        actions = map_leaves(lambda leaf, values: _checked(leaf, values, len(turn.slots)), space, actions)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise PlayError(f"the policy's actions are not a batch of {space} ({error!r}).") from error
    if turn.mask is not None and not are_legal(space, actions, turn.mask).all():
        raise PlayError("the policy chose an action that the mask forbids. Have it read the action mask.")
    return actions


def rescaled(leaf: Space, actions: np.ndarray) -> np.ndarray:
    """Continuous actions, from [−1, 1] to the space's bounds."""
    if not isinstance(leaf, spaces.Box):
        return actions
    require_bounds(leaf)
    return leaf.low + (actions + 1) / 2 * (leaf.high - leaf.low)


def require_bounds(leaf: spaces.Box) -> None:
    if not is_bounded(leaf):
        raise PlayError(f"rescale needs bounds, and {leaf} has none.")


def matching_action_space(trained: Space, seat: Seat, rescale: bool) -> Space:
    """The one of the seat's action spaces that matches the space that a checkpoint was `trained` on."""
    for space in seat.action_spaces:
        if shape_of(space) == shape_of(trained):
            for (trained_leaf,), (game_leaf,) in zip(leaves(trained), leaves(space), strict=True):
                low, high = (-1, 1) if rescale else (getattr(game_leaf, "low", 0), getattr(game_leaf, "high", 0))
                if isinstance(trained_leaf, spaces.Box) and not (
                    np.allclose(trained_leaf.low, low) and np.allclose(trained_leaf.high, high)
                ):
                    raise UserError(
                        f"it was trained on actions in {trained_leaf}, but the game takes {game_leaf}. "
                        "Set `rescale: true` if, and only if, training mapped [-1, 1] to the game's range."
                    )
            return space
    raise UserError(f"it was trained on the actions {trained}, but the game takes {seat.action_spaces[-1]}.")


def _checked(leaf: Any, actions: Any, rows: int) -> np.ndarray:
    values, shape = as_array(actions), (rows, *leaf.shape)
    if values.dtype.kind not in "biuf":
        raise PlayError(f"the policy returned {actions!r:.60}, not an array of numbers.")
    # An action that is a single number may have the shape (rows,) or (rows, 1).
    if values.shape != shape and not (np.prod(leaf.shape) == 1 and values.shape in [(rows,), (rows, 1)]):
        raise PlayError(f"the policy returned shape {values.shape} for {rows} observations; {leaf} needs {shape}.")
    values = values.reshape(shape)
    require_finite(values)
    if isinstance(leaf, spaces.Box):
        clipped = np.minimum(np.maximum(values, leaf.low), leaf.high)  # quicker than `clip`
        return np.ascontiguousarray(clipped if leaf.dtype.kind == "f" else clipped.round(), leaf.dtype)
    choices = values.astype(leaf.dtype, copy=False)
    offsets = (choices - getattr(leaf, "start", 0)).reshape(rows, -1)
    is_rounded = choices is not values and np.count_nonzero(choices != values)
    if is_rounded or np.count_nonzero((offsets < 0) | (offsets >= choice_sizes(leaf))):
        raise PlayError(f"the policy returned actions outside {leaf}, from {values.min()} to {values.max()}.")
    return choices
