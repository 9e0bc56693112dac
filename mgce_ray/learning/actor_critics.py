"""Off-policy rules for continuous actions: SAC, TD3 and DDPG, each with local or central critics."""

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor, TanhNormal
from torchrl.objectives import DDPGLoss, SACLoss, TD3Loss

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.learning.update_rule import Critic, Rule, Steps, as_tensordict, objective_followers
from mgce_ray.policies.learnt.team_network import Roster, TeamNetwork

# On the actor's output before tanh, where a saturated action would otherwise stop learning.
SATURATION = 1e-3


def _critic(roster: Roster, central: bool) -> TensorDictModule:
    return TensorDictModule(
        Critic(roster, roster.inputs + roster.outputs, central), ["observation", "action"], ["state_action_value"]
    )


class LocAndScale(nn.Module):
    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = outputs.chunk(2, -1)
        return loc, (2.5 * (log_scale / 2.5).tanh() - 0.7).exp()


class Sac(Rule):
    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network = TeamNetwork(roster, spread=True)
        self.body = nn.Sequential(self.network.head, LocAndScale())
        module = TensorDictModule(self.body, ["observation"], ["loc", "scale"])
        actor = ProbabilisticActor(module, ["loc", "scale"], distribution_class=TanhNormal, return_log_prob=True)
        self.objective = SACLoss(
            actor, _critic(roster, central), alpha_init=0.02, target_entropy=-float(roster.outputs)
        )
        self.objective.make_value_estimator(gamma=training.discount)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        return torch.normal(*self.body(inputs)).tanh().numpy()

    def loss(self, steps: Steps, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return objective_followers(self.objective)


class Ddpg(Rule):
    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network = TeamNetwork(roster)
        actor = TensorDictModule(nn.Sequential(self.network.head, nn.Tanh()), ["observation"], ["action"])
        self.objective = self.make_objective(actor, _critic(roster, central))
        self.objective.make_value_estimator(gamma=training.discount)

    def make_objective(self, actor: TensorDictModule, critic: TensorDictModule) -> DDPGLoss | TD3Loss:
        return DDPGLoss(actor, critic, delay_actor=True)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        return torch.normal(self.network.head(inputs).tanh(), 0.2 + 0.8 * randomness).clamp(-1, 1).numpy()

    def loss(self, steps: Steps, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_actor"] + losses["loss_value"] + self.saturation(steps)

    def saturation(self, steps: Steps) -> Tensor:
        return SATURATION * self.network.head(steps["observation"]).square().mean()

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return objective_followers(self.objective)


class Td3(Ddpg):
    """Twin critics, a smoothed target policy, and an actor that learns in every other update."""

    phases = 2

    def make_objective(self, actor: TensorDictModule, critic: TensorDictModule) -> TD3Loss:
        return TD3Loss(actor, critic, bounds=(-1.0, 1.0))

    def loss(self, steps: Steps, phase: int) -> Tensor:
        batch = as_tensordict(steps, 2)
        loss = self.objective.value_loss(batch)[0]
        return loss + self.objective.actor_loss(batch)[0] + self.saturation(steps) if phase else loss
