"""Identities as run folders of format 1 have them, so that their episodes are found. Learnt weights use them too.

Stored hashes depend on every detail here, so none may change.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.hashing import derive_seed, digest, hash_file
from mgce_ray.common.user_code import module_files, named_files
from mgce_ray.core.cells import Cell, Scenario, expand
from mgce_ray.core.spec_base import Spec
from mgce_ray.core.study import NO_STATISTICS, StrategySpec, Study, Success
from mgce_ray.games.catalog import game_module
from mgce_ray.policies.catalog import checkpoint_path, is_python, policy_files
from mgce_ray.policies.checkpoints.formats import learnt_identity
from mgce_ray.rollouts.identity import DESCRIPTIVE, matching_files
from mgce_ray.rollouts.lineup import sources
from mgce_ray.tables.score_tables import BASE

_SOURCE_HASH = "dc57abb1f8d1bc527d8e49968b60550c"  # of the one release that wrote format 1
# Keys that came later count only where a study sets them.
_LATER_KEYS = {"frame_stack", "network", "arguments", "weights", "rebuild", "batch", "wrappers", "set", "scale"}
_IGNORED_KEYS = {"keep_wrappers", "deterministic", "start_timeout", "allowed_failures", "untracked", "live_objects"}
_IGNORED_KEYS |= {"runs", "checkpoint", "seeds", "metrics"}


class Format1Identities:
    def __init__(self, study: Study) -> None:
        self._study, self._module_files = study, cache(module_files)
        self._contents = cache(_contents)
        self._scenarios: dict[tuple[str, str], str] = {}
        self._strategies: dict[tuple[str, str], str] = {}

    def of(self, cell: Cell) -> str:
        """The identity of `cell`."""
        if (pair := (cell.strategy, cell.scenario.spec.game)) not in self._strategies:
            self._strategies[pair] = self._strategy(cell.spec, pair[1])
        return digest(_SOURCE_HASH, self._study.seed, cell.key, self._scenario(cell.scenario), self._strategies[pair])

    def of_campaign(self, cells: list[Cell]) -> str:
        """The identity of the campaign that has these `cells`."""
        return digest(_dump(self._study, {"root", "resources"}), [self.of(cell) for cell in cells])

    def of_training(self, strategy: str, game: str) -> tuple[list[Cell], int, str]:
        """The base cells that a `strategy` learns a `game` from, its seed, and a hash of all that decides that."""
        spec, seed = self._study.strategies[strategy], derive_seed(self._study.seed, strategy, game)
        cells = [cell for cell in self._base if cell.strategy == strategy and cell.scenario.spec.game == game]
        settings = [self._scenario(cell.scenario) for cell in cells]
        kept = [cell.scenario.spec.keep_wrappers for cell in cells if cell.scenario.spec.keep_wrappers]
        return cells, seed, digest(seed, _dump(spec.learn), spec.actions, settings + kept)

    def check_learnt(self, strategy: str, game: str) -> None:
        """Refuse a `strategy` whose weights for `game` were not learnt as the study now says."""
        path = sources(self._study.strategies[strategy], game)["*"]
        if learnt_identity(Path(self._study.root, path)) != self.of_training(strategy, game)[2]:
            raise UserError(
                f"strategies.{strategy}: learn: it has not been trained with these settings, seed and scenarios. Run "
                f"`mgce learn` on the study; or, to play weights trained otherwise, write `policy: {path}` instead."
            )

    @cached_property
    def _base(self) -> list[Cell]:
        return [cell for cell in expand(self._study) if cell.scenario.environment == BASE]

    def _scenario(self, scenario: Scenario) -> str:
        if (key := (scenario.name, scenario.environment)) not in self._scenarios:
            spec, root = scenario.spec, self._study.root
            with naming(scenario.place):
                files = named_files(spec.given_to_game, root, any_suffix=True) | matching_files(spec.depends, root)
                if module := game_module(spec.game):
                    with naming("game"):
                        files |= self._module_files(module, root, mentioned=True)
                with naming("wrappers"):
                    for wrapper in spec.wrappers:
                        files |= self._module_files(wrapper.name, root, mentioned=True)
                with naming("others"):
                    others = spec.others and self._strategy(spec.others, spec.game)
            self._scenarios[key] = digest(_dump(spec, DESCRIPTIVE), self._contents(frozenset(files)), others)
        return self._scenarios[key]

    def _strategy(self, spec: StrategySpec, game: str) -> str:
        root, named = self._study.root, sources(spec, game)
        files = matching_files([*spec.depends, *filter(None, {spec.statistics} - {NO_STATISTICS})], root)
        for source in named.values():
            if path := checkpoint_path(source, game, root):
                files |= _checkpoint_files(path)
            elif is_python(source):
                files |= self._module_files(source, root, mentioned=True)
            else:
                files |= policy_files(source, spec, game, root)
        return digest(list(named.items()), _dump(spec, {"policy", "agents"}), self._contents(frozenset(files)))


def _contents(files: Iterable[Path]) -> str:
    return digest(sorted({(file.name, hash_file(file)) for file in files}))


def _dump(value: Any, exclude: Collection[str] = ()) -> Any:
    """`when: end` and `last(info.KEY)` are written as the bare keys that meant just that."""
    if isinstance(value, Success) and value.when != "any":
        return value.key
    if isinstance(value, dict):
        return {key: _dump(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_dump, value))
    if not isinstance(value, Spec):
        return value
    return {
        key: re.sub(r"^last\s*\(\s*(.+?)\s*\)$", r"\1", part) if key == "score" else _dump(part)
        for key, part in value
        if key not in exclude and key not in _IGNORED_KEYS and (part or key not in _LATER_KEYS)
    }


def _checkpoint_files(path: Path) -> set[Path]:
    if path.is_dir():
        top = next((f for f in (path, *path.parents[:4]) if (f / "rllib_checkpoint.json").is_file()), path)
        return {file for file in top.rglob("*") if file.is_file()}
    folder, stem, names = path.parent, path.stem, [f"{path.name}.data"]
    if path.suffix == ".zip":
        names += [re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem) + ".pkl"] * stem.endswith("_steps")
        names += [f"{stem}_vecnormalize.pkl", f"{stem}/vecnormalize.pkl"]
        names += ["vecnormalize.pkl", "vec_normalize.pkl"] * (len(list(folder.glob("*.zip"))) == 1)
    return {path, *[folder / name for name in names if (folder / name).is_file()][:1]}
