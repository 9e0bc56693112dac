"""Made-up data with known answers, and ways to play a study without Ray."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.rollouts.lineup import arena_for, cast
from mgce_ray.rollouts.rollout_loop import episode_scores, episode_seeds, play

MGCE = [sys.executable, "-m", "mgce_ray"]
TESTS = Path(__file__).parent
UNITS = ["archer", "knight", "pike", "scout", "mage"]


def mgce(*arguments, **options):
    return subprocess.run([*MGCE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def known_scores(seed=0, strategies=20, scenarios=40, capabilities=4):
    """Scores from a three-parameter logistic model. Every strategy has the same overall strength."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-1, 1, (strategies, capabilities))
    theta -= theta.mean(1, keepdims=True)
    tested = np.arange(scenarios) % capabilities
    slope, difficulty, floor = (rng.uniform(*ends, scenarios) for ends in [(1, 3), (-0.7, 0.7), (0, 0.2)])
    y = floor + (1 - floor) / (1 + np.exp(-slope * (theta[:, tested] - difficulty)))
    y += rng.normal(0, 0.04, y.shape)
    rows = [(f"s{i:02}", f"c{j:02}", y[i, j]) for i in range(strategies) for j in range(scenarios)]
    tags = pd.DataFrame({"scenario": [f"c{j:02}" for j in range(scenarios)], "capability": [f"k{k}" for k in tested]})
    return pd.DataFrame(rows, columns=["strategy", "scenario", "score"]), tags, theta


def known_battles(count=3000, seed=0):
    """Lanchester battles in which each unit does triple damage to the next one in UNITS."""
    rng = np.random.default_rng(seed)
    armies = rng.integers(1, 30, (count, 2, len(UNITS))) * (rng.random((count, 2, len(UNITS))) < 0.4)
    armies[np.arange(count)[:, None], [0, 1], rng.integers(len(UNITS), size=(count, 2))] += 1
    damage = 1 + 2 * np.roll(np.eye(len(UNITS)), 1, axis=1)
    mix = armies / armies.sum(2, keepdims=True)
    strength = np.einsum("bsi,ij,bsj->bs", armies, damage, mix[:, ::-1]) * armies.sum(2)
    won = np.log(strength[:, 0] / strength[:, 1]) + rng.normal(0, 0.3, count) > 0
    text = [[" ".join(f"{u}={n}" for u, n in zip(UNITS, army, strict=True) if n) for army in pair] for pair in armies]
    log = pd.DataFrame(text, columns=["army_a", "army_b"])
    return log.assign(winner=np.where(won, "a", "b"), terrain=rng.choice(["hill", "plain"], count))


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
