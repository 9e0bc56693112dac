"""The networks of a learnt strategy. A team shares one, and each agent's number is among its inputs."""

import itertools
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from mgce_ray.games.arena import Batch
from mgce_ray.games.space_batches import leaves
from mgce_ray.policies.learnt.max_plus import max_plus
from mgce_ray.policies.network_policy import flattened

HIDDEN_WIDTH = 64
ILLEGAL_LOGIT = -1e9  # for a masked action's logit or value; finite, so that entropies and gradients are
OUTPUT_INIT_SCALE = 0.1  # of the last layer's initial weights, so that an untrained policy is nearly uniform


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, outputs),
    )


def features(space: Space, observations: Batch) -> np.ndarray:
    """[row, feature]: the observation flattened, without its action mask."""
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


class TeamNetwork(nn.Module):
    """`head` gives action values, logits, or a continuous action's mean and, `with_log_std`, its log deviation.

    `with_payoffs` adds `pair`, which gives each pair of agents a payoff for each pair of actions. `mean` and `scale`
    standardise the observations. Weights files use these four names.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, roster: Roster, with_log_std: bool = False, with_payoffs: bool = False) -> None:
        super().__init__()
        self.roster, shape = roster, (len(roster.agents), max(roster.observed))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.head = mlp(roster.inputs, roster.outputs * (1 + with_log_std))
        self.pair = mlp(2 * roster.inputs, roster.outputs**2) if with_payoffs else None
        with torch.no_grad():
            for parameter in self.head[-1].parameters():
                parameter.mul_(OUTPUT_INIT_SCALE)

    def encode(self, observed: np.ndarray, members: list[int]) -> Tensor:
        """[..., member, feature] as the networks take it: standardised, padded, and with the agent's number."""
        width, longest = observed.shape[-1], self.mean.shape[1]
        inputs = np.zeros((*observed.shape[:-1], self.roster.inputs), np.float32)
        inputs[..., :width] = (observed - self.mean.numpy()[members, :width]) * self.scale.numpy()[members, :width]
        inputs[..., range(len(members)), longest + np.array(members)] = 1
        return torch.from_numpy(inputs)

    def payoffs(self, inputs: Tensor, edges: np.ndarray) -> Tensor:
        """[row, edge, action, action], the same whichever agent of a pair comes first, and averaged over the edges."""
        assert self.pair is not None
        first, second = (inputs[:, ends.tolist()] for ends in edges.T)
        both = self.pair(torch.stack([torch.cat([first, second], 2), torch.cat([second, first], 2)]))
        forward, backward = both.unflatten(-1, (self.roster.outputs, self.roster.outputs))
        team_edges = self.roster.edges(list(range(len(self.roster.agents))))
        return (forward + backward.mT) / (2 * max(len(team_edges), 1))

    @torch.no_grad()
    def best_actions(self, inputs: Tensor, legal: np.ndarray, members: list[int]) -> np.ndarray:
        """[row, member]: the greedy discrete actions."""
        values, edges = (
            np.where(legal, self.head(inputs).numpy(), np.float32(ILLEGAL_LOGIT)),
            self.roster.edges(members),
        )
        if self.pair is None or not len(edges):
            return values.argmax(-1)
        return max_plus(values / np.float32(len(self.roster.agents)), self.payoffs(inputs, edges).numpy(), edges)
