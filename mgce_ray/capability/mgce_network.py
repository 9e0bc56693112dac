"""MGCE's equations, in the paper's symbols. The first dimension is always the member of the ensemble."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mgce_ray.embedding.features import WIDTH
from mgce_ray.fitting.fit_loop import Learner

MEMBERS = 16  # of the ensemble; even, since resampled scores come in antithetic pairs
HIDDEN = 8  # units in the hidden layers of v and f
TAG_SHARE = 0.85  # the share of q that a scenario's tagged capabilities start with
V_BOUND = 1.0  # how far a scenario's embedding may move the logits of q
# Weights of the Gaussian priors, against a cell's squared error.
EVEN_THETA_PRIOR, WEAK_PRIOR, STRONG_PRIOR, SHIFT_PRIOR = 0.003, 0.001, 0.03, 0.01


def _normal(*shape: int, std: float, mean: float = 0.0) -> nn.Parameter:
    return nn.Parameter(mean + std * torch.randn(MEMBERS, *shape))


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(MEMBERS, *shape))


def _squared_deviations(values: Tensor) -> Tensor:
    return (values - values.mean(-1, keepdim=True)).square().sum()


class Fusion(nn.Module):
    """Equation 1: a transformer over a scenario's modalities, with average pooling. All members share it."""

    def __init__(self, modalities: int) -> None:
        super().__init__()
        if modalities > 1:
            self.kinds = nn.Parameter(0.1 * torch.randn(modalities, WIDTH))  # an embedding for each modality
            self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0.0, batch_first=True)

    def forward(self, features: Tensor) -> Tensor:
        """[scenario, modality, feature] to [scenario, feature]. One modality needs no fusing."""
        if features.shape[1] <= 1:
            return features.sum(1)
        return self.layer(features + self.kinds).mean(1) / WIDTH**0.5


class MgceNetwork(Learner):
    prior: Tensor
    features: Tensor

    def __init__(self, strategies: int, tags: Tensor, features: Tensor, cells: int, k: float | None = None) -> None:
        super().__init__()
        scenarios, d = tags.shape
        self.cells = cells
        tagged = tags.sum(1, keepdim=True).clamp(min=1)
        sharpness = (TAG_SHARE / (1 - TAG_SHARE) * (d - tagged) / tagged).log().clamp(min=1) if k is None else k
        self.register_buffer("prior", sharpness * tags.float())  # k·u, equation 2
        self.register_buffer("features", features, persistent=False)
        self.fusion = Fusion(features.shape[1])
        self.v_in = _normal(WIDTH, HIDDEN, std=1.0)
        self.v_bias, self.v_out = _normal(1, HIDDEN, std=0.1), _zeros(HIDDEN, d)
        self.w_theta, self.w_delta = (
            _normal(strategies, d, std=0.05),
            _normal(scenarios, 1, std=0.05, mean=0.55),
        )
        self.w_delta_each = _zeros(scenarios, d)
        self.w_alpha, self.w_gamma = _zeros(scenarios, 1), _normal(scenarios, 1, std=0.05, mean=-3.0)
        self.f_in, self.f_in_each = _normal(1, HIDDEN, std=0.5, mean=0.5), _zeros(d, HIDDEN)
        self.f_bias = nn.Parameter(torch.linspace(-2, 2, HIDDEN).repeat(MEMBERS, 1, 1))
        self.f_out, self.f_out_bias = _normal(HIDDEN, 1, std=0.2), _zeros(1, 1)

    def theta(self) -> Tensor:
        return self.w_theta.sigmoid()  # equation 5

    def scenario_logits(self, features: Tensor | None = None) -> Tensor:
        """[member, scenario, 2d + 2]: q, δ, α and γ before their activations, by default in the base environment."""
        r = self.fusion(self.features if features is None else features)
        v = V_BOUND * (((r @ self.v_in + self.v_bias).tanh() @ self.v_out).tanh())  # equation 3
        return torch.cat([self.prior + v, self.w_delta + self.w_delta_each, self.w_alpha, self.w_gamma], -1)

    @staticmethod
    def traits(logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """q (equation 4), and δ, α and γ (equation 6)."""
        d = logits.shape[-1] // 2 - 1
        q, delta, alpha, gamma = logits.split([d, d, 1, 1], -1)
        return q.softmax(-1), delta.tanh(), alpha.sigmoid(), gamma.sigmoid()

    def f(self, x: Tensor) -> Tensor:
        """Non-negative weights make it rise with every capability."""
        hidden = (x @ (4 * softplus(self.f_in + self.f_in_each)) + self.f_bias).tanh()
        return (hidden @ softplus(self.f_out) + self.f_out_bias).sigmoid()

    def respond(
        self, theta: Tensor, j: Tensor, logits: Tensor, gain: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        """ŷ for each `theta` in scenarios `j`: equation 7, or equation 11 with g(x) = gain ∘ x + bias."""
        q, delta, alpha, gamma = self.traits(logits)
        x = (alpha * q).index_select(1, j) * (theta - delta.index_select(1, j))
        if gain is not None and bias is not None:
            x = gain * x + bias
        gamma = gamma.index_select(1, j)
        return (gamma + (1 - gamma) * self.f(x)).squeeze(-1)

    def forward(self, i: Tensor, j: Tensor) -> Tensor:
        return self.respond(self.theta().index_select(1, i), j, self.scenario_logits())

    def losses(self, *batch: Tensor) -> Tensor:
        """Equation 8 and the priors. Each member has its own resampled targets and weights."""
        i, j, y, weight = batch
        return (weight * (self(i, j).T - y).square()).sum(1) + self._penalty() / self.cells

    def _penalty(self) -> Tensor:
        """The priors: a strategy's capabilities are equal and the tags are right, until the data say otherwise."""
        weak = self.w_theta.square().mean(-1).sum() + self.w_alpha.square().sum() + (self.w_gamma + 3).square().sum()
        strong = self.v_out.square().sum() + self.f_in_each.square().sum() + self.w_delta_each.square().sum()
        return EVEN_THETA_PRIOR * _squared_deviations(self.w_theta) + WEAK_PRIOR * weak + STRONG_PRIOR * strong


class Calibration(Learner):
    """Equation 11: a frozen network tuned to a shift's trials.

    g starts as the identity. Each scenario starts as its unshifted parent, except that its q comes from `features`.
    """

    parent: Tensor

    def __init__(self, network: MgceNetwork, trials: int, features: Tensor | None) -> None:
        super().__init__()
        self.network, self.trials = network.requires_grad_(False), trials
        self.register_buffer("parent", network.scenario_logits(features).detach(), persistent=False)
        d = network.w_theta.shape[-1]
        self.log_gain, self.bias, self.offsets = _zeros(1, d), _zeros(1, d), _zeros(*self.parent.shape[1:])

    def forward(self, i: Tensor, j: Tensor) -> Tensor:
        d, theta = self.bias.shape[-1], self.network.theta().index_select(1, i)
        return self.network.respond(theta, j, self.parent + self.offsets, self.log_gain.exp(), self.bias / d)

    def losses(self, *batch: Tensor) -> Tensor:
        i, j, y, weight = batch
        penalty = SHIFT_PRIOR * (
            10 * self.log_gain.square().sum() + self.bias.square().sum() + self.offsets.square().sum()
        )
        return (weight * (self(i, j).T - y).square()).sum(1) + penalty / self.trials
