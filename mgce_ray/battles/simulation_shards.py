"""Simulating a study's battles in shards, which are stored under a hash of their inputs so that a rerun reuses them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mgce_ray.battles import simulator
from mgce_ray.battles.army_text import army_texts
from mgce_ray.battles.battle_arrays import ANY_TERRAIN, SIDES, Battles, Vocabulary
from mgce_ray.battles.random_armies import check_budget, random_battles
from mgce_ray.battles.unit_patches import patched_units
from mgce_ray.battles.units import read_simulator_units
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.hashing import derive_seed, digest
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study_file import CONFIGS
from mgce_ray.rollouts.episode_store import EpisodeStore, Provenance, Summary, to_parquet
from mgce_ray.rollouts.player import TaskResult

# Raise this when a change to the simulator gives other battles for the same study, as for `PLAYING_RULES`.
BATTLE_RULES = 1
SHARD_BATTLES = 500  # it is part of each shard's name, so a change would refight every stored battle
SURVIVORS = ["survivors_a", "survivors_b"]  # shards from before these were recorded lack them
LOG_COLUMNS = ["terrain", *SIDES, "winner", *SURVIVORS]


@dataclass(frozen=True)
class BattleShard:
    battles: range  # their numbers in the study
    name: str  # a hash of all that decides their results


class Simulation:
    """A study's units and shards. The driver uses one to plan, and each actor uses one to fight.

    With a `shift`, it has that patch's units, and `study` has that patch's count of battles.
    """

    def __init__(self, study: BattleStudy, shift: str | None = None) -> None:
        file = Path(study.root, study.battles.units) if study.battles.units else CONFIGS / "battle_units.csv"
        self.study, self.shift, self.units = study, shift, read_simulator_units(file)
        with naming("battles.budget"):
            check_budget(study.battles, self.units["cost"].to_numpy())
        # Every patch is applied now, so that a faulty one is refused before anything is fought.
        tables = {name: self._patched_units(name) for name in study.shifts if shift in (None, name)}
        if shift is not None:
            spec = study.battles.model_copy(update={"count": study.shifts[shift].count})
            self.study, self.units = study.model_copy(update={"battles": spec}), tables[shift]
        self.vocabulary = Vocabulary(list(self.units.index), simulator.TERRAINS)
        self.shards = self._plan_shards()

    def patched(self, name: str) -> "Simulation":
        """The same study under the shift `name`. Patches do not add up: each applies to the study's own units."""
        if name not in self.study.shifts:
            raise UserError(f"{argument('shift')}: the study has no shift {name!r}. {suggest(name, self.study.shifts)}")
        return Simulation(self.study, name)

    def _patched_units(self, name: str) -> pd.DataFrame:
        with naming(f"shifts.{name}"):
            units = patched_units(self.units, self.study.shifts[name], self.study.root)
            with naming("battles.budget"):
                check_budget(self.study.battles, units["cost"].to_numpy())
        return units

    def _plan_shards(self) -> list[BattleShard]:
        spec = self.study.battles
        settings = spec.model_dump(exclude={"count", "units"})
        identity = digest(BATTLE_RULES, self.study.seed, settings, self.units.to_csv())
        blocks = (range(start, min(start + SHARD_BATTLES, spec.count)) for start in range(0, spec.count, SHARD_BATTLES))
        return [BattleShard(block, digest(identity, block.start, block.stop)) for block in blocks]

    def adopt_format_1(self, store: EpisodeStore) -> None:
        """Reuse shards stored in format 1, which named them by a hash of the source code.

        The largest is fought again. If it comes out the same, all are stored under their present names.
        """
        held = store.held()
        old_names = [name for name in store.current() if not held[name].provenance.rules]
        if not old_names:
            return
        planned = {(shard.battles[0], shard.battles[-1]): shard for shard in self.shards}
        reusable = []
        for _, rows in store.of_shards(old_names).groupby("shard"):
            if shard := planned.get((rows["battle"].min(), rows["battle"].max())):
                reusable.append((shard, rows))
        if not reusable:
            return
        reusable.sort(key=lambda pair: -len(pair[1]))
        largest, stored_rows = reusable[0]
        if _same_battles(self._fight_shard(largest), stored_rows):
            parquet, _ = _encode_shards([rows.assign(shard=shard.name) for shard, rows in reusable])
            store.add(parquet)

    def play(self, shards: list[BattleShard]) -> TaskResult[Summary]:
        """An actor's task: fight these shards."""
        frames, seconds = [], []
        for shard in shards:
            start = time.perf_counter()
            frames.append(self._fight_shard(shard))
            seconds.append(time.perf_counter() - start)
        parquet, summaries = _encode_shards(frames)
        return TaskResult(list(summaries.values()), seconds, parquet, summaries)

    def _fight_shard(self, shard: BattleShard) -> pd.DataFrame:
        numbers = np.array(shard.battles)
        seeds = derive_seed(self.study.seed, "battles") + numbers
        return self._fought_with_steps(self.random_battles(seeds), seeds).assign(battle=numbers, shard=shard.name)

    def fight(self, battles: Battles, seeds: np.ndarray) -> np.ndarray:
        """[battle, (outcome, ticks)]"""
        return self._results(self._in_own_terms(battles), seeds)[:, :2]

    def fought(self, battles: Battles, seeds: np.ndarray) -> pd.DataFrame:
        """The log of these battles, in `LOG_COLUMNS`.

        Units and terrains are matched by name, so the battles may have another vocabulary, such as a model's. Those
        without a terrain take turns over the study's.
        """
        return self._fought_with_steps(battles, seeds)[LOG_COLUMNS]

    def _fought_with_steps(self, battles: Battles, seeds: np.ndarray) -> pd.DataFrame:
        battles = self._in_own_terms(battles)
        results = self._results(battles, seeds)
        counts = dict(zip(["steps", *SURVIVORS], results[:, 1:].astype(int).T, strict=True))
        return _log_table(battles, results[:, 0]).assign(**counts)

    def _results(self, battles: Battles, seeds: np.ndarray) -> np.ndarray:
        # The compiled simulator does not check bounds.
        if (largest := battles.counts.sum(2).max(initial=0)) > simulator.MAX_UNITS:
            raise UserError(f"a side has {largest:.0f} units, and the simulator holds {simulator.MAX_UNITS}.")
        if len(seeds) != len(battles):
            raise ValueError(f"{len(battles)} battles need as many seeds, not {len(seeds)}.")
        return simulator.fight(self.units, battles.units, battles.counts, battles.terrain, seeds)

    def _in_own_terms(self, battles: Battles) -> Battles:
        """The same battles in this simulation's vocabulary, each with a terrain."""
        theirs, ours = battles.vocabulary, self.vocabulary
        units = np.where(battles.counts > 0, self.units.index.get_indexer(theirs.units)[battles.units], 0)
        if len(unknown := battles.units[units < 0]):
            name = theirs.units[unknown[0]]
            raise UserError(f"the simulator has no unit {name!r}. {suggest(name, ours.units)}")
        names = np.where(battles.terrain == ANY_TERRAIN, "", np.array(theirs.terrains)[battles.terrain])
        names = np.where(names == "", np.resize(self.study.battles.terrains, len(battles)), names)
        terrain = pd.Index(ours.terrains).get_indexer(names)
        if len(unknown := names[terrain < 0]):
            raise UserError(f"the simulator has no terrain {str(unknown[0])!r}. {suggest(unknown[0], ours.terrains)}")
        return replace(battles, vocabulary=ours, units=units, terrain=terrain)

    def random_battles(self, seeds: np.ndarray) -> Battles:
        return random_battles(self.study.battles, self.vocabulary, self.units["cost"].to_numpy(), seeds)


def _encode_shards(shards: list[pd.DataFrame]) -> tuple[bytes, dict[str, Summary]]:
    """One Parquet file of these shards for the episode store, and each shard's summary."""
    summaries = {}
    for rows in shards:
        outcome = rows["winner"].map({"b": 0, "draw": 0.5, "a": 1}).to_numpy(float)
        statistics = float(outcome.mean()), float(outcome.var() * len(rows)), int(rows["steps"].sum())
        summaries[rows["shard"].iloc[0]] = Summary(len(rows), *statistics, True, Provenance(BATTLE_RULES))
    return to_parquet(pa.Table.from_pandas(pd.concat(shards), preserve_index=False), summaries), summaries


def _same_battles(fresh: pd.DataFrame, stored: pd.DataFrame) -> bool:
    columns = fresh.columns.drop(["shard", *SURVIVORS])
    return np.array_equal(fresh[columns], stored.sort_values("battle")[columns])


def _log_table(battles: Battles, outcome: np.ndarray) -> pd.DataFrame:
    armies = {
        side: army_texts(battles.units[:, n], battles.counts[:, n], battles.vocabulary) for n, side in enumerate(SIDES)
    }
    winner = np.array(["b", "draw", "a"])[(2 * outcome).astype(int)]
    return pd.DataFrame({"terrain": np.array(simulator.TERRAINS)[battles.terrain], **armies, "winner": winner})
