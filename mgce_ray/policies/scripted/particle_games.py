"""A scripted strategy for each particle game. Each agent sees only its own observation."""

import itertools

import numpy as np

from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.built_in.tag import PREY
from mgce_ray.games.rng import kernel
from mgce_ray.policies.policy import Policy

# Steering: a push in proportion to the gap, less the distance that the agent would still coast.
GAIN, COAST = np.float32(6.0), np.float32(0.3)
VELOCITY, POSITION, LANDMARKS = 0, 2, 4
TILE = 512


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
        seen = _columns(turn)
        return _speak(seen).T if self.seat.agents == ("speaker_0",) else _listen(seen).T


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
    return np.ascontiguousarray(turn.observations.T)


@kernel
def _push(force: np.ndarray) -> np.ndarray:
    """[x or y, row] as continuous actions: nowhere, −x, +x, −y, +y. The game clips them to 0–1."""
    actions = np.empty((5, force.shape[1]), np.float32)
    for row in range(force.shape[1]):
        x, y = force[0, row], force[1, row]
        actions[0, row], actions[1, row], actions[2, row], actions[3, row], actions[4, row] = 0.0, -x, x, -y, y
    return actions


@kernel
def _approach(gap: np.ndarray, seen: np.ndarray) -> np.ndarray:
    for axis in range(2):
        wanted, velocity = gap[axis], seen[VELOCITY + axis]
        for row in range(len(wanted)):
            wanted[row] = GAIN * (wanted[row] - COAST * velocity[row])
    return _push(gap)


@kernel
def _assign(seen: np.ndarray, assignments: np.ndarray) -> np.ndarray:
    """The least sum of squared distances is the greatest sum of dot products, and the agent is its own origin."""
    agents, gap = assignments.shape[1], np.empty((2, seen.shape[1]), np.float32)
    # By agent and landmark. The agent's own stay zero. A tile of rows at a time keeps them in the fastest cache.
    products = np.zeros((agents, agents, TILE), np.float32)
    best, total = np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    for start in range(0, seen.shape[1], TILE):
        rows = min(TILE, seen.shape[1] - start)
        for other in range(1, agents):
            at = LANDMARKS + 2 * (agents + other - 1)
            x, y = seen[at, start:], seen[at + 1, start:]
            for mark in range(agents):
                mark_x, mark_y = seen[LANDMARKS + 2 * mark, start:], seen[LANDMARKS + 2 * mark + 1, start:]
                for row in range(rows):
                    products[other, mark, row] = x[row] * mark_x[row] + y[row] * mark_y[row]
        gap_x, gap_y = gap[0, start:], gap[1, start:]
        for row in range(TILE):
            best[row] = -np.inf
        for assignment in assignments:
            for row in range(TILE):
                total[row] = 0.0
            for other in range(1, agents):
                product = products[other, assignment[other]]
                for row in range(TILE):
                    total[row] += product[row]
            own_x, own_y = seen[LANDMARKS + 2 * assignment[0], start:], seen[LANDMARKS + 2 * assignment[0] + 1, start:]
            for row in range(rows):
                if total[row] > best[row]:
                    best[row], gap_x[row], gap_y[row] = total[row], own_x[row], own_y[row]
    return _approach(gap, seen)


@kernel
def _speak(seen: np.ndarray) -> np.ndarray:
    words = np.empty((3, seen.shape[1]), np.float32)
    for word in range(3):
        for row in range(seen.shape[1]):
            words[word, row] = seen[word, row] >= max(seen[0, row], seen[1, row], seen[2, row])
    return words


@kernel
def _listen(seen: np.ndarray) -> np.ndarray:
    gap = np.zeros((2, seen.shape[1]), np.float32)
    for word in range(3):
        for axis in range(2):
            for row in range(seen.shape[1]):
                gap[axis, row] += seen[2 + 2 * word + axis, row] * np.float32(seen[8 + word, row] > 0.5)
    return _approach(gap, seen)


@kernel
def _chase(seen: np.ndarray, prey: int) -> np.ndarray:
    force = np.empty((2, seen.shape[1]), np.float32)
    x, y = seen[prey], seen[prey + 1]
    for axis in range(2):
        out, gap, prey_velocity, velocity = force[axis], seen[prey + axis], seen[prey + 2 + axis], seen[VELOCITY + axis]
        for row in range(len(out)):
            lead = min(np.sqrt(x[row] * x[row] + y[row] * y[row]), np.float32(0.6))
            out[row] = np.float32(20) * (gap[row] + lead * (prey_velocity[row] - np.float32(0.3) * velocity[row]))
    return _push(force)


@kernel
def _flee(seen: np.ndarray, first: int, adversaries: int) -> np.ndarray:
    force = np.empty((2, seen.shape[1]), np.float32)
    for axis in range(2):
        out, position = force[axis], seen[POSITION + axis]
        for row in range(len(out)):
            out[row] = np.float32(-6) * position[row] * position[row] * position[row]
        for other in range(first, first + 2 * adversaries, 2):
            x, y, gap = seen[other], seen[other + 1], seen[other + axis]
            for row in range(len(out)):
                out[row] -= gap[row] / (x[row] * x[row] + y[row] * y[row] + np.float32(0.01))
    return _push(force)
