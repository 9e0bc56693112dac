"""The base of the default model's networks: message passing between a battle's squads, and its training losses.

Inside, tensors are [side, squad, battle, ...], so that the short sums over squads run on long rows.
Model folders store the attribute names of parameters and layers, so those must not change.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, layer_norm, silu

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.predictor import NetworkPredictor, PerTerrain, PredictorConfig
from mgce_ray.fitting.fit_loop import FitJob

# A log of equal budgets never shows that more units are better. So this share of the battles also gets a
# counterfactual copy with a larger winner, and a hinge loss on one of three monotonicity constraints.
CONSTRAINED_SHARE = 0.12
GROWN_WINNER_WINS, BEATS_SMALLER_SELF, REINFORCEMENTS_HELP = 1, 2, 3  # 0 is no constraint
LOG_GROWTH = (0.1, 1.2)  # the copy's squads are 1.1 to 3.3 times as large
CONTEXT_DROPOUT_PERIOD = 10  # a battle is trained without its context in one step of this many, as in dropout
DENSE_RATE_SHARE = 0.3  # of the learning rate, for the layers
FULL_LOG = 80_000  # battles; a smaller log gets more weight decay, by the root of the ratio
# Sizes are relative to the unit's mean squad. Past about 12 times that, the layers' inputs stop growing.
LOG_SIZE_RANGE, MAX_ROOT_SIZE = (-4, 2.5), 3.5


class SquadBatch(NamedTuple):
    """A batch of battles, indexed once for all of a model's networks."""

    rows: Tensor  # [side, squad, battle]: into tables of [terrain × unit]
    sizes: Tensor  # [side, squad, battle]: counts relative to the unit's mean squad
    pairs: Tensor  # [side, squad, enemy squad, battle]: into tables of [unit × unit]
    # The rest have one entry per real squad, which is one that is not padding.
    real: Tensor  # its position in the flattened `sizes`
    real_rows: Tensor
    army: Tensor  # side × battles + battle
    log_size: Tensor
    root_size: Tensor


class ContextLayer(nn.Module):
    """The weights of one round of message passing, which `squad_traits` applies.

    `offer` makes a squad's message, `gates` filters its allies' and enemies' sums, and `mix` and `out` are an MLP.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offer, self.gates = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.mix, self.out = nn.Linear(3 * width, 2 * width), nn.Linear(2 * width, width)


def squad_traits(squads: SquadBatch, embeddings: Tensor, *weights: Tensor) -> Tensor:
    """[output, side, squad, battle], from `ContextNetwork.context_weights`.

    Several networks' weights may be stacked in a first dimension, which the result then has too.
    """
    _, width, battles = squads.sizes.shape
    *linears, head = zip(weights[::2], weights[1::2], strict=True)
    intercept, slope = embeddings.index_select(-2, squads.real_rows).chunk(2, -1)
    hidden = intercept + slope * squads.log_size
    for start in range(0, len(linears), 4):
        offer, gates, mix, out = linears[start : start + 4]
        normed = layer_norm(hidden, hidden.shape[-1:])
        army_sums = normed.new_zeros(*normed.shape[:-2], 2 * battles, normed.shape[-1])
        army_sums.index_add_(-2, squads.army, _linear(normed, *offer) * squads.root_size)
        allies_and_enemies = torch.cat([army_sums, army_sums.roll(battles, -2)], -1).index_select(-2, squads.army)
        inputs = torch.cat([normed, _linear(normed, *gates) * allies_and_enemies], -1)
        hidden = hidden + _linear(silu(_linear(inputs, *mix)), *out)
    outputs = _linear(hidden, *head).mT
    padded = outputs.new_zeros(*outputs.shape[:-1], 2 * width * battles).index_copy_(-1, squads.real, outputs)
    return padded.unflatten(-1, (2, width, battles))


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    stacked = inputs.dim() == 3
    return bias[:, None].baddbmm(inputs, weight.mT) if stacked else nn.functional.linear(inputs, weight, bias)


class ContextNetwork(NetworkPredictor):
    """Gives each squad traits that depend on its allies and enemies. A subclass turns those into log odds.

    Only real squads pass through the layers, since about half of a padded batch is empty.
    """

    def __init__(self, config: PredictorConfig, width: int, layers: int, outputs: int) -> None:
        super().__init__(config)
        self.embedding = PerTerrain(self.n_terrains, 0.3 * torch.randn(self.n_units, 2 * width))
        self.terrain = nn.Parameter(torch.zeros(self.n_terrains, 1, 2 * width))
        self.layers = nn.ModuleList(ContextLayer(width) for _ in range(layers))
        self.head = nn.Linear(width, outputs)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self._steps = 0

    def rate_factors(self, trained: list[nn.Parameter]) -> dict[float, list[nn.Parameter]]:
        """Embeddings get rare gradients and need a high learning rate, at which the gated layers would diverge."""
        dense = {*self.layers.parameters(), *self.head.parameters()}
        return {1.0: [p for p in trained if p not in dense], DENSE_RATE_SHARE: [p for p in trained if p in dense]}

    def traits(self, squads: SquadBatch) -> Tensor:
        return squad_traits(squads, *self.cached(self.context_weights))

    def context_weights(self) -> list[Tensor]:
        """The embeddings, and then each linear layer's weight and bias."""
        return [(self.embedding() + self.terrain).flatten(0, 1), *self.layers.parameters(), *self.head.parameters()]

    def squad_batch(self, units: Tensor, counts: Tensor, terrain: Tensor) -> SquadBatch:
        units = units.permute(1, 2, 0).contiguous()
        rows = terrain * self.n_units + units
        sizes = counts.permute(1, 2, 0).contiguous() / self.mean_squad[units]
        _, width, battles = sizes.shape
        real = sizes.flatten().nonzero()[:, 0]
        real_sizes = sizes.flatten()[real, None]
        return SquadBatch(
            rows=rows,
            sizes=sizes,
            pairs=units[:, :, None] * self.n_units + units.flip(0)[:, None],
            real=real,
            real_rows=rows.flatten()[real],
            army=real // (width * battles) * battles + real % battles,
            log_size=real_sizes.log().clamp(*LOG_SIZE_RANGE),
            root_size=real_sizes.sqrt().clamp(max=MAX_ROOT_SIZE),
        )

    def learn(self, battles: Battles, seed: int) -> FitJob:
        job = super().learn(battles, seed)
        return replace(job, weight_decay=job.weight_decay * max(FULL_LOG / len(battles), 1) ** 0.5)

    def training_rows(self, battles: Battles, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """With the winner as side A. Each battle also gets a constraint, its squads' growth and a dropout phase."""
        decided = (battles.outcome != 0.5) & battles.contested()
        constraint = rng.integers(1, 4, len(battles)) * (rng.random(len(battles)) < CONSTRAINED_SHARE) * decided
        growth = np.exp(rng.uniform(*LOG_GROWTH, battles.counts[:, 0].shape))
        # Reinforcements grow about half of the squads. The other constraints grow all squads by one factor.
        some_squads = np.where(rng.random(growth.shape) < 0.5, growth, 1)
        growth = np.where((constraint == REINFORCEMENTS_HELP)[:, None], some_squads, growth[:, :1])
        at_least_doubled = constraint == GROWN_WINNER_WINS
        growth[at_least_doubled] = np.maximum(growth[at_least_doubled], 2)
        return (
            *super().training_rows(battles.swapped(battles.outcome < 0.5), rng),
            torch.tensor(constraint),
            torch.tensor(growth).float(),
            torch.tensor(rng.integers(CONTEXT_DROPOUT_PERIOD, size=len(battles))),
        )

    def losses(self, *batch: Tensor) -> Tensor:
        """Each battle's log loss, plus the hinge loss of its constraint if it has one."""
        units, counts, terrain, outcome, constraint, growth, phase = batch
        self._steps += 1
        period = CONTEXT_DROPOUT_PERIOD
        context_scale = ((phase + self._steps) % period > 0) * (period / (period - 1))
        copied = constraint.nonzero()[:, 0]
        constraint = constraint[copied]
        opponent = (constraint != BEATS_SMALLER_SELF).long()  # side B, or else side A as it was
        copy_units = torch.stack([units[copied, 0], units[copied, opponent]], 1)
        copy_counts = torch.stack([counts[copied, 0] * growth[copied], counts[copied, opponent]], 1)
        logits = self(
            torch.cat([units, copy_units]),
            torch.cat([counts, copy_counts]),
            torch.cat([terrain, terrain[copied]]),
            torch.cat([context_scale, context_scale[copied]]),
        )
        logged, grown = logits[: len(units)], logits[len(units) :]
        # A reinforced army must do as well as before. One grown g-fold must have the square law's odds of g².
        shortfall = torch.where(
            constraint == REINFORCEMENTS_HELP, logged[copied] - grown, 2 * growth[copied, 0].log() - grown
        )
        losses = binary_cross_entropy_with_logits(logged, outcome, reduction="none")
        return losses.index_add(0, copied, shortfall.relu())
