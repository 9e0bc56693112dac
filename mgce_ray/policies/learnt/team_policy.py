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
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.learnt.team_network import Roster, TeamNetwork, feature_count, features
from mgce_ray.policies.learnt.training_record import training_record
from mgce_ray.policies.policy import Policy


def load_learnt(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    if spec.sample:
        raise UserError("sample: a learnt policy is stored for greedy play. Remove `sample`.")
    return TeamPolicy(_network(path), seat)


@cached_by_content
def _network(path: Path) -> TeamNetwork:
    roster, weights = Roster(**training_record(path)["roster"]), safetensors.torch.load_file(path)
    head_outputs = len(weights["head.4.bias"])
    network = TeamNetwork(roster, with_log_std=head_outputs > roster.outputs, with_payoffs="pair.0.bias" in weights)
    network.load_state_dict(weights)
    return network.requires_grad_(False)


def action_size(space: Any) -> int:
    return int(space.n if isinstance(space, spaces.Discrete) else np.prod(space.shape))


class TeamTurn(NamedTuple):
    """A turn as [episode, member] arrays, in which an agent that does not act now has only its first action."""

    observed: np.ndarray
    legal: np.ndarray
    # For each of the turn's rows: its episode, and its row and member in the arrays above.
    episode: np.ndarray
    row: np.ndarray
    member: np.ndarray


class TeamPolicy(Policy):
    def __init__(self, network: TeamNetwork, seat: Seat) -> None:
        super().__init__(seat)
        self.network, roster = network, network.roster
        if unknown := [agent for agent in seat.agents if agent not in roster.agents]:
            raise UserError(f"it learnt to play {listing(roster.agents)}, not {listing(unknown)}. Check `controls`.")
        self.members = [roster.agents.index(agent) for agent in seat.agents]
        space_type, first = spaces.Discrete if roster.discrete else spaces.Box, self.members[0]
        self.space: Any = next((space for space in seat.action_spaces if isinstance(space, space_type)), None)
        if (feature_total := feature_count(seat.observation_space)) != roster.observed[first]:
            raise UserError(
                f"it learnt observations of shape ({roster.observed[first]},), but the game's have ({feature_total},)."
            )
        if self.space is None or action_size(self.space) != roster.actions[first]:
            raise UserError(
                f"it learnt {roster.actions[first]} {space_type.__name__} actions, not {seat.action_spaces[0]}."
            )

    def start(self, seeds: np.ndarray) -> None:
        self._episodes = len(seeds)

    def act(self, turn: Turn) -> np.ndarray:
        member, episode = np.divmod(turn.slots, self._episodes)
        episodes, row = np.unique(episode, return_inverse=True)
        roster, flat = self.network.roster, features(self.seat.observation_space, turn.observations)
        observed = np.zeros((len(episodes), len(self.members), flat.shape[1]), np.float32)
        observed[row, member] = flat
        legal = np.zeros((*observed.shape[:2], roster.outputs), bool)
        legal[..., 0] = True
        legal[row, member, : roster.actions[self.members[0]]] = True if turn.mask is None else turn.mask
        actions = self.choose(TeamTurn(observed, legal, episode, row, member))[row, member]
        if roster.discrete:
            return actions + self.space.start
        require_finite(actions)
        actions = actions[:, : action_size(self.space)].clip(-1, 1).reshape(-1, *self.space.shape)
        return rescaled(self.space, actions).astype(self.space.dtype)

    @torch.no_grad()
    def choose(self, team_turn: TeamTurn) -> np.ndarray:
        """[episode, member] discrete actions, or [episode, member, component] ones in [−1, 1]."""
        inputs = self.network.encode(team_turn.observed, self.members)
        if self.network.roster.discrete:
            return self.network.best_actions(inputs, team_turn.legal, self.members)
        return self.network.head(inputs)[..., : self.network.roster.outputs].tanh().numpy()
