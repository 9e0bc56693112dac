"""Tracking a job in Weights & Biases. Nothing that goes wrong here may fail the job."""

import numbers
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from mgce_ray.common import tracking_events
from mgce_ray.common.log import log
from mgce_ray.common.threads import in_thread
from mgce_ray.fitting.model import Model

MAX_TABLE_ROWS = 10_000  # of a table that is sent; the files that the job writes have all of them
CONNECT_SECONDS = 30
FINISH_SECONDS = 120  # for the last uploads


@contextmanager
def tracked(project: str | None, job: str, config: dict[str, Any]) -> Iterator[None]:
    """Send the tracking events of the `with` block to one new run in `project`, which may be `ENTITY/PROJECT`."""
    if project is None:
        yield
        return
    tracker = _Tracker(project, job, config)
    exit_code = 1
    tracking_events.listeners.append(tracker.log)
    try:
        yield
        exit_code = 0
    finally:
        tracking_events.listeners.remove(tracker.log)
        tracker.finish(exit_code)


class _Tracker:
    def __init__(self, project: str, job: str, config: dict[str, Any]) -> None:
        self._run: Any = None
        self._warned = False
        with self._failures_as_warning():
            import wandb

            entity, _, project = project.rpartition("/")
            # Only results go out: no console, code, git state or description of the machine.
            settings = wandb.Settings(
                silent=True,
                console="off",
                init_timeout=CONNECT_SECONDS,
                login_timeout=CONNECT_SECONDS,
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            )
            self._run = wandb.init(
                entity or None, project, job_type=job, config=config, settings=settings, reinit="create_new"
            )
            log.info("Tracking in Weights & Biases: %s", self._run.dir if self._run.offline else self._run.url)

    def log(self, values: dict[str, Any]) -> None:
        if self._run:
            with self._failures_as_warning():
                self._run.log(
                    {name: self._to_wandb(name, value) for name, value in values.items() if value is not None}
                )

    def finish(self, exit_code: int) -> None:
        if self._run:  # with its server gone, the client would retry for days
            with self._failures_as_warning():
                in_thread(lambda: self._run.finish(exit_code)).result(FINISH_SECONDS)

    def _to_wandb(self, name: str, value: Any) -> Any:
        """A table, model, number, HTML or Plotly figure, as `log` takes it. A model is uploaded as an artifact."""
        import wandb

        if isinstance(value, pd.DataFrame):
            return wandb.Table(dataframe=value.head(MAX_TABLE_ROWS).reset_index(drop=True), allow_mixed_types=True)
        if isinstance(value, str):
            return wandb.Html(value, data_is_not_path=True)
        if isinstance(value, Model):
            with tempfile.TemporaryDirectory() as folder:
                value.save(folder)
                artifact = wandb.Artifact(name, "model", metadata={"version": value.version, **value.validation})
                artifact.add_dir(folder)
                self._run.log_artifact(artifact)
            return {"version": value.version, **value.validation}
        return value if isinstance(value, numbers.Number) else wandb.Plotly(value)

    @contextmanager
    def _failures_as_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                log.warning("Weights & Biases failed, and the job goes on: %s", error)
            self._warned = True
