"""Why armies win, found by probing the model that makes the predictions.

A probe puts squads into armies of the log and reads the change in log odds. What is left of two squads' joint
effect, after each one's own, is their interaction.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from mgce_ray.battles.analysis.army_vectors import dense, matched
from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.massne import CURVES, Massne

MOST_UNITS = 60  # in a heatmap: the log's most common, unless others are named
PROBES = 30_000


@dataclass(frozen=True)
class Explanation:
    """`learned` holds MassNE's own terms, and is empty for other models."""

    suppression: pd.DataFrame  # [unit, enemy]
    cooperation: pd.DataFrame  # [unit, ally]
    utility: pd.DataFrame
    contributions: pd.DataFrame | None
    learned: dict[str, pd.DataFrame]

    def tables(self) -> dict[str, pd.DataFrame]:
        """All of them in long form."""
        tables = {"suppression": self.suppression, "cooperation": self.cooperation, "utility": self.utility}
        tables |= {f"learned_{name}": table for name, table in self.learned.items()}
        tables |= {} if self.contributions is None else {"contributions": self.contributions}
        return {n: t.stack().rename("log_odds").reset_index() if t.index.name else t for n, t in tables.items()}


def explain_model(
    model: BattleModel,
    size: int | None = None,
    terrain: int = -1,
    units: np.ndarray | None = None,
    battle: Battles | None = None,
) -> Explanation:
    """Squads have `size` units, or half a typical army's worth. `units` are positions in the vocabulary, and terrain −1
    is any.
    """
    if units is None:
        units = np.sort(np.argsort(-(dense(model.examples) > 0).sum((0, 1)), kind="stable")[:MOST_UNITS])
    names = pd.Index(model.vocabulary.units, name="unit")[units]
    probe = _Probe(model, terrain, int(np.clip(PROBES / len(units) ** 2, 8, 100)))
    support = model.setup.support
    counts = np.minimum(size or probe.worth / 2 / support.worth, np.maximum(support.largest, 1))[units]
    suppression, cooperation = _interactions(probe, units, counts)
    # The log says nothing of units that never stand together.
    cooperation[support.apart[np.ix_(units, units)] | np.eye(len(units), dtype=bool)] = np.nan
    return Explanation(
        pd.DataFrame(suppression, names, names.rename("enemy")),
        pd.DataFrame(cooperation, names, names.rename("ally")),
        _utility(model, probe, units),
        None if battle is None else contributions(model, battle),
        _learned(model, counts, terrain, units),
    )


def contributions(model: BattleModel, battle: Battles) -> pd.DataFrame:
    """Each squad's side's chance of winning, with it and without it."""
    armies = dense(battle)[0]
    side, unit = np.nonzero(armies)
    without = armies[side] * (np.arange(armies.shape[1]) != unit[:, None])
    whole, less = (
        model.win_chances(matched(model, own, armies[1 - side], battle.terrain[0]))[0]
        for own in (armies[side], without)
    )
    squads = {
        "side": np.array(["a", "b"])[side],
        "unit": pd.Index(model.vocabulary.units)[unit],
        "count": armies[side, unit].astype(int),
    }
    return pd.DataFrame(squads | {"chance": whole, "without": less, "contribution": whole - less})


def balance_table(model: BattleModel, costs: np.ndarray, terrain: int = -1) -> pd.DataFrame:
    """What happens when a typical army spends 30% of its budget on each unit instead, and fights its old self.

    A unit that no army has twice, such as a hero, cannot be bought in bulk. It stays, and is not judged.
    """
    largest = model.setup.support.largest
    spent = np.where(largest > 1, 0.3, 0)
    armies, rows = dense(model.examples).reshape(-1, len(costs)), []
    terrains = np.repeat(model.examples.terrain, 2) if terrain < 0 else np.full(len(armies), terrain)
    for unit, cost in enumerate(costs):
        suits = armies.any(axis=1) & ~((armies > 0) & model.setup.support.apart[unit]).any(axis=1)
        own, ground = (values[suits if suits.any() else armies.any(axis=1)][:400] for values in (armies, terrains))
        extra = np.eye(len(costs))[unit] * (own @ (spent * costs))[:, None] / cost
        mixed = (1 - spent) * own + _PRICE_CUTS[:, None, None] * extra
        chances = model.win_chances(matched(model, mixed, own, ground))[0].reshape(len(_PRICE_CUTS), -1).mean(1)
        fair = cost / np.exp(np.interp(0.5, np.maximum.accumulate(chances), np.log(_PRICE_CUTS)))
        rows.append((model.vocabulary.units[unit], cost, chances[len(chances) // 2], fair))
    table = pd.DataFrame(rows, columns=["unit", "cost", "win_rate", "fair_cost"])
    verdict = np.select(
        [table["fair_cost"] > 1.2 * costs, table["fair_cost"] < costs / 1.2], ["strong", "weak"], "fair"
    )
    table.loc[largest <= 1, ["win_rate", "fair_cost"]] = np.nan
    verdict = np.select([largest == 0, largest == 1], ["never fought", "unique"], verdict)
    return table.assign(verdict=verdict).sort_values("win_rate", ascending=False, ignore_index=True)


_PRICE_CUTS = np.array([1 / 4, 1 / 2, 1 / 1.3, 1, 1.3, 2, 4])


class _Probe:
    """Typical surroundings: armies of the log, all brought to one worth."""

    def __init__(self, model: BattleModel, terrain: int, count: int) -> None:
        self.model, self.count = model, count
        armies = dense(model.examples[model.examples.contested()]).reshape(-1, len(model.vocabulary.units))
        worth = armies @ model.setup.support.worth
        self.worth = np.median(worth)
        self.armies = armies * (self.worth / worth)[:, None]
        self.anyone = self.armies[-1 - np.arange(count) % len(self.armies)]
        self.terrain = np.arange(count) % model.setup.terrains if terrain < 0 else np.full(count, terrain)

    def hosts(self, units: np.ndarray) -> np.ndarray:
        """[unit, army, counts]: armies that each unit could be part of, such as those of its faction."""
        clashes = (self.armies > 0) @ self.model.setup.support.apart[:, units]
        return self.armies[np.argsort(clashes, axis=0, kind="stable")[np.arange(self.count) % len(self.armies)].T]

    def logits(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The mean over the surroundings, which are the last dimension but one."""
        shape = np.broadcast_shapes(a.shape, b.shape)[:-1]
        return self.model.logits(matched(self.model, a, b, self.terrain)).reshape(shape).mean(-1)


def _interactions(probe: _Probe, units: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Suppression and cooperation. A squad takes the place of its worth in other units: added on top, a costly one
    would make a battle more lopsided than any in the log, where the model's errors look like counters.
    """
    worths = probe.model.setup.support.worth
    whole = max(probe.worth, 2 * (counts * worths[units]).max())
    squads = (counts[:, None] * np.eye(len(worths))[units])[:, None]
    hosts, shares = probe.hosts(units) * whole / probe.worth, (squads @ worths / whole)[..., None]
    joined = hosts * (1 - shares) + squads
    rivals, rivals_joined = hosts[:, ::-1], joined[:, ::-1]
    suppression = (
        probe.logits(joined[:, None], rivals_joined) - probe.logits(joined[:, None], rivals)
        - probe.logits(hosts[:, None], rivals_joined) + probe.logits(hosts[:, None], rivals)
    )  # fmt: skip
    with_ally = hosts[:, None] * (1 - shares) + squads
    with_both = hosts[:, None] * np.maximum(1 - shares - shares[:, None], 0) + squads + squads[:, None]
    cooperation = probe.logits(with_both, rivals[:, None]) - probe.logits(with_ally, rivals[:, None])
    cooperation -= (probe.logits(joined, rivals) - probe.logits(hosts, rivals))[:, None]
    return (suppression - suppression.T) / 2, (cooperation + cooperation.T) / 2


def _sizes(model: BattleModel, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to 12 counts for each unit, from 1 to its largest squad in the log."""
    largest = np.maximum(model.setup.support.largest, 1)
    pairs = [(unit, count) for unit in units for count in np.unique(np.geomspace(1, largest[unit], 12).round())]
    unit, count = np.array(pairs, np.int64).T
    return unit, count


def _utility(model: BattleModel, probe: _Probe, units: np.ndarray) -> pd.DataFrame:
    unit, count = _sizes(model, units)
    squads, hosts = count[:, None, None] * np.eye(len(model.vocabulary.units))[unit, None], probe.hosts(unit)
    gain = probe.logits(hosts + squads, probe.anyone) - probe.logits(hosts, probe.anyone)
    curves = pd.DataFrame({"unit": pd.Index(model.vocabulary.units)[unit], "count": count, "utility": gain})
    steps = curves.groupby("unit")[["count", "utility"]].diff().fillna(curves)
    return curves.assign(marginal=steps["utility"] / steps["count"])


def _learned(model: BattleModel, counts: np.ndarray, terrain: int, units: np.ndarray) -> dict[str, pd.DataFrame]:
    network, weight = model.members[0].predictor, sum(member.weight for member in model.members)
    if not isinstance(network, Massne):
        return {}
    terrains = torch.arange(model.setup.terrains) if terrain < 0 else torch.tensor([terrain])
    names, (unit, count) = pd.Index(model.vocabulary.units, name="unit"), _sizes(model, units)
    curves = network.utilities(torch.tensor(unit), torch.tensor(count).float(), terrains[:, None]).mean(0)
    chosen = torch.tensor(units)
    _, ally, attack, defence = network.utilities(chosen, torch.tensor(counts).float(), terrains[:, None]).unbind(-1)
    f1, f2 = (terms[terrains][:, chosen][:, :, chosen] for terms in network.pair_terms())
    terms = {"cooperation": (f1, ally, ally, "ally"), "suppression": (f2, attack, defence, "enemy")}
    return {
        name: pd.DataFrame(
            weight * (f * left[:, :, None] * right[:, None]).mean(0).numpy(), names[units], names[units].rename(other)
        )
        for name, (f, left, right, other) in terms.items()
    } | {
        "curves": pd.DataFrame({"unit": names[unit], "count": count}).join(
            pd.DataFrame(curves.numpy(), columns=list(CURVES))
        )
    }
