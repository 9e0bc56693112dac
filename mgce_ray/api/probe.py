"""`probe`: playing a policy that is in memory, in this process."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal

import pandas as pd
from pydantic import ValidationError

from mgce_ray.common.errors import PlayError, UserError, explain_invalid, naming, suggest
from mgce_ray.common.live_objects import frozen_policy
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell, expand
from mgce_ray.core.study import MAX_EPISODES, StrategySpec, Study
from mgce_ray.core.study_dict import live_game
from mgce_ray.core.study_file import StudySource
from mgce_ray.policies.catalog import RANDOM, in_memory_policy
from mgce_ray.rollouts.campaign_checks import unreported, why_unreported
from mgce_ray.rollouts.campaign_messages import set_aside_note
from mgce_ray.rollouts.cell_scores import SCORE_COLUMNS, score_row
from mgce_ray.rollouts.play_in_caller import playing_here
from mgce_ray.rollouts.run_folder import study_and_folder
from mgce_ray.rollouts.shard_results import Summary
from mgce_ray.rollouts.shards import cover, default_batch, first_shard_size
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE
from mgce_ray.tables.table_files import TableSource, read_table

EXAMINING_SECONDS = 0.05


def probe(
    policy: Any,
    study: StudySource,
    plan: TableSource,
    *,
    name: str = "new",
    sample: bool = False,
    actions: Literal["discrete", "continuous"] | None = None,
    rescale: bool = False,
    statistics: str | os.PathLike[str] | None = None,
    frame_stack: int | None = None,
    network: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    weights: str | None = None,
    depends: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Play a new strategy in a few scenarios, in this process and without Ray. `profile` and `predict` take the result.

    Args:
        policy: a function of a batch of observations, an object with `act`, a torch module, a Stable-Baselines3
            model, or a policy's name as in a study; or a dict of those by game.
        study: a run folder, a YAML file, the name of a bundled study, or a dict of the same shape.
        plan: a table with `scenario`, and optionally `episodes` and `environment`, such as `plan(probes=...)` gives.
        name: the strategy's name in the result.
        sample: draw actions from the policy's distribution, in place of its greedy one.
        actions: which kind of action it gives, where a built-in game takes both.
        rescale: map its continuous actions from −1 to 1 onto the game's range.
        statistics: the file of observation statistics that its training ended with, or `none`.
        frame_stack: how many observations it sees at once.
        network: for a file of bare weights, their class, as `module:Class`.
        arguments: that class's arguments.
        weights: which entry of the file holds the weights.
        depends: has no effect, since nothing is stored. It lets a strategy's entry in a study be passed as it is.

    Returns:
        One row per scenario, with the columns of `rollout`. `environment` is there only if the plan names a shift.

    Example:
        >>> import pandas as pd, mgce_ray
        >>> study = {"scenarios": {"pole": {"game": "gymnasium:CartPole-v1"}}, "strategies": {"dice": "random"}}
        >>> plan = pd.DataFrame({"scenario": ["pole"], "episodes": [10]})
        >>> scores = mgce_ray.probe(lambda seen: (seen[:, 2] > 0).astype(int), study, plan, name="lean")
        >>> scores[["strategy", "scenario", "episodes"]]
          strategy scenario  episodes
        0     lean     pole        10
    """
    options = {
        "sample": sample, "actions": actions, "rescale": rescale, "statistics": statistics and os.fspath(statistics),
        "frame_stack": frame_stack, "network": network, "arguments": arguments, "weights": weights, "depends": depends,
    }  # fmt: skip
    try:
        strategy = StrategySpec.model_validate({"policy": RANDOM} | options)
    except ValidationError as error:
        raise UserError(explain_invalid(error, StrategySpec.model_fields)) from error
    declared, folder = study_and_folder(study)
    declared = declared.model_copy(update={"strategies": {name: strategy}})
    batches = folder.read_record().get("batches", {}) if folder else {}
    rows, set_aside = [], {}
    for cell, episodes in _planned(declared, plan):
        target, learner = frozen_policy(_policy_for(cell.scenario.spec.game, policy)), None
        if isinstance(target, str | os.PathLike):
            cell = Cell(name, cell.scenario, strategy.model_copy(update={"policy": os.fspath(target)}))
        else:
            learner = partial(in_memory_policy, target, "the policy", strategy, declared.root)
        with playing_here(declared), closing(Stage(declared, learner=learner)) as stage:
            batch = batches.get(cell.scenario.family) or default_batch(cell.scenario.spec)
            rows.append(score_row(cell, _play(stage, cell, episodes, batch)))
            set_aside[cell.scenario.family] = stage.arena(cell).wrappers.set_aside
    if note := set_aside_note(set_aside):
        log.warning("%s", note)
    scores = pd.DataFrame(rows, columns=SCORE_COLUMNS)
    return scores.drop(columns="environment") if (scores["environment"] == BASE).all() else scores


def _policy_for(game: str, policy: Any) -> Any:
    if not isinstance(policy, Mapping):
        return policy
    by_game = dict(policy) | {live.reference: part for key, part in policy.items() if (live := live_game(key))}
    if game not in by_game:
        raise UserError(f"policy: it has none for the game {game!r}. Add one.")
    return by_game[game]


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
            remedy = suggest(scenario, (known for known, environment in cells if environment == shift))
            raise UserError(f"{table.source}: the study has no scenario {scenario!r} in {shift}. {remedy}")
        planned.append((cells[scenario, shift], int(count)))
    return planned


def _play(stage: Stage, cell: Cell, episodes: int, batch: int) -> list[Summary]:
    arena, place = stage.arena(cell), cell.scenario.place
    arena.survives_errors = False  # so that the caller gets the game's own traceback
    played = [stage.play(shard) for shard in cover(cell, "", range(episodes), batch, first=first_shard_size(cell))]
    with naming(place):
        arena.examine(EXAMINING_SECONDS)
    if (verdict := arena.repeatability).needs_isolation:
        played = [part if part.provenance.known_before == verdict else stage.play(part.shard) for part in played]
    if failures := [failure for part in played for failure in part.failures.values()]:
        raise PlayError(f"{place}: {failures[0].cause} The episode's seed is {failures[0].seed}.")
    summaries = [part.summary() for part in played]
    if silent := unreported([(cell.scenario, part.reported_keys) for part in played]):
        raise PlayError(f"{place}: {why_unreported(*silent[0])}")
    return summaries
