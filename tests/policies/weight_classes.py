"""Networks with the constructors and methods that CleanRL's scripts, and others, give them."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Normal


class Discrete(nn.Module):
    """As in PPO: no forward()."""

    def __init__(self, envs):
        super().__init__()
        self.network = nn.Linear(np.prod(envs.single_observation_space.shape), 8)
        self.actor, self.critic = nn.Linear(8, envs.single_action_space.n), nn.Linear(8, 1)

    def greedy(self, x):
        return self.actor(self.network(x).tanh()).argmax(-1)

    def get_action_and_value(self, x, action=None):
        hidden = self.network(x).tanh()
        choices = Categorical(logits=self.actor(hidden))
        action = choices.sample() if action is None else action
        return action, choices.log_prob(action), choices.entropy(), self.critic(hidden)


class Gaussian(nn.Module):
    def __init__(self, envs):
        super().__init__()
        self.greedy = nn.Linear(envs.single_observation_space.shape[0], envs.single_action_space.shape[0])

    def get_action_and_value(self, x, action=None):
        noise = Normal(self.greedy(x), 1.0)
        action = noise.sample()
        return action, noise.log_prob(action).sum(1)


class Squashed(nn.Module):
    """As in SAC: forward() gives the Gaussian before squashing, and the scale has a vector of games' shape."""

    def __init__(self, env):
        super().__init__()
        self.mean = nn.Linear(env.single_observation_space.shape[0], 1)
        self.register_buffer("scale", torch.tensor(env.action_space.high))

    def forward(self, x):
        return self.mean(x), torch.zeros(len(x), 1)

    def greedy(self, x):
        return self.mean(x).tanh() * self.scale

    def get_action(self, x):
        mean, log_std = self(x)
        return Normal(mean, log_std.exp()).rsample().tanh() * self.scale, None, self.greedy(x)


class Values(nn.Module):
    def __init__(self, inputs, action_space, hidden=8):
        super().__init__()
        self.act = nn.Identity()  # an activation, and no way to act
        self.layers = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, action_space.n))

    def forward(self, x):
        return self.layers(x)

    def greedy(self, x):
        return self(x).argmax(-1)


class OneAtATime(Values):
    def get_action(self, seen):
        return self(torch.from_numpy(seen)).argmax().item()


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("limit", torch.tensor(0))

    def initial_state(self, rows):
        return np.zeros(rows, int)

    def act(self, observations, state):
        return (state < self.limit.item()) * 1, state + 1
