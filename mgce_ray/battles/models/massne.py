"""MassNE (Gu et al., 2023): a side's score sums individual, cooperation and suppression terms."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mgce_ray.battles.models.predictor import NetworkPredictor, PerTerrain, PredictorConfig, lookup

WIDTH = 16  # of the embeddings
KNOTS = 16  # of each utility curve
CURVES = ("individual", "cooperation", "attack", "defence")


class BasicMassne(NetworkPredictor):
    """MassNE without marginal effects: every utility is in proportion to the count.

    The symbols are the paper's: w is a unit's individual strength, and v, p and c embed its cooperation, attack and
    defence. The networks f₁ and f₂ score a pair of allies and a pair of enemies.
    """

    has_pair_tables = True

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        self.w = PerTerrain(self.n_terrains, torch.zeros(self.n_units))
        self.v, self.p, self.c = (PerTerrain(self.n_terrains, 0.5 * torch.randn(self.n_units, WIDTH)) for _ in range(3))
        self.f1, self.f2 = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)) for _ in range(2))

    def pair_terms(self) -> tuple[Tensor, Tensor]:
        """f₁(vᵢ ⊙ vⱼ) and f₂(pᵢ ⊙ cⱼ) as [terrain, i, j]: evaluated once for all pairs, then gathered."""
        v, p, c = self.v(), self.p(), self.c()
        cooperation = softplus(self.f1(v[:, :, None] * v[:, None])[..., 0] - 1)
        suppression = softplus(self.f2(p[:, :, None] * c[:, None])[..., 0])
        return cooperation * (1 - torch.eye(self.n_units, device=v.device)), suppression

    def utilities(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """[..., curve]: each squad's utility E(count) on each of `CURVES`."""
        return (counts / self.mean_squad[units])[..., None].expand(*counts.shape, len(CURVES))

    def pair_weights(self, squads: Tensor, present: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """What multiplies each pair's cooperation and suppression."""
        return 1.0, 1.0

    def forward(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """S_A − S_B"""
        terrain = terrain[:, None, None]
        alone, cooperating, attacking, defending = self.utilities(units, counts, terrain).unbind(-1)
        squads = terrain * self.n_units + units
        cooperation, suppression = self.pair_terms()
        ally_weight, enemy_weight = self.pair_weights(squads, counts > 0)
        f1 = ally_weight * lookup(cooperation.flatten(), squads[..., None] * self.n_units + units[:, :, None])
        f2 = enemy_weight * lookup(suppression.flatten(), squads[..., None] * self.n_units + units.flip(1)[:, :, None])
        strength = (
            alone * lookup(softplus(self.w()).flatten(), squads)
            + cooperating * (f1 * cooperating[:, :, None]).sum(-1)
            + attacking * (f2 * defending.flip(1)[:, :, None]).sum(-1)
        ).sum(-1)
        return strength[:, 0] - strength[:, 1]


class Massne(BasicMassne):
    """The full model, with four learnt utility curves for each unit."""

    largest_squad: Tensor

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        largest_squad = torch.tensor(config.coverage.largest_squad).float().clamp(min=1)
        self.register_buffer("largest_squad", largest_squad, persistent=False)
        self.rises = PerTerrain(self.n_terrains, torch.full((self.n_units, len(CURVES), KNOTS - 1), -2.0))

    def utilities(self, units: Tensor, counts: Tensor, terrain: Tensor) -> Tensor:
        """Piecewise linear in log(1 + count). A curve starts at 0 and can only rise.

        The knots span each unit's counts in the log. Beyond them the last piece goes on.
        """
        rises = softplus(self.rises()).transpose(2, 3)
        pieces = torch.cat([rises.cumsum(2) - rises, rises], 3).flatten(0, 2)
        position = counts.log1p() / self.largest_squad[units].log1p() * (KNOTS - 1)
        knot = position.long().clamp(max=KNOTS - 2)
        start, rise = lookup(pieces, (terrain * self.n_units + units) * (KNOTS - 1) + knot).chunk(2, -1)
        return start + rise * (position - knot)[..., None]


class NeuralAc(BasicMassne):
    """NeuralAC (Gu et al., 2021): the same pair terms, with each squad's attention shared out over its partners."""

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__(config)
        self.ally_focus, self.enemy_focus = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))

    def pair_weights(self, squads: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        v, p, c = (lookup(table().flatten(0, 1), squads) for table in (self.v, self.p, self.c))
        others = present[:, :, None] & ~torch.eye(squads.shape[2], dtype=torch.bool, device=squads.device)
        allies = (self.ally_focus(v) @ v.mT).masked_fill(~others, -1e4)
        enemies = (self.enemy_focus(p) @ c.flip(1).mT).masked_fill(~present.flip(1)[:, :, None], -1e4)
        return allies.softmax(-1), enemies.softmax(-1)
