"""Episodes for a report, made in a worker: drawings of built-in games, and small films of users' games."""

import base64
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from mgce_ray.core.cells import Cell
from mgce_ray.games.camera import Camera
from mgce_ray.games.rendering import offscreen
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.film_files import encode_film
from mgce_ray.rollouts.replays import Episode, play_again
from mgce_ray.rollouts.rollout_loop import episode_scores, play
from mgce_ray.rollouts.shard_results import RESULTS
from mgce_ray.rollouts.stage import Stage

DRAWN_FRAMES = 150
# A frame of CartPole takes about 5 ms to draw and encode, and one of MuJoCo without a GPU 35 ms.
FILM_FRAMES, FILM_PIXELS, FILM_RATE = 30, 320, 8
FILM_SECONDS, ALL_FILMS_SECONDS = 25, 60
ALL_FILMS_BYTES = 4_000_000

Film = dict[str, Any]


def drawn_episode(stage: Stage, episode: tuple[str, Cell, int]) -> dict[str, Any]:
    """An `episode`'s score, and each disc's radius, colour and path. It is given as its rank, its cell and its seed."""
    kind, cell, seed = episode
    arena: Any
    (arena, lineup), seeds = stage.seat(cell), np.array([seed])
    arena.reset(seeds)
    frames = [arena.discs()]
    outcomes = play(arena, lineup, seeds, after_step=lambda: frames.append(arena.discs()))
    shown = [frames[n] for n in np.unique(np.linspace(0, len(frames) - 1, DRAWN_FRAMES).astype(int))]
    discs = [
        {"radius": path[0].radius, "colour": path[0].colour, "path": np.round([d[:2] for d in path], 3).tolist()}
        for path in zip(*shown, strict=True)
    ]
    score = float(episode_scores(outcomes, cell.scenario, arena.horizon)[0])
    about = {"kind": kind, "strategy": cell.strategy, "scenario": cell.scenario.name, "seed": seed}
    return about | {"score": score, "steps": int(outcomes.steps[0]), "discs": discs}


def may_render(stage: Stage, episode: Episode) -> bool:
    """Whether the game of `episode` has any way to draw itself. It draws nothing."""
    return stage.arena(episode.shard.cell, episode.shard.known).may_render


def filmed_episode(stage: Stage, episode: Episode) -> Film:
    """An `episode`'s seed, score and steps, and its `film` as a data URI."""
    camera = Camera(FILM_FRAMES, FILM_PIXELS, int(episode.stored[RESULTS.index("steps")]) if episode.stored else 0)
    with offscreen(hide_screen=True), closing(stage):  # closing a game that has drawn may block too
        figures = play_again(stage, episode, camera)
    film = base64.b64encode(encode_film(camera, ".webp", FILM_RATE)).decode()
    about = {key: figures[key] for key in ("episode", "seed", "score", "steps")}
    return about | {"film": f"data:image/webp;base64,{film}"}


def films_within_limits(
    episodes: list[Episode], film: Callable[[Episode, float], Film | Failure | None]
) -> list[Film | Failure | None]:
    """For each of `episodes`, its film, why it was lost, or None if it was not tried.

    `film(episode, seconds)` makes one, or gives None for a game that cannot render. A game that has lost a film is not
    tried again.
    """
    films: list[Film | Failure | None] = []
    deadline, room, spoilt = time.monotonic() + ALL_FILMS_SECONDS, ALL_FILMS_BYTES, set[str]()
    for episode in episodes:
        game, seconds = episode.shard.cell.scenario.spec.game, min(FILM_SECONDS, deadline - time.monotonic())
        result: Film | Failure | None = None
        if seconds <= 0:
            result = Failure(f"the report's films may take {ALL_FILMS_SECONDS} s in all.")
        elif game not in spoilt and not isinstance(result := film(episode, seconds), dict):
            spoilt.add(game)
        if isinstance(result, dict) and len(result["film"]) > room:
            result = Failure(f"the report's films may take {ALL_FILMS_BYTES:,} bytes in all.")
        room -= len(result["film"]) if isinstance(result, dict) else 0
        films.append(result)
    return films
