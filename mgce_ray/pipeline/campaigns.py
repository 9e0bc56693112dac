"""Checking a study and playing it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Self

import pandas as pd

from mgce_ray.core.cells import scenarios_of
from mgce_ray.core.claims import claimed
from mgce_ray.core.errors import CampaignError, UserError, naming
from mgce_ray.core.events import emit
from mgce_ray.core.portraits import portrait_table
from mgce_ray.core.progress import log
from mgce_ray.core.run_folder import RunFolder
from mgce_ray.core.scores import BASE, CELL
from mgce_ray.core.storage import PathLike
from mgce_ray.core.study_file import dump_study, find_study, read_study
from mgce_ray.core.tables import write_table
from mgce_ray.distributed.bundles import Bundle
from mgce_ray.distributed.pool import ActorPool, Usage
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.games.portraits import sketch
from mgce_ray.pipeline.options import check_workers
from mgce_ray.rollouts.campaign import Campaign, Key
from mgce_ray.rollouts.episodes import EpisodeStore
from mgce_ray.rollouts.player import Player
from mgce_ray.tracking import tracked


def check(study: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Validate a study and play a little of every pairing of strategy, scenario and environment.

    Returns one row per pairing: its `status`, the `seconds` of one core that it will take, and a `note`.
    Raises `UserError` for a mistake in the study.
    """
    check_workers(workers)
    campaign = load_campaign(study)
    with ray_session(address, workers), _players(campaign, workers) as pool:
        return _checked(campaign, pool, study)


def rollout(
    study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None, wandb: str | None = None
) -> pd.DataFrame:
    """Play every cell that the folder `out` does not hold yet, and return the scores.

    If any cell failed, writes the rest and raises `CampaignError`, which holds the `result`.
    """
    with CampaignJob(study, out, workers) as job, tracked(wandb, "rollout", job.settings):
        job.campaign.want(job.campaign.cells)
        if job.campaign.missing():
            with ray_session(address, workers):
                job.play("Playing")
        scores = job.write_scores()
        if (job.folder / "predictions.csv").is_file():
            log.warning("The folder's model and report are an earlier `mgce run`'s. Run that again to renew them.")
        job.raise_failures(scores)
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


class CampaignJob(ExitStack):
    """A campaign and its folder, which is its own until the `with` block ends. Nothing
    is written until the study has passed its check.
    """

    def __init__(self, study: PathLike, out: PathLike, workers: int | None) -> None:
        super().__init__()
        check_workers(workers)
        self.campaign, self.folder = load_campaign(study), RunFolder.for_writing(out)
        self._source, self._workers, self._store = study, workers, EpisodeStore(self.folder / "episodes")
        self.usage, self.settings = Usage(), self.campaign.study.model_dump(mode="json", exclude={"root"})
        self._checked = self._opened = False

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            if self.folder.exists():
                self._claim()
            self.campaign.resume(self._store.held())
            undo.pop_all()
        return self

    def play(self, label: str) -> None:
        """What the campaign wants and the folder lacks."""
        with self.rounds() as play:
            play(label)

    @contextmanager
    def rounds(self) -> Iterator[Callable[[str], None]]:
        """A `play` whose calls share their actors, which take seconds to start."""
        with ExitStack() as stack:
            shared_pool = cache(lambda: stack.enter_context(self._pool()))

            def play(label: str) -> None:
                if self.campaign.missing():
                    pool = shared_pool()
                    self._open()
                    self.campaign.play(partial(pool.run, "play", store=self._store, usage=self.usage), label)

            yield play

    def play_apart(self, cells: set[Key], episodes: range) -> pd.DataFrame:
        """The scores of other episodes, which are kept in `verification/`."""
        store, other = EpisodeStore(self.folder / "verification", self._store.claim), copy.copy(self.campaign)
        other.resume(store.held())
        other.want([cell for cell in other.cells if cell.key in cells], episodes)
        store.keep_only({shard.name for shard in other.shards})
        if other.missing():
            with self._pool() as pool:
                other.play(partial(pool.run, "play", store=store), "Verifying")
            store.keep_only({shard.name for shard in other.shards})
        return other.scores()

    def scores(self) -> pd.DataFrame:
        """A trial's `paired` is what the strategy scored from the same starts in the base environment."""
        self._open()
        scores, trials = self.campaign.scores(), self.campaign.trials()
        if not trials:
            return scores
        rows = pd.DataFrame(
            [(*key, own.start, own.stop) for key, own in trials.items()], columns=[*CELL, "start", "stop"]
        )
        rows = rows.merge(scores.loc[scores["environment"] == BASE, ["strategy", "scenario", "score"]])
        beyond = (rows["stop"] - rows["start"].clip(lower=self.campaign.study.episodes)).clip(lower=0)
        totals = self._store.totals(rows[[*CELL, "start", "stop"]].assign(environment=BASE)) + beyond * rows["score"]
        return scores.merge(rows[CELL].assign(paired=totals / (rows["stop"] - rows["start"])), how="left")

    def write_scores(self, note: str | None = None) -> pd.DataFrame:
        scores = self.scores()
        self._store.keep_only({shard.name for shard in self.campaign.shards})
        write_table(scores, self.folder / "scores.csv")
        portraits = [sketch(scenario) for scenario in scenarios_of(self.campaign.cells)]
        write_table(portrait_table(portraits), self.folder / "scenarios.csv")
        if (tags := self.campaign.tags()).empty:
            (self.folder / "tags.csv").delete()
        else:
            write_table(tags, self.folder / "tags.csv")
        self._write_record(note)
        emit({"scores": scores})
        self.check_bounds(scores)
        return scores

    def episodes_of(self, cell: Key) -> pd.DataFrame:
        return self._store.of_shards([shard.name for shard in self.campaign.wanted[cell]])

    def check_bounds(self, scores: pd.DataFrame) -> None:
        for cell in scores.query("score < scale_low or score > scale_high").head(1).itertuples():
            raise UserError(
                f"{self._source}: scenario {cell.scenario!r}: bounds: {cell.strategy!r} scored {cell.score:g}, outside "
                f"{cell.scale_low:g} to {cell.scale_high:g}. Widen them and run again; no episode is played twice."
            )

    def raise_failures(self, result: object) -> None:
        if len(failures := self.campaign.failures()):
            raise CampaignError(failures, result)

    @contextmanager
    def _pool(self) -> Iterator[ActorPool]:
        with _players(self.campaign, self._workers) as pool:
            if not self._checked:
                _checked(self.campaign, pool, self._source)
                self._checked = True
            yield pool

    def _claim(self) -> None:
        if not self._store.claim:
            self._store.claim = self.folder.root, self.enter_context(claimed(self.folder.root))

    def _open(self) -> None:
        if self._opened:
            return
        self._claim()
        self.folder.begin(self.campaign.identity, dump_study(self.campaign.study))
        # Trials are planned later, so any that may be wanted again stay for now.
        unplanned = {identity for key, identity in self.campaign.identities.items() if key not in self.campaign.wanted}
        trials = {name for name in self._store.current() if name.partition("-")[0] in unplanned}
        self._store.keep_only({shard.name for shard in self.campaign.shards} | trials)
        self._opened = True

    def _write_record(self, note: str | None) -> None:
        self.folder.write_record(
            campaign=self.campaign.identity,
            note=note,
            usage=vars(self.usage),
            failures=self.campaign.failures().to_dict("records"),
        )


def _players(campaign: Campaign, workers: int | None) -> ActorPool:
    return ActorPool(Player, campaign.study, Bundle.of(campaign.study.root, campaign.files), workers)


def _checked(campaign: Campaign, pool: ActorPool, study: PathLike) -> pd.DataFrame:
    with naming(study):
        pairings = campaign.check(pool)
    seconds = pairings["seconds"].sum() / max(pool.size, 1)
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
