"""What a battle model's report leads with."""

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import matched
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.errors import listing
from mgce_ray.common.intervals import Z

MOST_UNITS = 100
DECISIVE = 0.8


def battle_findings(model: BattleModel, balance: pd.DataFrame | None) -> list[str]:
    figures = model.validation
    found = [
        f"The model names the winner of {figures['accuracy']:.0%} of the battles that it did not learn from, and its "
        f"chances are off by {100 * figures['calibration_error']:.1f} points on average.",
        *model.caveats(),
    ]
    if pairs := _counters(model):
        found.append(f"Between armies of one unit each and equal worth, the strongest counters are {listing(pairs)}.")
    if balance is not None and balance["win_rate"].count() > 1:
        cheap, dear = (balance.loc[end] for end in balance["win_rate"].agg(["idxmax", "idxmin"]))
        found.append(
            f"For its cost, {cheap['unit']} does best: an army that moves 30% of its budget there beats its old self "
            f"{cheap['win_rate']:.0%} of the time. {dear['unit']} does worst, at {dear['win_rate']:.0%}."
        )
    return found


def _counters(model: BattleModel) -> list[str]:
    """Duels that are won clearly, and by more than the two units' general strength explains."""
    support, names = model.setup.support, model.vocabulary.units
    worth = np.median((support.worth[model.examples.units] * model.examples.counts).sum(2))
    most = support.largest * support.worth
    units = np.argsort(-most)[: min(MOST_UNITS, (most >= worth / 3).sum())]  # not heroes, of which no army is made
    if len(units) < 2:
        return []
    armies = np.diag(np.maximum((worth / support.worth).round(), 1))[units]
    duels = matched(model, armies[:, None], armies[None], -1)
    chances, low = model.win_chances(duels, (0, -Z)).reshape(2, len(units), -1)
    edge = np.where((chances > DECISIVE) & ~(low < 0.5), chances - chances.mean(1)[:, None] - chances.mean(0), -np.inf)
    best = np.column_stack(np.unravel_index(np.argsort(-edge, axis=None)[:3], edge.shape))
    return [f"{names[units[a]]} against {names[units[b]]}" for a, b in best if edge[a, b] > -0.5]
