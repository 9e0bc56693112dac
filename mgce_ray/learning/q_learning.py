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
from mgce_ray.learning.update_rule import (
    Transitions,
    UpdateRule,
    as_tensordict,
    objective_target_pairs,
    team_transitions,
)
from mgce_ray.policies.learnt.team_network import ILLEGAL_LOGIT, Roster, TeamNetwork, mlp

MIXER_WIDTH = 32  # of QMIX's mixing network, as in its paper
ENCODING_WIDTH = 64  # of QTRAN's encoding of one agent's observation and action
ACTION_GAIN = 3.0  # QTRAN's one-hot action is scaled up, so that it counts beside the many observed features


class QLearning(UpdateRule):
    def __init__(self, roster: Roster, training: TrainingSpec, with_payoffs: bool = False) -> None:
        super().__init__(roster, training)
        self.network, self.everyone = TeamNetwork(roster, with_payoffs=with_payoffs), list(range(len(roster.agents)))

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        """ε-greedy, for each agent on its own."""
        draws = torch.rand(*legal.shape[:2], legal.shape[2] + 1).numpy()
        random = ((1 + draws[..., 1:]) * legal).argmax(-1)
        return np.where(draws[..., 0] < epsilon, random, self.network.best_actions(inputs, legal, members))

    def greedy_module(self, value_key: str) -> TensorDictSequential:
        def greedy(values: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
            value, action = values.masked_fill(~legal, ILLEGAL_LOGIT).max(-1, keepdim=True)
            return action[..., 0], value

        return TensorDictSequential(
            TensorDictModule(self.network.head, ["observation"], ["action_value"]),
            TensorDictModule(greedy, ["action_value", "legal"], ["action", value_key]),
        )

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return objective_target_pairs(self.objective)  # type: ignore[arg-type]


class Iql(QLearning):
    """Independent Q-learning: each agent runs double DQN on its own observations and rewards."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        self.objective = DQNLoss(self.greedy_module("chosen_action_value"), action_space="categorical", double_dqn=True)
        self.objective.make_value_estimator(gamma=training.discount)

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        return self.objective(as_tensordict(steps, 2))["loss"]


class ValueMixing(QLearning):
    """The team's value is the sum of the agents' (VDN), or a monotonic function of them and the state (QMIX)."""

    def __init__(self, roster: Roster, training: TrainingSpec, monotonic: bool) -> None:
        super().__init__(roster, training)
        agents = len(roster.agents)
        if monotonic:
            mixer, keys = QMixer((agents, roster.inputs), MIXER_WIDTH, agents, "cpu"), ["agent_value", "observation"]
        else:
            mixer, keys = VDNMixer(agents, "cpu"), ["agent_value"]
        team = TensorDictModule(mixer, [*keys], ["chosen_action_value"])
        self.objective = QMixerLoss(self.greedy_module("agent_value"), team, action_space="categorical")
        self.objective.set_keys(local_value="agent_value", action_value="action_value", action="action")
        self.objective.make_value_estimator(gamma=training.discount)

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        return self.objective(as_tensordict(team_transitions(steps), 1))["loss"]


class JointValue(QLearning):
    """Double Q-learning on a joint value, whose greedy action is the team network's."""

    target: nn.Module

    def prepare(self, steps: Transitions) -> Transitions:
        best = self.network.best_actions(steps["next_observation"], steps["next_legal"].numpy(), self.everyone)
        return team_transitions(steps) | {"next_action": torch.from_numpy(best)}

    def td_loss(self, value: Tensor, next_value: Tensor, steps: Transitions) -> Tensor:
        return mse_loss(value, steps["reward"] + self.training_settings.discount * ~steps["terminated"] * next_value)


class Dcg(JointValue):
    """Böhmer et al., 2020: the mean of the agents' utilities plus the mean of the pairs' payoffs."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training, with_payoffs=True)
        self.target, self.edges = copy.deepcopy(self.network).requires_grad_(False), roster.edges(self.everyone)

    def value(self, network: TeamNetwork, inputs: Tensor, actions: Tensor) -> Tensor:
        value = network.head(inputs).gather(2, actions[..., None]).mean(1)
        if not len(self.edges):
            return value
        first, second = (actions[:, ends.tolist(), None] for ends in self.edges.T)
        action_pairs = first * self.roster.outputs + second
        return value + network.payoffs(inputs, self.edges).flatten(2).gather(2, action_pairs).sum(1)

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        next_value = self.value(self.target, steps["next_observation"], steps["next_action"])  # type: ignore[arg-type]
        return self.td_loss(self.value(self.network, steps["observation"], steps["action"]), next_value, steps)

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.network.parameters(), strict=True))


class Qtran(JointValue):
    """Son et al., 2019, the base variant: a free joint value, which the agents' sum must match at its best action."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        agents = len(roster.agents)
        # The joint network sums one encoding of each agent's observation and action, as the paper's does.
        encoder = mlp(roster.inputs + roster.outputs, ENCODING_WIDTH)
        value_head = mlp(ENCODING_WIDTH + agents * roster.inputs, 1)
        self.joint, self.offset = nn.ModuleList([encoder, value_head]), mlp(agents * roster.inputs, 1)
        self.target = copy.deepcopy(self.joint).requires_grad_(False)

    def value(self, joint: nn.Module, inputs: Tensor, actions: Tensor) -> Tensor:
        encoder, value_head = joint.children()
        encoded = encoder(torch.cat([inputs, ACTION_GAIN * one_hot(actions, self.roster.outputs)], 2)).sum(1)
        return value_head(torch.cat([encoded, inputs.flatten(1)], 1))

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        inputs, actions = steps["observation"], steps["action"]
        utilities, offset = self.network.head(inputs), self.offset(inputs.flatten(1))
        best, best_actions = utilities.masked_fill(~steps["legal"], ILLEGAL_LOGIT).max(2, keepdim=True)
        taken = self.value(self.joint, inputs, actions)
        # The errors in the paper's L_opt and L_nopt.
        opt_error = best.sum(1) - self.value(self.joint, inputs, best_actions[..., 0]).detach() + offset
        nopt_error = (utilities.gather(2, actions[..., None]).sum(1) - taken.detach() + offset).clamp(max=0)
        next_value = self.value(self.target, steps["next_observation"], steps["next_action"])
        return self.td_loss(taken, next_value, steps) + opt_error.square().mean() + nopt_error.square().mean()

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.joint.parameters(), strict=True))
