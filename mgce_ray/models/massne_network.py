"""MassNE: P(A wins) = σ(S_A − S_B), where a side's S sums individual, cooperation and suppression terms."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from mgce_ray.models.fitting import Learner

WIDTH = 16
KNOTS = 16
CURVES = ("individual", "cooperation", "attack", "defence")


class PerTerrain(nn.Module):
    """A table of [terrain, unit, ...] values: one that all terrains share, plus each one's own difference."""

    def __init__(self, terrains: int, start: Tensor) -> None:
        super().__init__()
        self.shared, self.own = nn.Parameter(start), nn.Parameter(torch.zeros(terrains, *start.shape))

    def forward(self) -> Tensor:
        return self.shared + 0.3 * self.own


class MassneNetwork(Learner):
    """Battles are [battle, side, squad] arrays of units and counts, padded with count 0."""

    reach: Tensor

    def __init__(self, terrains: int, largest: Tensor) -> None:
        super().__init__()
        units = len(largest)
        self.register_buffer("reach", largest, persistent=False)  # the count at each unit's last knot
        self.w = PerTerrain(terrains, torch.zeros(units))
        self.v, self.p, self.c = (PerTerrain(terrains, 0.5 * torch.randn(units, WIDTH)) for _ in range(3))
        self.rises = PerTerrain(terrains, torch.full((units, len(CURVES), KNOTS - 1), -2.0))
        self.f1, self.f2 = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)) for _ in range(2))

    def pair_terms(self) -> tuple[Tensor, Tensor]:
        """f₁(vᵢ ⊙ vⱼ) and f₂(pᵢ ⊙ cⱼ) as [terrain, i, j]: evaluated once for all pairs, then gathered."""
        v, p, c = self.v(), self.p(), self.c()
        cooperation = softplus(self.f1(v[:, :, None] * v[:, None])[..., 0] - 1)
        suppression = softplus(self.f2(p[:, :, None] * c[:, None])[..., 0])
        return cooperation * (1 - torch.eye(v.shape[1], device=v.device)), suppression

    def utilities(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """[..., curve]: E(count), piecewise linear in log(1 + count). It starts at 0 and can only rise.

        The knots span each unit's counts in the log. Beyond them the last piece goes on.
        """
        rises = softplus(self.rises()).transpose(2, 3)
        pieces = torch.cat([rises.cumsum(2) - rises, rises], 3).flatten(0, 2)
        position = counts.log1p() / self.reach[units].log1p() * (KNOTS - 1)
        knot = position.long().clamp(max=KNOTS - 2)
        start, rise = _lookup(pieces, (terrain * len(self.reach) + units) * (KNOTS - 1) + knot).chunk(2, -1)
        return start + rise * (position - knot)[..., None]

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """S_A − S_B"""
        kinds, terrain = len(self.reach), terrain[:, None, None]
        alone, cooperating, attacking, defending = self.utilities(units, counts, terrain).unbind(-1)
        f1, f2 = (terms.flatten() for terms in self.pair_terms())
        squads = terrain * kinds + units
        allies, enemies = (squads[..., None] * kinds + others[:, :, None] for others in (units, units.flip(1)))
        strength = (
            alone * _lookup(softplus(self.w()).flatten(), squads)
            + cooperating * (_lookup(f1, allies) * cooperating[:, :, None]).sum(-1)
            + attacking * (_lookup(f2, enemies) * defending.flip(1)[:, :, None]).sum(-1)
        ).sum(-1)
        return strength[:, 0] - strength[:, 1]

    def losses(self, *batch: Tensor) -> Tensor:
        *battles, outcome = batch
        return binary_cross_entropy_with_logits(self(*battles), outcome, reduction="none")


def _lookup(table: Tensor, index: Tensor) -> Tensor:
    """table[index], with a much faster gradient."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])
