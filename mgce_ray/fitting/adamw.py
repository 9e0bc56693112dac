"""AdamW (Loshchilov and Hutter, 2019), with the steps of torch's fused one but without its second of imports."""

import torch
from torch import Tensor, nn

from mgce_ray.common.torch_internals import adamw_step

BETA1, BETA2 = 0.9, 0.99  # the second is below torch's 0.999, since a fit may last only a few hundred steps
EPSILON = 1e-8  # as in torch


class AdamW:
    """Trains `groups` of parameters, each under the factor that multiplies its learning rate."""

    def __init__(self, groups: dict[float, list[nn.Parameter]], weight_decay: float) -> None:
        self._groups, self._weight_decay = groups, weight_decay
        # For each parameter: the running means of its gradient and of that squared, and its number of steps.
        self._moments = {
            parameter: [
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                torch.zeros((), device=parameter.device),
            ]
            for group in groups.values()
            for parameter in group
        }

    @property
    def state(self) -> list[Tensor]:
        """To restore it, copy into these."""
        return [tensor for moments in self._moments.values() for tensor in moments]

    @torch.no_grad()
    def step(self, peak_rate: float, share: float) -> None:
        """Follow the gradients at this `share` of the `peak_rate`, and clear them."""
        settings = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "weight_decay": self._weight_decay}
        for factor, group in self._groups.items():
            if rows := [(each, each.grad, *self._moments[each]) for each in group if each.grad is not None]:
                parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
                adamw_step(parameters, gradients, means, squares, steps, lr=peak_rate * factor * share, **settings)
            for parameter in group:
                parameter.grad = None
