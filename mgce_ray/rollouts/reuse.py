"""Which stored episodes still hold: those whose files are unchanged, and that come out the same when played again.

What a cell opens in play cannot be part of its identity, which is needed first. So when such a thing changes, the
cell starts a new generation: its identity with a number added. An earlier generation comes back if its files do.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path

from mgce_ray.common.errors import listing
from mgce_ray.common.opened_files import Read, version_of
from mgce_ray.core.cells import Cell, Key
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.rollouts.campaign_checks import refuse_mistakes
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.format_1_identity import Format1Identities
from mgce_ray.rollouts.lineup import packages
from mgce_ray.rollouts.schedule import Workers, run_each
from mgce_ray.rollouts.shard_results import RESULTS
from mgce_ray.rollouts.shards import FEW_EPISODES, Shard, held_blocks
from mgce_ray.rollouts.spot_checks import SpotCheck, SpotCheckResult, Verdict

COARSE_SAMPLE = 20  # episodes; nine times in ten they show a change that turns one result in ten


def new_generation(identity: str, taken: Collection[str]) -> str:
    """The first generation of `identity` that is not `taken`."""
    names = itertools.chain([identity], (f"{identity}_{number}" for number in itertools.count(1)))
    return next(name for name in names if name not in taken)


def changed_files(reads: Iterable[Read], version: Callable[[str], str | None]) -> list[str]:
    """Those of `reads` whose `version` is now another. A folder that only the workers have cannot be compared."""

    def is_elsewhere(name: str) -> bool:
        return os.path.isabs(name) and not os.path.isdir(os.path.dirname(name))

    return sorted({name for name, old in reads if version(name) != old and not is_elsewhere(name)})


class Reuse:
    """Chooses a generation for each cell of the `study`, from those in the `store`."""

    def __init__(self, study: Study, store: EpisodeStore) -> None:
        self._study, self._store, self.summaries = study, store, store.held()
        self._blocks, self._current = held_blocks(self.summaries), held_blocks(store.current())
        self._version = cache(lambda name: version_of(Path(study.root, name)))
        self.has_format_1 = any(not summary.provenance.rules for summary in self.summaries.values())
        self.reasons: dict[Key, str] = {}  # why cells are played again
        self._changed_files: dict[str, str] = {}  # by package, what has changed of the files that its cells read
        self.unchecked: set[Key] = set()  # the cells that are reused on their hashes alone
        self.set_aside: dict[str, tuple[str, ...]] = {}  # by family, its training wrappers

    def choose(self, cells: list[Cell], identities: dict[Key, str], workers: Workers) -> dict[Key, str]:
        """The identity under which to keep each of `cells`.

        Args:
            cells: the campaign's.
            identities: their first generations.
            workers: who plays stored episodes again.
        """
        candidates = self._candidates(cells, identities)
        chosen: dict[Key, str] = {}
        pending = [cell for cell in cells if candidates[cell.key]]
        checked_briefly: list[Cell] = []
        while pending:
            # Once something is known to have changed, a few episodes are too little to clear the other cells.
            is_thorough = bool(self.reasons)
            trying = {cell.key: candidates[cell.key][0] for cell in pending}
            results = self._spot_check([c for c in pending if packages(c)], trying, is_thorough, workers)
            for cell in pending:
                result = results.get(cell.key, SpotCheckResult(Verdict.SAME))
                if result.verdict is Verdict.UNREPEATABLE and (cause := self._shared_cause(cell)):
                    result = SpotCheckResult(Verdict.CHANGED, cause)
                if result.verdict is Verdict.CHANGED:
                    self.reasons.setdefault(cell.key, result.reason)
                    del candidates[cell.key][0]
                    chosen.pop(cell.key, None)
                    continue
                chosen[cell.key] = trying[cell.key]
                self.set_aside[cell.scenario.family] = result.set_aside or self.set_aside.get(cell.scenario.family, ())
                if result.verdict is Verdict.UNREPEATABLE:
                    self.unchecked.add(cell.key)
                elif cell.key in results and not is_thorough:
                    checked_briefly.append(cell)
            pending = [cell for cell in pending if cell.key not in chosen and candidates[cell.key]]
            if self.reasons:
                pending, checked_briefly = pending + checked_briefly, []
        self.reasons = {key: reason for key, reason in self.reasons.items() if key not in chosen}
        return {key: chosen.get(key) or new_generation(first, self._blocks) for key, first in identities.items()}

    def _candidates(self, cells: list[Cell], identities: dict[Key, str]) -> dict[Key, list[str]]:
        """Each cell's generations with unchanged files and all its metrics, the one that the folder last used first."""
        generations = defaultdict(list)
        for identity in sorted(self._blocks):
            generations[identity.partition("_")[0]].append(identity)
        former, candidates = Format1Identities(self._study), dict[Key, list[str]]()
        for cell in cells:
            stored_identities = list(generations.get(identities[cell.key], ()))
            if self.has_format_1 and (identity := former.of(cell)) in self._blocks:
                if _played_past_success(cell):
                    self.reasons[cell.key] = "an earlier release measured speed at the episode's end, not at success"
                else:
                    stored_identities.append(identity)
            candidates[cell.key] = []
            for identity in sorted(stored_identities, key=lambda identity: identity not in self._current):
                stored = [self.summaries[name] for name in self._blocks[identity].values()]
                if changed := changed_files((read for one in stored for read in one.provenance.reads), self._version):
                    self.reasons.setdefault(cell.key, f"{listing(changed, 3)} changed")
                    if identity in self._current:
                        self._changed_files |= dict.fromkeys(packages(cell) - {"gymnasium"}, self.reasons[cell.key])
                elif lacking := dict.fromkeys(name for one in stored for name in one.lacking(cell.scenario.spec)):
                    self.reasons.setdefault(cell.key, f"their episodes were stored without {listing(lacking, 3)}")
                else:
                    candidates[cell.key].append(identity)
        return candidates

    def _shared_cause(self, cell: Cell) -> str | None:
        """Code that caches a file opens it for only one cell, and no spot check can clear an unrepeatable other."""
        return next((self._changed_files[name] for name in sorted(packages(cell)) if name in self._changed_files), None)

    def _spot_check(
        self, cells: list[Cell], identities: dict[Key, str], is_thorough: bool, workers: Workers
    ) -> dict[Key, SpotCheckResult]:
        if not cells:
            return {}
        blocks = {cell.key: self._block_to_check(identities[cell.key], is_thorough) for cell in cells}
        stored = self._store.of_shards([name for _, name, _ in blocks.values()]).groupby("shard")
        checks = []
        for cell in cells:
            block, name, sample = blocks[cell.key]
            rows, provenance = stored.get_group(name).sort_values("episode"), self.summaries[name].provenance
            batch = range(*provenance.batch) if provenance.batch else block
            if not provenance.rules and cell.scenario.spec.score == "speed":  # only a success shows how it was measured
                sample = len(block)
            shard = Shard(cell, batch, known=Repeatability(provenance.known_before), batch=provenance.block_size)
            episodes, results = rows["episode"].to_numpy(), rows[RESULTS].to_numpy(float)
            checks.append(SpotCheck(shard, episodes, results, sample, is_format_1=not provenance.rules))
        answers = run_each(
            workers, "spot_check", checks, lambda c: c.shard.cell.pairing, lambda c: c.shard.cell.variant
        )
        refuse_mistakes(answers)
        failed = SpotCheckResult(Verdict.CHANGED, "stored episodes now fail")
        return {c.key: failed if isinstance(a, Failure) else a for c, a in zip(cells, answers, strict=True)}

    def _block_to_check(self, identity: str, is_thorough: bool) -> tuple[range, str, int]:
        """A block of episodes, its shard's name, and how many of its episodes must agree."""
        blocks = sorted(self._blocks[identity].items(), key=lambda item: item[0].start)
        largest = max(blocks, key=lambda item: len(item[0]))
        if is_thorough:
            return *largest, len(largest[0])
        # Wins and losses often agree by chance. They show as whole totals that are not all alike.
        summaries = [self.summaries[name] for _, name in blocks]
        are_counts = all(round(s.mean * s.episodes, 6) % 1 == 0 and s.squares <= s.episodes for s in summaries)
        if are_counts and any(summary.squares for summary in summaries):
            return *largest, COARSE_SAMPLE
        return *blocks[0], FEW_EPISODES


def _played_past_success(cell: Cell) -> bool:
    spec = cell.scenario.spec
    return spec.game in BUILT_IN and spec.score == "speed" and not spec.params.get("stop_on_success", True)
