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
from mgce_ray.learning.update_rule import Critic, Transitions, UpdateRule, as_tensordict
from mgce_ray.policies.learnt.team_network import ILLEGAL_LOGIT, Roster, TeamNetwork

GAE_LAMBDA = 0.8  # λ of generalised advantage estimation, and of COMA's TD(λ) as in its paper
PPO_ENTROPY, COMA_ENTROPY = 0.003, 0.02  # weights of the entropy bonus
INITIAL_LOG_STD = -0.7  # of a continuous action: a deviation of about 0.5


def masked_categorical(logits: Tensor, legal: Tensor) -> Categorical:
    return Categorical(logits=logits.masked_fill(~legal, ILLEGAL_LOGIT), validate_args=False)


def gaussian(loc: Tensor, scale: Tensor) -> Distribution:
    return Independent(Normal(loc, scale, validate_args=False), 1, validate_args=False)


def _in_chunks(network: Callable[[Transitions], Tensor], steps: Transitions, size: int = 512) -> Tensor:
    """Apply `network` to `size` steps at a time, so that its activations stay in the CPU's cache."""
    starts = range(0, len(steps["reward"]), size)
    return torch.cat([network({key: value[n : n + size] for key, value in steps.items()}) for n in starts])


class OnPolicyRule(UpdateRule):
    on_policy = True

    def values(self, steps: Transitions) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def with_advantages(self, steps: Transitions, live: Tensor) -> Transitions:
        """Add λ-returns and advantages. `live` is [time, episode], and marks the steps in order."""

        def padded(values: Tensor, fill: float = 0) -> Tensor:
            """From [step, ...] to [time, episode, ...]."""
            return values.new_full((*live.shape, *values.shape[1:]), fill).index_put_((live,), values)

        value = padded(_in_chunks(self.values, steps))
        live_next = torch.cat([live[1:], torch.zeros_like(live[:1])])
        is_last = (live & ~live_next)[..., None, None]
        # A truncated episode has no further observation, so its last value stands in for the next.
        next_value = torch.where(is_last, value, value.roll(-1, 0))
        reward, terminated = padded(steps["reward"]), padded(steps["terminated"], 1)
        arguments = (value, next_value, reward, is_last.expand_as(value), terminated)
        advantage, target = generalized_advantage_estimate(
            self.training_settings.discount, GAE_LAMBDA, *arguments, time_dim=0
        )
        return steps | {"advantage": advantage[live], "value_target": target[live]}


class GaussianActor(nn.Module):
    def __init__(self, head: nn.Module, outputs: int) -> None:
        super().__init__()
        self.head, self.log_scale = head, nn.Parameter(torch.full((outputs,), INITIAL_LOG_STD))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.head(inputs).tanh()
        return loc, self.log_scale.exp().expand_as(loc)


class Ppo(OnPolicyRule):
    """Proximal policy optimisation (Schulman et al., 2017). With a central critic it is MAPPO."""

    def __init__(self, roster: Roster, training: TrainingSpec, central: bool) -> None:
        super().__init__(roster, training)
        self.network, self.critic = TeamNetwork(roster), Critic(roster, roster.inputs, central)
        if roster.discrete:
            body, keys = TensorDictModule(self.network.head, ["observation"], ["logits"]), ["logits", "legal"]
        else:
            keys = ["loc", "scale"]
            body = TensorDictModule(GaussianActor(self.network.head, roster.outputs), ["observation"], [*keys])
        distribution: Any = masked_categorical if roster.discrete else gaussian
        sampler = ProbabilisticTensorDictModule(
            [*keys], ["action"], distribution_class=distribution, return_log_prob=True
        )
        self.body, critic = body.module, TensorDictModule(self.critic, ["observation"], ["state_value"])
        self.objective = (MAPPOLoss if central else IPPOLoss)(
            ProbabilisticTensorDictSequential(body, sampler), critic, entropy_coeff=PPO_ENTROPY, functional=False,
            normalize_advantage=False, log_explained_variance=False,
        )  # fmt: skip

    def distribution(self, inputs: Tensor, legal: Tensor) -> Distribution:
        return masked_categorical(self.body(inputs), legal) if self.roster.discrete else gaussian(*self.body(inputs))

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        return self.distribution(inputs, torch.from_numpy(legal)).sample().numpy()

    def values(self, steps: Transitions) -> Tensor:
        return self.critic(steps["observation"])

    @torch.no_grad()
    def with_advantages(self, steps: Transitions, live: Tensor) -> Transitions:
        steps = super().with_advantages(steps, live)
        advantage = (steps["advantage"] - steps["advantage"].mean()) / (steps["advantage"].std() + 1e-8)
        log_prob = _in_chunks(
            lambda chunk: self.distribution(chunk["observation"], chunk["legal"]).log_prob(chunk["action"]), steps
        )
        return steps | {"advantage": advantage, "action_log_prob": log_prob}

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        losses = self.objective(as_tensordict(steps, 2))
        return losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]


class Coma(OnPolicyRule):
    """Foerster et al., 2018. The critic values each of an agent's actions, given the state and the others' actions."""

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__(roster, training)
        self.network, agents = TeamNetwork(roster), len(roster.agents)
        self.critic = Critic(
            roster, roster.inputs, central=True, outputs=roster.outputs, extra_inputs=agents * roster.outputs
        )
        self.target = copy.deepcopy(self.critic).requires_grad_(False)

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        """The paper's bounded softmax, in which no legal action's chance falls to 0."""
        allowed, floor = torch.from_numpy(legal), epsilon / 2
        softmax = masked_categorical(self.network.head(inputs), allowed).probs
        probabilities = (1 - floor) * softmax + floor * allowed / allowed.sum(-1, keepdim=True)
        return Categorical(probabilities, validate_args=False).sample().numpy()

    def action_values(self, critic: Critic, steps: Transitions) -> Tensor:
        everyone = one_hot(steps["action"], self.roster.outputs).float()
        others = everyone[:, None] * (1 - torch.eye(len(self.roster.agents)))[:, :, None]
        return critic(steps["observation"], extra_inputs=others.flatten(2))

    def values(self, steps: Transitions) -> Tensor:
        return self.action_values(self.target, steps).gather(2, steps["action"][..., None])

    def with_advantages(self, steps: Transitions, live: Tensor) -> Transitions:
        team_reward = steps["reward"].mean(1, keepdim=True).expand_as(steps["reward"])
        return super().with_advantages(steps | {"reward": team_reward}, live)

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        values = self.action_values(self.critic, steps)
        policy = masked_categorical(self.network.head(steps["observation"]), steps["legal"])
        taken = values.gather(2, steps["action"][..., None])
        advantages = (values - (policy.probs * values).sum(2, keepdim=True)).detach()  # the counterfactual baseline
        # The expectation over the agent's own actions, unlike the sampled action, stays valid after the policy changes.
        objective = (policy.probs * advantages).sum(2) + COMA_ENTROPY * policy.entropy()
        return mse_loss(taken, steps["value_target"]) - objective.mean()

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.target.parameters(), self.critic.parameters(), strict=True))
