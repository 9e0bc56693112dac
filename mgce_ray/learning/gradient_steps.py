"""Taking gradient steps: tracing a loss, clipping its gradients, Adam, and moving the target networks.

With networks this small, a loss's Python costs more than its arithmetic. So it is traced once into a flat graph of
tensor operators that gives the gradients.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mgce_ray.common import torch_internals
from mgce_ray.learning.update_rule import Transitions, UpdateRule

MAX_GRADIENT_NORM = 5.0  # of all gradients together
TARGET_TAU = 0.02  # Polyak averaging: the share of its gap to the online network that a target closes per update
MIN_ONEDNN_ROWS = 512  # from this many rows, oneDNN's products are about twice as fast as torch's default
MIN_ONEDNN_INNER, MIN_ONEDNN_WIDTH = 16, 32  # narrower matrices keep the default
aten = torch.ops.aten
Gradients = Sequence[Tensor | None]  # one per parameter; None where the loss does not use it


class Updater:
    """Trains an update rule's networks. Every minibatch must have the same shapes."""

    def __init__(self, rule: UpdateRule) -> None:
        self.rule, self.updates = rule, 0
        self.parameters = [parameter for parameter in rule.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, rule.training_settings.learning_rate, fused=True)
        self._targets = [target.detach() for target, _ in rule.target_pairs()]
        self._online = [online.detach() for _, online in rule.target_pairs()]
        self._move_targets = get_ema_multi_avg_fn(decay=1 - TARGET_TAU)
        self._traced: dict[int, Callable[..., Gradients] | None] = {}  # by phase; None if it could not be traced

    def gradients(self, steps: Transitions, phase: int) -> Gradients:
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No target network updater")  # `update` moves them
            return torch.autograd.grad(self.rule.loss(steps, phase), self.parameters, allow_unused=True)

    @torch.no_grad()
    def traced_gradients(self, steps: Transitions, phase: int) -> Gradients:
        """The same as `gradients`, only faster."""
        if phase not in self._traced:
            self._traced[phase] = self._trace(steps, phase)
        traced = self._traced[phase]
        return traced(*steps.values()) if traced else self.gradients(steps, phase)

    @torch.no_grad()
    def update(self, steps: Transitions) -> None:
        gradients = self.traced_gradients(self.rule.prepare(steps), self.updates % self.rule.phases)
        for parameter, gradient in zip(self.parameters, _clipped(gradients), strict=True):
            parameter.grad = None if gradient is None else gradient.contiguous()
        self.optimiser.step()
        self.updates += 1
        if self._targets:
            self._move_targets(self._targets, self._online, self.updates)

    def _trace(self, steps: Transitions, phase: int) -> Callable[..., Gradients] | None:
        # Tracing draws random numbers, and a resumed run traces at another moment.
        with torch.random.fork_rng(devices=[]):
            self.gradients(steps, phase)  # what an objective caches on first use must hold real tensors
            graph = torch_internals.trace_operators(
                lambda *values: self.gradients(dict(zip(steps, values, strict=True)), phase), list(steps.values())
            )
        return None if graph is None else _optimise(graph).forward


def _clipped(gradients: Gradients) -> Gradients:
    norm = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None]).norm()
    excess = norm / MAX_GRADIENT_NORM
    if excess <= 1:
        return gradients
    return [None if gradient is None else gradient / excess for gradient in gradients]


def _optimise(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Drop the operators that only served autograd or an objective's statistics, and speed up the rest."""
    for node in list(module.graph.nodes):
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0])
    module.graph.eliminate_dead_code()
    for node in module.graph.nodes:
        _use_faster_operator(node)
    module.recompile()
    return module


def _use_faster_operator(node: Any) -> None:
    """Fresh memory for a layer's output costs as much as its arithmetic, so activations work in place."""
    if node.target is aten.relu.default and _can_overwrite(node.args[0]):
        node.target = aten.relu_.default
    elif node.target is aten.threshold_backward.default and _can_overwrite(node.args[0]):
        node.target, node.kwargs = aten.threshold_backward.grad_input, {"grad_input": node.args[0]}
    elif node.target is aten.log.default and node.args[0].target is aten.expand.default:
        node.target, node.args = _log_then_expand, node.args[0].args
    elif node.target in (aten.mm.default, aten.addmm.default) and torch_internals.has_onednn_linear():
        (rows, inner), columns = node.args[-2].meta["val"].shape, node.args[-1].meta["val"].shape[1]
        has_plain_bias = len(node.args) == 2 or node.args[0].meta["val"].dim() == 1  # none, or a vector
        if rows >= MIN_ONEDNN_ROWS and inner >= MIN_ONEDNN_INNER and has_plain_bias:
            node.target, node.args = _onednn_matmul, node.args[-2:] + node.args[:-2]
        elif inner >= MIN_ONEDNN_ROWS and rows >= MIN_ONEDNN_WIDTH and len(node.args) == 2:  # a weight's gradient
            node.target = _onednn_matmul if columns >= MIN_ONEDNN_WIDTH else _transposed_matmul


def _can_overwrite(node: Any) -> bool:
    """Whether it is a product or a sum, or a view of one, that nothing else reads."""
    while len(node.users) == 1 and node.target is aten.view.default:
        node = node.args[0]
    return len(node.users) == 1 and node.target in (
        aten.mm.default,
        aten.addmm.default,
        aten.add.Tensor,
        _onednn_matmul,
    )


def _onednn_matmul(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch_internals.onednn_linear(rows.contiguous(), weight.T, bias)


def _transposed_matmul(left: Tensor, right: Tensor) -> Tensor:
    return (right.T @ left.T).T


def _log_then_expand(values: Tensor, size: list[int]) -> Tensor:
    return values.log().expand(size).contiguous()
