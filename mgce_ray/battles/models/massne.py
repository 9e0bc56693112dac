"""MassNE (Gu et al., 2023): a side's score sums individual, cooperation and suppression terms."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mgce_ray.battles.models.predictor import NetworkPredictor, PerTerrain, Setup, lookup

WIDTH = 16
KNOTS = 16
CURVES = ("individual", "cooperation", "attack", "defence")


class BasicMassne(NetworkPredictor):
    """Without marginal effects: every utility is in proportion to the count."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.w = PerTerrain(self.terrains, torch.zeros(self.kinds))
        self.v, self.p, self.c = (PerTerrain(self.terrains, 0.5 * torch.randn(self.kinds, WIDTH)) for _ in range(3))
        self.f1, self.f2 = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)) for _ in range(2))

    def pair_terms(self) -> tuple[Tensor, Tensor]:
        """f₁(vᵢ ⊙ vⱼ) and f₂(pᵢ ⊙ cⱼ) as [terrain, i, j]: evaluated once for all pairs, then gathered."""
        v, p, c = self.v(), self.p(), self.c()
        cooperation = softplus(self.f1(v[:, :, None] * v[:, None])[..., 0] - 1)
        suppression = softplus(self.f2(p[:, :, None] * c[:, None])[..., 0])
        return cooperation * (1 - torch.eye(self.kinds, device=v.device)), suppression

    def utilities(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """[..., curve]: E(count)."""
        return (counts / self.typical[units])[..., None].expand(*counts.shape, len(CURVES))

    def pair_weights(self, squads: Tensor, present: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """What multiplies each pair's cooperation and suppression."""
        return 1.0, 1.0

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """S_A − S_B"""
        terrain = terrain[:, None, None]
        alone, cooperating, attacking, defending = self.utilities(units, counts, terrain).unbind(-1)
        squads = terrain * self.kinds + units
        f1, f2 = (
            weight * lookup(terms.flatten(), squads[..., None] * self.kinds + others[:, :, None])
            for terms, others, weight in zip(
                self.pair_terms(), (units, units.flip(1)), self.pair_weights(squads, counts > 0), strict=True
            )
        )
        strength = (
            alone * lookup(softplus(self.w()).flatten(), squads)
            + cooperating * (f1 * cooperating[:, :, None]).sum(-1)
            + attacking * (f2 * defending.flip(1)[:, :, None]).sum(-1)
        ).sum(-1)
        return strength[:, 0] - strength[:, 1]


class Massne(BasicMassne):
    reach: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("reach", torch.tensor(setup.support.largest).float().clamp(min=1), persistent=False)
        self.rises = PerTerrain(self.terrains, torch.full((self.kinds, len(CURVES), KNOTS - 1), -2.0))

    def utilities(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """Piecewise linear in log(1 + count). A curve starts at 0 and can only rise.

        The knots span each unit's counts in the log. Beyond them the last piece goes on.
        """
        rises = softplus(self.rises()).transpose(2, 3)
        pieces = torch.cat([rises.cumsum(2) - rises, rises], 3).flatten(0, 2)
        position = counts.log1p() / self.reach[units].log1p() * (KNOTS - 1)
        knot = position.long().clamp(max=KNOTS - 2)
        start, rise = lookup(pieces, (terrain * self.kinds + units) * (KNOTS - 1) + knot).chunk(2, -1)
        return start + rise * (position - knot)[..., None]


class NeuralAc(BasicMassne):
    """NeuralAC (Gu et al., 2021): the same pair terms, with each squad's attention shared out over its partners."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.ally_focus, self.enemy_focus = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))

    def pair_weights(self, squads: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        v, p, c = (lookup(table().flatten(0, 1), squads) for table in (self.v, self.p, self.c))
        others = present[:, :, None] & ~torch.eye(squads.shape[2], dtype=torch.bool, device=squads.device)
        allies = (self.ally_focus(v) @ v.mT).masked_fill(~others, -1e4)
        enemies = (self.enemy_focus(p) @ c.flip(1).mT).masked_fill(~present.flip(1)[:, :, None], -1e4)
        return allies.softmax(-1), enemies.softmax(-1)
