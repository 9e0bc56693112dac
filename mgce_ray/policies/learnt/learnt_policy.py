"""Playing what `mgce learn` wrote, and the zoo, without torch.

It computes what `TeamNetwork` does, and tests/policies/test_zoo.py holds the two together.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.rng import kernel
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.dense.dense_network import DenseNetwork, Step
from mgce_ray.policies.learnt.max_plus import max_plus
from mgce_ray.policies.learnt.roster import ILLEGAL_LOGIT, Roster, features
from mgce_ray.policies.learnt.team_policy import TeamPolicy, TeamTurn
from mgce_ray.policies.learnt.training_record import training_record
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.random_and_idle import first_largest

LINEAR_LAYERS = (0, 2, 4)  # their places in `team_network.mlp`, which has a ReLU between each two
GRAPH_EPISODES = 500  # whose inputs and payoffs on all edges stay in the cache together


class LearntTeam(NamedTuple):
    """A weights file, under `TeamNetwork`'s names. `head` gives action values, or continuous actions in [−1, 1]."""

    roster: Roster
    mean: np.ndarray
    scale: np.ndarray
    head: DenseNetwork
    pair: DenseNetwork | None


def load_learnt(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    if spec.sample:
        raise UserError("sample: a learnt policy is stored for greedy play. Remove `sample`.")
    return LearntPolicy(_team(path), seat)


@cached_by_content
def _team(path: Path) -> LearntTeam:
    roster, weights = Roster(**training_record(path)["roster"]), safetensors.numpy.load_file(path)

    def mlp(name: str, outputs: int) -> list[Step]:
        *hidden, last = ((weights[f"{name}.{n}.weight"], weights[f"{name}.{n}.bias"]) for n in LINEAR_LAYERS)
        steps = [step for layer in hidden for step in (Step("linear", layer), Step("relu"))]
        return [*steps, Step("linear", tuple(values[:outputs] for values in last))]  # without any log deviations

    if not weights["mean"].shape == weights["scale"].shape == (len(roster.agents), max(roster.observed)):
        raise UserError("its weights do not fit its team, so it is damaged. Train it again.")
    head = DenseNetwork(mlp("head", roster.outputs) + ([] if roster.discrete else [Step("tanh")]))
    pair = DenseNetwork(mlp("pair", roster.outputs**2)) if "pair.0.bias" in weights else None
    return LearntTeam(roster, weights["mean"], weights["scale"], head, pair)


class LearntPolicy(TeamPolicy):
    def __init__(self, team: LearntTeam, seat: Seat) -> None:
        super().__init__(team.roster, seat)
        self._team, self._numbers = team, np.array(self.members)
        self._edges = team.roster.edges(self.members)
        self._coordinates = team.pair is not None and len(self._edges) > 0
        self._team_edges = len(team.roster.edges(list(range(len(team.roster.agents)))))

    def act(self, turn: Turn) -> np.ndarray:
        if self._coordinates:
            return super().act(turn)
        outputs = self._team.head(self._encode(features(self.seat.observation_space, turn.observations), turn.slots))
        if not self.roster.discrete:
            return self.in_space(outputs)
        values = outputs[:, : self.action_count]
        if turn.mask is not None:
            values = np.where(turn.mask, values, np.float32(ILLEGAL_LOGIT))
        return first_largest(values, self.space.start)

    def choose(self, team_turn: TeamTurn) -> np.ndarray:
        """The best joint actions on the coordination graph. Agents that have none act row by row instead."""
        observed, legal = team_turn.observed, team_turn.legal
        parts = (slice(start, start + GRAPH_EPISODES) for start in range(0, len(observed), GRAPH_EPISODES))
        return np.concatenate([self._coordinate(observed[part], legal[part]) for part in parts])

    def _coordinate(self, observed: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Episodes are the last axis in memory throughout, as the networks and `max_plus` work quickest."""
        assert self._team.pair is not None
        (episodes, members, width), actions = observed.shape, self.roster.outputs
        slots = np.arange(members).repeat(episodes) * self._episodes
        rows = self._encode(observed.T.reshape(width, -1).T, slots)
        values = self._team.head(rows).T.reshape(actions, members, episodes)
        utilities = np.where(legal.T.copy(), values, np.float32(ILLEGAL_LOGIT)) / np.float32(len(self.roster.agents))
        inputs = rows.T.reshape(-1, members, episodes)
        # Each edge from its first end, then from its second, as [feature, direction, edge, episode].
        pairs = np.concatenate([inputs.take(ends, axis=1) for ends in (self._edges.T, self._edges.T[::-1])])
        both = self._team.pair(pairs.reshape(len(pairs), -1).T).T.reshape(actions, actions, *pairs.shape[1:])
        payoffs = (both[:, :, 0] + both[:, :, 1].swapaxes(0, 1)) / (2 * self._team_edges)
        return max_plus(utilities.T, payoffs.transpose(3, 2, 0, 1), self._edges)

    def _encode(self, observed: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return _encode(observed.T, slots, self._episodes, self._numbers, self._team.mean, self._team.scale).T


@kernel
def _encode(
    observed: np.ndarray, slots: np.ndarray, episodes: int, numbers: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """[feature, row]: standardised, padded, and with the agent's number. `numbers` are those of the seat's agents."""
    agents, longest = mean.shape
    if len(observed) > longest:
        raise ValueError("the observations are longer than their space says")
    inputs, start = np.empty((longest + agents, len(slots)), np.float32), 0
    while start < len(slots):  # over runs of one agent's rows, so that the loops vectorise
        member, stop = slots[start] // episodes, start + 1
        while stop < len(slots) and member * episodes <= slots[stop] < (member + 1) * episodes:
            stop += 1
        agent = numbers[member]
        for feature in range(len(observed)):
            centre, factor = mean[agent, feature], scale[agent, feature]
            for row in range(np.uintp(start), np.uintp(stop)):
                inputs[feature, row] = (observed[feature, row] - centre) * factor
        for feature in range(len(observed), len(inputs)):
            for row in range(np.uintp(start), np.uintp(stop)):
                inputs[feature, row] = feature == longest + agent
        start = stop
    return inputs
