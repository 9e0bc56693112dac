"""Playing stored episodes again, in an actor, to see whether anything that no hash shows has changed."""

import enum
from dataclasses import dataclass, replace

import numpy as np

from mgce_ray.common.errors import listing, naming
from mgce_ray.games.arena import Repeatability
from mgce_ray.rollouts.dry_runs import DRY_RUN_SECONDS
from mgce_ray.rollouts.shard_results import Played
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

TOLERANCE = 1e-6  # another machine may round differently
UNSEEDED_REPLAYS = 8  # a game of few outcomes may repeat by chance
DIFFERENT = (
    "stored episodes came out differently. Something besides the study's files has changed, such as an environment "
    "variable, a database or an installed game"
)


@dataclass(frozen=True)
class SpotCheck:
    shard: Shard  # the batch in which the episodes were played
    episodes: np.ndarray
    results: np.ndarray  # as `Played.results`
    sample: int  # if this many of them agree, the rest are not played
    is_format_1: bool


class Verdict(enum.Enum):
    SAME = enum.auto()
    CHANGED = enum.auto()
    UNREPEATABLE = enum.auto()  # it differs each time, so a replay shows nothing


@dataclass(frozen=True)
class SpotCheckResult:
    verdict: Verdict
    reason: str = DIFFERENT
    set_aside: tuple[str, ...] = ()  # the game's training wrappers


def spot_check(stage: Stage, check: SpotCheck) -> SpotCheckResult:
    """Whether the stored episodes of `check` come out the same on the `stage`."""
    arena, start = stage.arena(check.shard.cell, check.shard.known), int(check.episodes[0])
    few = replace(check.shard, episodes=range(start, start + min(len(check.episodes), check.sample)))
    # A few episodes alone may differ just because their batch does, so the stored batch has the last word.
    batches = [check.shard] if check.sample >= len(check.episodes) else [few, check.shard]
    with naming(check.shard.cell.scenario.place):
        for shard in batches:
            played = stage.play(shard)
            if check.is_format_1:
                arena.examine(DRY_RUN_SECONDS)
                if reason := _correction(stage, played):
                    return SpotCheckResult(Verdict.CHANGED, reason)
            wanted = np.isin(check.episodes, shard.episodes)
            if _has(played, check.episodes[wanted], check.results[wanted]):
                return SpotCheckResult(Verdict.SAME, set_aside=arena.wrappers.set_aside)
            arena.examine(DRY_RUN_SECONDS)
            replays = UNSEEDED_REPLAYS if arena.repeatability is Repeatability.UNSEEDED else 1
            is_tainted = arena.repeatability.needs_isolation and played.provenance.known_before != arena.repeatability
            again = (_has(stage.play(shard), played.episodes, played.results) for _ in range(replays))
            if not is_tainted and not all(again):
                return SpotCheckResult(Verdict.UNREPEATABLE, set_aside=arena.wrappers.set_aside)
    return SpotCheckResult(Verdict.SAME if check.is_format_1 and _agrees_as_format_1(stage, check) else Verdict.CHANGED)


def _agrees_as_format_1(stage: Stage, check: SpotCheck) -> bool:
    """Episodes that shared their generators drew other numbers than they would now, but are just as good."""
    shard = replace(check.shard, known=Repeatability.KEEPS_STATE)  # a new arena, which does no audits
    stage.arena(shard.cell, shard.known).share_generators()
    try:
        return _has(stage.play(shard), check.episodes, check.results)
    finally:
        stage.close()


def _has(played: Played, episodes: np.ndarray, results: np.ndarray) -> bool:
    replayed = played.results[np.isin(played.episodes, episodes)]
    return replayed.shape == results.shape and np.allclose(replayed, results, TOLERANCE, 0, equal_nan=True)


def _correction(stage: Stage, played: Played) -> str | None:
    """Why format 1's scores of this cell are wrong, even if a few of its episodes come out the same."""
    cell, outcomes = played.shard.cell, played.outcomes
    arena = stage.arena(cell, played.shard.known)
    if arena.wrappers.set_aside:
        return f"an earlier release scored them through {listing(arena.wrappers.set_aside)}"
    if arena.repeatability.needs_isolation:
        return "the game keeps state, and an earlier release reused it"
    if cell.scenario.spec.score == "speed" and (outcomes.success_steps != outcomes.steps)[outcomes.success == 1].any():
        return "an earlier release measured speed at the episode's end, not at success"
    return None
