"""Training a study's learnt strategies."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mgce_ray.api.arguments import check_workers
from mgce_ray.common.errors import CampaignError, UserError, naming
from mgce_ray.common.log import log
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.common.storage import Location, PathLike, locate
from mgce_ray.core.study_file import find_study, read_study
from mgce_ray.core.training_spec import weights_path
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.distributed.tasks import stream_tasks
from mgce_ray.learning.report import learning_page
from mgce_ray.learning.training_jobs import TrainingJob, lessons
from mgce_ray.policies.checkpoints.formats import learnt_identity
from mgce_ray.rollouts.failures import describe_failure
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.tables.score_tables import BASE, CELL
from mgce_ray.tables.table_files import read_table, write_table


def learn(study: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Train each strategy that has `learn`, once per game, into `learned/` beside the study; and return the curves.

    What is already trained stays, and what was interrupted goes on. Raises `CampaignError` if any training failed.
    """
    check_workers(workers)
    declared = read_study(find_study(study))
    with naming(study):
        if not (wanted := list(lessons(declared))):
            raise UserError("no strategy has `learn`; `zoo:` ones come trained. Add one, as in `mine: {learn: mappo}`.")
    failures, missing = [], [lesson for lesson in wanted if not _is_learnt(lesson)]
    if len(missing) < len(wanted):
        log.info("Reused %d of %d trained policies.", len(wanted) - len(missing), len(wanted))
    for lesson in missing:
        if _file(lesson).is_file():
            reason = "its settings, seed, scenarios or their files changed"
            log.warning("Training %s on %s again, because %s.", lesson.strategy, lesson.game, reason)
    if missing:
        if not importlib.util.find_spec("torchrl"):
            raise UserError('learning needs TorchRL. In a clone of mgce-ray, run: pip install ".[learn]"')
        with ray_session(address, workers):
            bundle = Bundle.of(declared.root, needed_files(declared))
            spread = partial(stream_tasks, workers=workers, resources=declared.resources)
            with naming(study):
                list(spread(partial(_check, bundle), [(lesson,) for lesson in missing]))
            failures = _train_all(missing, partial(spread, partial(_train, bundle)))
    curves = _curves([lesson for lesson in wanted if _is_learnt(lesson)])
    (locate(declared.root) / "learned" / "curves.html").write(learning_page(curves))
    if failures:
        raise CampaignError(pd.DataFrame(failures, columns=[*CELL, "cause"]))
    return curves


def _file(lesson: TrainingJob, suffix: str = ".safetensors") -> Location:
    return locate(Path(lesson.root, weights_path(lesson.strategy, lesson.game)).with_suffix(suffix))


def _checkpoint(lesson: TrainingJob) -> Location:
    return _file(lesson, f".{lesson.identity[:12]}.checkpoint")


def _is_learnt(lesson: TrainingJob) -> bool:
    return learnt_identity(Path(_file(lesson).path)) == lesson.identity


def _check(bundle: Bundle, lesson: TrainingJob) -> Iterator[None]:
    replace(lesson, root=bundle.enter()).roster()
    yield


def _train(bundle: Bundle, lesson: TrainingJob, checkpoint: bytes | None) -> Iterator[Any]:
    from mgce_ray.learning.training_loop import train

    try:
        for progress in train(replace(lesson, root=bundle.enter()), checkpoint):
            yield replace(progress, lesson=lesson)
    except UserError:
        raise
    except Exception as error:
        yield lesson.strategy, lesson.game, BASE, describe_failure(error)


def _train_all(missing: list[TrainingJob], spread: Callable[[list[Any]], Iterator[Any]]) -> list[tuple[str, ...]]:
    calls = [
        (lesson, _checkpoint(lesson).read_bytes() if _checkpoint(lesson).is_file() else None) for lesson in missing
    ]
    if resumed := sum(checkpoint is not None for _, checkpoint in calls):
        log.info("%d training(s) go on from a checkpoint.", resumed)
    failures, shown = [], dict.fromkeys((lesson.identity for lesson in missing), 0)
    with progress_bar("Learning", sum(lesson.training.steps for lesson in missing)) as advance:
        for progress in spread(calls):
            if isinstance(progress, tuple):
                failures.append(progress)
                continue
            lesson, steps = progress.lesson, min(progress.curve[-1][0], progress.lesson.training.steps)
            advance(steps - shown[lesson.identity])
            shown[lesson.identity] = steps
            if progress.checkpoint:
                _checkpoint(lesson).write(progress.checkpoint)
            else:
                _finish(lesson, progress.curve, progress.weights)
    return failures


def _finish(lesson: TrainingJob, curve: list[tuple[int, float]], weights: bytes) -> None:
    file = _file(lesson)
    if file.is_file():  # weights take long to make, so those of other settings are kept
        aside = file.parent / "previous" / (learnt_identity(Path(file.path)) or "unreadable")[:12]
        for earlier in filter(Location.is_file, (_file(lesson, ".csv"), file)):
            earlier.move_into(aside)
    write_table(pd.DataFrame(curve, columns=["steps", "return"]), _file(lesson, ".csv"))
    file.write(weights)
    _checkpoint(lesson).delete()
    log.info("%s has learnt %s.", lesson.strategy, lesson.game)


def _curves(learnt: list[TrainingJob]) -> pd.DataFrame:
    rows = []
    for lesson in learnt:
        if _file(lesson, ".csv").is_file():
            table = read_table(_file(lesson, ".csv"), ["steps", "return"], "curve")
            points = zip(table.numbers("steps").astype(int), table.numbers("return"), strict=True)
            rows += [(lesson.strategy, lesson.game, *point) for point in points]
    return pd.DataFrame(rows, columns=["strategy", "game", "steps", "return"])
