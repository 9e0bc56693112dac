"""Ways to write a study, run the command, and play a cell without Ray."""

import subprocess
import sys
import textwrap
from pathlib import Path

import yaml

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.rollouts.lineup import arena_for, cast
from mgce_ray.rollouts.rollout_loop import episode_scores, episode_seeds, play

MGCE = [sys.executable, "-m", "mgce_ray"]
TESTS = Path(__file__).parent


def mgce(*arguments, **options):
    return subprocess.run([*MGCE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def write_study(folder, modules=None, name="study.yaml", **study):
    folder.mkdir(parents=True, exist_ok=True)
    for module, source in (modules or {}).items():
        (folder / f"{module}.py").write_text(textwrap.dedent(source))
    (folder / name).write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / name


def play_cell(scenario, strategy, episodes=range(100), root=TESTS):
    """The outcomes and scores of one cell, played in this process."""
    study = Study.model_validate({"scenarios": {"s": scenario}, "strategies": {"p": strategy}})
    cell = expand(study)[0]
    arena = arena_for(cell, str(root))
    outcomes = play(arena, cast(cell, arena, str(root)), episode_seeds(0, "s", episodes))
    return outcomes, episode_scores(outcomes, cell.scenario, arena.horizon)


def awkward_study(folder, scenarios, strategies=None, **study):
    """A study beside a copy of `awkward.py`."""
    modules, strategies = {"awkward": (TESTS / "awkward.py").read_text()}, strategies or {"a": "awkward:press"}
    return write_study(folder, modules, scenarios=scenarios, strategies=strategies, **study)
