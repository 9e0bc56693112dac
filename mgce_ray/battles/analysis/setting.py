"""Where the battles of a search or an explanation are fought."""

from dataclasses import dataclass, replace

import numpy as np

from mgce_ray.battles.armies import Armies, pair_armies
from mgce_ray.battles.battle_arrays import ANY_SEAT, ANY_TERRAIN, Battles
from mgce_ray.battles.models.battle_model import BattleModel


@dataclass(frozen=True)
class Setting:
    """By default, the mean over the terrains and both seats, in a typical context."""

    terrain: int = ANY_TERRAIN
    seat: int = ANY_SEAT  # of the army that is asked about
    context: np.ndarray | float = np.nan  # [column]

    def battles(self, model: BattleModel, a: Armies, b: Armies, terrain: np.ndarray | int = ANY_TERRAIN) -> Battles:
        """`a` against `b`, broadcast together and flattened. `terrain` counts if the setting names none."""
        chosen = np.where(self.terrain < 0, terrain, self.terrain)
        battles = pair_armies(model.vocabulary, a, b, chosen, self.seat)
        return replace(battles, context=np.broadcast_to(self.context, battles.context.shape))
