"""A study's shards: which are played, which cells failed, and the scores so far."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.core.cells import Cell, expand
from mgce_ray.core.hashing import digest
from mgce_ray.core.progress import log, progress_bar
from mgce_ray.core.scores import BASE, CELL, TRAITS
from mgce_ray.core.study import Study
from mgce_ray.rollouts.episodes import Summary
from mgce_ray.rollouts.player import Failure, Probe
from mgce_ray.rollouts.preflight import check_built_in, preflight, scenarios_of, silent_scenarios, unreported_success
from mgce_ray.rollouts.schedule import Schedule, Workers
from mgce_ray.rollouts.shards import Shard, plan_shards

SCORE_COLUMNS = [*CELL, "score", "stderr", "episodes", "steps", "actions", *TRAITS]


class Campaign:
    def __init__(self, study: Study) -> None:
        self.study, self.cells = study, expand(study)
        self.shards = plan_shards(study, self.cells)
        check_built_in(study, self.cells)
        self.identity = digest(study.model_dump(exclude={"root"}), [shard.name for shard in self.shards])
        self.summaries: dict[str, Summary] = {}
        self._failed: dict[tuple[str, str, str], str] = {}
        self._rates: dict[tuple[str, str, str], float] = {}

    def missing(self, cells: Iterable[Cell]) -> list[Shard]:
        keys = {cell.key for cell in cells} - set(self._failed)
        return [shard for shard in self.shards if shard.cell.key in keys and shard.name not in self.summaries]

    def check(self, workers: Workers) -> pd.DataFrame:
        """One row per pairing with episodes left to play, with the seconds of one core that they will take."""
        missing = self.missing(self.cells)
        left: dict[tuple[str, str, str], int] = {}
        for shard in missing:
            left[shard.cell.pairing] = left.get(shard.cell.pairing, 0) + len(shard.episodes)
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

    def play(self, cells: Iterable[Cell], workers: Workers, label: str) -> None:
        shards = self.missing(cells)
        with progress_bar(label, sum(len(shard.episodes) for shard in shards)) as advance:

            def receive(shard: Shard, result: Summary | Failure) -> None:
                if isinstance(result, Failure):
                    self._failed.setdefault(shard.cell.key, result.cause)
                else:
                    self.summaries[shard.name] = result
                    advance(result.episodes)

            def measure(shard: Shard) -> tuple[tuple[str, str, str], int]:
                return shard.cell.pairing, len(shard.episodes)

            schedule = Schedule(shards, receive, measure, self._rates, lambda s: s.cell.key in self._failed)
            workers.run("play", schedule)

    def failures(self) -> pd.DataFrame:
        causes = self._failed | self._unreported()
        return pd.DataFrame([(*c.key, causes[c.key]) for c in self.cells if c.key in causes], columns=[*CELL, "cause"])

    def scores(self) -> pd.DataFrame:
        """The cells whose every shard is played."""
        failed, rows = self._failed | self._unreported(), []
        for key, group in itertools.groupby(self.shards, lambda shard: shard.cell.key):
            shards = list(group)
            if key not in failed and all(shard.name in self.summaries for shard in shards):
                rows.append(_score_row(shards[0].cell, [self.summaries[shard.name] for shard in shards]))
        return pd.DataFrame(rows, columns=SCORE_COLUMNS)

    def tags(self) -> pd.DataFrame:
        base = [scenario for scenario in scenarios_of(self.cells) if scenario.environment == BASE]
        pairs = [(scenario.name, capability) for scenario in base for capability in scenario.spec.capabilities]
        return pd.DataFrame(pairs, columns=["scenario", "capability"])

    def parameters(self) -> dict[str, dict[str, dict[str, Any]]]:
        """What was drawn, by environment and scenario."""
        drawn: dict[str, dict[str, dict[str, Any]]] = {}
        for scenario in scenarios_of(self.cells):
            perturb = {f"perturb.{name}": value for name, value in scenario.perturb}
            values = {"game": scenario.spec.game, **scenario.spec.params, **perturb}
            drawn.setdefault(scenario.environment, {})[scenario.name] = values
        return drawn

    def _unreported(self) -> dict[tuple[str, str, str], str]:
        played = [shard for shard in self.shards if shard.name in self.summaries]
        reports = [(shard.cell.scenario, self.summaries[shard.name].success_reported) for shard in played]
        silent = {(scenario.name, scenario.environment) for scenario in silent_scenarios(reports)}
        return {cell.key: unreported_success(cell.scenario) for cell in self.cells if cell.key[1:] in silent}


def _caveat(probe: Probe) -> str:
    if not probe.repeatable:
        return "the same seeds gave other results. Draw random numbers from the seed that reset() gets."
    return "" if probe.finished else "no episode ended in the probe, so the time is a rough guess."


def _score_row(cell: Cell, summaries: list[Summary]) -> tuple[object, ...]:
    counts, means, squares, steps, _ = np.array(summaries, float).T
    episodes = counts.sum()
    # Offsets from the first mean keep a constant score exact.
    mean = means[0] + counts @ (means - means[0]) / episodes
    scatter = squares.sum() + counts @ (means - mean) ** 2
    stderr = np.sqrt(scatter / (episodes - 1) / episodes) if episodes > 1 else np.nan
    spec, actions = cell.scenario.spec, "sampled" if cell.spec.sample or cell.spec.policy == "random" else "greedy"
    traits = (spec.game, *(cell.scenario.bounds or (np.nan, np.nan)), spec.lower_is_better)
    return (*cell.key, mean, stderr, int(episodes), steps.sum() / episodes, actions, *traits)
