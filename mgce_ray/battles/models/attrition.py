"""The `attrition` predictors: a few differentiable rounds of Lanchester-style fire and losses between squads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mgce_ray.battles.models.context_network import ContextNetwork, SquadBatch
from mgce_ray.battles.models.predictor import PerTerrain, PredictorConfig, lookup

ROUNDS = 5  # of fire
RANK = 16  # of the [unit, unit] matrices of damage and targeting
N_TRAITS, N_EXPONENTS = 6, 3  # of a unit; `attrition_logits` names them
CONTEXT_WEIGHT = 0.3  # on the traits, so that a unit's base traits are learnt first
# Bounds on logarithms, which keep the exponentials finite.
MAX_LOG_TRAIT, MAX_LOG_PAIR_TERM, MAX_LOG_LOSS = 4, 6, 4


class AttritionInputs(NamedTuple):
    """One network's view of a batch. Battles are the last dimension, so several networks' can be concatenated."""

    sizes: Tensor  # [side, squad, battle]
    base_traits: Tensor  # [trait or exponent, side, squad, battle]: from the unit and the terrain alone
    context: Tensor  # [trait, side, squad, battle]: what allies and enemies add to those
    pair_terms: Tensor  # [damage or targeting, side, squad, enemy squad, battle]
    shared: Tensor  # [4, battle]: offsets of the firing and exposure exponents; the sharpness's slope and offset


class Attrition(ContextNetwork):
    """After the rounds, the log odds are in proportion to the log ratio of the sides' surviving values."""

    epochs, peak_learning_rate, weight_decay = 10, 0.03, 0.08
    depth, has_pair_tables = 1, True

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config, width=24, layers=self.depth, outputs=N_TRAITS)
        self.own = PerTerrain(self.n_terrains, torch.zeros(self.n_units, N_TRAITS + N_EXPONENTS))  # the base traits
        # [damage or targeting, unit, rank]: how each unit attacks, and how it is attacked.
        self.attack, self.defence = (nn.Parameter(0.2 * torch.randn(2, self.n_units, RANK)) for _ in range(2))
        self.shared = nn.Parameter(torch.zeros(4))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor, context_scale: Tensor | float = 1.0) -> Tensor:
        squads = self.squad_batch(units, counts, terrain)
        return attrition_logits(self.attrition_inputs(squads, context_scale * self.traits(squads)))

    def attrition_inputs(self, squads: SquadBatch, context: Tensor) -> AttritionInputs:
        base_traits = lookup(self.cached(self._base_traits), squads.rows).movedim(-1, 0)
        pair_terms = lookup(self.cached(self._pair_terms), squads.pairs).movedim(-1, 0)
        shared = self.shared[:, None].expand(-1, base_traits.shape[-1])
        return AttritionInputs(squads.sizes, base_traits, context, pair_terms, shared)

    def _base_traits(self) -> Tensor:
        return self.own().flatten(0, 1)

    def _pair_terms(self) -> Tensor:
        """[attacker × target, 2]: the damage times the preference for that target, and the preference alone."""
        damage, preference = _soft_clip(self.attack @ self.defence.mT, MAX_LOG_PAIR_TERM).exp().flatten(1)
        return torch.stack([damage * preference, preference], 1)


class DeepAttrition(Attrition):
    """With two layers of context."""

    peak_learning_rate, weight_decay, depth = 0.025, 0.15, 2


def attrition_logits(inputs: AttritionInputs) -> Tensor:
    """Play the rounds, and return the log odds that side A wins. Traits and squad sizes are logarithms throughout."""
    sizes, base, context, pair_terms, shared = inputs
    damage, preference = pair_terms.contiguous()
    traits = _soft_clip(base[:N_TRAITS] + CONTEXT_WEIGHT * context, MAX_LOG_TRAIT)
    fire, toughness, exposure, value, reach, decisiveness = traits.unbind()
    # A squad fires, draws fire and absorbs damage in proportion to these powers of its size.
    firing_power = 0.3 + (shared[0] + base[N_TRAITS]).sigmoid()
    exposure_power = (shared[1] + base[N_TRAITS + 1]).sigmoid()
    absorbing_power = 1 - 0.5 * (base[N_TRAITS + 2] - 1).sigmoid()
    present, log_alive = sizes > 0, (sizes + 1e-6).log()
    for round_number in range(ROUNDS):
        targets = ((exposure + exposure_power * log_alive).exp() * present).flip(0)
        early_fire = reach * (0.5 - round_number / (ROUNDS - 1))  # a long reach moves fire to the first rounds
        shots = (fire + firing_power * log_alive + early_fire - 1.5).exp() * present
        shots = shots / ((preference * targets[:, None]).sum(2) + 1e-3)  # shared out over the enemy's squads
        damage_taken = ((damage * shots[:, :, None]).sum(1) * targets).flip(0)
        losses = damage_taken * (-toughness - absorbing_power * log_alive).exp()
        log_alive = log_alive - losses.log1p().clamp(max=MAX_LOG_LOSS)
    log_surviving_value = (((value + log_alive).exp() * present).sum(1) + 1e-4).log()
    # How surely the stronger side wins depends on the units, and on the battle's size.
    total = sizes.sum((0, 1)) + 1e-6
    sharpness = (decisiveness.tanh() * sizes).sum((0, 1)) / total + 0.2 * shared[2] * total.log().clamp(-2, 3)
    return (shared[3] + 0.7 + sharpness).exp() * (log_surviving_value[0] - log_surviving_value[1])


def _soft_clip(values: Tensor, limit: int) -> Tensor:
    return limit * (values / limit).tanh()
