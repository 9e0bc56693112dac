"""MAPPO on spread beside TorchRL on VMAS: the figures in docs/benchmarks.md. Needs `pip install ".[benchmark]"`.

Both use one core, 64×64 networks, the same batch, minibatch, epochs, rates and discounts, and VMAS's spread is given
MPE's rewards and acceleration. Each final policy then plays 2,000 greedy episodes in its own simulator.
"""

import statistics
import time
import warnings

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.envs.libs.vmas import VmasEnv
from torchrl.modules import IndependentNormal, MultiAgentMLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators
from vmas.scenarios.mpe.simple_spread import Scenario

from mgce_ray.core.study import Study
from mgce_ray.games.catalog import built_in
from mgce_ray.learning.lessons import lessons
from mgce_ray.learning.loop import Trainer
from mgce_ray.learning.policy_gradients import ENTROPY, LAMBDA, GaussianActor

TRAINING = {
    "algorithm": "mappo",
    "steps": 600_000,
    "batch": 5000,
    "minibatch": 512,
    "epochs": 4,
    "discount": 0.9,
    "learning_rate": 0.0015,
}
SEEDS = 3


class Spread(Scenario):
    def make_world(self, batch_dim, device, **options):
        world = super().make_world(batch_dim, device, **options)
        for agent in world.agents:
            agent.action._u_multiplier = 5.0
        return world

    def reward(self, agent):
        """Half the distance term and half the agent's own collisions, as mpe2 has it."""
        agents = self.world.agents
        if agent is agents[0]:
            self.positions = torch.stack([other.state.pos for other in agents], 1)
            marks = torch.stack([mark.state.pos for mark in self.world.landmarks], 1)
            self.shared = (marks[:, :, None] - self.positions[:, None]).norm(dim=3).amin(2).sum(1)
        touches = ((self.positions - agent.state.pos[:, None]).norm(dim=2) < 0.3).sum(1) - 1
        return -(self.shared + touches) / 2


def judged(act) -> float:
    """The mean return of 2,000 episodes. `act` takes [episode, agent, 18] observations."""
    arena = built_in("spread", {})
    arena.reset(np.arange(2000))
    while arena.live:
        seen = torch.tensor(arena.observe(arena.agents).observations).view(3, -1, 18).transpose(0, 1)
        with torch.no_grad():
            arena.submit(arena.agents, act(seen).transpose(0, 1).flatten(0, 1).contiguous().numpy())
        arena.step()
    return arena.outcomes(arena.agents).returns.mean()


def ours(seed: int) -> tuple[float, float]:
    study = {"seed": seed, "scenarios": {"s": {"game": "spread"}}, "strategies": {"p": {"learn": TRAINING}}}
    start = time.perf_counter()
    trainer = Trainer(next(lessons(Study.model_validate(study))))
    while trainer.steps < TRAINING["steps"]:
        trainer.round()
    rate, network = trainer.steps / (time.perf_counter() - start), trainer.rule.network
    return rate, judged(lambda seen: (network.head(network.encode(seen.numpy(), [0, 1, 2])).tanh() + 1) / 2)


def peer(seed: int) -> tuple[float, float]:
    """As TorchRL's multi-agent PPO tutorial builds it."""
    torch.manual_seed(seed)
    start, batch, seen, action = time.perf_counter(), TRAINING["batch"], ("agents", "observation"), ("agents", "action")
    env = VmasEnv(
        Spread(), num_envs=batch // 25, continuous_actions=True, max_steps=25, n_agents=3, clamp_actions=True, seed=seed
    )
    shape = {
        "n_agent_inputs": 14,
        "n_agents": 3,
        "share_params": True,
        "depth": 2,
        "num_cells": 64,
        "activation_class": nn.ReLU,
    }
    body = GaussianActor(MultiAgentMLP(n_agent_outputs=2, centralized=False, **shape), 2)
    parameters = [("agents", "loc"), ("agents", "scale")]
    actor = ProbabilisticActor(
        TensorDictModule(body, [seen], parameters),
        parameters,
        [action],
        distribution_class=IndependentNormal,
        return_log_prob=True,
    )
    critic = TensorDictModule(
        MultiAgentMLP(n_agent_outputs=1, centralized=True, **shape), [seen], [("agents", "state_value")]
    )
    loss = ClipPPOLoss(
        actor,
        critic,
        entropy_coeff=ENTROPY,
        normalize_advantage=True,
        normalize_advantage_exclude_dims=(-2,),
        log_explained_variance=False,
    )
    loss.set_keys(
        reward=env.reward_key,
        action=action,
        value=("agents", "state_value"),
        done=("agents", "done"),
        terminated=("agents", "terminated"),
    )
    loss.make_value_estimator(ValueEstimators.GAE, gamma=TRAINING["discount"], lmbda=LAMBDA)
    optimiser = torch.optim.Adam(loss.parameters(), TRAINING["learning_rate"], fused=True)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(batch), sampler=SamplerWithoutReplacement(), batch_size=TRAINING["minibatch"]
    )
    for number, data in enumerate(Collector(env, actor, frames_per_batch=batch, total_frames=TRAINING["steps"])):
        optimiser.param_groups[0]["lr"] = TRAINING["learning_rate"] * min(
            1, 0.05 + 2 * (1 - number * batch / TRAINING["steps"])
        )
        done = data["next", "done"][..., None, :].expand_as(data["next", "agents", "reward"])
        data["next", "agents", "done"], data["next", "agents", "terminated"] = done, torch.zeros_like(done)
        with torch.no_grad():
            loss.value_estimator(
                data, params=loss.critic_network_params, target_params=loss.target_critic_network_params
            )
        buffer.extend(data.reshape(-1))
        for _ in range(TRAINING["epochs"] * batch // TRAINING["minibatch"]):
            parts = loss(buffer.sample())
            optimiser.zero_grad()
            (parts["loss_objective"] + parts["loss_critic"] + parts["loss_entropy"]).backward()
            nn.utils.clip_grad_norm_(loss.parameters(), 5.0)
            optimiser.step()

    rate = TRAINING["steps"] / (time.perf_counter() - start)
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        returns = [env.rollout(25, actor)["next", "agents", "reward"].sum(1).mean().item() for _ in range(10)]
    return rate, statistics.mean(returns)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    results = [(*ours(seed), *peer(seed)) for seed in range(SEEDS)]
    for own_rate, own_return, rate, reached in results:
        print(f"ours {own_rate:,.0f} frames/s, return {own_return:.2f}; TorchRL on VMAS {rate:,.0f}, {reached:.2f}")
    print(f"median ratio {statistics.median(row[0] / row[2] for row in results):.2f}")
