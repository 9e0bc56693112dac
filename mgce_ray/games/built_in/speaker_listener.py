"""Speaker and listener: only the speaker knows which of three landmarks is the goal, and only the listener moves.

Both pay the listener's squared distance to the goal. Success is the listener on the goal.
"""

import numpy as np
from pydantic import Field

from mgce_ray.games.built_in.particle_physics import (
    PUSHES,
    Body,
    Landmark,
    ObservationTerm,
    ParticleArena,
    ParticleParams,
    absolute,
    body_row,
    relative,
)
from mgce_ray.games.rng import kernel, uniform

SPEAKER, LISTENER = 0, 1
# The game's own rows: the goal's colour, which is the speaker's observation, and the last message.
COLOUR, MESSAGE = 15, 18
LANDMARKS = 9  # the row of the first landmark's position
BRIGHT, DIM = 0.65, 0.15  # the goal's own channel of its colour, and the other two, as in mpe2


class SpeakerListenerParams(ParticleParams):
    goal_radius: float = Field(0.115, gt=0)


class SpeakerListener(ParticleArena):
    Params = SpeakerListenerParams
    params: SpeakerListenerParams

    def __init__(self, params: SpeakerListenerParams) -> None:
        bodies = [
            Body("speaker_0", 0.075, "gray", acceleration=0.0, collides=False),
            Body("listener_0", 0.075, "gold", collides=False),
        ]
        super().__init__(params, bodies, [Landmark(0.04, colour) for colour in ("red", "green", "blue")], extra=6)

    def arrange(self, agents: np.ndarray, landmarks: np.ndarray, goal: int = 0) -> None:
        super().arrange(agents, landmarks)
        self.state[COLOUR : COLOUR + 3] = np.where(np.arange(3) == goal, BRIGHT, DIM)[:, None]

    def _observation_terms(self, agent: int) -> list[ObservationTerm]:
        if agent == SPEAKER:
            return absolute(COLOUR, 3)
        agent_row = self.body_rows[LISTENER]
        return absolute(agent_row + 2) + relative(self.landmark_rows, agent_row) + absolute(MESSAGE, 3)

    def _effects_of(self, agent: int) -> np.ndarray:
        """The speaker's words come after the two controls that push."""
        return np.eye(3, 5, k=2) if agent == SPEAKER else PUSHES

    def _place_extra(self) -> None:
        _choose_goals(self.state, self.streams)

    def _compute_rewards(self) -> None:
        _compute_rewards(self.state, self.controls, self.rewards, self.solved, self.live, self.params.goal_radius)


@kernel
def _choose_goals(state: np.ndarray, streams: np.ndarray) -> None:
    for e in range(len(streams)):
        goal = int(3 * uniform(streams, e))
        for landmark in range(3):
            state[COLOUR + landmark, e] = BRIGHT if landmark == goal else DIM


@kernel
def _compute_rewards(
    state: np.ndarray, controls: np.ndarray, rewards: np.ndarray, solved: np.ndarray, live: int, goal_radius: float
) -> None:
    agent_row = body_row(LISTENER)
    for e in range(live):
        row = LANDMARKS + 2 * (state[COLOUR + 1, e] == BRIGHT) + 4 * (state[COLOUR + 2, e] == BRIGHT)
        squared_distance = (state[agent_row, e] - state[row, e]) ** 2 + (
            state[agent_row + 1, e] - state[row + 1, e]
        ) ** 2
        rewards[SPEAKER, e] = rewards[LISTENER, e] = -squared_distance
        solved[e] = squared_distance < goal_radius * goal_radius
        for word in range(3):
            state[MESSAGE + word, e] = controls[SPEAKER, 2 + word, e]
