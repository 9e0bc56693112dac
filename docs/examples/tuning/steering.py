"""A policy for spread with two settings: how hard it steers to its landmark, and how hard it brakes."""

from functools import partial

import numpy as np


def steer(observations, agents, gain, brake):
    own = 4 + 2 * np.array([int(agent[-1]) for agent in agents])[:, None] + [0, 1]
    push = (gain * np.take_along_axis(observations, own, 1) - brake * observations[:, :2]).clip(-1, 1)
    return np.stack([0 * push[:, 0], -push[:, 0], push[:, 0], -push[:, 1], push[:, 1]], 1).clip(0)


def __getattr__(name):
    """So that a study can name `steering:gain_20_brake_5`, in tenths."""
    if not name.startswith("gain_"):
        raise AttributeError(name)
    _, gain, _, brake = name.split("_")
    return partial(steer, gain=int(gain) / 10, brake=int(brake) / 10)
