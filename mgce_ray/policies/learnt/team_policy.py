"""Playing what `mgce learn` wrote, and the zoo. It needs torch, but no learning library."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces

from mgce_ray.common.errors import UserError, listing
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.policies.action_checks import require_finite, rescaled
from mgce_ray.policies.checkpoints.formats import training_record
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.learnt.team_network import Roster, TeamNetwork, feature_count, features
from mgce_ray.policies.policy import Policy


def load_learned(path: Path, spec: StrategySpec, seat: Seat) -> Policy:
    if spec.sample:
        raise UserError("sample: a learnt policy is stored for greedy play. Remove `sample`.")
    return TeamPolicy(_network(path), seat)


@cached_by_content
def _network(path: Path) -> TeamNetwork:
    roster, weights = Roster(**training_record(path)["roster"]), safetensors.torch.load_file(path)
    network = TeamNetwork(roster, len(weights["head.4.bias"]) > roster.outputs, "pair.0.bias" in weights)
    network.load_state_dict(weights)
    return network.requires_grad_(False)


def action_size(space: Any) -> int:
    return int(space.n if isinstance(space, spaces.Discrete) else np.prod(space.shape))


class Block(NamedTuple):
    """A turn as [episode, member] arrays, in which an agent that does not act now has only its first action."""

    observed: np.ndarray
    legal: np.ndarray
    # For each of the turn's rows: its episode, and its place in the block.
    episode: np.ndarray
    row: np.ndarray
    member: np.ndarray


class TeamPolicy(Policy):
    def __init__(self, network: TeamNetwork, seat: Seat) -> None:
        super().__init__(seat)
        self.network, roster = network, network.roster
        if strangers := [agent for agent in seat.agents if agent not in roster.agents]:
            raise UserError(f"it learnt to play {listing(roster.agents)}, not {listing(strangers)}. Check `controls`.")
        self.members = [roster.agents.index(agent) for agent in seat.agents]
        kind, first = spaces.Discrete if roster.discrete else spaces.Box, self.members[0]
        self.space: Any = next((space for space in seat.action_spaces if isinstance(space, kind)), None)
        if (given := feature_count(seat.observation_space)) != roster.observed[first]:
            raise UserError(
                f"it learnt observations of shape ({roster.observed[first]},), but the game's have ({given},)."
            )
        if self.space is None or action_size(self.space) != roster.actions[first]:
            raise UserError(f"it learnt {roster.actions[first]} {kind.__name__} actions, not {seat.action_spaces[0]}.")

    def start(self, seeds: np.ndarray) -> None:
        self._episodes = len(seeds)

    def act(self, turn: Turn) -> np.ndarray:
        member, episode = np.divmod(turn.slots, self._episodes)
        episodes, row = np.unique(episode, return_inverse=True)
        roster, seen = self.network.roster, features(self.seat.observation_space, turn.observations)
        observed = np.zeros((len(episodes), len(self.members), seen.shape[1]), np.float32)
        observed[row, member] = seen
        legal = np.zeros((*observed.shape[:2], roster.outputs), bool)
        legal[..., 0] = True
        legal[row, member, : roster.actions[self.members[0]]] = True if turn.mask is None else turn.mask
        actions = self.choose(Block(observed, legal, episode, row, member))[row, member]
        if roster.discrete:
            return actions + self.space.start
        require_finite(actions)
        return rescaled(
            self.space, actions[:, : action_size(self.space)].clip(-1, 1).reshape(-1, *self.space.shape)
        ).astype(self.space.dtype)

    @torch.no_grad()
    def choose(self, block: Block) -> np.ndarray:
        """[episode, member] discrete actions, or [episode, member, component] ones in [−1, 1]."""
        inputs = self.network.encode(block.observed, self.members)
        if self.network.roster.discrete:
            return self.network.best_actions(inputs, block.legal, self.members)
        return self.network.head(inputs)[..., : self.network.roster.outputs].tanh().numpy()
