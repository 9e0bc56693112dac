"""Spread: agents cover as many landmarks without bumping into each other.

Everyone pays the distance from each landmark to its nearest agent, and each pays 1 per agent that it
touches; `local_ratio` weighs the second against the first. Success is every landmark covered at once.
"""

import math

import numpy as np
from pydantic import Field

from mgce_ray.games.built_in.particle_physics import (
    ZERO,
    Body,
    Landmark,
    ObservationTerm,
    ParticleArena,
    ParticleParams,
    absolute,
    body_row,
    relative,
    squared_distances,
)
from mgce_ray.games.rng import kernel

RADIUS = 0.15


class SpreadParams(ParticleParams):
    agents: int = Field(3, ge=1, le=6)
    local_ratio: float = Field(0.5, ge=0, le=1)
    goal_radius: float = Field(0.1, gt=0)


class Spread(ParticleArena):
    Params = SpreadParams
    params: SpreadParams

    def __init__(self, params: SpreadParams) -> None:
        bodies = [Body(f"agent_{n}", RADIUS, "royalblue") for n in range(params.agents)]
        super().__init__(params, bodies, [Landmark(0.05, "black")] * params.agents)

    def _observation_terms(self, agent: int) -> list[ObservationTerm]:
        agent_row = self.body_rows[agent]
        others = [row for row in self.body_rows if row != agent_row]
        silence = [(ZERO, ZERO)] * 2 * len(others)  # mpe2 has two message slots per other agent, which stay 0
        return (
            absolute(agent_row + 2) + absolute(agent_row) + relative(self.landmark_rows + others, agent_row) + silence
        )

    def _compute_rewards(self) -> None:
        _compute_rewards(
            self.state, self.rewards, self.solved, self.live, self.params.local_ratio, self.params.goal_radius
        )


@kernel
def _compute_rewards(
    state: np.ndarray, rewards: np.ndarray, solved: np.ndarray, live: int, local_ratio: float, goal_radius: float
) -> None:
    agents, shared = len(rewards), rewards[0]
    squared, nearest = np.empty(live), np.empty(live)
    for e in range(live):
        shared[e], solved[e] = 0.0, True
    for landmark in range(agents):
        row = body_row(agents) + 2 * landmark
        squared_distances(state, body_row(0), row, nearest)
        for agent in range(1, agents):
            squared_distances(state, body_row(agent), row, squared)
            for e in range(live):
                nearest[e] = min(nearest[e], squared[e])
        for e in range(live):
            shared[e] -= (1 - local_ratio) * math.sqrt(nearest[e])
            solved[e] &= nearest[e] < goal_radius * goal_radius
    for agent in range(1, agents):
        for e in range(live):
            rewards[agent, e] = shared[e]
    for agent in range(agents):
        for other in range(agent):
            squared_distances(state, body_row(agent), body_row(other), squared)
            for payer in (rewards[agent], rewards[other]):
                for e in range(live):
                    payer[e] -= local_ratio if squared[e] < (2 * RADIUS) ** 2 else 0.0
