"""Baselines trained by gradient descent, with no terms for pairs of enemy units: Bradley-Terry, HOI and BattleNet."""

import torch
from torch import Tensor, nn

from mgce_ray.battles.models.predictor import TERRAIN_SCALE, NetworkPredictor, PerTerrain, PredictorConfig, lookup

HOI_FACTORS = 16  # as wide as the embeddings of MassNE


class BradleyTerry(NetworkPredictor):
    """For teams: a side's strength is the sum of its units', and it wins with its share of the two strengths."""

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        self.log_strength = PerTerrain(self.n_terrains, torch.zeros(self.n_units))
        self.log_exponent = nn.Parameter(torch.ones(()))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        table = (self.log_strength().exp() / self.mean_squad).flatten()
        unit_strength = lookup(table, terrain[:, None, None] * self.n_units + units)
        strength = ((unit_strength * counts).sum(2) + 1e-6).log()
        return self.log_exponent.exp() * (strength[:, 0] - strength[:, 1])


class Hoi(NetworkPredictor):
    """Higher-order interactions: a factorisation machine over each side's own squads."""

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        self.terms = PerTerrain(self.n_terrains, 0.1 * torch.randn(self.n_units, 1 + HOI_FACTORS))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        terms = lookup(self.terms().flatten(0, 1), terrain[:, None, None] * self.n_units + units)
        terms = terms * (counts / self.mean_squad[units])[..., None]
        alone, factors = terms[..., 0].sum(2), terms[..., 1:]
        strength = alone + (factors.sum(2).square() - factors.square().sum(2)).sum(2) / 2
        return strength[:, 0] - strength[:, 1]


class BattleNet(NetworkPredictor):
    """An MLP: one part reads each side's counts, and another compares the two, both ways round."""

    peak_learning_rate = 0.005

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        self.units, self.terrain = (
            nn.Parameter(0.3 * torch.randn(self.n_units, 128)),
            nn.Embedding(self.n_terrains, 128),
        )
        self.army = nn.Sequential(nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.compare = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        sums = (lookup(self.units, units) * (counts / self.mean_squad[units])[..., None]).sum(2)
        armies = self.army(sums + TERRAIN_SCALE * self.terrain(terrain)[:, None])
        strength = self.compare(torch.cat([armies, armies.flip(1)], 2))[..., 0]
        return strength[:, 0] - strength[:, 1]
