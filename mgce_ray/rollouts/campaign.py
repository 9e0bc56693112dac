"""A study's shards: which are played, which cells failed, and the scores so far."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from mgce_ray.core.cells import Cell, expand, scenarios_of
from mgce_ray.core.hashing import digest
from mgce_ray.core.progress import log, progress_bar
from mgce_ray.core.scores import BASE, CELL, TRAITS
from mgce_ray.core.study import Study
from mgce_ray.rollouts.episodes import Summary
from mgce_ray.rollouts.player import Failure, Probe
from mgce_ray.rollouts.preflight import check_built_in, preflight, silent_scenarios, unreported_success
from mgce_ray.rollouts.schedule import Schedule, Workers
from mgce_ray.rollouts.shards import Shard, cover, held_blocks, identify

SCORE_COLUMNS = [*CELL, "score", "stderr", "episodes", "steps", "actions", *TRAITS]


Key = tuple[str, str, str]


class Campaign:
    """`wanted` holds the shards to play, by cell. `summaries` are those of the shards already played."""

    def __init__(self, study: Study) -> None:
        self.study, self.cells = study, expand(study)
        identities, self.files = identify(study, self.cells)
        self.identities = dict(zip((cell.key for cell in self.cells), identities, strict=True))
        check_built_in(study, self.cells)
        self.identity = digest(study.model_dump(exclude={"root", "resources"}), list(self.identities.values()))
        self._failed: dict[Key, str] = {}
        self._rates: dict[Key, float] = {}
        self.resume({})

    def resume(self, summaries: dict[str, Summary]) -> None:
        """Start over, with these shards in hand and none wanted."""
        self.summaries, self._held = summaries, held_blocks(summaries)
        self.wanted: dict[Key, list[Shard]] = {}

    @property
    def shards(self) -> list[Shard]:
        return [shard for cell in self.cells for shard in self.wanted.get(cell.key, ())]

    def want(self, cells: Iterable[Cell], episodes: range | None = None) -> None:
        """By default all of their episodes."""
        self.wanted |= {cell.key: self._cover(cell, episodes or range(self.study.episodes)) for cell in cells}

    def want_more(self, cell: Cell, first: int, count: int) -> None:
        """A trial, which follows on from the cell's earlier ones."""
        own = self.wanted.setdefault(cell.key, [])
        first = max(first, own[-1].episodes.stop) if own else first
        own += self._cover(cell, range(first, first + count), exact=True)

    def is_held(self, cell: Cell) -> bool:
        return all(shard.name in self.summaries for shard in self._cover(cell, range(self.study.episodes)))

    def is_measured(self, environment: str) -> bool:
        """Whether all of its episodes are wanted."""
        return all(self._is_whole(cell.key) for cell in self.cells if cell.scenario.environment == environment)

    def trials(self) -> dict[Key, range]:
        """The episodes of the cells that are wanted only in part."""
        parts = ((key, own) for key, own in self.wanted.items() if not self._is_whole(key))
        return {key: range(own[0].episodes.start, own[-1].episodes.stop) for key, own in parts}

    def missing(self) -> list[Shard]:
        return [s for s in self.shards if s.name not in self.summaries and s.cell.key not in self._failed]

    def check(self, workers: Workers) -> pd.DataFrame:
        """One row per pairing with episodes left to play, with the seconds of one core that they will take."""
        everything = (shard for cell in self.cells for shard in self._cover(cell, range(self.study.episodes)))
        missing = [shard for shard in everything if shard.name not in self.summaries]
        left: Counter[Key] = Counter()
        for shard in missing:
            left[shard.cell.pairing] += len(shard.episodes)
        rows = []
        for cell, probe in preflight(self.cells, [shard.cell for shard in missing], workers):
            if isinstance(probe, Failure):
                self._failed[cell.key] = probe.cause
                rows.append((*cell.pairing, "fails", np.nan, probe.cause))
            else:
                self._rates[cell.pairing] = probe.seconds_per_episode
                rows.append((*cell.pairing, "ok", probe.seconds_per_episode * left[cell.pairing], _caveat(probe)))
                if not probe.repeatable:
                    log.warning("%s: %s", cell, _caveat(probe))
        return pd.DataFrame(rows, columns=[*CELL, "status", "seconds", "note"])

    def play(self, run: Callable[[Schedule[Shard]], None], label: str) -> None:
        shards = self.missing()
        with progress_bar(label, sum(len(shard.episodes) for shard in shards)) as advance:

            def receive(shard: Shard, result: Summary | Failure) -> None:
                if isinstance(result, Failure):
                    self._failed.setdefault(shard.cell.key, result.cause)
                else:
                    self.summaries[shard.name] = result
                    advance(result.episodes)

            def measure(shard: Shard) -> tuple[Key, int]:
                return shard.cell.pairing, len(shard.episodes)

            schedule = Schedule(shards, receive, measure, self._rates, lambda s: s.cell.key in self._failed)
            run(schedule)

    def failures(self) -> pd.DataFrame:
        causes = self._failed | self._unreported()
        return pd.DataFrame([(*c.key, causes[c.key]) for c in self.cells if c.key in causes], columns=[*CELL, "cause"])

    def scores(self) -> pd.DataFrame:
        """The cells whose every wanted shard is played."""
        failed, rows = self._failed | self._unreported(), []
        for cell in self.cells:
            shards = self.wanted.get(cell.key)
            if shards and cell.key not in failed and all(shard.name in self.summaries for shard in shards):
                rows.append(score_row(cell, [self.summaries[shard.name] for shard in shards]))
        return pd.DataFrame(rows, columns=SCORE_COLUMNS)

    def tags(self) -> pd.DataFrame:
        base = [scenario for scenario in scenarios_of(self.cells) if scenario.environment == BASE]
        pairs = [(scenario.name, capability) for scenario in base for capability in scenario.spec.capabilities]
        return pd.DataFrame(pairs, columns=["scenario", "capability"])

    def _is_whole(self, key: Key) -> bool:
        own = self.wanted.get(key)
        return bool(own and own[0].episodes.start == 0 and own[-1].episodes.stop == self.study.episodes)

    def _cover(self, cell: Cell, episodes: range, exact: bool = False) -> list[Shard]:
        identity = self.identities[cell.key]
        return cover(cell, identity, episodes, () if exact else self._held.get(identity, ()))

    def _unreported(self) -> dict[Key, str]:
        played = [shard for shard in self.shards if shard.name in self.summaries]
        reports = [(shard.cell.scenario, self.summaries[shard.name].success_reported) for shard in played]
        silent = {(scenario.name, scenario.environment) for scenario in silent_scenarios(reports)}
        return {cell.key: unreported_success(cell.scenario) for cell in self.cells if cell.key[1:] in silent}


def _caveat(probe: Probe) -> str:
    if not probe.repeatable:
        return "the same seeds gave other results. Draw random numbers from the seed that reset() gets."
    return "" if probe.finished else "no episode ended in the probe, so the time is a rough guess."


def score_row(cell: Cell, summaries: list[Summary]) -> tuple[object, ...]:
    counts, means, squares, steps, _ = np.array(summaries, float).T
    episodes = counts.sum()
    # Offsets from the first mean keep a constant score exact.
    mean = means[0] + counts @ (means - means[0]) / episodes
    scatter = squares.sum() + counts @ (means - mean) ** 2
    stderr = np.sqrt(scatter / (episodes - 1) / episodes) if episodes > 1 else np.nan
    spec, actions = cell.scenario.spec, "sampled" if cell.spec.sample or cell.spec.policy == "random" else "greedy"
    traits = (spec.game, *(cell.scenario.bounds or (np.nan, np.nan)), spec.lower_is_better)
    return (*cell.key, mean, stderr, int(episodes), steps.sum() / episodes, actions, *traits)
