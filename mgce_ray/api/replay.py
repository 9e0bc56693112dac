"""`replay`: one episode again, in this process."""

import faulthandler
import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.api.shared_options import in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell, expand
from mgce_ray.core.study import MAX_EPISODES, Study
from mgce_ray.core.study_file import StudySource
from mgce_ray.games.arena import Repeatability
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.play_in_caller import playing_here
from mgce_ray.rollouts.replays import RANKS, ranked_episode
from mgce_ray.rollouts.rollout_loop import episode_scores, episode_seeds, play
from mgce_ray.rollouts.run_folder import study_and_folder
from mgce_ray.rollouts.shard_results import Provenance
from mgce_ray.rollouts.shards import Shard, block_of, default_batch
from mgce_ray.rollouts.spot_checks import TOLERANCE
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE, CELL


def replay(
    run: StudySource, strategy: str, scenario: str, *, environment: str = BASE, episode: int | str | None = None
) -> pd.DataFrame:
    """Play one episode again, in this process and with no time limit. What the game or policy raises is raised.

    Args:
        run: a run folder, or a study in any of its forms.
        strategy: the strategy's name.
        scenario: the scenario's name, with its variant, as in `chase/3`.
        environment: `base`, or a shift.
        episode: its number, or `worst`, `best` or `typical`. By default the cell's first failed one, or else `typical`.

    Returns:
        One row: the cell, `episode`, `seed`, `score`, `return`, `steps`, `success`, and the folder's `stored_score`.

    Example:
        >>> import mgce_ray
        >>> study = {"scenarios": {"pole": {"game": "gymnasium:CartPole-v1"}}, "strategies": {"dice": "random"}}
        >>> _ = mgce_ray.rollout(study, "runs/dice", workers=1)
        >>> worst = mgce_ray.replay("runs/dice", "dice", "pole", episode="worst")
        >>> worst["score"].item() == mgce_ray.episodes("runs/dice")["score"].min().item()
        True
    """
    study, folder = study_and_folder(run)
    cell = _find_cell(study, strategy, scenario, environment)
    store = EpisodeStore(folder / "episodes") if folder else None
    stored = store.of_cell(cell.key) if store else pd.DataFrame(columns=["episode", "score", "shard"])
    record = folder.read_record() if folder else {}
    failed = [row["episode"] for row in record.get("failed_episodes", ()) if tuple(map(row.get, CELL)) == cell.key]
    number = _number(episode, cell, stored, failed)
    before = stored[stored["episode"] == number]
    expected = before["score"].iloc[0] if len(before) else np.nan
    # An episode can depend on its batch, through a shared generator or a network's rounding.
    provenance = store.held()[before["shard"].iloc[0]].provenance if store and len(before) else Provenance()
    size = (
        provenance.block_size
        or record.get("batches", {}).get(cell.scenario.family)
        or default_batch(cell.scenario.spec)
    )
    batch = range(*provenance.batch) if provenance.batch else block_of(cell, number, study.episodes, size)
    shard = Shard(cell, batch, known=Repeatability(provenance.known_before), batch=size)
    if not faulthandler.is_enabled() and sys.__stderr__:  # a native crash gets a traceback too
        faulthandler.enable(sys.__stderr__)
    with playing_here(study), closing(Stage(study)) as stage:
        for episodes in (range(number, number + 1), batch):
            result = _play(stage, replace(shard, episodes=episodes), number)
            if number not in failed and (before.empty or np.isclose(result["score"], expected, TOLERANCE, 0)):
                break
        else:
            was = "failed" if number in failed else f"scored {expected:g}"
            log.warning("In the run it %s. A file has changed since, or the game or policy does not repeat.", was)
    return pd.DataFrame([dict(zip(CELL, cell.key, strict=True)) | result | {"stored_score": expected}])


def _find_cell(study: Study, *key: str) -> Cell:
    cells = expand(study)
    for place, (column, name) in enumerate(zip(CELL, key, strict=True)):
        known = dict.fromkeys(cell.key[place] for cell in cells)
        if name not in known:
            raise UserError(f"{argument(column)}: the study has no {name!r}. {suggest(name, known)}")
        cells = [cell for cell in cells if cell.key[place] == name]
    return cells[0]


def _number(episode: int | str | None, cell: Cell, stored: pd.DataFrame, failed: list[int]) -> int:
    if episode is None and (failed or stored.empty):
        return min(failed, default=0)
    name = "typical" if episode is None else str(episode)
    if name.isdecimal() and len(name) < 20:
        return in_range(argument("episode"), int(name), 0, MAX_EPISODES)
    if name not in RANKS:
        raise UserError(f"{argument('episode')} is {name!r:.40}. Give a number from 0, or one of: {', '.join(RANKS)}.")
    if stored.empty:
        raise UserError(f"{argument('episode', name)}: there are no stored episodes of {cell} to rank. Give a number.")
    return int(ranked_episode(stored, cell, name)["episode"])


def _play(stage: Stage, shard: Shard, number: int) -> dict[str, Any]:
    cell, episodes = shard.cell, shard.episodes
    (arena, lineup), row = stage.seat(cell, shard.known), episodes.index(number)
    seeds = episode_seeds(stage.study.seed, cell.scenario.name, episodes)
    log.info("Playing episode %d, whose seed is %d%s.", number, seeds[row], ", in its batch" * (len(episodes) > 1))
    arena.first_episode, arena.block_size = episodes.start, shard.batch
    arena.first_seed = int(seeds[0])
    arena.survives_errors = len(episodes) > 1
    outcomes = play(arena, lineup, seeds).take(slice(row, row + 1))
    if row in arena.errors:
        raise arena.errors[row]
    [score], [success] = episode_scores(outcomes, cell.scenario, arena.horizon), outcomes.success
    figures = {"score": score, "return": outcomes.returns[0], "steps": outcomes.steps[0]}
    return {"episode": number, "seed": seeds[row], **figures, "success": None if np.isnan(success) else bool(success)}
