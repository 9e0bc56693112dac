"""Shards: blocks of a cell's episodes, each of which is played as one batch and stored under one name."""

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass

from mgce_ray.common.errors import UserError
from mgce_ray.core.cells import Cell, variant_count
from mgce_ray.core.study import ScenarioSpec, Study
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.catalog import BUILT_IN, library_game

# A kernel needs a wide batch, though not a power of two, whose rows would share cache sets. A user's game
# has this size in run folders that record none.
BUILT_IN_EPISODES, USER_EPISODES = 2000, 50
# The first shard of a user's game is this small, so that a spot check can cheaply repeat a whole batch.
FEW_EPISODES = 4
MAX_SHARDS = 2_000_000


@dataclass(frozen=True)
class Shard:
    cell: Cell
    episodes: range
    identity: str = ""  # of the cell: a hash of all that decides its episodes
    known: Repeatability = Repeatability.SEEDED  # what has been found out about its game
    batch: int = 0  # the scenario's batch size, which it is no longer than; 0 if none is chosen

    @property
    def name(self) -> str:
        return f"{self.identity}-{self.episodes.start}-{self.episodes.stop}"


def held_blocks(names: Iterable[str]) -> dict[str, dict[range, str]]:
    """By identity, the blocks of episodes that the shards of these `names` hold, each with its name."""
    blocks: dict[str, dict[range, str]] = {}
    for name in names:
        if found := re.fullmatch(r"(\w+)-(\d+)-(\d+)", name):
            blocks.setdefault(found[1], {})[range(int(found[2]), int(found[3]))] = name
    return blocks


def cover(
    cell: Cell, identity: str, episodes: range, batch: int, held: Iterable[range] = (), first: int = 0
) -> list[Shard]:
    """Shards for some episodes of a cell.

    Args:
        cell: whose episodes they are.
        identity: the cell's.
        episodes: which to cover.
        batch: shards end at multiples of this.
        held: blocks that are played already. They become shards as they are.
        first: if not 0, the most episodes in the first shard.
    """
    reach = dict(sorted((block.start, block.stop) for block in held if block.stop <= episodes.stop))
    cuts = sorted({*reach, min(episodes.start + first, episodes.stop), episodes.stop})
    shards, start = [], episodes.start
    while start < episodes.stop:
        stop = reach.get(start) or min(start - start % batch + batch, cuts[bisect.bisect(cuts, start)])
        shards.append(Shard(cell, range(start, stop), identity, batch=batch))
        start = stop
    return shards


def block_of(cell: Cell, episode: int, episodes: int, batch: int) -> range:
    """The block in which an `episode` is played, when its `cell` gets this many `episodes` in blocks of `batch`."""
    start = episode - episode % batch
    blocks = cover(cell, "", range(start, start + batch), batch, first=first_shard_size(cell) * (start == 0))
    block = next(shard.episodes for shard in blocks if episode in shard.episodes)
    return range(block.start, min(block.stop, max(episodes, episode + 1)))


def first_shard_size(cell: Cell) -> int:
    """The `first` with which to `cover` a whole `cell`."""
    game = cell.scenario.spec.game
    is_whole = game in BUILT_IN or ((named := library_game(game)) and named.library.plays_whole_blocks)
    return 0 if is_whole else FEW_EPISODES


def default_batch(spec: ScenarioSpec, game: str | None = None) -> int:
    """The batch size of the scenario `spec` until one is measured, if it is played as this `game`."""
    return spec.batch or (BUILT_IN_EPISODES if (game or spec.game) in BUILT_IN else USER_EPISODES)


def check_shard_limit(study: Study) -> None:
    """Refuse a `study` that is too large, from its declaration alone."""
    shards = 0
    for family, spec in study.scenarios.items():
        shifted = [shift.game or spec.game for shift in study.shifts.values() if family in (shift.only or [family])]
        shards += variant_count(spec) * sum(
            -(-study.episodes // default_batch(spec, game)) for game in [spec.game, *shifted]
        )
    if shards * len(study.strategies) > MAX_SHARDS:
        raise UserError(f"episodes: the campaign is over the limit of {MAX_SHARDS:,} shards. Play fewer.")
