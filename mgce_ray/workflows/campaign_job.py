"""A campaign with its run folder and its actors: resuming it, playing it, and writing its results."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import pandas as pd

from mgce_ray.common.errors import CampaignError, UserError, naming
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.core.cells import Key, scenarios_of
from mgce_ray.core.study_file import (
    OBJECTS_FOLDER,
    StudySource,
    dump_study,
    load_play_study,
    pickle_name,
    study_label,
)
from mgce_ray.core.training_runs import by_run, checkpoints
from mgce_ray.distributed.actor_pool import Usage
from mgce_ray.distributed.workers import CampaignWorkers
from mgce_ray.games.describe_scenarios import describe_scenario
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.campaign_messages import ReuseLog, campaign_notes
from mgce_ray.rollouts.cell_scores import pairing
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.format_1_identity import Format1Identities
from mgce_ray.rollouts.reuse import Reuse
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.scenario_descriptions import description_table
from mgce_ray.tables.score_tables import CELL
from mgce_ray.tables.table_files import write_table
from mgce_ray.workflows.kept_scales import keep_scales
from mgce_ray.workflows.time_estimate import checked_pairings


def load_campaign(study: StudySource, replayed_from: PathLike | None = None) -> Campaign:
    """The campaign of a `study`. Its messages tell the user to give `replayed_from` to `mgce replay`."""
    declared = load_play_study(study)
    with naming(study_label(study)):
        for live in declared.live_objects:
            live.freeze()
        return Campaign(declared, study_label(replayed_from or study))


class CampaignJob(ExitStack):
    """Plays a `study` into the folder `out`, which is locked until the `with` block ends.

    Nothing is written until the study has passed its dry run. `workers` and `address` are as for `rollout`, and
    `on_start` is called once the first worker has been started.
    """

    def __init__(
        self,
        study: StudySource,
        out: PathLike,
        workers: int | None,
        address: str | None,
        on_start: Callable[[], object] = int,
    ) -> None:
        super().__init__()
        self.folder = RunFolder.for_writing(out)
        self.campaign, self._store = load_campaign(study, out), EpisodeStore(self.folder / "episodes")
        self._source, self.workers = study_label(study), CampaignWorkers(self.campaign, workers, address, on_start)
        self.earlier_record: dict[str, Any] = {}  # the folder's, before this job
        self.usage, self.settings = Usage(), self.campaign.study.model_dump(mode="json", exclude={"root"})
        self._reuse_log = ReuseLog({}, set())
        self._former_identity: str | None = None
        self._is_checked = self._is_open = self._has_given_scores = False

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            if self.folder.exists():
                self._lock_folder()
                self.earlier_record = self.folder.read_record()
            self.enter_context(self.workers)
            self._resume()
            undo.pop_all()
        return self

    def play(self, label: str) -> None:
        """Play what the campaign wants and the folder lacks, under a progress bar with this `label`."""
        while (renewed := self.campaign.renew_mixed()) or self.campaign.missing():
            if renewed and self._has_given_scores:
                raise UserError(f"{self._source}: {next(iter(renewed.values()))}. Run the command again.")
            if renewed:
                self.workers.dismiss_all()
            self._reuse_log.reasons |= renewed
            self._reuse_log.announce(self.campaign)
            if not self._is_checked:
                checked_pairings(self.campaign, self.workers, self._source)
                self._is_checked = True
            self._open()
            with naming(self._source):
                self.campaign.play(partial(self.workers.run, "play", store=self._store, usage=self.usage), label)
            if self._reuse_log.reasons:  # so that an earlier generation's episodes are not taken for this one's
                self._set_other_episodes_aside()

    def play_apart(self, cells: set[Key], episodes: range) -> pd.DataFrame:
        """The scores of other `episodes` of these `cells`, which are kept in `verification/`."""
        store, other = EpisodeStore(self.folder / "verification", self._store.lock), copy.copy(self.campaign)
        reuse = Reuse(other.study, store)
        with naming(self._source):
            other.resume(reuse.summaries, reuse.choose(other.cells, other.first_identities, self.workers))
        other.want([cell for cell in other.cells if cell.key in cells], episodes)
        store.keep_only({shard.name for shard in other.shards})
        (reuse_log := ReuseLog(reuse.reasons, reuse.unchecked)).announce(other)
        while other.missing():
            other.play(partial(self.workers.run, "play", store=store), "Verifying")
        store.keep_only({shard.name for shard in other.shards})
        log.info("To verify: %s", reuse_log.account(other))
        return self.by_run(other.scores())

    def stored_shards(self) -> set[str]:
        """The names of the shards that are now current in the folder."""
        return self._store.current()

    def scores(self) -> pd.DataFrame:
        """By strategy, run and step. A trial's `paired` is its score from the same starts in the base environment."""
        self._open()
        self._has_given_scores = True
        scores, trials = self.campaign.scores(), self.campaign.trials()
        if names := [
            shard.name for key in trials for shard in self.campaign.wanted[key] if shard.name in self.campaign.summaries
        ]:
            episodes = self._store.with_base_scores(self._store.of_shards(names)[[*CELL, "episode", "score"]])
            scores = scores.merge(pairing(episodes, scores), how="left")
        return self.by_run(scores)

    def by_run(self, table: pd.DataFrame) -> pd.DataFrame:
        """A `table` of the campaign's cells, with each entrant as its strategy, run and step."""
        return by_run(table, checkpoints(self.campaign.study))

    def write_scores(self, note: str | None = None) -> pd.DataFrame:
        scores = self.scores()
        self._store.keep_only({shard.name for shard in self.campaign.shards})
        scores = self._with_metrics(scores)
        write_table(scores, self.folder / "scores.csv")
        descriptions = [describe_scenario(scenario) for scenario in scenarios_of(self.campaign.cells)]
        write_table(description_table(descriptions), self.folder / "scenarios.csv")
        if (tags := self.campaign.tags()).empty:
            (self.folder / "tags.csv").delete()
        else:
            write_table(tags, self.folder / "tags.csv")
        if scores["scale_low"].isna().any():
            keep_scales(self.folder, scores)
        self.report(note)
        emit({"scores": scores})
        self.check_bounds(scores)
        return scores

    def _with_metrics(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Each metric's mean. `steps` is there already."""
        listed = [name for spec in self.campaign.study.scenarios.values() for name in spec.metrics]
        if scores.empty or not (metrics := [name for name in dict.fromkeys(listed) if name not in scores]):
            return scores
        episodes = self._store.read(CELL).reindex(columns=[*CELL, *metrics]).astype(dict.fromkeys(metrics, "Float64"))
        if "success" in metrics:  # as for `score: success`, an episode that does not report it has none
            reports = episodes["success"].notna().groupby(episodes["scenario"]).transform("any")
            episodes.loc[reports & episodes["success"].isna(), "success"] = 0
        means = episodes.astype(dict.fromkeys(CELL, "str")).groupby(CELL).mean().astype(float)
        return scores.merge(self.by_run(means.reset_index()), how="left")

    def episodes_of(self, cell: Key) -> pd.DataFrame:
        return self._store.of_shards([shard.name for shard in self.campaign.wanted[cell]])

    def check_bounds(self, scores: pd.DataFrame) -> None:
        outside = scores.query("score < scale_low or score > scale_high")
        if len(outside):
            cell = outside.iloc[0]
            raise UserError(
                f"{self._source}: scenario {cell.scenario!r}: bounds: {cell.strategy!r} scored {cell.score:g}, outside "
                f"{cell.scale_low:g} to {cell.scale_high:g}. Widen them and run again; no episode is played twice."
            )

    def raise_failures(self, result: object) -> None:
        if len(failures := self.campaign.failures()):
            raise CampaignError(failures, result)

    def _resume(self) -> None:
        campaign, reuse = self.campaign, Reuse(self.campaign.study, self._store)
        with naming(self._source):
            campaign.resume(reuse.summaries, reuse.choose(campaign.cells, campaign.first_identities, self.workers))
        campaign.set_aside = reuse.set_aside
        if reuse.has_format_1 and not reuse.reasons:
            self._former_identity = Format1Identities(campaign.study).of_campaign(campaign.cells)
        self._reuse_log = ReuseLog(reuse.reasons, reuse.unchecked)
        if self.earlier_record and self.earlier_record.get("campaign") != self._former_identity:
            self._reuse_log.compare(campaign, self.earlier_record.get("inputs"))

    def _lock_folder(self) -> None:
        if not self._store.lock:
            self._store.lock = self.folder.root, self.enter_context(locked(self.folder.root))

    def _open(self) -> None:
        if self._is_open:
            return
        self._lock_folder()
        campaign = self.campaign
        self.folder.begin(campaign.identity, dump_study(campaign.study), self._former_identity, inputs=campaign.inputs)
        for live in campaign.study.live_objects:
            if not (file := self.folder / OBJECTS_FOLDER / pickle_name(live.reference)).exists():
                file.write(live.freeze())
        self._set_other_episodes_aside()
        self._is_open = True

    def _set_other_episodes_aside(self) -> None:
        # Trials are planned later, so any that may be wanted again stay for now.
        unplanned = {identity for key, identity in self.campaign.identities.items() if key not in self.campaign.wanted}
        trials = {name for name in self._store.current() if name.partition("-")[0] in unplanned}
        self._store.keep_only({shard.name for shard in self.campaign.shards} | trials)

    def report(self, note: str | None) -> None:
        """Log and record how the campaign went. `note` says why no model was fitted, if none was."""
        campaign, notes = self.campaign, campaign_notes(self.campaign)
        log.info("%s", account := self._reuse_log.account(campaign))
        for text in notes:
            log.warning("%s", text)
        self.folder.write_record(
            campaign=campaign.identity,
            note=note,
            notes=notes,
            reuse=[account, *self._reuse_log.announced],
            usage=vars(self.usage),
            failures=campaign.failures().to_dict("records"),
            failed_episodes=campaign.failed_episodes().to_dict("records"),
            inputs=campaign.inputs,
            batches=campaign.batches,
        )
