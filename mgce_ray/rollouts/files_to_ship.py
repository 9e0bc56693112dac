"""The user's files that a study needs on another machine."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from mgce_ray.common.opened_files import Read, is_library
from mgce_ray.common.user_code import module_files, named_files, strings_in
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.cells import Cell, expand, scenarios_of
from mgce_ray.core.study import Study
from mgce_ray.rollouts.crash_guard import GuardedStage
from mgce_ray.rollouts.dry_runs import DRY_RUN_SECONDS
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.identity import Identities
from mgce_ray.rollouts.lineup import packages
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

TRIAL_SECONDS = 30
# Files that play may want, but was not seen to open, go along only in groups of at most this size.
GUESSED_BYTES = 50 * 2**20


def needed_files(study: Study | BattleStudy) -> Iterator[Path]:
    """What `study` declares, what its code mentions, and what it opens in a short trial here.

    This machine may be unable to play the game, so the trial only adds to the others. Nothing is done until the
    result is iterated.
    """
    root = study.root
    if isinstance(study, BattleStudy):
        tables = [study.battles.units, *(patch.units for patch in study.shifts.values())]
        yield from filter(Path.is_file, dict.fromkeys(Path(root, table) for table in tables if table))
        return
    cells = [cell for cell in expand(study) if not cell.spec.learn or _is_learnt(cell, root)]
    scenarios, identities = scenarios_of(expand(study)), Identities(study)
    for scenario in scenarios:
        identities.of_scenario(scenario)
    for cell in cells:
        identities.of_strategy(cell.strategy, cell.scenario.spec.game)
    params = [scenario.spec.given_to_game for scenario in scenarios]
    files = identities.files | named_files(params, root, any_suffix=True)
    files |= {Path(root, spec.image) for spec in [*study.scenarios.values(), *study.shifts.values()] if spec.image}
    for name in set(strings_in(params)):
        if name and os.path.isdir(folder := os.path.normpath(Path(root, name))) and Path(root) in Path(folder).parents:
            files |= _if_small(Path(folder).rglob("*"))
    if study.live_objects or any(file.suffix == ".py" for file in identities.files):
        sample = _one_of_each(expand(study))
        for package in {package for cell in sample for package in packages(cell)}:
            files |= module_files(package, root, mentioned=True)
        files |= _with_their_like({Path(root, name) for name in _opened_in_a_trial(study, sample)}, Path(root))
    yield from (file for file in files if file.is_file() and not is_library(file))


def _is_learnt(cell: Cell, root: str) -> bool:
    return (
        isinstance(cell.spec.policy, dict) and Path(root, cell.spec.policy.get(cell.scenario.spec.game, "")).is_file()
    )


def _one_of_each(cells: list[Cell]) -> list[Cell]:
    """Every strategy in each game and then every scenario, so that a trial that is cut short has seen the most."""
    kinds = (lambda c: (c.strategy, c.scenario.spec.game), lambda c: c.pairing[1:], lambda c: c.key[1:])
    firsts = (cell for kind in kinds for cell in reversed({kind(cell): cell for cell in reversed(cells)}.values()))
    return list({cell.key: cell for cell in firsts}.values())


def _opened_in_a_trial(study: Study, cells: list[Cell]) -> set[str]:
    names: set[str] = set()
    deadline = time.monotonic() + TRIAL_SECONDS
    with closing(GuardedStage(study, {}, quiet=True)) as stage:
        for cell in cells:
            if not isinstance(reads := stage.attempt(_opened_by, cell), Failure):
                names |= {name for name, _ in reads if not os.path.isabs(name)}
            if time.monotonic() > deadline:
                break
    return names


def _opened_by(stage: Stage, cell: Cell) -> set[Read]:
    with suppress(Exception):
        stage.play(Shard(cell, range(min(stage.study.episodes, 10))), DRY_RUN_SECONDS)
    return stage.reads(cell)


def _with_their_like(opened: set[Path], root: Path) -> set[Path]:
    """Later episodes may open other levels, so files of the same kind go along, unless they lie beside the study."""
    kinds = {(path, "") if path.is_dir() else (path.parent, path.suffix) for path in opened}
    alike = (_if_small(folder.glob(f"*{suffix}")) for folder, suffix in kinds if root in _normal(folder).parents)
    return opened.union(*alike)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _if_small(paths: Iterable[Path]) -> set[Path]:
    files, size = set(), 0
    for file in paths:
        if file.is_file() and not file.name.startswith("."):
            files.add(file)
            if (size := size + file.stat().st_size) > GUESSED_BYTES:
                return set()
    return files
