"""Batches of observations or actions, which nest as their spaces do."""

from collections.abc import Callable
from typing import Any

from gymnasium import Space, spaces

from mgce_ray.games.arena import Batch


def map_leaves(function: Callable[..., Any], space: Space, *batches: Batch) -> Batch:
    """Call `function(leaf space, *leaf arrays)` throughout a Dict or Tuple space, in the space's order."""
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, part, *(b[key] for b in batches)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, *(b[n] for b in batches)) for n, part in enumerate(space))
    return function(space, *batches)


def leaves(space: Space, *batches: Batch) -> list[tuple[Any, ...]]:
    """(leaf space, *leaf arrays), in the space's order."""
    found: list[tuple[Any, ...]] = []
    map_leaves(lambda *leaf: found.append(leaf), space, *batches)
    return found


def shape_of(space: Space) -> Any:
    """What a policy relies on: the nesting and sizes, not the bounds."""

    def size(leaf: Space) -> Any:
        return leaf.shape if isinstance(leaf, spaces.Box) else str(leaf)

    return map_leaves(size, space)
