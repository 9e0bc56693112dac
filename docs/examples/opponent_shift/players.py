"""Policies for mpe2's tag. Each takes a batch of observations, one row per agent and episode."""

import numpy as np


def towards(direction):
    """The discrete move that is nearest to each (x, y)."""
    x, y = direction.T
    return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))


def chase(observations):
    return towards(observations[:, -4:-2])


def lead(observations):
    gap, prey_velocity = observations[:, -4:-2], observations[:, -2:]
    return towards(gap + 0.4 * prey_velocity - 0.2 * observations[:, :2])


def flee(observations):
    position, hunters = observations[:, 2:4], observations[:, -6:].reshape(-1, 3, 2)
    threat = (hunters / (np.square(hunters).sum(axis=2, keepdims=True) + 0.01)).sum(axis=1)
    return towards(-threat - 6 * position**3)
