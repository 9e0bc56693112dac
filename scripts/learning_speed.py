"""MAPPO on spread beside TorchRL on VMAS: the figures in docs/benchmarks.md. Needs `pip install ".[benchmark]"`.

Both use one core, the same actor and critic, and the same batch, minibatch, epochs, rates and discounts. VMAS's spread
is given mpe2's rewards, observations, actions and order of integration, so both learn one game. Both final policies
then play the same 2,000 greedy episodes.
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
from torchrl.envs.libs.vmas import VmasEnv
from torchrl.modules import IndependentNormal, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators
from vmas.scenarios.mpe.simple_spread import Scenario
from vmas.simulator.core import Agent, Landmark, Sphere, World

from mgce_ray.core.study import Study
from mgce_ray.games.catalog import built_in
from mgce_ray.learning.gradient_steps import MAX_GRADIENT_NORM
from mgce_ray.learning.policy_gradients import GAE_LAMBDA, PPO_ENTROPY, GaussianActor
from mgce_ray.learning.training_jobs import training_jobs
from mgce_ray.learning.training_loop import FINAL_RATE, Trainer
from mgce_ray.learning.update_rule import Critic
from mgce_ray.policies.learnt.team_network import Roster, TeamNetwork

TRAINING = {
    "algorithm": "mappo",
    "steps": 600_000,
    "batch": 5000,
    "minibatch": 512,
    "epochs": 4,
    "discount": 0.9,
    "learning_rate": 0.0015,
}
SEEDS = 5


class Spread(Scenario):
    def make_world(self, batch_dim, device, **options):
        world = World(batch_dim, device)
        for n in range(3):
            world.add_agent(Agent(f"agent_{n}", shape=Sphere(0.15), action_size=5, rotatable=False))
            world.add_landmark(Landmark(f"landmark_{n}", collide=False))
        return world

    def process_action(self, agent):
        agent.action.u = 2.5 * (agent.action.u[:, 2::2] - agent.action.u[:, 1::2])

    def pre_step(self):
        self.ahead = [agent.state.pos + agent.state.vel * self.world.dt for agent in self.world.agents]

    def post_step(self):
        """mpe2 moves a body by its old velocity, and VMAS by its new one."""
        for agent, position in zip(self.world.agents, self.ahead, strict=True):
            agent.state.pos = position

    def observation(self, agent):
        state, world = agent.state, self.world
        others = [thing.state.pos - state.pos for thing in [*world.landmarks, *world.agents] if thing is not agent]
        rest = torch.eye(7)[4 + world.agents.index(agent)].expand(len(state.pos), -1)  # silence, and its number
        return torch.cat([state.vel, state.pos, *others, rest], 1)

    def reward(self, agent):
        """Half the distance term and half the agent's own collisions, as mpe2 has it."""
        agents = self.world.agents
        if agent is agents[0]:
            self.positions = torch.stack([other.state.pos for other in agents], 1)
            landmarks = torch.stack([landmark.state.pos for landmark in self.world.landmarks], 1)
            self.shared = (landmarks[:, :, None] - self.positions[:, None]).norm(dim=3).amin(2).sum(1)
        touches = ((self.positions - agent.state.pos[:, None]).norm(dim=2) < 0.3).sum(1) - 1
        return -(self.shared + touches) / 2


def mean_return(network) -> float:
    """The mean return of 2,000 episodes."""
    arena = built_in("spread", {})
    arena.reset(np.arange(2000))
    while arena.live:
        observation = torch.tensor(arena.observe(arena.agents).observations).view(3, -1, 18).transpose(0, 1)
        with torch.no_grad():
            actions = (network.head(network.encode(observation.numpy(), [0, 1, 2])).tanh() + 1) / 2
            arena.submit(arena.agents, actions.transpose(0, 1).flatten(0, 1).contiguous().numpy())
        arena.step()
    return arena.outcomes(arena.agents).returns.mean()


def ours(seed: int) -> tuple[float, float]:
    study = {"seed": seed, "scenarios": {"s": {"game": "spread"}}, "strategies": {"p": {"learn": TRAINING}}}
    start = time.perf_counter()
    trainer = Trainer(next(training_jobs(Study.model_validate(study))))
    while trainer.steps < TRAINING["steps"]:
        trainer.round()
    return trainer.steps / (time.perf_counter() - start), mean_return(trainer.rule.network)


def peer(seed: int) -> tuple[float, float]:
    """As TorchRL's multi-agent PPO tutorial builds it."""
    torch.manual_seed(seed)
    start, batch, observation, action = (
        time.perf_counter(),
        TRAINING["batch"],
        ("agents", "observation"),
        ("agents", "action"),
    )
    env = VmasEnv(Spread(), num_envs=batch // 25, continuous_actions=True, max_steps=25, clamp_actions=True, seed=seed)
    roster = Roster(["a", "b", "c"], [18] * 3, [5] * 3, [0] * 3, discrete=False)
    network = TeamNetwork(roster)
    body = GaussianActor(network.head, 5)
    parameters = [("agents", "loc"), ("agents", "scale")]
    actor = ProbabilisticActor(
        TensorDictModule(body, [observation], parameters),
        parameters,
        [action],
        distribution_class=IndependentNormal,
        return_log_prob=True,
    )
    critic = TensorDictModule(Critic(roster, roster.inputs, central=True), [observation], [("agents", "state_value")])
    loss = ClipPPOLoss(
        actor,
        critic,
        entropy_coeff=PPO_ENTROPY,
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
    loss.make_value_estimator(ValueEstimators.GAE, gamma=TRAINING["discount"], lmbda=GAE_LAMBDA)
    optimiser = torch.optim.Adam(loss.parameters(), TRAINING["learning_rate"], fused=True)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(batch), sampler=SamplerWithoutReplacement(), batch_size=TRAINING["minibatch"]
    )
    for number, data in enumerate(Collector(env, actor, frames_per_batch=batch, total_frames=TRAINING["steps"])):
        optimiser.param_groups[0]["lr"] = TRAINING["learning_rate"] * min(
            1, FINAL_RATE + 2 * (1 - number * batch / TRAINING["steps"])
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
            nn.utils.clip_grad_norm_(loss.parameters(), MAX_GRADIENT_NORM)
            optimiser.step()

    return TRAINING["steps"] / (time.perf_counter() - start), mean_return(network)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    results = [(*ours(seed), *peer(seed)) for seed in range(SEEDS)]
    for our_rate, our_return, peer_rate, peer_return in results:
        print(
            f"ours {our_rate:,.0f} frames/s, return {our_return:.2f}; TorchRL on VMAS {peer_rate:,.0f}, {peer_return:.2f}"
        )
    print(
        f"mean return: ours {statistics.mean(r[1] for r in results):.2f}, theirs {statistics.mean(r[3] for r in results):.2f}"
    )
    print(f"median ratio {statistics.median(row[0] / row[2] for row in results):.2f}")
