"""Gradient steps. With networks this small, an objective's own Python costs more than its arithmetic, so it is
traced once into a flat graph of tensor operations that gives the gradients.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from mgce_ray.learning.update_rule import TARGET_PACE, Rule, Steps

LARGEST_GRADIENT = 5.0
TALL = 512  # from this many rows, oneDNN's products are about twice as fast as torch's default
aten = torch.ops.aten


class Updater:
    """Every minibatch must have the same shapes."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.updates = rule, 0
        self.parameters = [parameter for parameter in rule.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, rule.training_settings.learning_rate, fused=True)
        self._followers = [[weight.detach() for weight in side] for side in zip(*rule.followers(), strict=True)]
        self._graphs: dict[int, Callable[..., list[Tensor | None]]] = {}

    def gradients(self, steps: Steps, phase: int) -> tuple[Tensor | None, ...]:
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No target network updater")  # `update` moves them
            return torch.autograd.grad(self.rule.loss(steps, phase), self.parameters, allow_unused=True)

    @torch.no_grad()
    def traced_gradients(self, steps: Steps, phase: int) -> list[Tensor | None]:
        if phase not in self._graphs:
            # Tracing draws random numbers, and a resumed run traces at another moment.
            with torch.random.fork_rng(devices=[]):
                self.gradients(steps, phase)  # what an objective caches on first use must hold real tensors
                graph = make_fx(
                    lambda *values: self.gradients(dict(zip(steps, values, strict=True)), phase),
                    _error_on_data_dependent_ops=False,
                )(*steps.values())
            self._graphs[phase] = _lean(graph).forward
        return self._graphs[phase](*steps.values())

    @torch.no_grad()
    def update(self, steps: Steps) -> None:
        gradients = self.traced_gradients(self.rule.prepared(steps), self.updates % self.rule.phases)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = None if gradient is None else gradient.contiguous()
        # The fused optimiser divides the gradients by this, which clips them without another pass.
        norm = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None]).norm()
        self.optimiser.grad_scale = (norm / LARGEST_GRADIENT).clamp(min=1)  # type: ignore[attr-defined]
        self.optimiser.step()
        self.updates += 1
        if self._followers:
            torch._foreach_lerp_(*self._followers, TARGET_PACE)  # type: ignore[call-overload]


def _lean(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Without the operations that only served autograd or an objective's statistics."""
    for node in list(module.graph.nodes):
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0])
    module.graph.eliminate_dead_code()
    for node in module.graph.nodes:
        _speed_up(node)
    module.recompile()
    return module


def _speed_up(node: Any) -> None:
    """Fresh memory for a layer's output costs as much as its arithmetic, so activations work in place."""
    if node.target is aten.relu.default and _is_scratch(node.args[0]):
        node.target = aten.relu_.default
    elif node.target is aten.threshold_backward.default and _is_scratch(node.args[0]):
        node.target, node.kwargs = aten.threshold_backward.grad_input, {"grad_input": node.args[0]}
    elif node.target is aten.log.default and node.args[0].target is aten.expand.default:
        node.target, node.args = _log_then_expand, node.args[0].args
    elif node.target in (aten.mm.default, aten.addmm.default) and torch.backends.mkldnn.is_available():
        (rows, inner), columns = node.args[-2].meta["val"].shape, node.args[-1].meta["val"].shape[1]
        if rows >= TALL and inner >= 16 and (len(node.args) == 2 or node.args[0].meta["val"].dim() == 1):
            node.target, node.args = _product, node.args[-2:] + node.args[:-2]
        elif inner >= TALL and rows >= 32 and len(node.args) == 2:  # a weight's gradient
            node.target = _product if columns >= 32 else _product_transposed


def _is_scratch(node: Any) -> bool:
    """Whether it is a product or a sum, or a view of one, that nothing else reads."""
    while len(node.users) == 1 and node.target is aten.view.default:
        node = node.args[0]
    return len(node.users) == 1 and node.target in (aten.mm.default, aten.addmm.default, aten.add.Tensor, _product)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight.T, bias, "none", [], "")


def _product_transposed(left: Tensor, right: Tensor) -> Tensor:
    return (right.T @ left.T).T


def _log_then_expand(values: Tensor, size: list[int]) -> Tensor:
    return values.log().expand(size).contiguous()
