"""The default model's two networks. Both see squads in the context of their allies and enemies.

Inside, tensors are [side, squad, battle, ...], so that the short sums over squads run on long rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.predictor import NetworkPredictor, PerTerrain, Setup, lookup
from mgce_ray.fitting.fit_loop import FitJob

FACT_SHARE = 0.12  # of the battles, that also teach a fact which the log may never show
GROWN, OUTNUMBERED, REINFORCED = 1, 2, 3
ROUNDS, RANK = 5, 16
FEW_BATTLES = 300
BLIND_EVERY = 10  # steps, in which a battle is judged without its context, so that context is not over-trusted


class Squads(NamedTuple):
    """A batch, as every network of a model sees it."""

    rows: Tensor  # of the tables, by terrain and unit
    sizes: Tensor  # relative to the unit's typical squad
    pairs: Tensor  # [side, squad, enemy squad, battle]
    # The squads that are not padding: their places, and then for each its row, army, character and mass.
    real: Tensor
    real_rows: Tensor
    army: Tensor
    character: Tensor
    mass: Tensor


class ContextLayer(nn.Module):
    """Each squad takes in gated sums over its allies and over its enemies. `_traits` applies it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offer, self.gates = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.mix, self.out = nn.Linear(3 * width, 2 * width), nn.Linear(2 * width, width)


def _traits(squads: Squads, embeddings: Tensor, *weights: Tensor) -> Tensor:
    """[output, side, squad, battle]. Several networks' tensors may come stacked, and then so do the traits."""

    def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        stacked = inputs.dim() == 3
        return bias[:, None].baddbmm(inputs, weight.mT) if stacked else nn.functional.linear(inputs, weight, bias)

    (_, width, battles), layers = squads.sizes.shape, list(zip(weights[::2], weights[1::2], strict=True))
    base, slope = embeddings.index_select(-2, squads.real_rows).chunk(2, -1)
    hidden = base + slope * squads.character
    for offer, gates, mix, out in zip(*[iter(layers[:-1])] * 4, strict=True):
        own = nn.functional.layer_norm(hidden, hidden.shape[-1:])
        offered = own.new_zeros(*own.shape[:-2], 2 * battles, own.shape[-1])
        offered.index_add_(-2, squads.army, linear(own, *offer) * squads.mass)
        context = torch.cat([offered, offered.roll(battles, -2)], -1).index_select(-2, squads.army)
        hidden = hidden + linear(
            nn.functional.silu(linear(torch.cat([own, linear(own, *gates) * context], -1), *mix)), *out
        )
    real = linear(hidden, *layers[-1]).mT
    traits = real.new_zeros(*real.shape[:-1], 2 * width * battles).index_copy_(-1, squads.real, real)
    return traits.unflatten(-1, (2, width, battles))


class ContextNetwork(NetworkPredictor):
    """Only real squads pass through the layers: about half of a padded batch is empty."""

    def __init__(self, setup: Setup, width: int, layers: int, outputs: int) -> None:
        super().__init__(setup)
        self.embedding = PerTerrain(self.terrains, 0.3 * torch.randn(self.kinds, 2 * width))
        self.terrain = nn.Parameter(torch.zeros(self.terrains, 1, 2 * width))
        self.layers = nn.ModuleList(ContextLayer(width) for _ in range(layers))
        self.head = nn.Linear(width, outputs)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self._steps = 0

    def paces(self, trained: list[nn.Parameter]) -> dict[float, list[nn.Parameter]]:
        """Each row of a table is seldom used and needs long steps, at which the layers' gates would blow up."""
        dense = {*self.layers.parameters(), *self.head.parameters()}
        return {1.0: [p for p in trained if p not in dense], 0.3: [p for p in trained if p in dense]}

    def traits(self, squads: Squads) -> Tensor:
        return _traits(squads, *self.table(self.context_weights))

    def context_weights(self) -> list[Tensor]:
        return [(self.embedding() + self.terrain).flatten(0, 1), *self.layers.parameters(), *self.head.parameters()]

    def arranged(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Squads:
        units = units.permute(1, 2, 0).contiguous()
        rows, sizes = terrain * self.kinds + units, counts.permute(1, 2, 0).contiguous() / self.typical[units]
        real, (_, width, battles) = sizes.flatten().nonzero()[:, 0], sizes.shape
        size, army = sizes.flatten()[real, None], real // (width * battles) * battles + real % battles
        # Counts far beyond the log's change a squad's mass but no longer its character.
        character, mass = size.log().clamp(-4, 2.5), size.sqrt().clamp(max=3.5)
        pairs = units[:, :, None] * self.kinds + units.flip(0)[:, None]
        return Squads(rows, sizes, pairs, real, rows.flatten()[real], army, character, mass)

    def learn(self, battles: Battles, seed: int) -> FitJob:
        """The smaller the log, the harder the weights are pulled in."""
        job = super().learn(battles, seed)
        return replace(job, weight_decay=job.weight_decay * max(80_000 / len(battles), 1) ** 0.5)

    def rows(self, battles: Battles, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """A log of equal budgets never shows that more units are better, so some battles come with such a fact."""
        decided = (battles.outcome != 0.5) & battles.contested()
        fact = rng.integers(1, 4, len(battles)) * (rng.random(len(battles)) < FACT_SHARE) * decided
        growth = np.exp(rng.uniform(0.1, 1.2, battles.counts[:, 0].shape))
        growth = np.where(
            (fact == REINFORCED)[:, None], np.where(rng.random(growth.shape) < 0.5, growth, 1), growth[:, :1]
        )
        growth[fact == GROWN] = np.maximum(growth[fact == GROWN], 2)
        return (
            *super().rows(battles.swapped(battles.outcome < 0.5), rng),
            torch.tensor(fact),
            torch.tensor(growth).float(),
            torch.tensor(rng.integers(BLIND_EVERY, size=len(battles))),
        )

    def losses(self, *batch: Tensor) -> Tensor:
        """Side A is the winner. Grown twofold it wins; any army beats a smaller self; reinforcements never hurt."""
        units, counts, terrain, outcome, fact, growth, turn = batch
        self._steps += 1
        heeded = ((turn + self._steps) % BLIND_EVERY > 0) * (BLIND_EVERY / (BLIND_EVERY - 1))
        chosen = fact.nonzero()[:, 0]
        fact, enemy = fact[chosen], (fact[chosen] != OUTNUMBERED).long()
        more_units = torch.stack([units[chosen, 0], units[chosen, enemy]], 1)
        more_counts = torch.stack([counts[chosen, 0] * growth[chosen], counts[chosen, enemy]], 1)
        logits = self(
            torch.cat([units, more_units]),
            torch.cat([counts, more_counts]),
            torch.cat([terrain, terrain[chosen]]),
            torch.cat([heeded, heeded[chosen]]),
        )
        real, implied = logits[: len(units)], logits[len(units) :]
        shortfall = torch.where(fact == REINFORCED, real[chosen] - implied, 2 * growth[chosen, 0].log() - implied)
        losses = binary_cross_entropy_with_logits(real, outcome, reduction="none")
        return losses.index_add(0, chosen, shortfall.relu())


class SquadNetwork(ContextNetwork):
    """A side's score is a weighted sum of what the network makes of its squads."""

    epochs, peak_rate, weight_decay = 9, 0.025, 0.15

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, width=32, layers=2, outputs=1)
        self.numbers = nn.Parameter(torch.ones(()))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor, heeded: Tensor | float = 1.0) -> Tensor:
        """Context is all that it has, so it always heeds it."""
        return self.weigh(squads := self.arranged(units, counts, terrain), self.traits(squads))

    def weigh(self, squads: Squads, traits: Tensor) -> Tensor:
        sizes = squads.sizes
        strength = (traits[0] * sizes.sqrt().clamp(max=3.5)).sum(1)
        strength = strength + 4 * softplus(self.numbers) * (sizes.sum(1) + 1e-3).log()
        return strength[0] - strength[1]


class Attrition(ContextNetwork):
    """A few rounds of learnt fire and losses, after which the sides' surviving values are compared.

    Context scales each squad's fire, toughness, exposure, value and reach, and how decisive it makes a battle.
    """

    epochs, peak_rate, weight_decay = 10, 0.03, 0.08
    depth = 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, width=24, layers=self.depth, outputs=6)
        self.own = PerTerrain(self.terrains, torch.zeros(self.kinds, 9))
        # For damage and for preference: how each unit attacks, and how it is attacked.
        self.attack, self.defence = (nn.Parameter(0.2 * torch.randn(2, self.kinds, RANK)) for _ in range(2))
        self.shared = nn.Parameter(torch.zeros(4))

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor, heeded: Tensor | float = 1.0) -> Tensor:
        return _fight(*self.muster(squads := self.arranged(units, counts, terrain), heeded * self.traits(squads)))

    def muster(self, squads: Squads, traits: Tensor) -> tuple[Tensor, ...]:
        """All that a fight needs of this network, with the battles last."""
        own = lookup(self.table(self._own_traits), squads.rows).movedim(-1, 0)
        pairs = lookup(self.table(self._pair_terms), squads.pairs).movedim(-1, 0)
        shared = self.shared[:, None].expand(-1, own.shape[-1])
        return squads.sizes, own, traits, pairs, shared

    def _own_traits(self) -> Tensor:
        return self.own().flatten(0, 1)

    def _pair_terms(self) -> Tensor:
        """[pair of units, 2]: the damage that fire aimed at the second does, and the wish to aim there."""
        damage, preference = (6 * (self.attack @ self.defence.mT / 6).tanh()).exp().flatten(1)
        return torch.stack([damage * preference, preference], 1)


def _fight(sizes: Tensor, own: Tensor, context: Tensor, pairs: Tensor, shared: Tensor) -> Tensor:
    damage, preference = pairs.contiguous()
    fire, toughness, exposure, value, reach, decisive = (4 * ((own[:6] + 0.3 * context) / 4).tanh()).unbind()
    # The powers of its numbers with which a squad fires, draws fire, and spreads the damage.
    firing, drawing = 0.3 + (shared[0] + own[6]).sigmoid(), (shared[1] + own[7]).sigmoid()
    spreading = 1 - 0.5 * (own[8] - 1).sigmoid()
    present, alive = sizes > 0, (sizes + 1e-6).log()
    for done in range(ROUNDS):
        targets = ((exposure + drawing * alive).exp() * present).flip(0)
        early = reach * (0.5 - done / (ROUNDS - 1))
        shots = (fire + firing * alive + early - 1.5).exp() * present / ((preference * targets[:, None]).sum(2) + 1e-3)
        taken = ((damage * shots[:, :, None]).sum(1) * targets).flip(0)
        alive = alive - (taken * (-toughness - spreading * alive).exp()).log1p().clamp(max=4)
    left, total = (((value + alive).exp() * present).sum(1) + 1e-4).log(), sizes.sum((0, 1)) + 1e-6
    sharpness = (decisive.tanh() * sizes).sum((0, 1)) / total + 0.2 * shared[2] * total.log().clamp(-2, 3)
    return (shared[3] + 0.7 + sharpness).exp() * (left[0] - left[1])


class Together:
    """A model's fitted networks. For a few battles a call costs more than its arithmetic, so they share theirs."""

    def __init__(self, networks: list[ContextNetwork]) -> None:
        self.networks = networks
        kinds = [[n for n in networks if type(n) is kind] for kind in dict.fromkeys(map(type, networks))]
        self._stacks = [
            (own, list(map(torch.stack, zip(*(n.context_weights() for n in own), strict=True)))) for own in kinds
        ]

    def __call__(self, units: Tensor, counts: Tensor, terrain: Tensor) -> list[Tensor]:
        """Each network's log odds."""
        if len(units) > FEW_BATTLES:
            return [network(units, counts, terrain) for network in self.networks]
        squads = self.networks[0].arranged(units, counts, terrain)
        traits = {n: t for own, stack in self._stacks for n, t in zip(own, _traits(squads, *stack), strict=True)}
        armies = [n.muster(squads, traits[n]) for n in self.networks if isinstance(n, Attrition)]
        fights = iter(
            _fight(*(torch.cat(parts, -1) for parts in zip(*armies, strict=True))).chunk(len(armies)) if armies else ()
        )
        return [n.weigh(squads, traits[n]) if isinstance(n, SquadNetwork) else next(fights) for n in self.networks]


class DeepAttrition(Attrition):
    peak_rate, weight_decay, depth = 0.025, 0.15, 2
