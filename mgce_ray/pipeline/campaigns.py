"""Checking a study and playing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pandas as pd

from mgce_ray.core.cells import Cell
from mgce_ray.core.errors import CampaignError, UserError, naming
from mgce_ray.core.progress import log
from mgce_ray.core.run_folder import RunFolder
from mgce_ray.core.scores import CELL
from mgce_ray.core.storage import PathLike
from mgce_ray.core.study_file import dump_study, find_study, read_study
from mgce_ray.core.tables import write_table
from mgce_ray.distributed.pool import ActorPool
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.pipeline.options import check_workers
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.episodes import EpisodeStore
from mgce_ray.rollouts.player import Player


def check(study: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Validate a study and play a little of every pairing of strategy, scenario and environment.

    Returns one row per pairing: its `status`, the `seconds` of one core that it will take, and a `note`.
    Raises `UserError` for a mistake in the study.
    """
    check_workers(workers)
    campaign = load_campaign(study)
    with ray_session(address, workers), _players(campaign, None, workers) as pool:
        return _checked(campaign, pool, study)


def rollout(study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Play every cell that the folder `out` does not hold yet, and return the scores.

    Raises `CampaignError`, after writing the rest, if any cell failed.
    """
    job = CampaignJob(study, out, workers)
    if job.campaign.missing(job.campaign.cells):
        with ray_session(address, workers):
            job.play(job.campaign.cells, "Playing")
    scores = job.write_scores()
    job.raise_failures()
    return scores


def episodes(run: PathLike) -> pd.DataFrame:
    """Every episode of a run folder, one a row."""
    folder = RunFolder.at(run)
    if not folder.exists() or not EpisodeStore(folder / "episodes").has_episodes():
        raise UserError(f"{folder.root}: there are no episodes here. Give a folder that `rollout` or `run` wrote.")
    return EpisodeStore(folder / "episodes").read([*CELL, "episode"])


def load_campaign(study: PathLike) -> Campaign:
    declared = read_study(find_study(study))
    with naming(study):
        return Campaign(declared)


class CampaignJob:
    """A campaign and its folder. Nothing is written until the study has passed its check."""

    def __init__(self, study: PathLike, out: PathLike, workers: int | None) -> None:
        check_workers(workers)
        self.campaign, self.folder = load_campaign(study), RunFolder.for_writing(out)
        self._source, self._workers, self._store = study, workers, EpisodeStore(self.folder / "episodes")
        self.campaign.summaries = self._store.held()
        self._checked = self._opened = False

    def play(self, cells: list[Cell], label: str) -> None:
        if not self.campaign.missing(cells):
            return
        with self._pool() as pool:
            self._open()
            self.campaign.play(cells, pool, label)

    def write_scores(self, note: str | None = None) -> pd.DataFrame:
        self._open()
        scores = self.campaign.scores()
        write_table(scores, self.folder / "scores.csv")
        if (tags := self.campaign.tags()).empty:
            (self.folder / "tags.csv").delete()
        else:
            write_table(tags, self.folder / "tags.csv")
        self._write_record(note)
        for cell in scores.query("score < scale_low or score > scale_high").head(1).itertuples():
            raise UserError(
                f"{self._source}: scenario {cell.scenario!r}: bounds: {cell.strategy!r} scored {cell.score:g}, outside "
                f"{cell.scale_low:g} to {cell.scale_high:g}. Widen them and run again; no episode is played twice."
            )
        return scores

    def raise_failures(self) -> None:
        if len(failures := self.campaign.failures()):
            raise CampaignError(failures)

    @contextmanager
    def _pool(self) -> Iterator[ActorPool]:
        with _players(self.campaign, self._store, self._workers) as pool:
            if not self._checked:
                _checked(self.campaign, pool, self._source)
                self._checked = True
            yield pool

    def _open(self) -> None:
        if self._opened:
            return
        self.folder.begin(self.campaign.identity, dump_study(self.campaign.study))
        self._store.keep_only({shard.name for shard in self.campaign.shards})
        self._opened = True

    def _write_record(self, note: str | None) -> None:
        self.folder.write_record(
            campaign=self.campaign.identity,
            note=note,
            failures=self.campaign.failures().to_dict("records"),
            parameters=self.campaign.parameters(),
        )


def _players(campaign: Campaign, store: EpisodeStore | None, workers: int | None) -> ActorPool:
    return ActorPool(partial(Player, campaign.study), campaign.study.root, store, workers)


def _checked(campaign: Campaign, pool: ActorPool, study: PathLike) -> pd.DataFrame:
    with naming(study):
        pairings = campaign.check(pool)
    seconds = pairings["seconds"].sum() / pool.size
    log.info(
        "Checked %d pairings. Playing all that is left takes about %s on %d worker(s).",
        len(pairings),
        _duration(seconds),
        pool.size,
    )
    return pairings


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
