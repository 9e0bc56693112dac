"""On-policy rules: PPO with a local or a central critic, and COMA."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict.nn import ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential, TensorDictModule
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn.functional import mse_loss, one_hot
from torchrl.objectives.multiagent import IPPOLoss, MAPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.learning.update_rule import Critic, Rule, Steps, as_tensordict
from mgce_ray.policies.learnt.team_network import FORBIDDEN, Roster, TeamNetwork

LAMBDA = 0.8
ENTROPY, COMA_ENTROPY = 0.003, 0.02


def choices(logits: Tensor, legal: Tensor) -> Categorical:
    return Categorical(logits=logits.masked_fill(~legal, FORBIDDEN), validate_args=False)


def gaussian(loc: Tensor, scale: Tensor) -> Distribution:
    return Independent(Normal(loc, scale, validate_args=False), 1, validate_args=False)


def _in_parts(network: Callable[[Steps], Tensor], steps: Steps, size: int = 512) -> Tensor:
    """A part's activations stay in cache."""
    starts = range(0, len(steps["reward"]), size)
    return torch.cat([network({key: value[n : n + size] for key, value in steps.items()}) for n in starts])


class OnPolicy(Rule):
    on_policy = True

    def values(self, steps: Steps) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def judged(self, steps: Steps, live: Tensor) -> Steps:
        """Add λ-returns and advantages. `live` is [time, episode], and marks the steps in order."""

        def spread(values: Tensor, blank: float = 0) -> Tensor:
            return values.new_full((*live.shape, *values.shape[1:]), blank).index_put_((live,), values)

        value, last = (
            spread(_in_parts(self.values, steps)),
            (live & ~torch.cat([live[1:], torch.zeros_like(live[:1])]))[..., None, None],
        )
        # An episode that was cut off has no further observation, so its last value stands in for the next.
        following = torch.where(last, value, value.roll(-1, 0))
        arguments = (value, following, spread(steps["reward"]), last.expand_as(value), spread(steps["terminated"], 1))
        advantage, target = generalized_advantage_estimate(
            self.training_settings.discount, LAMBDA, *arguments, time_dim=0
        )
        return steps | {"advantage": advantage[live], "value_target": target[live]}


class GaussianActor(nn.Module):
    def __init__(self, head: nn.Module, outputs: int) -> None:
        super().__init__()
        self.head, self.log_scale = head, nn.Parameter(torch.full((outputs,), -0.7))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.head(inputs).tanh()
        return loc, self.log_scale.exp().expand_as(loc)


class Ppo(OnPolicy):
    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network, self.critic = TeamNetwork(roster), Critic(roster, roster.inputs, central)
        if roster.discrete:
            body, keys = TensorDictModule(self.network.head, ["observation"], ["logits"]), ["logits", "legal"]
        else:
            keys = ["loc", "scale"]
            body = TensorDictModule(GaussianActor(self.network.head, roster.outputs), ["observation"], [*keys])
        kind: Any = choices if roster.discrete else gaussian
        sampler = ProbabilisticTensorDictModule([*keys], ["action"], distribution_class=kind, return_log_prob=True)
        self.body, critic = body.module, TensorDictModule(self.critic, ["observation"], ["state_value"])
        self.objective = (MAPPOLoss if central else IPPOLoss)(
            ProbabilisticTensorDictSequential(body, sampler), critic, entropy_coeff=ENTROPY, functional=False,
            normalize_advantage=False, log_explained_variance=False,
        )  # fmt: skip

    def distribution(self, inputs: Tensor, legal: Tensor) -> Distribution:
        return choices(self.body(inputs), legal) if self.roster.discrete else gaussian(*self.body(inputs))

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        return self.distribution(inputs, torch.from_numpy(legal)).sample().numpy()

    def values(self, steps: Steps) -> Tensor:
        return self.critic(steps["observation"])

    @torch.no_grad()
    def judged(self, steps: Steps, live: Tensor) -> Steps:
        steps = super().judged(steps, live)
        advantage = (steps["advantage"] - steps["advantage"].mean()) / (steps["advantage"].std() + 1e-8)
        log_prob = _in_parts(lambda s: self.distribution(s["observation"], s["legal"]).log_prob(s["action"]), steps)
        return steps | {"advantage": advantage, "action_log_prob": log_prob}

    def loss(self, steps: Steps, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]


class Coma(OnPolicy):
    """Foerster et al., 2018. The critic values each of an agent's actions, given the state and the others' actions."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        self.network, agents = TeamNetwork(roster), len(roster.agents)
        self.critic = Critic(
            roster, roster.inputs, central=True, outputs=roster.outputs, private=agents * roster.outputs
        )
        self.target = copy.deepcopy(self.critic).requires_grad_(False)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        """The paper's bounded softmax, in which no legal action's chance falls to 0."""
        allowed, floor = torch.from_numpy(legal), randomness / 2
        chances = (1 - floor) * choices(self.network.head(inputs), allowed).probs + floor * allowed / allowed.sum(
            -1, True
        )
        return Categorical(chances, validate_args=False).sample().numpy()

    def action_values(self, critic: Critic, steps: Steps) -> Tensor:
        everyone = one_hot(steps["action"], self.roster.outputs).float()
        others = everyone[:, None] * (1 - torch.eye(len(self.roster.agents)))[:, :, None]
        return critic(steps["observation"], private=others.flatten(2))

    def values(self, steps: Steps) -> Tensor:
        return self.action_values(self.target, steps).gather(2, steps["action"][..., None])

    def judged(self, steps: Steps, live: Tensor) -> Steps:
        return super().judged(
            steps | {"reward": steps["reward"].mean(1, keepdim=True).expand_as(steps["reward"])}, live
        )

    def loss(self, steps: Steps, phase: int) -> Tensor:
        values, policy = (
            self.action_values(self.critic, steps),
            choices(self.network.head(steps["observation"]), steps["legal"]),
        )
        taken = values.gather(2, steps["action"][..., None])
        advantages = (values - (policy.probs * values).sum(2, keepdim=True)).detach()  # the counterfactual baseline
        # The gradient's expectation over the agent's own action, which stays right after the policy has moved.
        gain = (policy.probs * advantages).sum(2) + COMA_ENTROPY * policy.entropy()
        return mse_loss(taken, steps["value_target"]) - gain.mean()

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.critic.parameters(), strict=True))
