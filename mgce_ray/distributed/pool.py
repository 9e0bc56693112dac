"""A pool of long-lived Ray actors, each of which holds a `Player` or a `Simulation`."""

from collections.abc import Callable
from dataclasses import replace
from types import TracebackType
from typing import Any

import ray

from mgce_ray.core.errors import UserError
from mgce_ray.core.user_code import enter_root
from mgce_ray.distributed.runtime import cluster_size
from mgce_ray.distributed.tasks import get_result
from mgce_ray.rollouts.episodes import EpisodeStore
from mgce_ray.rollouts.player import TaskResult
from mgce_ray.rollouts.schedule import ATTEMPTS, Schedule


@ray.remote(num_cpus=1)
class PlayerActor:
    def __init__(self, make_player: Callable[[], Any], root: str, store: EpisodeStore | None, driver_node: str) -> None:
        enter_root(root)
        self._player = make_player()
        # Another node's disk is not the driver's, so from there the episodes travel back with the result.
        self._store = store if ray.get_runtime_context().get_node_id() == driver_node else None

    def ready(self) -> None:
        """Returns once Ray has found the actor a CPU."""

    def work(self, method: str, items: list[Any]) -> TaskResult[Any]:
        result = getattr(self._player, method)(items)
        if result.parquet and self._store:
            self._store.add(result.parquet)
            return replace(result, parquet=None)
        return result


class ActorPool:
    """Work goes only to actors that have started, so a cluster with fewer free CPUs is slower but never stuck."""

    def __init__(
        self, make_player: Callable[[], Any], root: str, store: EpisodeStore | None, workers: int | None
    ) -> None:
        self.size = workers or max(cluster_size("CPU"), 1)
        self._store = store
        self._arguments = (make_player, root, store, ray.get_runtime_context().get_node_id())
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, list[Any]]] = {}  # a starting actor has no task
        self._failed_starts = 0

    def __enter__(self) -> "ActorPool":
        for _ in range(self.size):
            self._start_actor()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)

    def run(self, method: str, schedule: Schedule[Any]) -> None:
        while schedule or any(task for _, task in self._busy.values()):
            while self._idle and schedule:
                actor, task = self._idle.pop(), schedule.next_task(self.size)
                self._busy[actor.work.remote(method, task)] = actor, task
            [done], _ = ray.wait(list(self._busy))
            self._collect(done, schedule)

    def _collect(self, done: ray.ObjectRef, schedule: Schedule[Any]) -> None:
        actor, task = self._busy.pop(done)
        try:
            result = get_result(done)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            self._failed_starts += not task
            if self._failed_starts > ATTEMPTS * self.size:
                raise UserError(f"actors fail to start. Is mgce-ray installed on every node? {error}") from error
            ray.kill(actor)
            self._start_actor()
            schedule.lose(task)
            return
        self._idle.append(actor)
        self._failed_starts = 0
        if task:
            if result.parquet and self._store:
                self._store.add(result.parquet)
            schedule.finish(task, result)

    def _start_actor(self) -> None:
        actor = PlayerActor.remote(*self._arguments)  # type: ignore[attr-defined]
        self._busy[actor.ready.remote()] = actor, []
