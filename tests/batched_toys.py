"""Small games, and factories that batch them with each library."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv


class Lottery(gymnasium.Env):
    """An episode lasts 2 steps or 200. Only some actions are legal, and the info changes with every step."""

    observation_space, action_space = spaces.Box(0, 200, (2,)), spaces.Discrete(3)

    def __init__(self, flickers=False):
        self.flickers = flickers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.clock = self.np_random.choice([2, 200], p=[0.8, 0.2]), 0
        self.wins = self.np_random.random() < 0.5
        return self.see(), {"cost": 1000, "is_success": False, "action_mask": self.mask}

    def see(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        return np.array([self.clock, self.np_random.random()], np.float32)

    def step(self, action):
        assert self.mask[action]
        self.clock += 1
        is_over = bool(self.clock == self.length)
        success = self.wins and (self.clock == 1 if self.flickers else self.clock >= self.length - 1)
        seen, cost = self.see(), self.np_random.random()
        info = {"cost": cost if cost > 0.5 else 0, "is_success": success, "action_mask": self.mask}
        info |= {"deep": {"prize": self.length * 0.5}} if is_over else {}
        return seen, 2.0 + action, is_over, False, info


def lottery(clipped=False, **options):
    env = gymnasium.wrappers.TimeLimit(Lottery(**options), 300)
    return gymnasium.wrappers.ClipReward(env, 0, 1) if clipped else env


def batch(num_envs, library="NextStep", **options):
    makers = [lambda: lottery(**options)] * num_envs
    if library in ("dummy", "subproc"):
        from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

        return DummyVecEnv(makers) if library == "dummy" else SubprocVecEnv(makers, "fork")
    return AsyncVectorEnv(makers) if library == "async" else SyncVectorEnv(makers, False, autoreset_mode=library)


def wrapped(num_envs, wrapper):
    vector = gymnasium.wrappers.vector
    if wrapper == "VecNormalize":
        from stable_baselines3.common.vec_env import VecNormalize

        env = VecNormalize(batch(num_envs, "dummy"))
        env.ret_rms.var = 4.0
        return env
    arguments = {"ClipReward": (0, 1), "TransformReward": (np.sign,)}.get(wrapper, ())
    return getattr(vector, wrapper)(batch(num_envs), *arguments)


class Dice(VectorEnv):
    """One step, which pays what was drawn at the start by one generator for all slots."""

    single_observation_space, single_action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, fault=None):
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs, self.fault, self.rng, self.resets = num_envs, fault, np.random.default_rng(0), 0

    def reset(self, *, seed=None, options=None):
        if self.fault != "seeded once":
            self.rng = np.random.default_rng({"constant": 0, "unseeded": None}.get(self.fault, seed))
        self.drawn = self.rng.random(self.num_envs) * (self.fault != "fixed start") + self.resets
        self.resets += self.fault == "keeps state"
        return self.drawn[:, None], {}

    def step(self, actions):
        return self.drawn[:, None], self.drawn, np.ones(self.num_envs, bool), np.zeros(self.num_envs, bool), {}


class TorchDice(Dice):
    def reset(self, **options):
        import torch

        return torch.as_tensor(super().reset(**options)[0]), {}

    def step(self, actions):
        import torch

        seen, rewards, *ends = map(torch.as_tensor, super().step(actions)[:4])
        return seen, rewards * actions.double(), *ends, {}


def single(num_envs=8):
    return lottery()


def pool(num_envs, name="CartPole-v1", **options):
    import envpool

    return envpool.make_gymnasium(name, num_envs=num_envs, **options)


class Moody:
    """Decides by an episode's first observation whether to balance the pole or to drop it."""

    def initial_state(self, rows):
        return np.zeros(rows)

    def act(self, observations, state):
        state = np.where(state == 0, np.where(observations[:, 0] > 0.03, 1.0, -1.0), state)
        _, _, angle, spin = observations.T
        return np.where(state > 0, angle + 0.5 * spin > 0, 0).astype(int), state


def race(num_envs, **options):
    """A VMAS game that lasts 2 steps or 200, and whose `done` is true on that step alone."""
    import torch
    import vmas
    from vmas.simulator.core import Agent, World
    from vmas.simulator.scenario import BaseScenario

    class Race(BaseScenario):
        def make_world(self, batch_dim, device, **_):
            world = World(batch_dim, device)
            for name in ("red", "blue"):
                world.add_agent(Agent(name, collide=False))
            return world

        def reset_world_at(self, env_index=None):
            self.length, self.clock = torch.where(torch.rand(self.world.batch_dim) < 0.8, 2, 200), 0

        def post_step(self):
            self.clock += 1

        def observation(self, agent):
            return self.length[:, None].float()

        def reward(self, agent):
            return torch.full((self.world.batch_dim,), 1.0 if agent.name == "red" else 3.0)

        def done(self):
            return self.length == self.clock

        def info(self, agent):
            return {"push": agent.action.u[:, 0] if self.clock else torch.zeros(self.world.batch_dim)}

    return vmas.make_env(Race(), num_envs, max_steps=300, **options)


def push(observations):
    return np.full((len(observations), 2), 0.5)


def fire(observations):
    return np.ones(len(observations), int)


def picky(observations, action_mask):
    """The first or the last legal action, by the observation's sign."""
    return np.where(observations[:, 1] > 0, action_mask.argmax(1), 2 - action_mask[:, ::-1].argmax(1))
