"""What an update rule is, and the critics that several share.

A batch's tensors are [step, agent, ...]: `observation`, `legal`, `action`, `reward`, `terminated`, and for the
next step `next_observation` and `next_legal`.
"""

from typing import ClassVar

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.policies.learnt.team_network import WIDTH, Roster, TeamNetwork, mlp

Steps = dict[str, Tensor]
TARGET_PACE = 0.02  # how far a target network moves to its own in an update


class Rule(nn.Module):
    on_policy: ClassVar[bool] = False
    phases: ClassVar[int] = 1  # updates take turns among this many losses
    network: TeamNetwork

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__()
        self.roster, self.training_settings = roster, training

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], randomness: float) -> np.ndarray:
        """Actions to learn from. `randomness` falls from 1 to the training's `exploration`."""
        raise NotImplementedError

    def prepared(self, steps: Steps) -> Steps:
        """A minibatch, with whatever the loss needs that is not tensor arithmetic."""
        return steps

    def loss(self, steps: Steps, phase: int) -> Tensor:
        raise NotImplementedError

    def followers(self) -> list[tuple[Tensor, Tensor]]:
        """Each target weight, with the weight that it follows."""
        return []


class Critic(nn.Module):
    """A value per agent, from its own inputs or, if `central`, from everyone's."""

    def __init__(self, roster: Roster, inputs: int, central: bool, outputs: int = 1, private: int = 0) -> None:
        super().__init__()
        self.central, agents = central, len(roster.agents)
        self.layers = mlp(inputs * (agents if central else 1), outputs)
        self.own = nn.Linear(inputs + private, WIDTH, bias=False) if central else None

    def forward(self, *parts: Tensor, private: Tensor | None = None) -> Tensor:
        """A central critic takes `private` inputs into that agent's value alone."""
        own = torch.cat(parts, -1)
        if self.own is None:
            return self.layers(own)
        # The joint part of the first layer is the same for every agent, so it is worked out once.
        joint = self.layers[0](own.detach().flatten(-2)).unsqueeze(-2)
        if len(parts) > 1:
            # Zero, but it lets each agent's value teach that agent's action and no other's.
            weights = self.layers[0].weight.unflatten(1, own.shape[-2:])[..., -parts[-1].shape[-1] :]  # type: ignore[operator]
            joint = joint + torch.einsum("...ak,hak->...ah", parts[-1] - parts[-1].detach(), weights.detach())
        return self.layers[1:](joint + self.own(own if private is None else torch.cat([own, private], -1)))


def as_tensordict(steps: Steps, dimensions: int) -> TensorDict:
    """As TorchRL's objectives take it. With two batch dimensions, each agent's step is a sample."""
    size = steps["observation"].shape[:dimensions]
    following = {key.removeprefix("next_"): value for key, value in steps.items() if key.startswith("next_")}
    following |= {"reward": steps["reward"], "done": steps["terminated"], "terminated": steps["terminated"]}
    return TensorDict({**steps, "next": TensorDict(following, size)}, size)


def objective_followers(objective: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """The target weights that a TorchRL objective keeps."""
    weights = objective.state_dict(keep_vars=True)
    targets = {name: value for name, value in weights.items() if name.startswith("target_") and "_params." in name}
    return [(value, weights[name.removeprefix("target_")]) for name, value in targets.items() if torch.is_tensor(value)]


def team_steps(steps: Steps) -> Steps:
    """With one reward and one end for the whole team."""
    return steps | {"reward": steps["reward"].mean(1), "terminated": steps["terminated"][:, 0]}
