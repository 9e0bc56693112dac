"""The pair terms and utility curves that a fitted MassNE network has learnt, as tables."""

import numpy as np
import pandas as pd
import torch

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.massne import CURVES, Massne


def learned_terms(
    model: BattleModel, counts: np.ndarray, terrain: int, units: np.ndarray, grid: tuple[np.ndarray, np.ndarray]
) -> dict[str, pd.DataFrame]:
    """`cooperation` and `suppression` between squads of `counts` of `units`, and the `curves`. Empty unless MassNE.

    `grid` has the unit and the count of each point of the curves. A unit that never fought has no terms of its own.
    """
    members = model.odds.blend.members
    network = members[0].predictor if members else None
    if not isinstance(network, Massne) or units.max() >= network.n_units:
        return {}
    calibration = sum(member.weight for member in members)
    terrains = torch.arange(model.config.n_terrains) if terrain < 0 else torch.tensor([terrain])
    names, shown = pd.Index(model.vocabulary.units, name="unit"), torch.tensor(units)

    def pair_table(terms: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor, partner: str) -> pd.DataFrame:
        values = terms[terrains][:, shown][:, :, shown] * rows[:, :, None] * columns[:, None]
        return pd.DataFrame(calibration * values.mean(0).numpy(), names[units], names[units].rename(partner))

    cooperation, suppression = network.pair_terms()
    _, ally, attack, defence = network.utilities(shown, torch.tensor(counts).float(), terrains[:, None]).unbind(-1)
    unit, count = grid
    curves = network.utilities(torch.tensor(unit), torch.tensor(count).float(), terrains[:, None]).mean(0)
    points = pd.DataFrame({"unit": names[unit], "count": count})
    return {
        "cooperation": pair_table(cooperation, ally, ally, "ally"),
        "suppression": pair_table(suppression, attack, defence, "enemy"),
        "curves": points.join(pd.DataFrame(curves.numpy(), columns=list(CURVES))),
    }
