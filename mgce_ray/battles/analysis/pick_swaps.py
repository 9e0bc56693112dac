"""Swapping a pick of a logged team for another unit, so that the team stays legal."""

import numpy as np

from mgce_ray.battles.armies import Armies
from mgce_ray.battles.models.battle_model import BattleModel


def swap_in(
    model: BattleModel, unit: np.ndarray, teams: Armies, enemies: Armies, priority: np.ndarray
) -> tuple[Armies, np.ndarray]:
    """The `teams` with the `unit`, and whether each is legal.

    Args:
        model: its log says which units are never in one team.
        unit: one for all teams, or one for each.
        teams: [team]
        enemies: [team]
        priority: [team, pick], from 0 to 1. The pick with the highest gives way, unless another is never in a team with
            the `unit`, as when both play one role.
    """
    clashes = model.odds.roster.coverage.apart(unit[..., None], teams.units) & (teams.counts > 0)
    stays = np.arange(teams.counts.shape[1]) != (priority + clashes).argmax(axis=1)[:, None]
    rest, is_taken = teams.scaled(stays), enemies.has(unit) & bool(model.draft and model.draft.is_exclusive)
    return rest + Armies.squads(unit), ~(rest.has(unit) | is_taken | (clashes & stays).any(axis=1))
