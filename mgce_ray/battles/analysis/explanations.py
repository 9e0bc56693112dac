"""Why armies win, found by querying the fitted model with altered armies.

A query puts squads into armies of the log, its background, and reads the change in log odds.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.background import Background
from mgce_ray.battles.analysis.massne_terms import learned_terms
from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.analysis.significance import interval, sample_mean, stand_out
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.explanation import Explanation
from mgce_ray.battles.models.battle_model import BattleModel

MAX_UNITS_SHOWN = 60  # the most units that a heatmap can label; by default it shows the log's most common
MIN_REFERENCE_UNITS = 12  # a pair is measured against its units' other pairs, so these many are always queried
QUERIES = 30_000  # battles for one term of a heatmap, which sets how many background armies each cell gets
MIN_BACKGROUND, MAX_BACKGROUND = 8, 100  # armies
CURVE_POINTS = 12  # enough for a smooth line on a logarithmic axis
POLISH_ROUNDS = 15


def explain_model(
    model: BattleModel,
    setting: Setting,
    size: int | None = None,
    units: np.ndarray | None = None,
    battle: Battles | None = None,
) -> Explanation:
    """Squads have `size` units, or else half a typical army's value. `units` index the vocabulary."""
    coverage = model.odds.roster.coverage
    common = np.argsort(-coverage.pick_rate, kind="stable")[: np.count_nonzero(coverage.largest_squad)]
    units = np.sort(common[:MAX_UNITS_SHOWN]) if units is None else units
    queried = np.union1d(units, common[: MIN_REFERENCE_UNITS if len(units) < MIN_REFERENCE_UNITS else 0])
    background = Background(model, setting, int(np.clip(QUERIES / len(queried) ** 2, MIN_BACKGROUND, MAX_BACKGROUND)))
    counts, shown = background.squad_sizes(size), np.ix_(*[np.searchsorted(queried, units)] * 2)
    suppression, cooperation = _interactions(background, queried, counts[queried])
    names, grid = pd.Index(model.vocabulary.units, name="unit")[units], _squad_size_grid(model, units)

    def pair_table(estimate: np.ndarray, partner: str) -> pd.DataFrame:
        low, high = interval(estimate)
        is_clear = stand_out(np.where(np.eye(len(units), dtype=bool)[..., None], np.nan, estimate)) & model.has_signal
        columns = {"log_odds": estimate[..., 0], "low": low, "high": high, "clear": is_clear}
        pairs = pd.MultiIndex.from_product([names, names.rename(partner)])
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, pairs).reset_index()

    return Explanation(
        pairs={
            "suppression": pair_table(suppression[shown], "enemy"),
            "cooperation": pair_table(cooperation[shown], "ally"),
        },
        utility=_utility_curves(background, *grid),
        contributions=None if battle is None else _contributions(model, setting, battle),
        learned=learned_terms(model, counts[units], setting.terrain, units, grid),
        caveats=model.caveats(),
    )


def _contributions(model: BattleModel, setting: Setting, battle: Battles) -> pd.DataFrame:
    """For each squad, its side's chance of winning with it and without it."""
    armies, (side, slot) = Armies.of(battle)[0], np.nonzero(battle.counts[0])
    is_kept = np.ones((len(side), *armies.counts.shape))
    is_kept[np.arange(len(side)), side, slot] = 0
    figures = []
    for varied in (armies.broadcast((len(side), 2)), armies.scaled(is_kept)):
        battles = setting.battles(model, varied[:, 0], varied[:, 1]).swapped(side == 1)
        figures.append(model.odds.chance_estimate(battles))
    with_squad, without = figures
    low, high = np.clip(interval(with_squad - without), -1, 1)
    return pd.DataFrame(
        {
            "side": np.array(["a", "b"])[side],
            "unit": pd.Index(model.vocabulary.units)[armies.units[side, slot]],
            "count": armies.counts[side, slot].astype(int),
            "chance": with_squad[:, 0],
            "without": without[:, 0],
            "contribution": with_squad[:, 0] - without[:, 0],
            "low": low,
            "high": high,
        }
    )


def _interactions(background: Background, units: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimates of suppression and cooperation, each [unit, unit].

    A squad replaces an equal part of its host. Added on top, a costly squad would make the battle more lopsided than
    any in the log, and there the model's errors would look like counters.
    """
    logits, squads = background.mean_logits, Armies.squads(units[:, None], counts[:, None])
    hosts, shares = background.hosts(units, room_for=squads)
    with_squad = background.less(hosts, shares) + squads
    suppression = _beyond_typical(logits(with_squad[:, None], with_squad[:, ::-1]), sign=-1)
    if not background.has_allies:
        return suppression, np.full_like(suppression, np.nan)
    with_both = background.less(hosts[:, None], shares[:, None] + shares) + squads[:, None] + squads
    together = logits(with_both, background.opponents)
    # The log says nothing of how two units cooperate if they are never in one army.
    together[background.coverage.apart(units[:, None], units) | np.eye(len(units), dtype=bool)] = np.nan
    return suppression, _beyond_typical(together, sign=1)


def _beyond_typical(pairs: np.ndarray, sign: int) -> np.ndarray:
    """[unit, unit] estimates, less what each unit brings to any pair. `sign` is 1 for allies, and −1 for enemies.

    That is its median over its pairs (Tukey's median polish), so that one true interaction does not give all the unit's
    other pairs the opposite one. Deviations need a linear rule, and get the mean. Under three pairs have no median.
    """
    pairs, beyond = (pairs + sign * pairs.swapaxes(0, 1)) / 2, np.full_like(pairs, np.nan)
    has_median = np.count_nonzero(~np.isnan(pairs[..., 0]), axis=1) >= 3
    if has_median.sum() > 1:
        kept = np.ix_(has_median, has_median)
        polished = _polished(pairs[kept], sign, np.ma.mean)
        polished[..., :1] = _polished(polished[..., :1], sign, np.ma.median)
        beyond[kept] = polished.round(9)
    return beyond


def _polished(pairs: np.ndarray, sign: int, typical: Callable[..., np.ma.MaskedArray]) -> np.ndarray:
    for _ in range(POLISH_ROUNDS):
        own = typical(np.ma.masked_invalid(pairs), axis=1).filled(0) / 2
        pairs = pairs - own[:, None] - sign * own
    return pairs


def _squad_size_grid(model: BattleModel, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit and count of each point of the utility curves, from 1 to the unit's largest squad in the log."""
    coverage = model.odds.roster.coverage
    largest = np.maximum(coverage.largest_squad, coverage.mean_squad.clip(min=1)) ** model.odds.has_squads
    grids = {unit: np.unique(np.geomspace(1, largest[unit], CURVE_POINTS).round()) for unit in units}
    unit, count = np.array([(unit, count) for unit in units for count in grids[unit]], np.int64).T
    return unit, count


def _utility_curves(background: Background, unit: np.ndarray, count: np.ndarray) -> pd.DataFrame:
    """A squad comes on top of its host. A pick takes another's place."""
    squads, hosts = Armies.squads(unit[:, None], count[:, None]), background.hosts(unit)[0]
    kept = hosts if background.model.odds.has_squads else background.less(hosts, np.ones((1, 1)))
    gain = background.logits(kept + squads, background.opponents) - background.logits(hosts, background.opponents)
    is_first = np.append(True, unit[1:] != unit[:-1])
    steps = np.where(is_first, count, count - np.roll(count, 1))[:, None, None]
    marginal = np.where(is_first[:, None, None], gain, gain - np.roll(gain, 1, axis=0)) / steps
    gain, marginal = sample_mean(gain), sample_mean(marginal)
    (low, high), (marginal_low, marginal_high) = interval(gain), interval(marginal)
    return pd.DataFrame(
        {
            "unit": pd.Index(background.model.vocabulary.units)[unit],
            "count": count,
            "utility": gain[:, 0],
            "marginal": marginal[:, 0],
            "low": low,
            "high": high,
            "marginal_low": marginal_low,
            "marginal_high": marginal_high,
        }
    )
