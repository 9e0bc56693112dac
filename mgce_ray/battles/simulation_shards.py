"""Simulated battles of random armies, in shards."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from mgce_ray.battles import simulator as battle
from mgce_ray.battles.battle_arrays import SIDES, Battles, Vocabulary, army_texts
from mgce_ray.battles.units import read_units, require_columns
from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.hashing import derive_seed, digest
from mgce_ray.core.battle_study import BattlesSpec, BattleStudy, Terrain
from mgce_ray.core.study_file import CONFIGS
from mgce_ray.games.rng import start_streams, uniforms
from mgce_ray.rollouts.episode_store import EpisodeStore, Provenance, Summary, to_parquet
from mgce_ray.rollouts.player import TaskResult

# Raise this when a change to the simulator gives other battles for the same study, as for `PLAYING_RULES`.
BATTLE_RULES = 1
SHARD_BATTLES = 500
MIN_COOLDOWN, MELEE_RANGE = 0.01, 1.0


@dataclass(frozen=True)
class BattleShard:
    battles: range
    name: str


def simulator_units(study: BattleStudy) -> pd.DataFrame:
    file = Path(study.root, study.battles.units) if study.battles.units else CONFIGS / "battle_units.csv"
    units = read_units(file)
    require_columns(
        units, ["cost", "hit_points", "speed", "range", "ground_damage", "ground_cooldown"], "the simulator"
    )
    units = units.fillna(dict.fromkeys(["armour", "splash", "heal"], 0.0))
    units["range"] = units["range"].clip(lower=MELEE_RANGE)
    for name in units.index[(units["heal"] > 0) & (units["ground_damage"] + units["air_damage"] > 0)][:1]:
        raise UserError(f"{file}: {name} has both heal and damage, but a healer never attacks. Set one to 0.")
    for name in units.index[units[["ground_cooldown", "air_cooldown"]].min(axis=1) < MIN_COOLDOWN][:1]:
        raise UserError(f"{file}: {name} has a cooldown under {MIN_COOLDOWN} s. Raise its damage instead.")
    return units


class Simulation:
    """It plans the shards, and in each actor it fights them."""

    def __init__(self, study: BattleStudy) -> None:
        self.study, self.units = study, simulator_units(study)
        self.vocabulary = Vocabulary(list(self.units.index), battle.TERRAINS)
        self.shards = self._plan()

    def _plan(self) -> list[BattleShard]:
        spec, cheapest = self.study.battles, self.units["cost"].min()
        with naming("battles.budget"):
            if spec.budget[0] / spec.imbalance**0.5 < cheapest:
                raise UserError(f"the lowest buys no unit: the cheapest costs {cheapest:g}. Raise it.")
            if spec.budget[1] * spec.imbalance**0.5 > battle.MAX_UNITS * cheapest:
                most = battle.MAX_UNITS * cheapest / spec.imbalance**0.5
                raise UserError(
                    f"the highest buys more than {battle.MAX_UNITS} units a side. Keep it under {most:.0f}."
                )
        settings = spec.model_dump(exclude={"count", "units"})
        identity = digest(BATTLE_RULES, self.study.seed, settings, self.units.to_csv())
        blocks = (range(start, min(start + SHARD_BATTLES, spec.count)) for start in range(0, spec.count, SHARD_BATTLES))
        return [BattleShard(block, digest(identity, block.start, block.stop)) for block in blocks]

    def adopt_format_1(self, store: EpisodeStore) -> None:
        """Format 1 named shards by its source code. Rename those in `store`, if the first is fought again alike."""
        held = store.held()
        if not (old := [name for name in store.current() if not held[name].provenance.rules]):
            return
        planned = {(shard.battles[0], shard.battles[-1]): shard for shard in self.shards}
        blocks = (
            (rows["battle"].min(), rows["battle"].max(), rows) for _, rows in store.of_shards(old).groupby("shard")
        )
        found = [(planned[start, last], rows) for start, last, rows in blocks if (start, last) in planned]
        found.sort(key=lambda pair: -len(pair[1]))
        if found and _same(self._fight_shard(found[0][0]), found[0][1]):
            store.add(_encoded([rows.assign(shard=shard.name) for shard, rows in found])[0])

    def play(self, shards: list[BattleShard]) -> TaskResult[Summary]:
        frames, seconds = [], []
        for shard in shards:
            start = time.perf_counter()
            frames.append(self._fight_shard(shard))
            seconds.append(time.perf_counter() - start)
        parquet, summaries = _encoded(frames)
        return TaskResult(list(summaries.values()), seconds, parquet, summaries)

    def _fight_shard(self, shard: BattleShard) -> pd.DataFrame:
        numbers = np.array(shard.battles)
        seeds = derive_seed(self.study.seed, "battles") + numbers
        battles = self.random_battles(seeds)
        outcome, ticks = self.fight(battles, seeds).T
        return _log(battles, outcome).assign(battle=numbers, steps=ticks.astype(int), shard=shard.name)

    def fight(self, battles: Battles, seeds: np.ndarray) -> np.ndarray:
        return battle.fight(self.units, battles.units, battles.counts, battles.terrain, seeds)

    def random_battles(self, seeds: np.ndarray) -> Battles:
        """A battle depends on its seed alone."""
        spec, costs = self.study.battles, self.units["cost"].to_numpy()
        streams, rows = start_streams(seeds, "armies"), np.arange(len(seeds))
        size, tilt, ground = uniforms(streams, rows, 3).T
        budget = spec.budget[0] * (spec.budget[1] / spec.budget[0]) ** size
        # Most battles are close, because those teach the most.
        ratio = spec.imbalance ** ((2 * tilt - 1) * np.abs(2 * tilt - 1))
        armies = [
            _random_armies(spec, costs, budget * ratio**power, uniforms(streams, rows, 2 * len(costs) + 1))
            for power in (0.5, -0.5)
        ]
        units, counts = (np.stack(parts, 1) for parts in zip(*armies, strict=True))
        terrains = np.array([get_args(Terrain).index(terrain) for terrain in spec.terrains])
        return Battles(
            self.vocabulary, units, counts, terrains[(ground * len(terrains)).astype(int)], np.full(len(seeds), np.nan)
        )


def _encoded(shards: list[pd.DataFrame]) -> tuple[bytes, dict[str, Summary]]:
    summaries = {}
    for rows in shards:
        outcome = rows["winner"].map({"b": 0, "draw": 0.5, "a": 1}).to_numpy(float)
        figures = float(outcome.mean()), float(outcome.var() * len(rows)), int(rows["steps"].sum())
        summaries[rows["shard"].iloc[0]] = Summary(len(rows), *figures, True, Provenance(BATTLE_RULES))
    return to_parquet(pa.Table.from_pandas(pd.concat(shards), preserve_index=False), summaries), summaries


def _same(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    columns = ours.columns.drop("shard")
    return np.array_equal(ours[columns], theirs.sort_values("battle")[columns])


def _random_armies(
    spec: BattlesSpec, costs: np.ndarray, budget: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Affordable unit types at random, with random shares of the budget. What one squad cannot spend, the next gets."""
    most = min(spec.max_squads, len(costs))
    units = np.argsort(draws[:, : len(costs)] + (costs > budget[:, None]), axis=1)[:, :most]
    taken = np.arange(most) <= (draws[:, -1:] * most).astype(int)
    order = np.argsort(-costs[units] * taken, axis=1, kind="stable")
    units, shares = (
        np.take_along_axis(units, order, 1),
        (0.1 - np.log1p(-draws[:, len(costs) : len(costs) + most])) * taken,
    )
    counts, left = np.zeros(units.shape), budget.copy()
    for squad in range(most):
        share = shares[:, squad] / np.maximum(shares[:, squad:].sum(1), 1e-9)
        counts[:, squad] = np.minimum(left * share // costs[units[:, squad]], battle.MAX_UNITS - counts.sum(1))
        left -= counts[:, squad] * costs[units[:, squad]]
    empty = counts.sum(1) == 0
    units[empty, 0], counts[empty, 0] = costs.argmin(), 1
    return units, counts


def _log(battles: Battles, outcome: np.ndarray) -> pd.DataFrame:
    armies = {
        side: army_texts(battles.units[:, n], battles.counts[:, n], battles.vocabulary) for n, side in enumerate(SIDES)
    }
    winner = np.array(["b", "draw", "a"])[(2 * outcome).astype(int)]
    return pd.DataFrame({"terrain": np.array(battle.TERRAINS)[battles.terrain], **armies, "winner": winner})
