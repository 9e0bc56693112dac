"""Off-policy rules for continuous actions: SAC, TD3 and DDPG, each with local or central critics."""

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor, TanhNormal
from torchrl.objectives import DDPGLoss, SACLoss, TD3Loss

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.learning.update_rule import Critic, Transitions, UpdateRule, as_tensordict, objective_target_pairs
from mgce_ray.policies.learnt.team_network import Roster, TeamNetwork

# The weight of a penalty on the actor's squared output before tanh. A saturated action would otherwise stop learning.
SATURATION_PENALTY = 1e-3
LOG_STD_CENTRE, LOG_STD_RANGE = -0.7, 2.5  # SAC's log deviation is squashed to centre ± range; it starts near 0.5
INITIAL_TEMPERATURE = 0.02  # SAC's α
MIN_NOISE, NOISE_PER_EPSILON = 0.2, 0.8  # the deviation of DDPG's action noise starts at 1 and falls with ε


def _critic(roster: Roster, central: bool) -> TensorDictModule:
    return TensorDictModule(
        Critic(roster, roster.inputs + roster.outputs, central), ["observation", "action"], ["state_action_value"]
    )


class LocAndScale(nn.Module):
    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = outputs.chunk(2, -1)
        return loc, (LOG_STD_RANGE * (log_scale / LOG_STD_RANGE).tanh() + LOG_STD_CENTRE).exp()


class Sac(UpdateRule):
    """Soft actor-critic (Haarnoja et al., 2018), with a learnt temperature."""

    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network = TeamNetwork(roster, with_log_std=True)
        self.body = nn.Sequential(self.network.head, LocAndScale())
        module = TensorDictModule(self.body, ["observation"], ["loc", "scale"])
        actor = ProbabilisticActor(module, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
        self.objective = SACLoss(
            actor, _critic(roster, central), alpha_init=INITIAL_TEMPERATURE, target_entropy=-float(roster.outputs)
        )
        self.objective.make_value_estimator(gamma=training.discount)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        return torch.normal(*self.body(inputs)).tanh().numpy()

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return objective_target_pairs(self.objective)


class Ddpg(UpdateRule):
    """Deep deterministic policy gradient (Lillicrap et al., 2016). With central critics it is MADDPG."""

    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network = TeamNetwork(roster)
        actor = TensorDictModule(nn.Sequential(self.network.head, nn.Tanh()), ["observation"], ["action"])
        self.objective = self.make_objective(actor, _critic(roster, central))
        self.objective.make_value_estimator(gamma=training.discount)

    def make_objective(self, actor: TensorDictModule, critic: TensorDictModule) -> DDPGLoss | TD3Loss:
        return DDPGLoss(actor, critic, delay_actor=True)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        noise = MIN_NOISE + NOISE_PER_EPSILON * epsilon
        return torch.normal(self.network.head(inputs).tanh(), noise).clamp(-1, 1).numpy()

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_actor"] + losses["loss_value"] + self.saturation_penalty(steps)

    def saturation_penalty(self, steps: Transitions) -> Tensor:
        return SATURATION_PENALTY * self.network.head(steps["observation"]).square().mean()

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return objective_target_pairs(self.objective)


class Td3(Ddpg):
    """Twin critics, a smoothed target policy, and an actor that learns in every other update."""

    phases = 2

    def make_objective(self, actor: TensorDictModule, critic: TensorDictModule) -> TD3Loss:
        return TD3Loss(actor, critic, bounds=(-1.0, 1.0))

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        batch = as_tensordict(steps, 2)
        loss = self.objective.value_loss(batch)[0]
        return loss + self.objective.actor_loss(batch)[0] + self.saturation_penalty(steps) if phase else loss
