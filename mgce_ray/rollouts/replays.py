"""Single episodes played again: the command that repeats one, and drawings of those of built-in games."""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.core.cells import Cell, Key
from mgce_ray.rollouts.rollout_loop import episode_scores, play
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE

MOST_FRAMES = 150
RANKS = {"worst": 0.0, "typical": 0.5, "best": 1.0}


def ranked_episode(episodes: pd.DataFrame, cell: Cell, rank: str) -> pd.Series:
    """The row, of these `episodes` of a `cell`, that has one of the `RANKS`."""
    ordered = episodes.sort_values(["score", "episode"], ascending=not cell.scenario.spec.lower_is_better)
    return ordered.iloc[min(int(RANKS[rank] * len(ordered)), len(ordered) - 1)]


def replay_command(source: str, cell: Key, episode: int) -> str:
    """The command line that repeats an `episode` of a `cell`, whose run folder or study is `source`."""
    strategy, scenario, environment = cell
    shift = [] if environment == BASE else ["--environment", environment]
    options = ["--strategy", strategy, "--scenario", scenario, *shift, "--episode", str(episode)]
    return shlex.join(["mgce", "replay", source, *options])


def drawn_episode(stage: Stage, episode: tuple[str, Cell, int]) -> dict[str, Any]:
    """An `episode`'s score, and each disc's radius, colour and path. It is given as its rank, its cell and its seed."""
    kind, cell, seed = episode
    arena: Any
    (arena, lineup), seeds = stage.seat(cell), np.array([seed])
    arena.reset(seeds)
    frames = [arena.discs()]
    outcomes = play(arena, lineup, seeds, after_step=lambda: frames.append(arena.discs()))
    shown = [frames[n] for n in np.unique(np.linspace(0, len(frames) - 1, MOST_FRAMES).astype(int))]
    discs = [
        {"radius": path[0].radius, "colour": path[0].colour, "path": np.round([d[:2] for d in path], 3).tolist()}
        for path in zip(*shown, strict=True)
    ]
    score = float(episode_scores(outcomes, cell.scenario, arena.horizon)[0])
    about = {"kind": kind, "strategy": cell.strategy, "scenario": cell.scenario.name, "seed": seed}
    return about | {"score": score, "steps": int(outcomes.steps[0]), "discs": discs}
