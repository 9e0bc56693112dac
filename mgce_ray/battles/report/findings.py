"""The sentences that open a battle model's report: its accuracy, the strongest counters, and balance."""

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import pair_armies
from mgce_ray.battles.analysis.balance import BUDGET_SHARE
from mgce_ray.battles.battle_arrays import ANY_TERRAIN
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.errors import listing
from mgce_ray.common.intervals import Z

MAX_DUEL_UNITS = 100  # every pair of them duels, so this bounds the time
DECISIVE_CHANCE = 0.8  # above which a duel counts as clearly won
COUNTERS_NAMED = 3


def battle_findings(model: BattleModel, balance: pd.DataFrame | None) -> list[str]:
    metrics = model.validation
    findings = [
        f"The model names the winner of {metrics['accuracy']:.0%} of the battles that it did not learn from, and its "
        f"chances are off by {100 * metrics['calibration_error']:.1f} points on average.",
        *model.caveats(),
    ]
    if pairs := _strongest_counters(model):
        findings.append(
            f"Between armies of one unit type each and equal value, the strongest counters are {listing(pairs)}."
        )
    if balance is not None and balance["win_rate"].count() > 1:
        best, worst = (balance.loc[end] for end in balance["win_rate"].agg(["idxmax", "idxmin"]))
        findings.append(
            f"For its cost, {best['unit']} does best: an army that moves {BUDGET_SHARE:.0%} of its budget to it "
            f"beats the unchanged army {best['win_rate']:.0%} of the time. "
            f"{worst['unit']} does worst, at {worst['win_rate']:.0%}."
        )
    return findings


def _strongest_counters(model: BattleModel) -> list[str]:
    """Duels that are won clearly, and by more than the two units' general strength explains."""
    coverage, names = model.config.coverage, model.vocabulary.units
    army_value = np.median((coverage.unit_value[model.examples.units] * model.examples.counts).sum(2))
    # Only units that have made up a third of a typical army duel, which leaves out heroes.
    largest_value = coverage.largest_squad * coverage.unit_value
    units = np.argsort(-largest_value)[: min(MAX_DUEL_UNITS, (largest_value >= army_value / 3).sum())]
    if len(units) < 2:
        return []
    armies = np.diag(np.maximum((army_value / coverage.unit_value).round(), 1))[units]
    duels = pair_armies(model, armies[:, None], armies[None], ANY_TERRAIN)
    chances, low = model.win_chances(duels, (0, -Z)).reshape(2, len(units), -1)
    clearly_won = (chances > DECISIVE_CHANCE) & ~(low < 0.5)  # `low` is NaN for a model without intervals
    # The chance less its row's and column's means. That is −0.5 where general strength explains the duel.
    residual = np.where(clearly_won, chances - chances.mean(1)[:, None] - chances.mean(0), -np.inf)
    best = np.column_stack(np.unravel_index(np.argsort(-residual, axis=None)[:COUNTERS_NAMED], residual.shape))
    return [f"{names[units[a]]} against {names[units[b]]}" for a, b in best if residual[a, b] > -0.5]
