"""The `squad-network` predictor: a side's strength is a weighted sum of its squads' traits."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mgce_ray.battles.models.context_network import MAX_ROOT_SIZE, ContextNetwork, SquadBatch
from mgce_ray.battles.models.predictor import PredictorConfig


class SquadNetwork(ContextNetwork):
    epochs, peak_learning_rate, weight_decay = 9, 0.025, 0.15

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config, width=32, layers=2, outputs=1)
        self.numbers = nn.Parameter(torch.ones(()))  # the weight of a side's log total size

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor, context_scale: Tensor | float = 1.0) -> Tensor:
        """`context_scale` is ignored: without its context, this network could not tell units apart."""
        squads = self.squad_batch(units, counts, terrain)
        return self.logits_from_traits(squads, self.traits(squads))

    def logits_from_traits(self, squads: SquadBatch, traits: Tensor) -> Tensor:
        sizes = squads.sizes
        strength = (traits[0] * sizes.sqrt().clamp(max=MAX_ROOT_SIZE)).sum(1)
        strength = strength + 4 * softplus(self.numbers) * (sizes.sum(1) + 1e-3).log()
        return strength[0] - strength[1]
