"""Off-policy rules for discrete actions: independent Q-learning, and four ways to factor a team's value."""

import copy

import numpy as np
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot
from torchrl.modules import QMixer, VDNMixer
from torchrl.objectives import DQNLoss, QMixerLoss

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.learning.update_rule import Rule, Steps, as_tensordict, objective_followers, team_steps
from mgce_ray.policies.learnt.team_network import FORBIDDEN, Roster, TeamNetwork, mlp


class QLearning(Rule):
    def __init__(self, roster: Roster, training: TrainingSpec, graph: bool = False) -> None:
        super().__init__(roster, training)
        self.network, self.everyone = TeamNetwork(roster, graph=graph), list(range(len(roster.agents)))

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        """ε-greedy, for each agent on its own."""
        draws = torch.rand(*legal.shape[:2], legal.shape[2] + 1).numpy()
        random = ((1 + draws[..., 1:]) * legal).argmax(-1)
        return np.where(draws[..., 0] < randomness, random, self.network.best_actions(inputs, legal, members))

    def greedy_module(self, value_key: str) -> TensorDictSequential:
        def greedy(values: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
            value, action = values.masked_fill(~legal, FORBIDDEN).max(-1, keepdim=True)
            return action[..., 0], value

        return TensorDictSequential(
            TensorDictModule(self.network.head, ["observation"], ["action_value"]),
            TensorDictModule(greedy, ["action_value", "legal"], ["action", value_key]),
        )

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return objective_followers(self.objective)  # type: ignore[arg-type]


class Iql(QLearning):
    """Independent Q-learning: each agent runs double DQN on its own observations and rewards."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        self.objective = DQNLoss(self.greedy_module("chosen_action_value"), action_space="categorical", double_dqn=True)
        self.objective.make_value_estimator(gamma=training.discount)

    def loss(self, steps: Steps, phase: int) -> Tensor:
        return self.objective(as_tensordict(steps, 2))["loss"]


class Mixing(QLearning):
    """The team's value is the sum of the agents' (VDN), or a monotonic function of them and the state (QMIX)."""

    def __init__(self, roster: Roster, training: TrainingSpec, monotonic: bool) -> None:
        super().__init__(roster, training)
        agents = len(roster.agents)
        if monotonic:
            mixer, keys = QMixer((agents, roster.inputs), 32, agents, "cpu"), ["own_value", "observation"]
        else:
            mixer, keys = VDNMixer(agents, "cpu"), ["own_value"]
        team = TensorDictModule(mixer, [*keys], ["chosen_action_value"])
        self.objective = QMixerLoss(self.greedy_module("own_value"), team, action_space="categorical")
        self.objective.set_keys(local_value="own_value", action_value="action_value", action="action")
        self.objective.make_value_estimator(gamma=training.discount)

    def loss(self, steps: Steps, phase: int) -> Tensor:
        return self.objective(as_tensordict(team_steps(steps), 1))["loss"]


class JointValue(QLearning):
    """Double Q-learning on a joint value, whose greedy action is the team network's."""

    target: nn.Module

    def prepared(self, steps: Steps) -> Steps:
        best = self.network.best_actions(steps["next_observation"], steps["next_legal"].numpy(), self.everyone)
        return team_steps(steps) | {"next_action": torch.from_numpy(best)}

    def td_loss(self, value: Tensor, following: Tensor, steps: Steps) -> Tensor:
        return mse_loss(value, steps["reward"] + self.training_settings.discount * ~steps["terminated"] * following)


class Dcg(JointValue):
    """Böhmer et al., 2020: the mean of the agents' utilities plus the mean of the pairs' payoffs."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training, graph=True)
        self.target, self.edges = copy.deepcopy(self.network).requires_grad_(False), roster.edges(self.everyone)

    def value(self, network: TeamNetwork, inputs: Tensor, actions: Tensor) -> Tensor:
        value = network.head(inputs).gather(2, actions[..., None]).mean(1)
        if not len(self.edges):
            return value
        first, second = (actions[:, ends.tolist(), None] for ends in self.edges.T)
        return value + network.payoffs(inputs, self.edges).flatten(2).gather(
            2, first * self.roster.outputs + second
        ).sum(1)

    def loss(self, steps: Steps, phase: int) -> Tensor:
        following = self.value(self.target, steps["next_observation"], steps["next_action"])  # type: ignore[arg-type]
        return self.td_loss(self.value(self.network, steps["observation"], steps["action"]), following, steps)

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.network.parameters(), strict=True))


class Qtran(JointValue):
    """Son et al., 2019, the base variant: a free joint value, which the agents' sum must match at its best action."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        agents = len(roster.agents)
        # The joint network sums one encoding of each agent's observation and action, as the paper's does.
        own, rest = mlp(roster.inputs + roster.outputs, 64), mlp(64 + agents * roster.inputs, 1)
        self.joint, self.offset = nn.ModuleList([own, rest]), mlp(agents * roster.inputs, 1)
        self.target = copy.deepcopy(self.joint).requires_grad_(False)

    def value(self, joint: nn.Module, inputs: Tensor, actions: Tensor) -> Tensor:
        own, rest = joint.children()
        encoded = own(torch.cat([inputs, 3.0 * one_hot(actions, self.roster.outputs)], 2)).sum(1)
        return rest(torch.cat([encoded, inputs.flatten(1)], 1))

    def loss(self, steps: Steps, phase: int) -> Tensor:
        inputs, actions = steps["observation"], steps["action"]
        own, offset = self.network.head(inputs), self.offset(inputs.flatten(1))
        best, best_actions = own.masked_fill(~steps["legal"], FORBIDDEN).max(2, keepdim=True)
        taken = self.value(self.joint, inputs, actions)
        optimal = best.sum(1) - self.value(self.joint, inputs, best_actions[..., 0]).detach() + offset
        others = (own.gather(2, actions[..., None]).sum(1) - taken.detach() + offset).clamp(max=0)
        following = self.value(self.target, steps["next_observation"], steps["next_action"])
        return self.td_loss(taken, following, steps) + optimal.square().mean() + others.square().mean()

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.joint.parameters(), strict=True))
