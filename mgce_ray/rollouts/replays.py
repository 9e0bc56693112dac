"""Episodes of built-in games, played again to be drawn."""

from typing import Any

import numpy as np

from mgce_ray.core.cells import Cell
from mgce_ray.games.catalog import make_arena
from mgce_ray.rollouts.lineup import cast
from mgce_ray.rollouts.play import episode_scores, play

MOST_FRAMES = 150


def replay(kind: str, cell: Cell, seed: int, root: str) -> dict[str, Any]:
    """Its score, and each disc's radius, colour and path."""
    arena: Any = make_arena(cell.scenario.spec, root)
    lineup, seeds = cast(cell, arena, root), np.array([seed])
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
