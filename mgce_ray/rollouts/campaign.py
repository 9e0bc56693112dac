"""A study's shards: which are played, which cells failed, and the scores so far."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.hashing import digest
from mgce_ray.common.log import log
from mgce_ray.common.opened_files import version_of
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.core.cells import Cell, Key, expand, scenarios_of
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.policies.catalog import RANDOM
from mgce_ray.rollouts.campaign_checks import check_built_in, preflight, unreported, why_unreported
from mgce_ray.rollouts.cell_scores import SCORE_COLUMNS, score_row
from mgce_ray.rollouts.checkpoint_snapshots import Snapshot
from mgce_ray.rollouts.dry_runs import DryRun
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.format_1_identity import Format1Identities
from mgce_ray.rollouts.identity import Identities
from mgce_ray.rollouts.lineup import sources
from mgce_ray.rollouts.paces import Pace
from mgce_ray.rollouts.player import ShardResult
from mgce_ray.rollouts.replays import replay_command
from mgce_ray.rollouts.reuse import changed_files, new_generation
from mgce_ray.rollouts.rollout_loop import episode_number
from mgce_ray.rollouts.schedule import Schedule, Workers
from mgce_ray.rollouts.shard_results import Summary
from mgce_ray.rollouts.shards import (
    USER_EPISODES,
    Shard,
    check_shard_limit,
    cover,
    default_batch,
    first_shard_size,
    held_blocks,
)
from mgce_ray.tables.score_tables import BASE, CELL

_ISOLATION = {
    Repeatability.KEEPS_STATE: "the game keeps state between episodes, so it is built anew for each.",
    Repeatability.SHARES_STATE: "copies of the game share state, so its episodes are played one at a time.",
}


class Campaign:
    """`wanted` holds the shards to play, by cell. `summaries` are those of the shards already played.

    `source` is what `mgce replay` takes to find the `study`: its file, or the run folder.
    """

    def __init__(self, study: Study, source: str) -> None:
        check_shard_limit(study)
        self.study, self.source, self.cells, self.snapshot = study, source, expand(study), Snapshot()
        trainings, identities = Format1Identities(study), Identities(study, self.snapshot)
        for pair in dict.fromkeys((c.strategy, c.scenario.spec.game) for c in self.cells if c.spec.learn):
            trainings.check_learnt(*pair)
        self.first_identities = {cell.key: identities.of(cell) for cell in self.cells}
        self.inputs = identities.inputs
        check_built_in(study, self.cells)
        self.set_aside: dict[str, tuple[str, ...]] = {}  # by family, its training wrappers
        self.batches: dict[str, int] = {}  # by family, the batch sizes that are settled
        self.paces: dict[Key, Pace] = {}  # of the pairings that have been dry-run
        self._failed: dict[Key, Failure] = {}
        self._isolation: dict[tuple[str, str], Repeatability] = {}  # by family and environment, where it is needed
        self.resume({}, self.first_identities)

    def resume(self, summaries: dict[str, Summary], identities: dict[Key, str]) -> None:
        """Start over with none wanted, the shards of these `summaries` in hand, and the cells under `identities`."""
        self.summaries, self._held, self.identities = summaries, held_blocks(summaries), dict(identities)
        self.wanted: dict[Key, list[Shard]] = {}
        self.played: set[str] = set()  # the shards that this campaign played, as opposed to found
        self._lost: dict[Key, dict[int, Failure]] = defaultdict(dict)  # single episodes
        self._whole: set[Key] = set()
        self._renewed: set[Key] = set()
        for cell in self.cells if summaries else ():
            for name in self._held.get(identities[cell.key], {}).values():
                provenance = summaries[name].provenance
                self._learn(cell, provenance.known_after)
                if cell.scenario.spec.game not in BUILT_IN:
                    self.batches.setdefault(cell.scenario.family, provenance.block_size or USER_EPISODES)

    @property
    def identity(self) -> str:
        declared = self.study.model_dump(exclude={"root", "resources"}, exclude_defaults=True)
        return digest(declared, list(self.identities.values()))

    @property
    def shards(self) -> list[Shard]:
        return [shard for cell in self.cells for shard in self._needed(self.wanted.get(cell.key, []))]

    def want(self, cells: Iterable[Cell], episodes: range | None = None) -> None:
        """By default all of their episodes."""
        for cell in cells:
            self.wanted[cell.key] = self._cover(cell, episodes or range(self.study.episodes))
            self._whole.add(cell.key)

    def want_more(self, cell: Cell, first: int, count: int) -> None:
        """A trial, which follows on from the cell's earlier ones."""
        shards = self.wanted.setdefault(cell.key, [])
        first = max(first, shards[-1].episodes.stop) if shards else first
        shards += cover(cell, self.identities[cell.key], range(first, first + count), self._batch(cell))
        self._whole.discard(cell.key)
        if shards[0].episodes.start == 0 and shards[-1].episodes.stop == self.study.episodes:
            self._whole.add(cell.key)

    def want_blocks(self, names: Iterable[str]) -> None:
        """Want the held shards with these `names`, in the cells of which nothing is wanted yet."""
        blocks = held_blocks(names)
        for cell in self.cells:
            if cell.key not in self.wanted:
                for block in sorted(blocks.get(self.identities[cell.key], ()), key=lambda block: block.start):
                    self.want_more(cell, block.start, len(block))

    def has_episodes(self, cell: Cell) -> bool:
        """Whether any were found for the `cell`."""
        return self.identities[cell.key] in self._held

    def is_held(self, cell: Cell) -> bool:
        return not self._unplayed(cell)

    def is_measured(self, environment: str) -> bool:
        """Whether all of its episodes are wanted."""
        return all(cell.key in self._whole for cell in self.cells if cell.scenario.environment == environment)

    def trials(self) -> dict[Key, range]:
        """The episodes of the cells that are wanted only in part."""
        parts = ((key, shards) for key, shards in self.wanted.items() if key not in self._whole)
        return {key: range(shards[0].episodes.start, shards[-1].episodes.stop) for key, shards in parts}

    def missing(self) -> list[Shard]:
        """What to play next. Playing it may show that more is missing."""
        return [
            shard
            for shard in self.shards
            if shard.name not in self.summaries
            and shard.cell.key not in self._failed
            and shard.episodes.start not in self._lost.get(shard.cell.key, ())
        ]

    def unplayed(self) -> list[Shard]:
        """What is left of all the study's episodes, wanted or not."""
        return [self._as_known(shard) for cell in self.cells for shard in self._unplayed(cell)]

    def check(self, workers: Workers) -> pd.DataFrame:
        """Dry-run each pairing that has episodes left to play, which sets its pace. Returns a row for each."""
        unplayed = [shard.cell for shard in self.unplayed()]
        dry_runs = preflight(self.study, self.cells, unplayed, workers, self._settled_batch)
        self._settle_batches([(cell, run) for cell, run in dry_runs if isinstance(run, DryRun)])
        rows = []
        for cell, dry_run in dry_runs:
            if isinstance(dry_run, Failure):
                self._failed[cell.key] = dry_run
                rows.append((*cell.pairing, "fails", self._explained(cell.key, dry_run)))
                continue
            self.paces[cell.pairing], family = dry_run.pace, cell.scenario.family
            self.set_aside[family] = tuple(dict.fromkeys(self.set_aside.get(family, ()) + dry_run.set_aside))
            if self._learn(cell, dry_run.repeatability):
                log.warning("%s: %s", cell.scenario.place, _ISOLATION[dry_run.repeatability])
            if not dry_run.repeatable:
                log.warning("%s: %s", cell, _caveat(dry_run))
            fails = dry_run.failure and not self.study.allowed_failures
            note = self._explained(cell.key, dry_run.failure) if dry_run.failure else _caveat(dry_run)
            rows.append((*cell.pairing, "fails" if fails else "ok", note))
        alike = {cell.kind: run.pace for cell, run in dry_runs if isinstance(run, DryRun)}
        self.paces = {cell.pairing: alike[cell.kind] for cell in unplayed if cell.kind in alike} | self.paces
        return pd.DataFrame(rows, columns=[*CELL, "status", "note"])

    def play(self, run: Callable[[Schedule[Shard]], None], label: str) -> None:
        """Have `run` play what is `missing`, under a progress bar with this `label`."""
        shards = list(map(self._as_known, self.missing()))
        with progress_bar(label, sum(len(shard.episodes) for shard in shards)) as advance:

            def receive(shard: Shard, result: ShardResult | Failure) -> None:
                if not isinstance(result, Failure):
                    self._receive(shard, result)
                    advance(len(shard.episodes))
                elif result.in_study:
                    place = shard.cell.scenario.place
                    raise UserError(result.cause if place in result.cause else f"{place}: {result.cause}")
                else:
                    self._failed.setdefault(shard.cell.key, result)

            run(
                Schedule(
                    shards,
                    receive,
                    lambda shard: (shard.cell.pairing, len(shard.episodes)),
                    rates={pairing: pace.per_episode for pairing, pace in self.paces.items()},
                    dropped=lambda shard: shard.cell.key in self._failed,
                    place=lambda shard: shard.cell.variant,
                    building_seconds=lambda shard: self.paces.get(shard.cell.pairing, Pace(0)).per_variant,
                )
            )

    def renew_mixed(self) -> dict[Key, str]:
        """Start new generations of the cells whose episodes cannot stand beside the others, and return why.

        They were played before a file changed, or on reused copies of a game that then proved to keep state.
        A cell that needs this twice fails.
        """
        stored = [(s.cell, self.summaries[s.name].provenance) for s in self.shards if s.name in self.summaries]
        versions = Counter(name for name, _ in {read for _, provenance in stored for read in provenance.reads})
        current = cache(lambda name: version_of(Path(self.study.root, name)))
        reasons = {}
        for cell, provenance in stored:
            if cell.key in self._failed:
                continue
            if changed := changed_files((read for read in provenance.reads if versions[read[0]] > 1), current):
                reasons[cell.key] = f"{listing(changed, 3)} changed while the campaign played"
            elif self._isolation.get(cell.pairing[1:], provenance.known_before) != provenance.known_before:
                reasons[cell.key] = "the game proved to keep state between episodes"
        for key in reasons.keys() & self._renewed:
            remedy = "Name a copy that stays as it is; or if it decides nothing, list it under `untracked`."
            self._failed[key] = Failure(f"{reasons.pop(key)}. {remedy}")
        for key in reasons:
            self.identities[key] = identity = new_generation(self.first_identities[key], held_blocks(self.summaries))
            self.wanted[key] = [replace(shard, identity=identity) for shard in self.wanted[key]]
            self._lost.pop(key, None)
        self._renewed.update(reasons)
        return reasons

    def failures(self) -> pd.DataFrame:
        """The cells that have no score, and why."""
        failed = self._all_failed()
        rows = [(*cell.key, self._explained(cell.key, failed[cell.key])) for cell in self.cells if cell.key in failed]
        return pd.DataFrame(rows, columns=[*CELL, "cause"])

    def failed_episodes(self) -> pd.DataFrame:
        """Every episode that is known to have failed, in cells with a score and without."""
        blamed = [(key, failure) for key, failure in self._failed.items() if failure.seed is not None]
        blamed += [(key, failure) for key, lost in self._lost.items() for failure in lost.values()]
        rows = [(*key, self._episode(key, failure), failure.seed, failure.cause) for key, failure in blamed]
        return pd.DataFrame(sorted(rows), columns=[*CELL, "episode", "seed", "cause"])

    def tolerated_failures(self) -> dict[Key, list[str]]:
        """For each cell that has a score although some episodes failed, their causes."""
        failed = self._all_failed()
        scored = ((key, lost) for key, lost in sorted(self._lost.items()) if key not in failed)
        return {key: [self._explained(key, lost[episode]) for episode in sorted(lost)] for key, lost in scored}

    def scores(self) -> pd.DataFrame:
        """The cells whose every wanted shard is played. Where failures are allowed, `failed` counts them."""
        without, rows = self._all_failed().keys() | {shard.cell.key for shard in self.missing()}, []
        for cell in self.cells:
            if cell.key in self.wanted and cell.key not in without:
                rows.append((*score_row(cell, self._stored(cell.key)), len(self._lost.get(cell.key, ()))))
        scores = pd.DataFrame(rows, columns=[*SCORE_COLUMNS, "failed"])
        return scores if self.study.allowed_failures else scores.drop(columns="failed")

    def alike_cells(self) -> list[Cell]:
        """Those whose episodes all had the same start, the same actions and the same result."""

        def is_alike(stored: list[Summary]) -> bool:
            several = [summary.provenance.are_alike for summary in stored if summary.episodes > 1]
            return bool(several) and all(several) and np.allclose([s.mean for s in stored], stored[0].mean, 1e-12, 0)

        return [cell for cell in self.cells if cell.key in self.wanted and is_alike(self._stored(cell.key))]

    def tags(self) -> pd.DataFrame:
        base = [scenario for scenario in scenarios_of(self.cells) if scenario.environment == BASE]
        pairs = [(scenario.name, capability) for scenario in base for capability in scenario.spec.capabilities]
        return pd.DataFrame(pairs, columns=["scenario", "capability"])

    def _settle_batches(self, dry_runs: list[tuple[Cell, DryRun]]) -> None:
        """All cells of a family get the smallest size that any needs, so that they meet the same batches."""
        chosen: dict[str, int] = {}
        for cell, dry_run in dry_runs:
            if not self._settled_batch(cell):
                chosen[cell.scenario.family] = min(chosen.get(cell.scenario.family, dry_run.batch), dry_run.batch)
        self.batches |= chosen
        for key, shards in self.wanted.items():
            if (cell := shards[0].cell).scenario.family in chosen and key in self._whole:
                self.wanted[key] = self._cover(cell, range(shards[0].episodes.start, shards[-1].episodes.stop))

    def _settled_batch(self, cell: Cell) -> int:
        """0 until a dry run has chosen one."""
        spec = cell.scenario.spec
        return default_batch(spec) if spec.batch or spec.game in BUILT_IN else self.batches.get(cell.scenario.family, 0)

    def _batch(self, cell: Cell) -> int:
        return self._settled_batch(cell) or default_batch(cell.scenario.spec)

    def _cover(self, cell: Cell, episodes: range) -> list[Shard]:
        identity = self.identities[cell.key]
        return cover(cell, identity, episodes, self._batch(cell), self._held.get(identity, ()), first_shard_size(cell))

    def _needed(self, shards: list[Shard]) -> list[Shard]:
        """Of one cell's `shards`. In a deterministic game the first decides whether the others would only repeat it."""
        if not (shards and shards[0].cell.scenario.spec.deterministic) or _plays_by_chance(shards[0].cell):
            return shards
        first = self.summaries.get(shards[0].name)
        is_undecided = first is None and not self._lost.get(shards[0].cell.key)
        return shards[:1] if is_undecided or (first and first.provenance.are_alike) else shards

    def _unplayed(self, cell: Cell) -> list[Shard]:
        return [s for s in self._needed(self._cover(cell, range(self.study.episodes))) if s.name not in self.summaries]

    def _as_known(self, shard: Shard) -> Shard:
        return replace(shard, known=known) if (known := self._isolation.get(shard.cell.pairing[1:])) else shard

    def _stored(self, key: Key) -> list[Summary]:
        return [self.summaries[shard.name] for shard in self._needed(self.wanted[key]) if shard.name in self.summaries]

    def _learn(self, cell: Cell, repeatability: str) -> bool:
        """Note what was found out about the `cell`'s game. Returns whether it needs more isolation than before."""
        verdict, before = Repeatability(repeatability), self._isolation.get(cell.pairing[1:])
        if is_new := verdict.needs_isolation and before not in (verdict, Repeatability.SHARES_STATE):
            self._isolation[cell.pairing[1:]] = verdict
        return is_new

    def _receive(self, shard: Shard, result: ShardResult) -> None:
        cell, stored = (
            shard.cell,
            {replace(shard, episodes=block).name: summary for block, summary in result.blocks.items()},
        )
        self.summaries |= stored
        self.played.update(stored)
        for summary in stored.values():
            self._learn(cell, summary.provenance.known_after)
        if result.failures:
            self._lost[cell.key] |= result.failures
            parts = [*result.blocks, *(range(episode, episode + 1) for episode in result.failures)]
            shards = self.wanted[cell.key]
            place = [wanted.episodes for wanted in shards].index(shard.episodes)
            shards[place : place + 1] = cover(cell, shard.identity, shard.episodes, shard.batch, parts)

    def _all_failed(self) -> dict[Key, Failure]:
        failed = self._unreported()
        for key, lost in self._lost.items():
            episodes = sum(len(shard.episodes) for shard in self.wanted[key])
            allowed = self.study.allowed_failures * max(episodes, self.study.episodes)
            if lost and (len(lost) > allowed + 1e-9 or len(lost) == episodes):
                first = lost[min(lost)]
                failed[key] = replace(first, cause=f"{len(lost):,} of {episodes:,} episodes failed. {first.cause}")
        return failed | self._failed

    def _unreported(self) -> dict[Key, Failure]:
        played = [shard for shard in self.shards if shard.name in self.summaries]
        reports = [(s.cell.scenario, self.summaries[s.name].reported_keys(s.cell.scenario.spec)) for s in played]
        silent = {(s.name, s.environment): why_unreported(s, measure) for s, measure in reversed(unreported(reports))}
        return {cell.key: Failure(silent[cell.variant]) for cell in self.cells if cell.variant in silent}

    def _episode(self, key: Key, failure: Failure) -> int:
        return episode_number(self.study.seed, key[1], failure.seed or 0)

    def _explained(self, key: Key, failure: Failure) -> str:
        if failure.seed is None:
            return failure.cause
        command = replay_command(self.source, key, self._episode(key, failure))
        return f"{failure.cause.rstrip('.')}. The episode's seed is {failure.seed}. To repeat it: {command}"


def _plays_by_chance(cell: Cell) -> bool:
    scenario = cell.scenario
    specs = [spec for spec in (cell.spec, scenario.spec.others) if spec]
    draws = any(spec.sample or RANDOM in sources(spec, scenario.spec.game).values() for spec in specs)
    return bool(draws or scenario.perturb.action_noise or scenario.perturb.observation_noise)


def _caveat(dry_run: DryRun) -> str:
    if not dry_run.repeatable:
        return (
            "the same seeds gave other results, so strategies do not meet the same starts. "
            "Draw random numbers from the seed that reset() gets."
        )
    return _ISOLATION.get(dry_run.repeatability, "")
