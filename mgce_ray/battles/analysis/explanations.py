"""Why armies win, found by querying the fitted model with altered armies.

A query puts squads into armies of the log, its background, and reads the change in log odds. The interaction of two
squads is their joint effect less each one's effect alone.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import army_vectors, pair_armies, squad_size_grid
from mgce_ray.battles.analysis.massne_terms import learned_terms
from mgce_ray.battles.battle_arrays import ANY_TERRAIN, Battles
from mgce_ray.battles.models.battle_model import BattleModel

MAX_UNITS_SHOWN = 60  # the most units that a heatmap can label; by default it shows the log's most common
QUERIES = 30_000  # battles for one term of a heatmap, which sets how many background armies each cell gets
MIN_BACKGROUND, MAX_BACKGROUND = 8, 100  # armies


@dataclass(frozen=True)
class Explanation:
    """What `mgce_ray.battle.explain` finds. Effects are in log odds.

    Attributes:
        suppression: [unit, enemy]: what a squad gains from facing the enemy's, beyond each one's effect alone.
        cooperation: [unit, ally]: the same for two squads on one side. NaN for units that are never in one army.
        utility: what a squad adds as it grows: `unit`, `count`, `utility`, and `marginal` for one more unit.
        contributions: for a given battle: `side`, `unit`, `count`, the side's `chance` of winning, its chance `without`
            the squad, and the difference as `contribution`.
        learned: MassNE's `suppression`, `cooperation` and `curves`. It is empty for other models.
    """

    suppression: pd.DataFrame
    cooperation: pd.DataFrame
    utility: pd.DataFrame
    contributions: pd.DataFrame | None
    learned: dict[str, pd.DataFrame]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table by name. A matrix becomes one row per pair of units, with the value in `log_odds`."""
        tables = {"suppression": self.suppression, "cooperation": self.cooperation, "utility": self.utility}
        tables |= {f"learned_{name}": table for name, table in self.learned.items()}
        if self.contributions is not None:
            tables["contributions"] = self.contributions
        return {
            name: table.stack().rename("log_odds").reset_index() if table.index.name == "unit" else table
            for name, table in tables.items()
        }


def explain_model(
    model: BattleModel,
    size: int | None = None,
    terrain: int = ANY_TERRAIN,
    units: np.ndarray | None = None,
    battle: Battles | None = None,
) -> Explanation:
    """Squads have `size` units, or else half a typical army's value. `units` and `terrain` index the vocabulary."""
    if units is None:
        appearances = (army_vectors(model.examples) > 0).sum((0, 1))
        units = np.sort(np.argsort(-appearances, kind="stable")[:MAX_UNITS_SHOWN])
    names, coverage = pd.Index(model.vocabulary.units, name="unit")[units], model.config.coverage
    background = _Background(model, terrain, int(np.clip(QUERIES / len(units) ** 2, MIN_BACKGROUND, MAX_BACKGROUND)))
    wanted_counts = size or background.army_value / 2 / coverage.unit_value
    counts = np.minimum(wanted_counts, np.maximum(coverage.largest_squad, 1))[units]
    suppression, cooperation = _interactions(background, units, counts)
    # The log says nothing of how two units cooperate if they are never in one army.
    cooperation[coverage.never_together[np.ix_(units, units)] | np.eye(len(units), dtype=bool)] = np.nan
    return Explanation(
        suppression=pd.DataFrame(suppression, names, names.rename("enemy")),
        cooperation=pd.DataFrame(cooperation, names, names.rename("ally")),
        utility=_utility_curves(model, background, units),
        contributions=None if battle is None else _contributions(model, battle),
        learned=learned_terms(model, counts, terrain, units),
    )


def _contributions(model: BattleModel, battle: Battles) -> pd.DataFrame:
    """For each squad, its side's chance of winning with it and without it."""
    armies = army_vectors(battle)[0]
    side, unit = np.nonzero(armies)

    def chances(allies: np.ndarray) -> np.ndarray:
        return model.win_chances(pair_armies(model, allies, armies[1 - side], battle.terrain[0]))[0]

    with_squad = chances(armies[side])
    without_squad = chances(armies[side] * (np.arange(armies.shape[1]) != unit[:, None]))
    return pd.DataFrame(
        {
            "side": np.array(["a", "b"])[side],
            "unit": pd.Index(model.vocabulary.units)[unit],
            "count": armies[side, unit].astype(int),
            "chance": with_squad,
            "without": without_squad,
            "contribution": with_squad - without_squad,
        }
    )


class _Background:
    """The armies over which a query is averaged: `count` of the log's, all scaled to its median value."""

    def __init__(self, model: BattleModel, terrain: int, count: int) -> None:
        self.model, self.count = model, count
        armies = army_vectors(model.examples[model.examples.contested()]).reshape(-1, len(model.vocabulary.units))
        values = armies @ model.config.coverage.unit_value
        self.army_value = np.median(values)
        self.armies = armies * (self.army_value / values)[:, None]
        self.opponents = self.armies[-1 - np.arange(count) % len(self.armies)]  # from the end; hosts are from the start
        self.terrain = np.arange(count) % model.config.n_terrains if terrain < 0 else np.full(count, terrain)

    def hosts(self, units: np.ndarray) -> np.ndarray:
        """[unit, army, counts]: armies that each unit could be part of, such as those of its faction."""
        clashes = (self.armies > 0) @ self.model.config.coverage.never_together[:, units]
        compatible_first = np.argsort(clashes, axis=0, kind="stable")
        return self.armies[compatible_first[np.arange(self.count) % len(self.armies)].T]

    def mean_logits(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The log odds of `a` against `b`, which are [..., army, counts], averaged over the armies."""
        shape = np.broadcast_shapes(a.shape, b.shape)[:-1]
        return self.model.logits(pair_armies(self.model, a, b, self.terrain)).reshape(shape).mean(-1)


def _interactions(background: _Background, units: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Suppression and cooperation, each [unit, unit], as differences in differences.

    A squad replaces an equal value of its host's units. Added on top, a costly squad would make the battle more
    lopsided than any in the log, and there the model's errors would look like counters.
    """
    unit_value, logits = background.model.config.coverage.unit_value, background.mean_logits
    army_value = max(background.army_value, 2 * (counts * unit_value[units]).max())  # room for any two squads
    squads = (counts[:, None] * np.eye(len(unit_value))[units])[:, None]
    shares = (squads @ unit_value / army_value)[..., None]
    hosts = background.hosts(units) * army_value / background.army_value
    with_squad = hosts * (1 - shares) + squads
    rivals, rivals_with_squad = hosts[:, ::-1], with_squad[:, ::-1]
    suppression = (
        logits(with_squad[:, None], rivals_with_squad) - logits(with_squad[:, None], rivals)
        - logits(hosts[:, None], rivals_with_squad) + logits(hosts[:, None], rivals)
    )  # fmt: skip
    with_ally = hosts[:, None] * (1 - shares) + squads
    with_both = hosts[:, None] * np.maximum(1 - shares - shares[:, None], 0) + squads + squads[:, None]
    cooperation = logits(with_both, rivals[:, None]) - logits(with_ally, rivals[:, None])
    cooperation -= (logits(with_squad, rivals) - logits(hosts, rivals))[:, None]
    return (suppression - suppression.T) / 2, (cooperation + cooperation.T) / 2


def _utility_curves(model: BattleModel, background: _Background, units: np.ndarray) -> pd.DataFrame:
    unit, count = squad_size_grid(model, units)
    squads = count[:, None, None] * np.eye(len(model.vocabulary.units))[unit, None]
    hosts, opponents = background.hosts(unit), background.opponents
    gain = background.mean_logits(hosts + squads, opponents) - background.mean_logits(hosts, opponents)
    curves = pd.DataFrame({"unit": pd.Index(model.vocabulary.units)[unit], "count": count, "utility": gain})
    steps = curves.groupby("unit")[["count", "utility"]].diff().fillna(curves)
    return curves.assign(marginal=steps["utility"] / steps["count"])
