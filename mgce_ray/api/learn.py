"""`learn`: train the strategies of a study that have a `learn` key."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mgce_ray.api.shared_options import check_workers
from mgce_ray.common.errors import CampaignError, UserError, naming
from mgce_ray.common.log import log
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.common.storage import Location, locate
from mgce_ray.core.study_file import StudySource, load_play_study, study_label
from mgce_ray.core.training_runs import by_run, checkpoints
from mgce_ray.core.training_spec import weights_path
from mgce_ray.distributed.parallel_map import stream_tasks
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.learning.report import learning_page
from mgce_ray.learning.training_jobs import TrainingJob, training_jobs
from mgce_ray.policies.checkpoints.formats import learnt_identity
from mgce_ray.rollouts.failures import describe_failure
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.tables.score_tables import BASE, CELL
from mgce_ray.tables.table_files import read_table, write_table


def learn(study: StudySource, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Train each strategy that has `learn`, once per game, and return the learning curves.

    Weights and curves go to `learned/` in the study's folder, where `run` and `rollout` find them. A policy that is
    already trained with the same settings is kept, and an interrupted training resumes from its checkpoint.

    Args:
        study: the path of a study file, the name of a bundled study, or a dict with the same keys as a study file,
            whose games may be callables. A dict's folder is its `root`, by default the working folder.
        workers: the most trainings to run at once. By default, as many as there are cores for.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.

    Returns:
        One row per round of training: `strategy`, `game`, `steps` (of the game, so far) and `return` (the mean over
        that round's exploring episodes). With `seeds`, each is a `run`.

    Raises:
        UserError: if no strategy has `learn`, or an algorithm does not suit its game. Nothing is trained then.
        CampaignError: if a training failed. The others are finished and saved first.

    Example:
        >>> import mgce_ray
        >>> study = {
        ...     "scenarios": {"cover": {"game": "spread"}},
        ...     "strategies": {"mine": {"learn": {"algorithm": "iql", "steps": 500, "batch": 250}}},
        ... }
        >>> curves = mgce_ray.learn(study)
        >>> curves[["strategy", "game", "steps"]]
          strategy    game  steps
        0     mine  spread    250
        1     mine  spread    500
    """
    check_workers(workers)
    loaded = load_play_study(study)
    with naming(study_label(study)):
        if not (jobs := list(training_jobs(loaded))):
            raise UserError("no strategy has `learn`; `zoo:` ones come trained. Add one, as in `mine: {learn: mappo}`.")
    failures, untrained = [], [job for job in jobs if not _is_learnt(job)]
    if len(untrained) < len(jobs):
        log.info("Reused %d of %d trained policies.", len(jobs) - len(untrained), len(jobs))
    for job in untrained:
        if _output_file(job).is_file():
            reason = "its settings, seed, scenarios or their files changed"
            log.warning("Training %s on %s again, because %s.", job.strategy, job.game, reason)
    if untrained:
        if not importlib.util.find_spec("torchrl"):
            raise UserError('learning needs TorchRL. In a clone of mgce-ray, run: pip install ".[learn]"')
        with ray_session(address, workers):
            bundle = Bundle.of(loaded.root, needed_files(loaded))
            run_tasks = partial(stream_tasks, workers=workers, resources=loaded.resources)
            with naming(study_label(study)):
                list(run_tasks(partial(_check_job, bundle), [(job,) for job in untrained]))
            failures = _train_all(untrained, partial(run_tasks, partial(_train, bundle)))
    curves = by_run(_read_curves([job for job in jobs if _is_learnt(job)]), checkpoints(loaded))
    (locate(loaded.root) / "learned" / "curves.html").write(learning_page(curves))
    if failures:
        raise CampaignError(pd.DataFrame(failures, columns=[*CELL, "cause"]))
    return curves


def _output_file(job: TrainingJob, suffix: str = ".safetensors") -> Location:
    return locate(Path(job.root, weights_path(job.strategy, job.game)).with_suffix(suffix))


def _checkpoint_file(job: TrainingJob) -> Location:
    return _output_file(job, f".{job.identity[:12]}.checkpoint")


def _is_learnt(job: TrainingJob) -> bool:
    return learnt_identity(Path(_output_file(job).path)) == job.identity


def _check_job(bundle: Bundle, job: TrainingJob) -> Iterator[None]:
    """In a worker: raise if the job's algorithm does not suit its game."""
    replace(job, root=bundle.enter()).roster()
    yield


def _train(bundle: Bundle, job: TrainingJob, checkpoint: bytes | None) -> Iterator[Any]:
    """In a worker: yield the job's `Progress`, or a row of the table of failures if it fails."""
    from mgce_ray.learning.training_loop import train  # it needs TorchRL, which is optional

    try:
        for progress in train(replace(job, root=bundle.enter()), checkpoint):
            yield replace(progress, job=job)
    except UserError:
        raise
    except Exception as error:
        yield job.strategy, job.game, BASE, describe_failure(error)


def _train_all(untrained: list[TrainingJob], run_tasks: Callable[[list[Any]], Iterator[Any]]) -> list[tuple[str, ...]]:
    """Train in workers, store what they send, and return a row for each job that failed."""
    calls = [
        (job, _checkpoint_file(job).read_bytes() if _checkpoint_file(job).is_file() else None) for job in untrained
    ]
    if resumed := sum(checkpoint is not None for _, checkpoint in calls):
        log.info("%d training(s) resume from a checkpoint.", resumed)
    failures, steps_shown = [], dict.fromkeys((job.identity for job in untrained), 0)
    with progress_bar("Learning", sum(job.training.steps for job in untrained)) as advance:
        for progress in run_tasks(calls):
            if isinstance(progress, tuple):
                failures.append(progress)
                continue
            job, steps = progress.job, min(progress.curve[-1][0], progress.job.training.steps)
            advance(steps - steps_shown[job.identity])
            steps_shown[job.identity] = steps
            if progress.checkpoint:
                _checkpoint_file(job).write(progress.checkpoint)
            else:
                _save_result(job, progress.curve, progress.weights)
    return failures


def _save_result(job: TrainingJob, curve: list[tuple[int, float]], weights: bytes) -> None:
    file = _output_file(job)
    if file.is_file():  # retraining is slow, so weights from other settings are kept
        archive = file.parent / "previous" / (learnt_identity(Path(file.path)) or "unreadable")[:12]
        for earlier in filter(Location.is_file, (_output_file(job, ".csv"), file)):
            earlier.move_into(archive)
    write_table(pd.DataFrame(curve, columns=["steps", "return"]), _output_file(job, ".csv"))
    file.write(weights)
    _checkpoint_file(job).delete()
    log.info("%s has learnt %s.", job.strategy, job.game)


def _read_curves(jobs: list[TrainingJob]) -> pd.DataFrame:
    rows = []
    for job in jobs:
        if _output_file(job, ".csv").is_file():
            table = read_table(_output_file(job, ".csv"), ["steps", "return"], "curve")
            points = zip(table.numbers("steps").astype(int), table.numbers("return"), strict=True)
            rows += [(job.strategy, job.game, *point) for point in points]
    return pd.DataFrame(rows, columns=["strategy", "game", "steps", "return"])
