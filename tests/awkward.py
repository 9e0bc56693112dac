"""Games with the habits of other people's: training wrappers, odd infos, kept state, files and faults."""

import ctypes
import json
import os
import pickle
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Game(gymnasium.Env):
    """Pays `self.pay(action)` a step for `length` steps, and reports `self.info()`."""

    observation_space = spaces.Box(-1000, 1000, (1,), np.float32)
    action_space = spaces.Discrete(2)
    length = 1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.t, self.draw = seed, 0, self.np_random.random()
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.pay(action), False, self.t >= self.length, self.info()

    def observe(self):
        return np.float32([self.draw])

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


def press(observations):
    return np.ones(len(observations), int)


def positive(observations):
    return (observations[:, 0] > 0).astype(int)


class Sevens(Game):
    length = 6

    def pay(self, action):
        return 7.0


def wrapped_sevens(wrapper):
    if wrapper == "sb3":
        from stable_baselines3.common.atari_wrappers import ClipRewardEnv

        return ClipRewardEnv(Sevens())
    if wrapper == "supersuit":
        import supersuit

        return supersuit.clip_reward_v0(Sevens())
    return {
        "clip": lambda env: wrappers.ClipReward(env, -1, 1),
        "normalise": wrappers.NormalizeReward,
        "cleanrl": lambda env: wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10)),
    }[wrapper](Sevens())


def space_invaders():
    import ale_py
    from stable_baselines3.common.atari_wrappers import AtariWrapper

    gymnasium.register_envs(ale_py)
    return AtariWrapper(gymnasium.make("SpaceInvadersNoFrameskip-v4"))


class AroundFifty(Game):
    """Pays for saying whether the observation is above 50, which it usually is."""

    length = 5

    def observe(self):
        self.value = 50 + self.np_random.choice([-1, 1, 2, 3, 9])
        return np.float32([self.value])

    def step(self, action):
        is_right = action == (self.value > 50)
        observation, _, *rest = super().step(action)
        return observation, float(is_right), *rest


def normalised(saved=None):
    env = wrappers.NormalizeObservation(AroundFifty())
    if saved:
        env.obs_rms = pickle.loads(Path(saved).read_bytes())
    return env


class Reports(Game):
    """Reports `values[t - 1]` under `key` on step t, unless that is None."""

    def __init__(self, key, values):
        self.key, self.values, self.length = key, values, len(values)

    def info(self):
        return {} if self.values[self.t - 1] is None else {self.key: self.values[self.t - 1]}


class Wears(Game):
    """A new one pays 9 on average. From its `after`th episode on, each costs it 1 more."""

    def __init__(self, after=1):
        self.wear = -after

    def pay(self, action):
        self.wear += 1
        return 8.5 + self.draw - max(self.wear, 0)


class SeedsItself(Game):
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def reset(self, seed=None, options=None):
        self.t, self.draw = 0, self.rng.random()
        return self.observe(), {}

    def pay(self, action):
        return self.draw


class FixedStart(Game):
    length = 3

    def observe(self):
        return np.float32([self.t])

    def pay(self, action):
        return float(action)


class Faulty(Game):
    """Has a `fault` in the episodes whose seed is a multiple of `every`."""

    length = 3

    def __init__(self, fault, every=1):
        self.fault, self.every = fault, every

    def observe(self):
        return np.float32([self.seed % self.every == 0])

    def pay(self, action):
        if self.seed % self.every == 0 and self.t == 2:
            if self.fault == "segfault":
                ctypes.string_at(0)
            if self.fault == "hang":
                time.sleep(1000)
            if self.fault == "raise":
                raise RuntimeError("the physics blew up")
        return self.draw


def chokes_on_ones(observations):
    assert not observations.any(), "I never saw that"
    return np.zeros(len(observations), int)


class Journal(Game):
    """Writes a line to `file` when it is built and when it is closed."""

    def __init__(self, file, start_seconds=0.0, noise=0, leak=0):
        self.file, self.noise, self.leak = file, noise, leak
        if start_seconds and not HOARD:
            time.sleep(start_seconds)
            HOARD.append(None)
        self.note("built")

    def note(self, event):
        with open(self.file, "a") as journal:
            print(event, os.getpid(), file=journal)

    def pay(self, action):
        os.write(1, b"x" * self.noise)
        if self.leak:
            HOARD.append(np.ones(self.leak, np.uint8))
            time.sleep(0.02)
        return 1.0

    def close(self):
        self.note("closed")


HOARD = []


class Reads(Game):
    """Pays what it finds at `source`; if `rarely`, only in a few episodes, which no spot check would meet."""

    def __init__(self, source, rarely=False):
        self.rarely = rarely
        kind, _, name = source.partition(":")
        self.prize = {
            "text": lambda: float(Path(f"{name}.txt").read_text()),
            "level": lambda: json.loads(Path(f"levels/{name}.json").read_text()),
            "folder": lambda: float(len(os.listdir(name))),
            "variable": lambda: float(os.environ[name]),
            "module": lambda: __import__(name).PRIZE,
            "native": lambda: float(os.popen(f"cat {name}").read()),
        }[kind]()

    def pay(self, action):
        return self.prize if not self.rarely or self.seed % 200 == self.rarely else 0.0
