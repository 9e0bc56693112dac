"""`probe`: playing a policy that is in memory, in this process."""

import copy
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import pandas as pd
from pydantic import ValidationError

from mgce_ray.common.errors import PlayError, UserError, explain_invalid, naming, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.core.cells import Cell, expand
from mgce_ray.core.study import MAX_EPISODES, StrategySpec, Study
from mgce_ray.core.study_file import find_study, read_study
from mgce_ray.games.arena import Arena, Repeatability, Seat
from mgce_ray.policies.catalog import RANDOM, with_statistics
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.python_policies import python_policy
from mgce_ray.rollouts.campaign import SCORE_COLUMNS, score_row
from mgce_ray.rollouts.campaign_messages import set_aside_note
from mgce_ray.rollouts.episode_store import Summary
from mgce_ray.rollouts.own_process import playing_here
from mgce_ray.rollouts.preflight import silent_scenarios, unreported
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.rollouts.shards import cover, first_shard_size
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE
from mgce_ray.tables.table_files import TableSource, read_table

EXAMINING_SECONDS = 0.05


def probe(policy: Any, study: PathLike, plan: TableSource, *, name: str = "new", **options: Any) -> pd.DataFrame:
    """Play the rows of `plan`, each a `scenario` with optional `episodes` and `environment`, and return scores.

    `policy` is a function, an object, a torch module, a Stable-Baselines3 model, or a name as in a study; or a dict
    of those by game. `study` is a study or a run folder. `options` are a strategy's, such as `sample=True`.
    """
    run = RunFolder.at(study)
    declared = read_study(run / "study.yaml" if run.exists() else find_study(study))
    try:
        declared = declared.model_copy(update={"strategies": {name: StrategySpec(policy=RANDOM, **options)}})
    except ValidationError as error:
        raise UserError(explain_invalid(error, StrategySpec.model_fields)) from error
    rows, set_aside = [], {}
    for cell, episodes in _planned(declared, plan):
        game = cell.scenario.spec.game
        if isinstance(policy, dict) and game not in policy:
            raise UserError(f"policy: it has none for the game {game!r}. Add one.")
        with _playable(policy[game] if isinstance(policy, dict) else policy) as own, playing_here(declared):
            if isinstance(own, str):
                cell = Cell(name, cell.scenario, cell.spec.model_copy(update={"policy": own}))
            learner = None if isinstance(own, str) else partial(_seated, own, cell.spec, declared.root)
            with closing(Stage(declared, learner=learner)) as stage:
                rows.append(score_row(cell, _play(stage, cell, episodes)))
                set_aside[cell.scenario.family] = stage.arena(cell).findings.set_aside
    if note := set_aside_note(set_aside):
        log.warning("%s", note)
    scores = pd.DataFrame(rows, columns=SCORE_COLUMNS)
    return scores.drop(columns="environment") if (scores["environment"] == BASE).all() else scores


def _planned(study: Study, plan: TableSource) -> list[tuple[Cell, int]]:
    cells, table = {cell.key[1:]: cell for cell in expand(study)}, read_table(plan, ["scenario"], "plan")
    counts = table.numbers("episodes").fillna(study.episodes)
    is_wrong = (counts < 1) | (counts % 1 > 0) | (counts > MAX_EPISODES)
    table.reject(is_wrong, "episodes", f"is not a count. Use a whole number from 1 to {MAX_EPISODES:,}.")
    environments = table.cells["environment"].replace("", BASE) if "environment" in table else [BASE] * len(counts)
    planned = []
    for (scenario, shift), count in counts.groupby([table.names("scenario"), environments], sort=False).sum().items():
        if shift != BASE and shift not in study.shifts:
            raise UserError(
                f"{table.source}: the study has no shift {shift!r}. {suggest(shift, [BASE, *study.shifts])}"
            )
        if (scenario, shift) not in cells:
            remedy = suggest(scenario, (own for own, environment in cells if environment == shift))
            raise UserError(f"{table.source}: the study has no scenario {scenario!r} in {shift}. {remedy}")
        planned.append((cells[scenario, shift], int(count)))
    return planned


def _seated(policy: Any, spec: StrategySpec, root: str, arena: Arena, seat: Seat) -> Policy:
    return with_statistics(lambda own: python_policy(policy, own, seat, "the policy"), spec, arena, root)


def _play(stage: Stage, cell: Cell, episodes: int) -> list[Summary]:
    arena, place = stage.arena(cell), cell.scenario.place
    shards = cover(cell, "", range(episodes), first=first_shard_size(cell))
    arena.survives_errors = False  # the caller gets the game's own traceback
    played = [stage.play(shard) for shard in shards]
    with naming(place):
        arena.examine(EXAMINING_SECONDS)
    if arena.repeatability is Repeatability.KEEPS_STATE:
        played = [stage.play(own.shard) if own.provenance.reused_copies else own for own in played]
    for failure in [failure for own in played for failure in own.failures.values()][:1]:
        raise PlayError(f"{place}: {failure.cause} The episode's seed is {failure.seed}.")
    summaries = [own.summary() for own in played]
    if silent_scenarios([(cell.scenario, summary.reported) for summary in summaries]):
        raise PlayError(f"{place}: {unreported(cell.scenario)}")
    return summaries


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
