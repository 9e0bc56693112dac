"""The baselines that learn by gradient and see no pair of enemies."""

import torch
from torch import Tensor, nn

from mgce_ray.battles.models.predictor import NetworkPredictor, PerTerrain, Setup, lookup


class BradleyTerry(NetworkPredictor):
    """For teams: a side's strength is the sum of its units', and it wins with its share of the two strengths."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.log_strength = PerTerrain(self.terrains, torch.zeros(self.kinds))
        self.log_exponent = nn.Parameter(torch.ones(()))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        each = lookup((self.log_strength().exp() / self.typical).flatten(), terrain[:, None, None] * self.kinds + units)
        strength = ((each * counts).sum(2) + 1e-6).log()
        return self.log_exponent.exp() * (strength[:, 0] - strength[:, 1])


class Hoi(NetworkPredictor):
    """Higher-order interactions: a factorisation machine over each side's own squads."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.terms = PerTerrain(self.terrains, 0.1 * torch.randn(self.kinds, 1 + 16))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        terms = lookup(self.terms().flatten(0, 1), terrain[:, None, None] * self.kinds + units)
        terms = terms * (counts / self.typical[units])[..., None]
        alone, factors = terms[..., 0].sum(2), terms[..., 1:]
        strength = alone + (factors.sum(2).square() - factors.square().sum(2)).sum(2) / 2
        return strength[:, 0] - strength[:, 1]


class BattleNet(NetworkPredictor):
    """A plain network: one part reads each side's counts, and another compares the two, both ways round."""

    peak_rate = 0.005

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.units, self.terrain = nn.Parameter(0.3 * torch.randn(self.kinds, 128)), nn.Embedding(self.terrains, 128)
        self.army = nn.Sequential(nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.compare = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        sums = (lookup(self.units, units) * (counts / self.typical[units])[..., None]).sum(2)
        armies = self.army(sums + 0.3 * self.terrain(terrain)[:, None])
        strength = self.compare(torch.cat([armies, armies.flip(1)], 2))[..., 0]
        return strength[:, 0] - strength[:, 1]
