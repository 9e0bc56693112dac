"""Tag: slow adversaries chase one fast agent around solid landmarks.

Every touch pays each adversary 10 and costs the agent 10, and the agent also pays for leaving the square.
With `shaping`, each adversary also pays for its distance to the agent.
Success is a touch for the adversaries, and an episode without one for the agent.
"""

import math

import numpy as np
from pydantic import Field

from mgce_ray.games.arena import Agents, Outcomes
from mgce_ray.games.built_in.particle_physics import (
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

PREY = "agent_0"
ADVERSARY_RADIUS, PREY_RADIUS = 0.075, 0.05  # these, the speeds and the rewards are mpe2's
TOUCH_REWARD = 10.0


class TagParams(ParticleParams):
    adversaries: int = Field(3, ge=1, le=8)
    landmarks: int = Field(2, ge=0, le=8)
    shaping: float = Field(0, ge=0)
    prey_speed: float = Field(1.3, gt=0, le=10)


class Tag(ParticleArena):
    Params = TagParams
    params: TagParams

    def __init__(self, params: TagParams) -> None:
        bodies = [
            Body(f"adversary_{n}", ADVERSARY_RADIUS, "orangered", acceleration=3.0, top_speed=1.0)
            for n in range(params.adversaries)
        ]
        bodies.append(Body(PREY, PREY_RADIUS, "seagreen", acceleration=4.0, top_speed=params.prey_speed))
        super().__init__(params, bodies, [Landmark(0.2, "black", collides=True, start_range=0.9)] * params.landmarks)

    def outcomes(self, agents: Agents) -> Outcomes:
        outcomes = super().outcomes(agents)
        return outcomes._replace(success=1 - outcomes.success) if agents == (PREY,) else outcomes

    def _observation_terms(self, agent: int) -> list[ObservationTerm]:
        agent_row, prey = self.body_rows[agent], self.body_rows[-1]
        others = [row for row in self.body_rows if row != agent_row]
        terms = absolute(agent_row + 2) + absolute(agent_row) + relative(self.landmark_rows + others, agent_row)
        return terms if agent_row == prey else terms + absolute(prey + 2)

    def _compute_rewards(self) -> None:
        _compute_rewards(self.state, self.rewards, self.solved, self.live, self.params.shaping)


@kernel
def _compute_rewards(state: np.ndarray, rewards: np.ndarray, solved: np.ndarray, live: int, shaping: float) -> None:
    prey = len(rewards) - 1
    squared, touch_rewards = np.empty(live), np.zeros(live)
    for adversary in range(prey):
        squared_distances(state, body_row(adversary), body_row(prey), squared)
        for e in range(live):
            touch_rewards[e] += TOUCH_REWARD if squared[e] < (ADVERSARY_RADIUS + PREY_RADIUS) ** 2 else 0.0
            rewards[adversary, e] = -shaping * math.sqrt(squared[e])
    for adversary in range(prey):
        for e in range(live):
            rewards[adversary, e] += touch_rewards[e]
    for e in range(live):
        rewards[prey, e] = (
            -touch_rewards[e]
            - _boundary_penalty(state[body_row(prey), e])
            - _boundary_penalty(state[body_row(prey) + 1, e])
        )
        solved[e] = touch_rewards[e] > 0


@kernel
def _boundary_penalty(coordinate: float) -> float:
    """mpe2's penalty for leaving the square."""
    x = abs(coordinate)
    return max(10 * (x - 0.9), 0.0) if x < 1 else min(math.exp(2 * x - 2), 10.0)
