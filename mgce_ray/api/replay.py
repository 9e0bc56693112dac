"""`replay`: one episode again, in this process, and on film."""

import faulthandler
import sys
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mgce_ray.api.shared_options import in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import ReplayMismatch, UserError, listing, naming, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, PathLike, locate
from mgce_ray.core.cells import Cell, Key, expand
from mgce_ray.core.study import MAX_EPISODES, Study
from mgce_ray.core.study_file import StudySource
from mgce_ray.core.training_runs import by_run, checkpoints
from mgce_ray.games.camera import Camera
from mgce_ray.games.rendering import offscreen
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.film_files import encode_film, film_format
from mgce_ray.rollouts.identity import Identities
from mgce_ray.rollouts.play_in_caller import playing_here
from mgce_ray.rollouts.replays import RANKS, Episode, play_again, ranked_episode
from mgce_ray.rollouts.run_folder import RunFolder, study_and_folder
from mgce_ray.rollouts.shard_results import RESULTS
from mgce_ray.rollouts.shards import default_batch
from mgce_ray.rollouts.stage import Stage
from mgce_ray.tables.score_tables import BASE, CELL

MOST_FRAMES = 1001  # every step of an episode of the usual 1,000, and its start


def replay(
    source: StudySource,
    strategy: str,
    scenario: str,
    *,
    environment: str = BASE,
    episode: int | str | None = None,
    run: str | int | None = None,
    step: int | None = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """Play one episode again, in this process and with no time limit. What the game or policy raises is raised.

    Args:
        source: a run folder, or a study in any of its forms.
        strategy: the strategy's name.
        scenario: the scenario's name. With its variant, as in `chase/3`, a rank is over that variant alone.
        environment: `base`, or a shift.
        episode: its number, or `worst`, `best` or `typical`. By default the first failed one, or else `typical`.
        run: one of the strategy's training runs. By default a rank is over all of them.
        step: the training step of the checkpoint. By default each run's last.
        out: a `.gif`, `.mp4` or `.webp` file in which to film it. An episode that raises is filmed up to its error.

    Returns:
        One row: the cell, with `run` and `step` if the study has any, `episode`, `seed`, `score`, `return`, `steps`,
        `success`, the scenario's other metrics, and the folder's `stored_score`.

    Raises:
        ReplayMismatch: if its score, return or length is not the recorded one. No film is written then.

    Example:
        >>> import mgce_ray
        >>> study = {"scenarios": {"pole": {"game": "gymnasium:CartPole-v1"}}, "strategies": {"dice": "random"}}
        >>> _ = mgce_ray.rollout(study, "runs/dice", workers=1)
        >>> worst = mgce_ray.replay("runs/dice", "dice", "pole", episode="worst", out="worst.gif")
        >>> worst["score"].item() == mgce_ray.episodes("runs/dice")["score"].min().item()
        True
    """
    file = None if out is None else locate(out)
    with naming(argument("out")):
        suffix = film_format(file.name) if file else ""
    study, folder = study_and_folder(source)
    cells = _find_cells(study, _find_entrants(study, strategy, run, step), scenario, environment)
    chosen = _find_episode(study, folder, cells, episode, is_filmed=file is not None)
    stored = dict(zip(RESULTS, chosen.stored or [np.nan] * len(RESULTS), strict=True))
    camera = Camera(MOST_FRAMES, steps=int(np.nan_to_num(stored["steps"]))) if file else None
    if not faulthandler.is_enabled() and sys.__stderr__:  # a native crash gets a traceback too
        faulthandler.enable(sys.__stderr__)
    try:
        with playing_here(study), offscreen() if file else nullcontext(), closing(Stage(study)) as stage:
            figures = play_again(stage, chosen, camera, partial(_announce, chosen.number))
    except Exception as error:
        if not (chosen.stored or isinstance(error, UserError | ReplayMismatch)):
            _write_film(camera, file, suffix)
        raise
    if chosen.has_failed:
        log.warning("In the run it failed. A file has changed since, or the game or policy does not repeat.")
    elif folder and not chosen.stored:
        log.warning("The folder has no record of this episode, so there is no score to check it against.")
    _write_film(camera, file, suffix)
    row = dict(zip(CELL, chosen.shard.cell.key, strict=True)) | figures | {"stored_score": stored["score"]}
    return by_run(pd.DataFrame([row]), checkpoints(study))


def _announce(number: int, seed: int, is_in_batch: bool) -> None:
    log.info("Playing episode %d, whose seed is %d%s.", number, seed, ", in its batch" * is_in_batch)


def _write_film(camera: Camera | None, file: Location | None, suffix: str) -> None:
    if camera and file:
        file.write(encode_film(camera, suffix))
        log.info("Wrote %s frames to %s", f"{len(camera):,}", file)


def _find_entrants(study: Study, strategy: str, run: str | int | None, step: int | None) -> list[str]:
    known = checkpoints(study)
    # The command that repeats a failed episode names its entrant.
    found = known[known["strategy"] == strategy] if strategy not in known.index else known.loc[[strategy]]
    if found.empty:
        remedy = suggest(strategy, known["strategy"].unique())
        raise UserError(f"{argument('strategy')}: the study has no {strategy!r}. {remedy}")
    for column, wanted in (("run", run), ("step", step)):
        names = found[column].astype("string").fillna("")
        if wanted is not None and (found := found[names == str(wanted)]).empty:
            choices = [name for name in names.unique() if name]
            remedy = f"Choose from: {listing(choices, 16)}." if choices else "Leave it out."
            raise UserError(f"{argument(column)}: {strategy!r} has no {column} {str(wanted)!r}. {remedy}")
    return list(found.index if step is not None or len(found) == 1 else found.index[found["is_last"]])


def _find_cells(study: Study, entrants: list[str], scenario: str, environment: str) -> dict[Key, Cell]:
    cells = [cell for cell in expand(study) if cell.strategy in entrants]
    found = [c for c in cells if c.scenario.name == scenario] or [c for c in cells if c.scenario.family == scenario]
    if not found:
        known = dict.fromkeys([*study.scenarios, *(cell.scenario.name for cell in cells)])
        raise UserError(f"{argument('scenario')}: the study has no {scenario!r}. {suggest(scenario, known)}")
    if environment not in (known := dict.fromkeys(cell.scenario.environment for cell in found)):
        raise UserError(f"{argument('environment')}: the study has no {environment!r}. {suggest(environment, known)}")
    return {cell.key: cell for cell in found if cell.scenario.environment == environment}


def _find_episode(
    study: Study, folder: RunFolder | None, cells: dict[Key, Cell], episode: int | str | None, is_filmed: bool
) -> Episode:
    """The one of these `cells` that the user means."""
    store, record = (EpisodeStore(folder / "episodes"), folder.read_record()) if folder else (None, {})
    stored = store.of_cells(cells) if store else pd.DataFrame(columns=[*CELL, "episode"])
    failed = [(tuple(map(row.get, CELL)), row["episode"]) for row in record.get("failed_episodes", ())]
    failed = [(key, number) for key, number in failed if key in cells]
    if episode is None and failed:
        key, number = failed[0]
    else:
        key, number = _named_episode((0 if stored.empty else "typical") if episode is None else episode, cells, stored)
    cell, rows = cells[key], stored.merge(pd.DataFrame([(*key, number)], columns=[*CELL, "episode"]))
    if store is None or rows.empty:
        size = record.get("batches", {}).get(cell.scenario.family) or default_batch(cell.scenario.spec)
        return replace(Episode.planned(cell, number, study.episodes, size), has_failed=(key, number) in failed)
    row = rows.iloc[0]
    provenance = store.held()[row["shard"]].provenance
    with suppress(UserError):  # playing says what is missing
        if provenance.rules and not row["shard"].startswith(Identities(study).of(cell)):
            log.warning("The files of the game or policy have changed since the run.")
    # A failed episode in the batch could crash this process.
    return replace(Episode.recorded(cell, row, provenance), batch_first=is_filmed and not failed)


def _named_episode(episode: int | str, cells: dict[Key, Cell], stored: pd.DataFrame) -> tuple[Key, int]:
    name, first = str(episode), next(iter(cells.values()))
    if name in RANKS:
        if stored.empty:
            raise UserError(
                f"{argument('episode', name)}: there are no stored episodes of {first} to rank. Give a number."
            )
        row = ranked_episode(stored, first, name)
        return (row["strategy"], row["scenario"], row["environment"]), int(row["episode"])
    if not (name.isdecimal() and len(name) < 20):
        raise UserError(f"{argument('episode')} is {name!r:.40}. Give a number from 0, or one of: {', '.join(RANKS)}.")
    runs = dict.fromkeys(cell.spec.checkpoint.run for cell in cells.values() if cell.spec.checkpoint)
    for option, choices in (("run", runs), ("scenario", dict.fromkeys(key[1] for key in cells))):
        if len(choices) > 1:
            raise UserError(
                f"each of {listing(choices)} has an episode {name}. Choose one with {argument(option)}; or give "
                f"{argument('episode', 'worst')} to rank over them all."
            )
    return first.key, in_range(argument("episode"), int(name), 0, MAX_EPISODES)
