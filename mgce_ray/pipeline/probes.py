"""`probe`: playing a policy that is in memory, in this process."""

import copy
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from mgce_ray.core.cells import Cell, expand
from mgce_ray.core.errors import PlayError, UserError, explain_invalid, suggest
from mgce_ray.core.run_folder import RunFolder
from mgce_ray.core.storage import PathLike
from mgce_ray.core.study import StrategySpec, Study
from mgce_ray.core.study_file import find_study, read_study
from mgce_ray.core.tables import TableSource, read_table
from mgce_ray.games.catalog import make_arena
from mgce_ray.rollouts.campaign import SCORE_COLUMNS, score_row
from mgce_ray.rollouts.episodes import Played
from mgce_ray.rollouts.lineup import cast
from mgce_ray.rollouts.play import episode_scores, episode_seeds, play
from mgce_ray.rollouts.preflight import unreported_success
from mgce_ray.rollouts.shards import cover
from mgce_ray.strategies.python import python_policy


def probe(policy: Any, study: PathLike, plan: TableSource, *, name: str = "new", **options: Any) -> pd.DataFrame:
    """Play the scenarios of `plan` in the base environment, and return scores for `profile` and `predict`.

    `policy` is a function, an object, a torch module, a Stable-Baselines3 model, or a name as in a study; or a dict
    of those by game. `study` is a study or a run folder. `options` are a strategy's, such as `sample=True`.
    """
    run = RunFolder.at(study)
    declared = read_study(run / "study.yaml" if run.exists() else find_study(study))
    try:
        base = declared.model_copy(update={"shifts": {}, "strategies": {name: StrategySpec(policy=name, **options)}})
    except ValidationError as error:
        raise UserError(explain_invalid(error, StrategySpec.model_fields)) from error
    cells = {cell.scenario.name: cell for cell in expand(base)}
    table = read_table(plan, ["scenario"], "plan")
    counts = table.numbers("episodes").fillna(declared.episodes)
    table.reject((counts < 1) | (counts % 1 > 0), "episodes", "is not a count. Use a whole number from 1.")
    rows = []
    with _generators_kept():
        for scenario, episodes in counts.groupby(table.names("scenario"), sort=False).sum().items():
            if scenario not in cells:
                raise UserError(f"{table.source}: the study has no scenario {scenario!r}. {suggest(scenario, cells)}")
            game = cells[scenario].scenario.spec.game
            if isinstance(policy, dict) and game not in policy:
                raise UserError(f"policy: it has none for the game {game!r}. Add one.")
            with _playable(policy[game] if isinstance(policy, dict) else policy) as own:
                rows.append(_play(declared, cells[scenario], own, int(episodes)))
    return pd.DataFrame(rows, columns=SCORE_COLUMNS).drop(columns="environment")


def _play(study: Study, cell: Cell, policy: Any, episodes: int) -> tuple[object, ...]:
    arena, scenario, summaries = make_arena(cell.scenario.spec, study.root), cell.scenario, []
    if isinstance(policy, str):
        cell = Cell(cell.strategy, scenario, cell.spec.model_copy(update={"policy": policy}))
    try:
        player = None if isinstance(policy, str) else partial(python_policy, policy, cell.spec, reference="the policy")
        lineup = cast(cell, arena, study.root, player)
        for shard in cover(cell, "", range(episodes)):
            seeds = episode_seeds(study.seed, scenario.name, shard.episodes)
            outcomes = play(arena, lineup, seeds)
            summaries.append(
                Played(shard, seeds, outcomes, episode_scores(outcomes, scenario, arena.horizon)).summary()
            )
    finally:
        arena.close()
    if scenario.spec.score in ("success", "speed") and not any(s.success_reported for s in summaries):
        raise PlayError(f"{scenario.place}: {unreported_success(scenario)}")
    return score_row(cell, summaries)


@contextmanager
def _playable(policy: Any) -> Iterator[Any]:
    """Playing must not change what is being trained."""
    torch = sys.modules.get("torch")
    if hasattr(policy, "get_vec_normalize_env"):
        with tempfile.TemporaryDirectory() as folder:
            policy.save(f"{folder}/model.zip")
            if statistics := policy.get_vec_normalize_env():
                statistics.save(f"{folder}/model_vecnormalize.pkl")
            yield f"{folder}/model.zip"
    else:
        yield copy.deepcopy(policy).cpu() if torch and isinstance(policy, torch.nn.Module) else policy


@contextmanager
def _generators_kept() -> Iterator[None]:
    """Playing seeds the global generators, from which the caller's training draws."""
    import torch

    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
