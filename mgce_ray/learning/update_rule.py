"""The base class of update rules, and the critic that several share.

`Transitions` are tensors that are [step, agent, ...]: `observation`, `legal`, `action`, `reward`, `terminated`,
and for the next step `next_observation` and `next_legal`.
"""

import pkgutil
from typing import ClassVar

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from mgce_ray.core.training_spec import ALGORITHMS, TrainingSpec
from mgce_ray.policies.learnt.team_network import HIDDEN_WIDTH, Roster, TeamNetwork, mlp

Transitions = dict[str, Tensor]


class UpdateRule(nn.Module):
    """An algorithm's networks, how it explores, and its loss."""

    on_policy: ClassVar[bool] = False
    phases: ClassVar[int] = 1  # updates take turns among this many losses
    network: TeamNetwork

    def __init__(self, roster: Roster, training: TrainingSpec) -> None:
        super().__init__()
        self.roster, self.training_settings = roster, training

    def explore(self, inputs: Tensor, legal: np.ndarray, members: list[int], epsilon: float) -> np.ndarray:
        """Exploring actions for the agents `members`. `epsilon` falls from 1 to the training's `exploration`."""
        raise NotImplementedError

    def prepare(self, steps: Transitions) -> Transitions:
        """Add to a minibatch whatever the loss needs that is not tensor arithmetic, and so cannot be traced."""
        return steps

    def loss(self, steps: Transitions, phase: int) -> Tensor:
        raise NotImplementedError

    def target_pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Each weight of a target network, with the online weight that it follows."""
        return []


def make_update_rule(roster: Roster, training: TrainingSpec) -> UpdateRule:
    """The update rule of `training.algorithm`, with untrained networks for this team."""
    algorithm = ALGORITHMS[training.algorithm]
    return pkgutil.resolve_name(f"{__package__}.{algorithm.update_rule}")(roster, training, **algorithm.options)


class Critic(nn.Module):
    """A value per agent, from its own inputs or, if `central`, from everyone's."""

    def __init__(self, roster: Roster, inputs: int, central: bool, outputs: int = 1, extra_inputs: int = 0) -> None:
        super().__init__()
        self.central, agents = central, len(roster.agents)
        self.layers = mlp(inputs * (agents if central else 1), outputs)
        self.agent_layer = nn.Linear(inputs + extra_inputs, HIDDEN_WIDTH, bias=False) if central else None

    def forward(self, *parts: Tensor, extra_inputs: Tensor | None = None) -> Tensor:
        """A central critic uses an agent's `extra_inputs` for that agent's value alone."""
        agent_inputs = torch.cat(parts, -1)
        if self.agent_layer is None:
            return self.layers(agent_inputs)
        # The joint part of the first layer is the same for every agent, so it is worked out once.
        joint = self.layers[0](agent_inputs.detach().flatten(-2)).unsqueeze(-2)
        if len(parts) > 1:
            # This adds zero. Its gradient carries each agent's value to that agent's own action, and to no other's.
            weights = self.layers[0].weight.unflatten(1, agent_inputs.shape[-2:])[..., -parts[-1].shape[-1] :]  # type: ignore[operator]
            joint = joint + torch.einsum("...ak,hak->...ah", parts[-1] - parts[-1].detach(), weights.detach())
        return self.layers[1:](
            joint
            + self.agent_layer(agent_inputs if extra_inputs is None else torch.cat([agent_inputs, extra_inputs], -1))
        )


def as_tensordict(steps: Transitions, batch_dims: int) -> TensorDict:
    """As TorchRL's objectives take it. With two batch dimensions, each agent's step is a sample."""
    size = steps["observation"].shape[:batch_dims]
    next_step = {key.removeprefix("next_"): value for key, value in steps.items() if key.startswith("next_")}
    next_step |= {"reward": steps["reward"], "done": steps["terminated"], "terminated": steps["terminated"]}
    return TensorDict({**steps, "next": TensorDict(next_step, size)}, size)


def objective_target_pairs(objective: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """`UpdateRule.target_pairs` for the target networks that a TorchRL objective keeps."""
    weights = objective.state_dict(keep_vars=True)
    targets = {name: value for name, value in weights.items() if name.startswith("target_") and "_params." in name}
    return [(value, weights[name.removeprefix("target_")]) for name, value in targets.items() if torch.is_tensor(value)]


def team_transitions(steps: Transitions) -> Transitions:
    """With one reward and one end for the whole team."""
    return steps | {"reward": steps["reward"].mean(1), "terminated": steps["terminated"][:, 0]}
