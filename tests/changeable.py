"""Games whose reward shows an attribute, games that draw their own state, and wrappers, as a user would write them."""

import os
import signal
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces

DEFAULTS = {"mass": 2.0}


class Weighed(gymnasium.Env):
    """Pays its `body.mass[1]` once. `on_reset` says what its reset does to that."""

    observation_space, action_space = spaces.Box(-1000, 1000, (1,)), spaces.Discrete(2)
    shared = DEFAULTS

    def __init__(self, on_reset="keep"):
        self.on_reset, self.count, self.pair, self.config, self.name = on_reset, 4, (1.0, 2.0), dict(DEFAULTS), "box"
        self.body = None if on_reset == "create" else SimpleNamespace(mass=np.array([5.0, 1.0]), ids=np.arange(2))

    @property
    def copied(self):
        return self.body.mass.copy()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.on_reset in ("rebuild", "create"):
            self.body = SimpleNamespace(mass=np.array([5.0, 1.0]))
        if self.on_reset == "restore":
            self.body.mass[:] = 5, 1
        if self.on_reset == "draw":  # doubled, one of these is the next
            self.body.mass[1] = 2 ** (seed % 3)
        return np.float32([self.body.mass[1]]), {"seen": self.body.mass[1]}

    def step(self, action):
        info = {"count": len(range(self.count)), "pair": self.pair[1], "config": self.config["mass"]}
        return np.float32([0]), float(self.body.mass[1]), True, False, info


class Times(gymnasium.RewardWrapper):
    def __init__(self, env, by=2):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by


class Plus(Times):
    def reward(self, reward):
        return reward + self.by


class Walk(gymnasium.Env):
    """Its picture's brightness is its position, and that is its return. `fault` is what drawing does besides."""

    observation_space, action_space = spaces.Box(-1000, 1000, (1,)), spaces.Discrete(3)

    def __init__(self, fault=None, stride=10):
        self.fault, self.stride = fault, stride

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = 0, 0
        return np.float32([0]), {}

    def step(self, action):
        move = self.stride * int(action) + int(self.np_random.integers(1, 5)) + np.random.randint(3)
        self.position, self.steps = self.position + move, self.steps + 1
        if self.fault == "breaks" and self.steps == 3:
            raise RuntimeError("the physics blew up")
        return np.float32([self.position]), float(move), self.steps == 6, False, {"force": move}

    def render(self):
        assert self.render_mode == "rgb_array" and os.environ["SDL_VIDEODRIVER"] == "dummy"
        self.np_random.random(), np.random.rand()
        if self.fault == "raise":
            raise RuntimeError("no brush")
        if self.fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "block":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            time.sleep(1000)
        self.position += self.fault == "meddle"
        self.stride += self.fault == "meddle"
        return np.full((9, 11, 3), self.position, np.uint8)


def walk_raises():
    return Walk("raise")


def walk_segfaults():
    return Walk("segfault")


def walk_blocks():
    return Walk("block")


def walk_meddles():
    return Walk("meddle")


def by_chance(observations):
    return np.random.randint(3, size=len(observations))


def stand(observations):
    return np.zeros(len(observations), int)


def stride(observations):
    return np.ones(len(observations), int)


def leap(observations):
    return np.full(len(observations), 2)
