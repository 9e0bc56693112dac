"""Small games and policies with known answers, as a user would write them."""

import os
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Toy(gymnasium.Env):
    """Pays `pay(self, action)` a step, for `length` steps."""

    observation_space = spaces.Box(-1000, 1000, (2,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, length=5, success=None):
        self.length, self.success = length, success

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.t = seed, 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(action)
        self.t += 1
        return self.observe(), reward, False, self.t >= self.length, self.info()

    def observe(self):
        return np.array([self.t, self.seed % 7], np.float32)

    def pay(self, action):
        return float(np.sum(action))

    def info(self):
        return {"stats": {"t": self.t}} | ({} if self.success is None else {"is_success": self.success})


class Uneven(Toy):
    def pay(self, action):
        self.length = 1 if self.seed % 2 else 100
        return 0.0


class GlobalNoise(Toy):
    def pay(self, action):
        return np.random.rand()


class Wide(Toy):
    def __init__(self, width=2):
        super().__init__()
        self.observation_space = spaces.Box(-1000, 1000, (width,), np.float32)

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)


class Broken(Toy):
    def __init__(self, fault):
        super().__init__(length=10**12 if fault == "endless" else 5)
        self.fault = fault

    def step(self, action):
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault == "crash":
            os._exit(1)
        return self.observe(), np.nan if self.fault == "nan" else 0.0, False, self.fault != "endless", {}


class KilledOnce(GlobalNoise):
    """Ends its process in the middle of the campaign, the first time only."""

    def pay(self, action):
        flag = os.path.join(os.path.dirname(__file__), "kill_me")
        if self.seed % 100 == 99 and self.t == 2 and os.path.exists(flag):
            os.rename(flag, flag + ".done")
            os._exit(1)
        return super().pay(action)


class Masked(Toy):
    """Only one action is legal, and it changes with every step."""

    def __init__(self, where):
        super().__init__()
        self.where = where
        if where == "observation":
            mask = spaces.Box(0, 1, (3,), np.int8)
            self.observation_space = spaces.Dict({"observation": Toy.observation_space, "action_mask": mask})

    def mask(self):
        return (np.arange(3) == (self.seed + self.t) % 3).astype(np.int8)

    def observe(self):
        seen = super().observe()
        return {"observation": seen, "action_mask": self.mask()} if self.where == "observation" else seen

    def info(self):
        return {"action_mask": self.mask()} if self.where == "info" else {}

    def pay(self, action):
        return float(self.mask()[action])


class Spaces(Toy):
    """Observes samples of any space, and takes actions from any."""

    def __init__(self, seen, acts):
        super().__init__()
        self.observation_space, self.action_space = SPACES[seen](), SPACES[acts]()

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return self.observation_space.sample()

    def pay(self, action):
        flat = spaces.flatten(self.action_space, action)
        return float(flat @ np.arange(1, len(flat) + 1))


SPACES = {
    "box": lambda: spaces.Box(-2, 2, (1,), np.float32),
    "image": lambda: spaces.Box(0, 255, (40, 40, 3), np.uint8),
    "discrete": lambda: spaces.Discrete(4, start=-1),
    "multi_discrete": lambda: spaces.MultiDiscrete([2, 3]),
    "multi_binary": lambda: spaces.MultiBinary(3),
    "dict": lambda: spaces.Dict([("z", spaces.Box(0, 1, (2,), np.float32)), ("a", spaces.Discrete(3))]),
    "tuple": lambda: spaces.Tuple([spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (2,), np.float32)]),
    "text": lambda: spaces.Text(5),
}


class Comings(ParallelEnv):
    """`early` leaves after step 2, `late` joins after step 1 and leaves after step 4; each has its own spaces.

    A step pays an agent 1, and its last step 10. `never` does not come.
    """

    metadata: ClassVar = {"name": "comings"}
    possible_agents: ClassVar = ["early", "late", "never"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (len(agent),), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(len(agent))

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["early"], 0
        return {"early": np.zeros(5, np.float32)}, {"early": {}}

    def step(self, actions):
        assert list(actions) == self.agents and all(self.action_space(a).contains(actions[a]) for a in actions)
        self.t += 1
        done = {agent: self.t == {"early": 2, "late": 4}[agent] for agent in self.agents}
        rewards = {agent: 10.0 if over else 1.0 for agent, over in done.items()}
        self.agents = [agent for agent, over in done.items() if not over] + ["late"] * (self.t == 1)
        seen = {agent: np.zeros(len(agent), np.float32) for agent in [*done, *self.agents]}
        return seen, rewards, done, dict.fromkeys(done, False), {agent: {} for agent in seen}


class Nim(AECEnv):
    """Take 1 to 3 stones, each worth 0.1 to the other player. Taking the last one wins."""

    metadata: ClassVar = {"name": "nim"}
    possible_agents: ClassVar = ["first", "second"]

    def observation_space(self, agent):
        return spaces.Dict({"observation": spaces.Box(0, 30, (1,), np.float32), "action_mask": spaces.MultiBinary(3)})

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stones = list(self.possible_agents), "first", 5 + seed % 20
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"observation": np.float32([self.stones]), "action_mask": (np.arange(3) < self.stones).astype(np.int8)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.stones
        other = "second" if mover == "first" else "first"
        self.stones -= action + 1
        self._cumulative_rewards[mover] = 0.0
        self.rewards = {mover: float(not self.stones), other: 0.1 * (action + 1) - (not self.stones)}
        if not self.stones:
            self.terminations = dict.fromkeys(self.agents, True)
            self.infos = {agent: {"is_success": agent == mover} for agent in self.agents}
        self.agent_selection = other
        self._accumulate_rewards()


def nim_expert(observations):
    return np.maximum(observations["observation"][:, 0].astype(int) % 4, 1) - 1


def zeros(observations):
    return np.zeros(len(observations), int)


def ones(observations):
    return np.ones(len(observations), int)


def clock(observations):
    return observations[:, 0].astype(int) % 3


def raises(observations):
    raise ZeroDivisionError("my bug")


def not_a_number(observations):
    return np.full(len(observations), np.nan)


def legal(observations, action_mask):
    return action_mask.argmax(1)


def widest(observations):
    return np.full(len(observations), observations.shape[1] - 1)


def too_far(observations):
    return np.full((len(observations), 1), 5.0)


def reads_z_first(observations):
    assert list(observations) == ["z", "a"] and observations["z"].shape == (len(observations["a"]), 2)
    return np.zeros(len(observations["a"]), int)


class Counter:
    """Plays 1 only while its own count of steps agrees with the game's clock."""

    def initial_state(self, rows):
        return {"steps": np.zeros(rows, int)}

    def act(self, observations, state):
        return (state["steps"] == observations[:, 0]).astype(int), {"steps": state["steps"] + 1}


class SelfCounter:
    def reset(self):
        self.steps = -1

    def act(self, observations):
        self.steps += 1
        return (self.steps == observations[:, 0]).astype(int)


class UnevenPay(Toy):
    def pay(self, action):
        self.length = 1 + self.seed % 9
        return float(action)


class Coin:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def act(self, observations):
        return self.rng.integers(2, size=len(observations))


counter = SelfCounter()


def halfway(observations):
    return np.full((len(observations), 1), 0.5)


class Matrix(ParallelEnv):
    """One move each. The best pair pays 8, but either half of it alone is ruinous (Son et al., 2019)."""

    metadata: ClassVar = {"name": "matrix"}
    possible_agents: ClassVar = ["row", "column"]
    payoffs = ((8, -12, -12), (-12, 0, 0), (-12, 0, 0))

    def observation_space(self, agent):
        return ONE_NUMBER

    def action_space(self, agent):
        return THREE_CHOICES

    def reset(self, seed=None, options=None):
        self.agents, self.cue = list(self.possible_agents), seed % 2
        return dict.fromkeys(self.agents, self.observe()), {agent: {} for agent in self.agents}

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self, actions):
        return self.payoffs[actions["row"]][actions["column"]]

    def step(self, actions):
        agents, self.agents = self.agents, []
        results = (self.observe(), self.pay(actions), True, False, {})
        return tuple(dict.fromkeys(agents, result) for result in results)


ONE_NUMBER, THREE_CHOICES = spaces.Box(-2, 2, (1,), np.float32), spaces.Discrete(3)


class Cue(Matrix):
    """Both see a cue. One must follow it and the other do the opposite; the team earns 1 for both right."""

    def __init__(self, continuous):
        self.continuous = continuous

    def action_space(self, agent):
        return ONE_NUMBER if self.continuous else THREE_CHOICES

    def observe(self):
        return np.float32([self.cue])

    def pay(self, actions):
        wanted = {"row": 2 * self.cue, "column": 2 - 2 * self.cue}
        misses = [abs(np.sum(actions[agent]) + self.continuous - wanted[agent]) for agent in wanted]
        return 1 - float(np.mean(misses))


class Patience(Toy):
    """Action 1 costs 1 at first, and pays 3 two steps later."""

    payments = (-1.0, 0.0, 3.0)

    def __init__(self):
        super().__init__(length=3)

    def observe(self):
        return np.float32([self.t, self.t and self.invested])

    def pay(self, action):
        self.invested = action == 1 if self.t == 0 else self.invested
        return self.invested * self.payments[self.t]


class Impatience(Patience):
    payments = (-3.0, 0.0, 1.0)
