"""Batches of observations or actions, which nest as their spaces do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import PlayError
from mgce_ray.games.arena import Batch

CHOICES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Dict and Tuple are abstract collections, which `isinstance` rules out slowly.
_LEAVES = frozenset({spaces.Box, *CHOICES})


def map_leaves(function: Callable[..., Any], space: Space, *batches: Batch) -> Batch:
    """Call `function(leaf space, *leaf arrays)` throughout a Dict or Tuple space, in the space's order."""
    if type(space) in _LEAVES:
        return function(space, *batches)
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, part, *(b[key] for b in batches)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, *(b[n] for b in batches)) for n, part in enumerate(space))
    return function(space, *batches)


def leaves(space: Space, *batches: Batch) -> list[tuple[Any, ...]]:
    """(leaf space, *leaf arrays), in the space's order."""
    collected: list[tuple[Any, ...]] = []
    map_leaves(lambda *leaf: collected.append(leaf), space, *batches)
    return collected


def shape_of(space: Space) -> Any:
    """What a policy relies on: the nesting and sizes, not the bounds."""

    def size(leaf: Space) -> Any:
        return leaf.shape if isinstance(leaf, spaces.Box) else str(leaf)

    return map_leaves(size, space)


def choice_sizes(space: Any) -> np.ndarray:
    """How many options each component of a Discrete, MultiDiscrete or MultiBinary action has."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(np.prod(space.shape), 2)
    return np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)


def is_bounded(box: spaces.Box) -> bool:
    """As its own method, which is slow enough to matter in every step of a small batch."""
    return np.count_nonzero(box.bounded_below & box.bounded_above) == box.low.size


def stack(space: Space, samples: list[Any]) -> Batch:
    """A batch from single observations."""
    if type(space) not in _LEAVES and isinstance(space, spaces.Dict):
        return {key: stack(part, [sample[key] for sample in samples]) for key, part in space.items()}
    if type(space) not in _LEAVES and isinstance(space, spaces.Tuple):
        return tuple(stack(part, [sample[n] for sample in samples]) for n, part in enumerate(space))
    leaf: Any = space
    batch = np.array(samples)
    if batch.shape[1:] != leaf.shape:
        if batch[0].size != np.prod(leaf.shape):
            raise PlayError(f"the game gave an observation of shape {batch.shape[1:]}, but its space is {leaf}.")
        batch = batch.reshape(-1, *leaf.shape)
    declared = batch.astype(leaf.dtype, copy=False)
    # If a game declares integers but gives fractions, they are kept rather than truncated.
    return declared if declared is batch or leaf.dtype.kind == "f" or np.array_equal(declared, batch) else batch


def unstack(space: Space, batch: Batch) -> Sequence[Any]:
    """Single actions from a batch."""
    if isinstance(space, spaces.Discrete):
        return batch.tolist()
    if isinstance(space, spaces.Dict):
        parts = [unstack(part, batch[key]) for key, part in space.items()]
        return [dict(zip(space, values, strict=True)) for values in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*(unstack(*pair) for pair in zip(space, batch, strict=True)), strict=True))
    return batch


def stack_masks(space: Space, masks: list[Any]) -> np.ndarray | None:
    """[row, option]: the options of the action's components in turn. A row without a mask allows everything."""
    if all(mask is None for mask in masks):
        return None
    if not isinstance(space, CHOICES):
        raise PlayError(f"the game gave an action mask for {space}. Masks need a discrete action space.")
    options = choice_sizes(space).sum()

    def flat(mask: Any) -> np.ndarray:
        if mask is None:
            return np.ones(options, bool)
        mask = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else np.ravel(mask)
        if isinstance(space, spaces.MultiBinary) and 2 * len(mask) == options:
            return np.stack([mask != 1, mask != 0], axis=1).ravel()  # Gymnasium's form: 0, 1, or 2 for either
        if len(mask) != options:
            raise PlayError(f"the game gave an action mask of {len(mask)} entries, but {space} has {options} options.")
        return mask

    return np.array([flat(mask) for mask in masks]).astype(bool)
