"""Single episodes played again: choosing one, repeating it exactly, and the command that does so."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.common.errors import ReplayMismatch
from mgce_ray.core.cells import Cell, Key
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.camera import Camera
from mgce_ray.games.catalog import for_rendering
from mgce_ray.rollouts.lineup import Lineup
from mgce_ray.rollouts.rollout_loop import episode_scores, episode_seeds, measured, play
from mgce_ray.rollouts.shard_results import RESULTS, Provenance
from mgce_ray.rollouts.shards import Shard, block_of, default_batch
from mgce_ray.rollouts.spot_checks import TOLERANCE
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE

RANKS = {"worst": 0.0, "typical": 0.5, "best": 1.0}


@dataclass(frozen=True)
class Episode:
    shard: Shard  # the batch in which it was played
    number: int
    stored: tuple[float, ...] | None = None  # its `RESULTS`, if it was recorded
    has_failed: bool = False  # in the run
    batch_first: bool = False  # a batch takes longer, but alone the episode could reach its score by another way

    @classmethod
    def recorded(cls, cell: Cell, row: pd.Series, provenance: Provenance) -> "Episode":
        """The one in this `row` of a `cell`'s stored episodes. `provenance` is its shard's."""
        batch = range(*provenance.batch or map(int, row["shard"].split("-")[-2:]))
        size = provenance.block_size or default_batch(cell.scenario.spec)
        shard = Shard(cell, batch, known=Repeatability(provenance.known_before), batch=size)
        return cls(shard, int(row["episode"]), tuple(map(float, row[RESULTS])))

    @classmethod
    def planned(cls, cell: Cell, number: int, episodes: int, batch: int) -> "Episode":
        """One that is not stored, of a `cell` that plays so many `episodes` in blocks of `batch`."""
        return cls(Shard(cell, block_of(cell, number, episodes, batch), batch=batch), number)


def ranked_episode(episodes: pd.DataFrame, cell: Cell, rank: str) -> pd.Series:
    """The row of `episodes` that has one of the `RANKS`. They are of cells that are scored as this `cell` is."""
    order = ["score", "episode", "strategy", "scenario"]
    ordered = episodes.sort_values(order, ascending=not cell.scenario.spec.lower_is_better)
    return ordered.iloc[min(int(RANKS[rank] * len(ordered)), len(ordered) - 1)]


def replay_command(source: str, cell: Key, episode: int) -> str:
    """The command line that repeats an `episode` of a `cell`, whose run folder or study is `source`."""
    strategy, scenario, environment = cell
    shift = [] if environment == BASE else ["--environment", environment]
    options = ["--strategy", strategy, "--scenario", scenario, *shift, "--episode", str(episode)]
    return shlex.join(["mgce", "replay", source, *options])


def play_again(
    stage: Stage,
    episode: Episode,
    camera: Camera | None = None,
    announce: Callable[[int, bool], None] = lambda seed, is_in_batch: None,
) -> dict[str, Any]:
    """An episode's number, seed and figures. Raises `ReplayMismatch` unless they are the stored ones.

    It is tried alone and in its batch, on which it can depend through a shared generator or a network's rounding.

    Args:
        stage: where to play.
        episode: which.
        camera: films it.
        announce: is called before each try.
    """
    number, cell = episode.number, episode.shard.cell
    tries = [range(number, number + 1), episode.shard.episodes]
    for episodes in dict.fromkeys(reversed(tries) if episode.batch_first else tries):
        seeds, row = episode_seeds(stage.study.seed, cell.scenario.name, episodes), episodes.index(number)
        announce(int(seeds[row]), len(episodes) > 1)
        figures = _play(stage, replace(episode.shard, episodes=episodes), seeds, row, camera)
        found = [figures[name] for name in RESULTS]
        is_same = episode.stored is None or np.allclose(found, episode.stored, TOLERANCE, 0, equal_nan=True)
        if is_same and not episode.has_failed:
            break
    if episode.stored and not is_same:
        was, now = (", ".join(map("{} {:.8g}".format, RESULTS, values)) for values in (episode.stored, found))
        raise ReplayMismatch(
            f"episode {number} of {cell} did not come out as recorded. In the run it had {was}; now it has {now}. A "
            "file or a library has changed since, or the game or policy does not repeat from its seed"
            f"{', or drawing changes the game' * (camera is not None)}."
        )
    return {"episode": number, "seed": int(seeds[row]), **figures}


def _play(stage: Stage, shard: Shard, seeds: np.ndarray, row: int, camera: Camera | None) -> dict[str, Any]:
    scenario = shard.cell.scenario
    arena, lineup = _seat(stage, shard, camera is not None)
    arena.first_episode, arena.block_size, arena.first_seed = shard.episodes.start, shard.batch, int(seeds[0])
    arena.survives_errors, arena.camera = len(seeds) > 1, camera
    if camera is not None:
        camera.episode = row
    try:
        outcomes = play(arena, lineup, seeds).take(slice(row, row + 1))
    finally:
        arena.camera = None
    if row in arena.errors:
        raise arena.errors[row]
    [score], [success] = episode_scores(outcomes, scenario, arena.horizon), outcomes.success
    figures = {"score": float(score), "return": float(outcomes.returns[0]), "steps": int(outcomes.steps[0])}
    figures["success"] = None if np.isnan(success) else bool(success)  # type: ignore[assignment]
    metrics = [name for name in scenario.spec.metrics if name not in figures]
    return figures | {name: measured(name, outcomes, scenario, arena.horizon).item() for name in metrics}


def _seat(stage: Stage, shard: Shard, is_filmed: bool) -> tuple[Arena, Lineup]:
    cell = shard.cell
    if is_filmed:
        with suppress(Exception):  # a factory that takes any keyword may yet refuse this one
            scenario = replace(cell.scenario, spec=for_rendering(cell.scenario.spec, stage.study.root))
            return stage.seat(replace(cell, scenario=scenario), shard.known)
    return stage.seat(cell, shard.known)
