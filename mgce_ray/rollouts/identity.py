"""A cell's identity: a hash of all that is known, before play, to decide its episodes."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.hashing import digest, hash_file
from mgce_ray.common.opened_files import is_library
from mgce_ray.common.user_code import module_files
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.core.study import StrategySpec, Study
from mgce_ray.games.catalog import game_files
from mgce_ray.policies.catalog import checkpoint_path, policy_files, statistics_file
from mgce_ray.rollouts.checkpoint_snapshots import Snapshot
from mgce_ray.rollouts.lineup import sources

# Raise this when a change to mgce-ray gives other episodes for the same study, which discards every user's stored
# ones. tests/rollouts/test_playing_rules.py fails until you do.
PLAYING_RULES = 1
# The fields of a scenario that only say how to read its results, or how many to play.
DESCRIPTIVE = {"capabilities", "variants", "bounds", "lower_is_better", "description", "image", "deterministic"}
DESCRIPTIVE |= {"metrics"}  # a shard's summary says which it holds
STUDY = "the study"

Inputs = dict[str, str]  # hashes, by what a message calls each: a file's path, an installed package, or STUDY


class Identities:
    """Identifies the cells of a `study`, and refuses a game, module or file that does not exist.

    With a `snapshot`, checkpoints are copied into it, and it is the copies that are hashed.
    """

    def __init__(self, study: Study, snapshot: Snapshot | None = None) -> None:
        self._study, self._snapshot = study, snapshot
        self.files: set[Path] = set()  # the user's own, of those seen so far
        # By place in the study. A run folder keeps them, so as to say what has changed.
        self.inputs: dict[str, Inputs] = defaultdict(dict)
        self.inputs[STUDY] = {"the study's seed": str(study.seed), "mgce-ray's playing rules": str(PLAYING_RULES)}
        self._game, self._matching = cache(self._game_inputs), cache(self._pattern_inputs)
        self._module = cache(lambda reference: self._hashed(reference, module_files(reference, study.root)))
        self._policies: dict[tuple[str, str], Inputs] = {}
        self._scenarios: dict[tuple[str, str], str] = {}
        self._strategies: dict[tuple[str, str], str] = {}

    def of(self, cell: Cell) -> str:
        """The identity of `cell`."""
        scenario, strategy = self.of_scenario(cell.scenario), self.of_strategy(cell.strategy, cell.scenario.spec.game)
        return digest(PLAYING_RULES, self._study.seed, cell.key, scenario, strategy)

    def of_scenario(self, scenario: Scenario) -> str:
        """The part of an identity that the `scenario` decides."""
        if (key := (scenario.name, scenario.environment)) not in self._scenarios:
            spec = scenario.spec
            with naming(scenario.place):
                files = self._game(spec.game) | self._depended_on(spec.depends)
                with naming("wrappers"):
                    for wrapper in spec.wrappers:
                        files |= self._module(wrapper.name)
                with naming("others"):
                    files |= self._policy_inputs(spec.others, spec.game) if spec.others else {}
            if scenario.place not in self.inputs:
                declared = self._study.scenarios[scenario.family], self._study.shifts.get(scenario.environment)
                dumps = [part.model_dump(exclude=DESCRIPTIVE, exclude_defaults=True) for part in declared if part]
                self.inputs[scenario.place] = {STUDY: digest(dumps), **files}
            others = spec.others and list(sources(spec.others, spec.game))  # their order counts, and a dump's does not
            dump = spec.model_dump(exclude=DESCRIPTIVE, exclude_defaults=True)
            self._scenarios[key] = digest(dump, others, files, *spec.set)  # so does that of paths that overlap
        return self._scenarios[key]

    def of_strategy(self, name: str, game: str) -> str:
        """The part of an identity that the strategy of this `name` decides in `game`."""
        if (name, game) not in self._strategies:
            spec = self._study.strategies[name]
            with naming(f"strategies.{name}"):
                files = self._policy_inputs(spec, game)
            self.inputs[f"strategies.{name}"] |= {STUDY: digest(spec.model_dump(exclude_defaults=True)), **files}
            options = spec.model_dump(exclude={"policy", "agents", "checkpoint"}, exclude_defaults=True)
            self._strategies[name, game] = digest(list(sources(spec, game).items()), options, files)
        return self._strategies[name, game]

    def _game_inputs(self, game: str) -> Inputs:
        return self._hashed(game, game_files(game, self._study.root))

    def _policy_inputs(self, spec: StrategySpec, game: str) -> Inputs:
        if (key := (spec.model_dump_json(), game)) not in self._policies:
            root, inputs = self._study.root, self._depended_on(spec.depends)
            for source in sources(spec, game).values():
                files = policy_files(source, spec, game, root)
                inputs |= self._hashed(source, files, checkpoint_path(source, game, root))
            if file := statistics_file(spec, root):
                inputs |= self._hashed(str(spec.statistics), {file}, file)
            if spec.network:
                inputs |= self._hashed(spec.network, module_files(spec.network, root))
            self._policies[key] = inputs
        return self._policies[key]

    def _depended_on(self, patterns: list[str]) -> Inputs:
        return {name: content for pattern in patterns for name, content in self._matching(pattern).items()}

    def _pattern_inputs(self, pattern: str) -> Inputs:
        return self._hashed(pattern, matching_files([pattern], self._study.root))

    def _hashed(self, written: str, files: set[Path], checkpoint: Path | None = None) -> Inputs:
        """No absolute path counts, so that a study can move."""
        root = self._study.root
        copies = self._snapshot.take(written, checkpoint, files) if self._snapshot and checkpoint else {}
        hashes = {file: hash_file(copies.get(file, file)) for file in files}
        users_files = {file for file in files if not is_library(file)}
        self.files |= users_files
        inputs = {os.path.relpath(file, root): hashes.pop(file) for file in users_files if file.is_relative_to(root)}
        if hashes:
            top = os.path.commonpath([file.parent for file in hashes])
            inputs[written] = digest({os.path.relpath(file, top): content for file, content in hashes.items()})
        return inputs


def matching_files(patterns: Iterable[str], root: str) -> set[Path]:
    """The files in `root` that `patterns` match, with all that are in matching folders."""
    files = set()
    for pattern in patterns:
        matches = [Path(root, match) for match in glob.glob(pattern, root_dir=root, recursive=True)]
        if not matches:
            raise UserError(f"there is no file {pattern!r} in {root}. Check the path.")
        files |= {file for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
    return files


def changed_inputs(cell: Cell, before: dict[str, Inputs], now: dict[str, Inputs]) -> list[str]:
    """The names of those inputs of `cell` that differ between `before` and `now`. None do for a new cell."""
    places = STUDY, cell.scenario.place, f"strategies.{cell.strategy}"
    if not all(place in before for place in places):
        return []
    changed = [
        f"the study's {place}" if name == STUDY else name
        for place in places
        for name in sorted(before[place].keys() | now[place].keys())
        if before[place].get(name) != now[place].get(name)
    ]
    return list(dict.fromkeys(changed))
