"""A campaign's workers: one child process for as long as the job is small, and Ray's actors once it is not."""

import os
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import ray

from mgce_ray.core.resources import Resources
from mgce_ray.distributed.actor_pool import ActorPool, Usage
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.crash_guard import GuardedStage
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.rollouts.player import Player
from mgce_ray.rollouts.schedule import Schedule

RAY_START_SECONDS = 4.0  # to start and stop an embedded Ray and its actors, as measured on two cores
SMALL_JOB_CELLS = 40  # a dry run of more would by itself take longer than that


def needs_ray(workers: int | None, address: str | None) -> bool:
    """Whether the caller has asked for Ray, with `workers`, an `address` or a Ray of its own."""
    return bool(workers or address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())


class CampaignWorkers(ExitStack):
    """Nothing starts until there is work, and all of it stops with the `with` block.

    Args:
        campaign: what they play.
        workers: how many actors, if the user has said.
        address: of a cluster to join.
        on_start: is called when the first of them has been started.
    """

    def __init__(
        self, campaign: Campaign, workers: int | None, address: str | None, on_start: Callable[[], object] = int
    ) -> None:
        super().__init__()
        self._campaign, self._workers, self._address, self._on_start = campaign, workers, address, on_start
        self._pool: ActorPool | None = None
        self._player: Player | None = None
        self._local_place: Hashable = None
        self._local_seconds = 0.0
        is_small = len(campaign.cells) <= SMALL_JOB_CELLS and campaign.study.resources == Resources()
        self.is_ray_requested = needs_ray(workers, address)
        self._is_local = is_small and not self.is_ray_requested
        self.callback(self._close_player)

    @property
    def size(self) -> int:
        """How many play a job that is not small."""
        return self._pool.size if self._pool else os.cpu_count() or 1

    @property
    def has_actors(self) -> bool:
        return self._pool is not None

    def seconds_for(self, work_seconds: float, shards: int, has_actors: bool) -> tuple[float, int]:
        """How long it takes to play what takes one core `work_seconds`, and on how many workers.

        The work is in so many `shards`, and `has_actors` says whether Ray has started by then.
        """
        if not has_actors and not self.is_ray_requested and work_seconds <= RAY_START_SECONDS:
            return work_seconds, 1
        count = max(min(self.size, shards), 1)
        return work_seconds / count + RAY_START_SECONDS * (not has_actors), count

    def run(
        self, method: str, schedule: Schedule[Any], store: EpisodeStore | None = None, usage: Usage | None = None
    ) -> None:
        """Run a `Player`'s `method` over a `schedule`. Episodes go to the `store`, and timings to `usage`."""
        while self._is_local and schedule:
            self._is_local = max(schedule.seconds_left, self._local_seconds / 2) <= RAY_START_SECONDS
            if self._is_local:
                self._run_task(method, schedule, store, usage or Usage())
        if schedule:
            self._close_player()
            self._actors().run(method, schedule, store, usage)

    def dismiss_all(self) -> None:
        """Free the CPUs. The next `run` starts new processes, which read the study's files afresh."""
        self._close_player()
        if self._pool:
            self._pool.dismiss_all()

    def start_ray(self) -> None:
        """Have a Ray from now until the block ends."""
        self.enter_context(ray_session(self._address, self._workers))

    @cached_property
    def _bundle(self) -> Bundle:
        study = self._campaign.study
        return Bundle.of(study.root, needed_files(study), self._campaign.snapshot)

    def _actors(self) -> ActorPool:
        if self._pool is None:
            self._on_start()
            self.start_ray()
            self._pool = self.enter_context(ActorPool(Player, self._campaign.study, self._bundle, self._workers))
        return self._pool

    def _run_task(self, method: str, schedule: Schedule[Any], store: EpisodeStore | None, usage: Usage) -> None:
        study, snapshots, is_starting = self._campaign.study, self._campaign.snapshot.paths, self._player is None
        if self._player is None:
            self._player = Player(study, snapshots, GuardedStage(study, snapshots, quiet=True))
            self._on_start()
        task, start = schedule.next_task(1, self._local_place), time.monotonic()
        self._local_place = schedule.place(task[-1])
        result = getattr(self._player, method)(task)
        seconds = time.monotonic() - start
        # Imports and loading would have to be done again on Ray, so they are no reason to go there.
        self._local_seconds += 0 if is_starting else min(seconds, RAY_START_SECONDS / 2)
        if store and result.parquet:
            store.note(store.add(result.parquet), result.summaries)
            usage.shards_by_node["local"] += len(result.summaries)
        usage.add_task(result.seconds)
        usage.actor_seconds += seconds
        schedule.finish(task, result)

    def _close_player(self) -> None:
        player, self._player = self._player, None
        if player:
            player.close()
