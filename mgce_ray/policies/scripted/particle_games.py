"""A scripted strategy for each particle game. Each agent sees only its own observation."""

import itertools

import numpy as np

from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.built_in.tag import PREY
from mgce_ray.games.rng import kernel
from mgce_ray.policies.policy import Policy

# Steering: a push in proportion to the gap, less the distance that the agent would still coast.
GAIN, COAST = np.float32(6.0), np.float32(0.3)
VELOCITY, POSITION, LANDMARKS = 0, 2, 4  # where these start in an observation of spread or tag
TILE_ROWS = 512  # rows that `_assign` works on at a time, so that its arrays stay in the fastest cache
# Tag: adversaries push at full force towards where the prey will be, looking further ahead the further away it is.
CHASE_GAIN, MAX_LEAD = np.float32(20), np.float32(0.6)
EDGE_REPULSION = np.float32(6)  # on the prey, times the cube of its position


class Assigner(Policy):
    """Spread: every agent works out the same assignment of landmarks, the one with the least squared distance."""

    def __init__(self, seat: Seat, agents: int) -> None:
        super().__init__(seat)
        self._assignments = np.array(list(itertools.permutations(range(agents))))

    def act(self, turn: Turn) -> np.ndarray:
        return _assign(_columns(turn), self._assignments).T


class Signaller(Policy):
    """Speaker and listener: the speaker names the goal's colour, and the listener goes there."""

    def act(self, turn: Turn) -> np.ndarray:
        observations = _columns(turn)
        return _speak(observations).T if self.seat.agents == ("speaker_0",) else _listen(observations).T


class Tagger(Policy):
    """Tag: adversaries aim ahead of the prey, which shies from them and from the edges."""

    def __init__(self, seat: Seat, adversaries: int, landmarks: int) -> None:
        super().__init__(seat)
        self._others, self._adversaries = LANDMARKS + 2 * landmarks, adversaries
        self._is_prey = np.array([agent == PREY for agent in seat.agents])

    def act(self, turn: Turn) -> np.ndarray:
        if self._is_prey[0]:
            return _flee(_columns(turn), self._others, self._adversaries).T
        return _chase(_columns(turn), self._others + 2 * (self._adversaries - 1)).T


def _columns(turn: Turn) -> np.ndarray:
    """The observations as [feature, row], which the kernels take."""
    return np.ascontiguousarray(turn.observations.T)


@kernel
def _force_to_actions(force: np.ndarray) -> np.ndarray:
    """[x or y, row] as continuous actions: nowhere, −x, +x, −y, +y. The game clips them to 0–1."""
    actions = np.empty((5, force.shape[1]), np.float32)
    for row in range(force.shape[1]):
        x, y = force[0, row], force[1, row]
        actions[0, row], actions[1, row], actions[2, row], actions[3, row], actions[4, row] = 0.0, -x, x, -y, y
    return actions


@kernel
def _approach(gap: np.ndarray, observations: np.ndarray) -> np.ndarray:
    for axis in range(2):
        force, velocity = gap[axis], observations[VELOCITY + axis]
        for row in range(len(force)):
            force[row] = GAIN * (force[row] - COAST * velocity[row])
    return _force_to_actions(gap)


@kernel
def _assign(observations: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """Steer each agent to its landmark in the best assignment.

    The least sum of squared distances is the greatest sum of dot products. Positions are relative to the agent.
    """
    agents, gap = assignments.shape[1], np.empty((2, observations.shape[1]), np.float32)
    # The dot product of each agent's position with each landmark's. Those of the observing agent stay zero.
    products = np.zeros((agents, agents, TILE_ROWS), np.float32)
    best, total = np.empty(TILE_ROWS, np.float32), np.empty(TILE_ROWS, np.float32)
    for start in range(0, observations.shape[1], TILE_ROWS):
        rows = min(TILE_ROWS, observations.shape[1] - start)
        for other in range(1, agents):
            at = LANDMARKS + 2 * (agents + other - 1)
            x, y = observations[at, start:], observations[at + 1, start:]
            for landmark in range(agents):
                landmark_x, landmark_y = (
                    observations[LANDMARKS + 2 * landmark, start:],
                    observations[LANDMARKS + 2 * landmark + 1, start:],
                )
                for row in range(rows):
                    products[other, landmark, row] = x[row] * landmark_x[row] + y[row] * landmark_y[row]
        gap_x, gap_y = gap[0, start:], gap[1, start:]
        for row in range(TILE_ROWS):
            best[row] = -np.inf
        for assignment in assignments:
            for row in range(TILE_ROWS):
                total[row] = 0.0
            for other in range(1, agents):
                product = products[other, assignment[other]]
                for row in range(TILE_ROWS):
                    total[row] += product[row]
            target_x, target_y = (
                observations[LANDMARKS + 2 * assignment[0], start:],
                observations[LANDMARKS + 2 * assignment[0] + 1, start:],
            )
            for row in range(rows):
                if total[row] > best[row]:
                    best[row], gap_x[row], gap_y[row] = total[row], target_x[row], target_y[row]
    return _approach(gap, observations)


@kernel
def _speak(observations: np.ndarray) -> np.ndarray:
    words = np.empty((3, observations.shape[1]), np.float32)
    for word in range(3):
        for row in range(observations.shape[1]):
            words[word, row] = observations[word, row] >= max(
                observations[0, row], observations[1, row], observations[2, row]
            )
    return words


@kernel
def _listen(observations: np.ndarray) -> np.ndarray:
    """The listener observes its velocity, then three landmarks from feature 2, and the message from feature 8."""
    gap = np.zeros((2, observations.shape[1]), np.float32)
    for word in range(3):
        for axis in range(2):
            for row in range(observations.shape[1]):
                gap[axis, row] += observations[2 + 2 * word + axis, row] * np.float32(observations[8 + word, row] > 0.5)
    return _approach(gap, observations)


@kernel
def _chase(observations: np.ndarray, prey: int) -> np.ndarray:
    force = np.empty((2, observations.shape[1]), np.float32)
    x, y = observations[prey], observations[prey + 1]
    for axis in range(2):
        out, gap, prey_velocity, velocity = (
            force[axis],
            observations[prey + axis],
            observations[prey + 2 + axis],
            observations[VELOCITY + axis],
        )
        for row in range(len(out)):
            lead = min(np.sqrt(x[row] * x[row] + y[row] * y[row]), MAX_LEAD)
            out[row] = CHASE_GAIN * (gap[row] + lead * (prey_velocity[row] - COAST * velocity[row]))
    return _force_to_actions(force)


@kernel
def _flee(observations: np.ndarray, first: int, adversaries: int) -> np.ndarray:
    force = np.empty((2, observations.shape[1]), np.float32)
    for axis in range(2):
        out, position = force[axis], observations[POSITION + axis]
        for row in range(len(out)):
            out[row] = -EDGE_REPULSION * position[row] * position[row] * position[row]
        for other in range(first, first + 2 * adversaries, 2):
            x, y, gap = observations[other], observations[other + 1], observations[other + axis]
            for row in range(len(out)):
                out[row] -= gap[row] / (x[row] * x[row] + y[row] * y[row] + np.float32(0.01))
    return _force_to_actions(force)
