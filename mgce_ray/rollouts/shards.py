"""Shards: fixed blocks of a cell's episodes, named by a hash of all that decides their results."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.cells import Cell, Scenario, expand
from mgce_ray.core.errors import UserError, naming
from mgce_ray.core.hashing import derive_seed, digest, hash_file
from mgce_ray.core.scores import BASE
from mgce_ray.core.study import StrategySpec, Study
from mgce_ray.core.user_code import named_files
from mgce_ray.games.catalog import BUILT_IN, game_files
from mgce_ray.rollouts.lineup import sources
from mgce_ray.strategies.catalog import policy_files
from mgce_ray.strategies.checkpoints import NO_STATISTICS, learnt_identity

# A shard is also the batch. A kernel needs a wide one, though not a power of two, whose rows would share
# cache sets. Users' games are one object per episode.
BUILT_IN_EPISODES, USER_EPISODES = 2000, 50
_PACKAGE = Path(__file__).parents[1]
MAX_SHARDS = 2_000_000
# The fields of a scenario that only say how to read its results.
_DESCRIPTIVE = {"capabilities", "variants", "bounds", "lower_is_better", "description", "image"}


@dataclass(frozen=True)
class Shard:
    cell: Cell
    episodes: range
    identity: str  # of the cell: a hash of all that decides its episodes

    @property
    def name(self) -> str:
        return f"{self.identity}-{self.episodes.start}-{self.episodes.stop}"


def held_blocks(names: Iterable[str]) -> dict[str, list[range]]:
    """By identity, the blocks of episodes that these shards hold."""
    blocks: dict[str, list[range]] = {}
    for name in names:
        if found := re.fullmatch(r"(\w+)-(\d+)-(\d+)", name):
            blocks.setdefault(found[1], []).append(range(int(found[2]), int(found[3])))
    return blocks


def cover(cell: Cell, identity: str, episodes: range, held: Iterable[range] = ()) -> list[Shard]:
    """Shards for these episodes. They end at multiples of the size, except that a block already played is kept."""
    reach = dict(sorted((block.start, block.stop) for block in held if block.stop <= episodes.stop))
    shards, start, size = [], episodes.start, shard_size(cell)
    while start < episodes.stop:
        stop = reach.get(start, min(start - start % size + size, episodes.stop))
        shards.append(Shard(cell, range(start, stop), identity))
        start = stop
    return shards


def shard_size(cell: Cell) -> int:
    return BUILT_IN_EPISODES if cell.scenario.spec.game in BUILT_IN else USER_EPISODES


def study_files(study: Study | BattleStudy) -> set[Path]:
    """The user's own files that the study needs."""
    if isinstance(study, Study):
        return identify(study, expand(study))[1]
    units = Path(study.root, study.battles.units or "")
    return {units} if units.is_file() else set()


def identify(study: Study, cells: list[Cell]) -> tuple[list[str], set[Path]]:
    """Each cell's identity, and the user's own files. Refuses a game, module or file that does not exist."""
    if sum(-(-study.episodes // shard_size(cell)) for cell in cells) > MAX_SHARDS:
        raise UserError(f"episodes: the campaign is over the limit of {MAX_SHARDS:,} shards. Play fewer.")
    planner = Planner(study)
    return list(planner.identities(cells)), planner.own_files()


@cache
def playing_code() -> str:
    """A hash of this package's part in an episode."""
    files = (file for part in ("games", "strategies", "rollouts") for file in (_PACKAGE / part).rglob("*.py"))
    return digest(sorted((file.name, hash_file(file)) for file in files))


class Planner:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._hash_file = cache(hash_file)
        self._game_files, self._policy_files = cache(game_files), cache(policy_files)
        self._players: dict[tuple[str, str], str] = {}
        self._seen: set[Path] = set()

    def own_files(self) -> set[Path]:
        """Of the files that have decided anything so far, the user's own: not an installed package's."""
        root = self.study.root
        images = (spec.image for spec in [*self.study.scenarios.values(), *self.study.shifts.values()] if spec.image)
        files = self._seen | {file for image in images if (file := Path(root, image)).is_file()}
        return {file for file in files if not (file.is_relative_to(_PACKAGE) or "site-packages" in file.parts)}

    def identities(self, cells: Iterable[Cell]) -> Iterator[str]:
        scenario, setting = None, ""
        for cell in cells:
            if cell.scenario is not scenario:
                scenario, setting = cell.scenario, self.setting(cell.scenario)
            if (pair := (cell.strategy, cell.scenario.spec.game)) not in self._players:
                with naming(f"strategies.{cell.strategy}"):
                    if cell.spec.learn:
                        self._check_learnt(*pair)
                    self._players[pair] = self._player(cell.spec, pair[1])
            yield digest(playing_code(), self.study.seed, cell.key, setting, self._players[pair])

    def schooling(self, strategy: str, game: str) -> tuple[list[Cell], int, str]:
        """The base cells that a strategy learns a game from, its seed, and a hash of all that decides the result."""
        spec, seed = self.study.strategies[strategy], derive_seed(self.study.seed, strategy, game)
        cells = [cell for cell in self._base if cell.strategy == strategy and cell.scenario.spec.game == game]
        settings = [self.setting(cell.scenario) for cell in cells]
        return cells, seed, digest(seed, spec.learn and spec.learn.model_dump(), spec.actions, settings)

    @cached_property
    def _base(self) -> list[Cell]:
        return [cell for cell in expand(self.study) if cell.scenario.environment == BASE]

    def _check_learnt(self, strategy: str, game: str) -> None:
        path = sources(self.study.strategies[strategy], game)["*"]
        if learnt_identity(Path(self.study.root, path)) != self.schooling(strategy, game)[2]:
            raise UserError(
                "learn: it has not been trained with these settings, seed and scenarios. Run `mgce learn` on the "
                f"study; or, to play weights that were trained otherwise, write `policy: {path}` instead."
            )

    def setting(self, scenario: Scenario) -> str:
        spec, root = scenario.spec, self.study.root
        with naming(scenario.place):
            files = self._game_files(spec.game, root) | named_files(spec.params.values(), root, any_suffix=True)
            files |= self._matching(spec.depends)
            with naming("others"):
                others = spec.others and self._player(spec.others, spec.game)
        return digest(spec.model_dump(exclude=_DESCRIPTIVE), self._contents(files), others)

    def _player(self, spec: StrategySpec, game: str) -> str:
        root, named = self.study.root, sources(spec, game)
        files = {file for source in named.values() for file in self._policy_files(source, game, root)}
        files |= self._matching([*spec.depends, *filter(None, {spec.statistics} - {NO_STATISTICS})])
        return digest(list(named.items()), spec.model_dump(exclude={"policy", "agents"}), self._contents(files))

    def _matching(self, patterns: list[str]) -> set[Path]:
        root, files = self.study.root, set()
        for pattern in patterns:
            matches = [Path(root, match) for match in glob.glob(pattern, root_dir=root, recursive=True)]
            if not matches:
                raise UserError(f"there is no file {pattern!r} in {root}. Check the path.")
            files |= {file for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
        return files

    def _contents(self, files: Iterable[Path]) -> str:
        """Folders do not count, so that a study can move."""
        self._seen |= (files := set(files))
        return digest(sorted({(file.name, self._hash_file(file)) for file in files}))
