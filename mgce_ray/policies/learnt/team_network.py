"""The networks that `mgce learn` trains. A team shares one, and each agent's number is among its inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from mgce_ray.policies.learnt.max_plus import max_plus
from mgce_ray.policies.learnt.roster import ILLEGAL_LOGIT, Roster

HIDDEN_WIDTH = 64
OUTPUT_INIT_SCALE = 0.1  # of the last layer's initial weights, so that an untrained policy is nearly uniform


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, outputs),
    )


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
