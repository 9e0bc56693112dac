"""Who is in a learnt team, and how many features and actions each has."""

import itertools
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mgce_ray.games.arena import Batch
from mgce_ray.games.space_batches import leaves
from mgce_ray.policies.network_policy import flattened

ILLEGAL_LOGIT = -1e9  # for a masked action's logit or value; finite, so that entropies and gradients are


def features(space: Space, observations: Batch) -> np.ndarray:
    """[row, feature]: the observation flattened, without its action mask."""
    if type(space) is spaces.Box:
        return observations.reshape(len(observations), -1).astype(np.float32, copy=False)
    if isinstance(space, spaces.Dict):
        space = spaces.Dict([(key, part) for key, part in space.items() if key != "action_mask"])
    parts = [flattened(leaf, values) for leaf, values in leaves(space, observations)]
    return (parts[0] if len(parts) == 1 else np.hstack(parts)).astype(np.float32, copy=False)


def feature_count(space: Space) -> int:
    masked = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
    return spaces.flatdim(space) - (spaces.flatdim(space["action_mask"]) if masked else 0)  # type: ignore[index]


@dataclass(frozen=True)
class Roster:
    """The team's agents and their sizes. Shorter observations and actions are padded to the longest.

    The fields are stored in weights files under these names.
    """

    agents: list[str]
    observed: list[int]  # each agent's number of observed features
    actions: list[int]  # each agent's number of choices, or of continuous components
    groups: list[int]  # agents that act at once, with the same spaces, share a number
    discrete: bool

    @property
    def inputs(self) -> int:
        return max(self.observed) + len(self.agents)

    @property
    def outputs(self) -> int:
        return max(self.actions)

    def edges(self, members: list[int]) -> np.ndarray:
        """The pairs among `members`, by position, that act in one call and so can coordinate."""
        pairs = itertools.combinations(range(len(members)), 2)
        edges = [(a, b) for a, b in pairs if self.groups[members[a]] == self.groups[members[b]]]
        return np.array(edges, np.int64).reshape(-1, 2)

    @cached_property
    def legal(self) -> np.ndarray:
        """[agent, action]: which are not padding."""
        return np.arange(self.outputs) < np.array(self.actions)[:, None]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
