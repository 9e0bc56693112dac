"""Random and idle actions, for any space."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.common.errors import PlayError
from mgce_ray.games.arena import Batch, Turn
from mgce_ray.games.rng import kernel, normals, uniform, uniforms
from mgce_ray.games.space_batches import choice_sizes, is_bounded, map_leaves
from mgce_ray.policies.policy import Policy

LOWEST_LEGAL = -1e30  # a legal option still beats a masked one, at −inf, when its own preference is −inf


class RandomPolicy(Policy):
    """Uniform over the legal actions."""

    def start(self, seeds: np.ndarray) -> None:
        self._streams = self.agent_streams(seeds, "random")

    def act(self, turn: Turn) -> Batch:
        return random_actions(self.seat.action_spaces[0], self._streams, turn)


class IdlePolicy(Policy):
    """A disabled agent."""

    def act(self, turn: Turn) -> Batch:
        return idle_actions(self.seat.action_spaces[0], len(turn.slots), turn.mask)


def best_choices(space: Any, preferences: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The most preferred legal option of each component. Columns hold the components' options in turn."""
    if mask is None and isinstance(space, spaces.Discrete):
        return first_largest(preferences, space.start)
    if mask is not None:
        preferences = np.where(mask, np.maximum(preferences, LOWEST_LEGAL), -np.inf)
    parts = np.split(preferences, np.cumsum(choice_sizes(space))[:-1], axis=1)
    if mask is not None and any(np.isneginf(part).all(axis=1).any() for part in parts):
        raise PlayError("the game's action mask allows no action.")
    choices = np.stack([part.argmax(axis=1) for part in parts], axis=1).reshape(-1, *space.shape)
    return (choices + getattr(space, "start", 0)).astype(space.dtype)


@kernel
def first_largest(values: np.ndarray, start: int) -> np.ndarray:
    """argmax along rows, which numpy does slowly for short ones."""
    best, largest = np.full(len(values), start, np.int64), values[:, 0].copy()
    for column in range(1, values.shape[1]):  # rows are innermost, so that a dense network's outputs vectorise
        for row in range(len(values)):
            is_larger = values[row, column] > largest[row]
            best[row] = start + column if is_larger else best[row]
            largest[row] = values[row, column] if is_larger else largest[row]
    return best


def are_legal(space: Any, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Per row, whether the mask allows every component of the action."""
    sizes = choice_sizes(space)
    columns = (actions - getattr(space, "start", 0)).reshape(len(actions), -1) + np.cumsum(sizes) - sizes
    return np.asarray(np.take_along_axis(mask, columns, axis=1).all(axis=1))


def random_actions(space: Space, streams: np.ndarray, turn: Turn) -> Batch:
    """Uniform over the legal actions; for an unbounded Box, standard normal and clipped."""

    def draw(leaf: Space) -> np.ndarray:
        if not isinstance(leaf, spaces.Box):
            return best_choices(leaf, uniforms(streams, turn.slots, choice_sizes(leaf).sum()), turn.mask)
        low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
        is_integer = leaf.dtype.kind != "f"
        if is_bounded(leaf):
            values = _uniform_between(streams, turn.slots, low, high + 1 if is_integer else high)
        else:
            values = np.clip(normals(streams, turn.slots, len(low)) + np.clip(0, low, high), low, high)
        return (np.floor(values) if is_integer else values).astype(leaf.dtype).reshape(-1, *leaf.shape)

    return map_leaves(draw, space)


@kernel
def _uniform_between(streams: np.ndarray, slots: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    draws = np.empty((len(slots), len(low)))
    for row, slot in enumerate(slots):
        for column in range(len(low)):
            draws[row, column] = low[column] + (high[column] - low[column]) * uniform(streams, slot)
    return draws


def idle_actions(space: Space, rows: int, mask: np.ndarray | None) -> Batch:
    """The action nearest to zero, or the first legal choice."""

    def idle(leaf: Space) -> np.ndarray:
        if isinstance(leaf, spaces.Box):
            return np.clip(np.zeros((rows, *leaf.shape), leaf.dtype), leaf.low, leaf.high)
        return best_choices(leaf, np.zeros((rows, choice_sizes(leaf).sum())), mask)

    return map_leaves(idle, space)


def where_rows(space: Space, condition: np.ndarray, chosen: Batch, otherwise: Batch) -> Batch:
    """The rows of `chosen` where `condition` holds, and those of `otherwise` elsewhere."""
    return map_leaves(lambda _, a, b: np.where(condition, a.T, b.T).T, space, chosen, otherwise)
