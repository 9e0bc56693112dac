"""A pool of long-lived Ray actors, each of which holds a `Player` or a `Simulation`. It follows the cluster's size."""

import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.distributed.capacity import NODE_WAIT_SECONDS, capacity, live_nodes, ray_options, require_room
from mgce_ray.distributed.parallel_map import get_result
from mgce_ray.distributed.player_actor import PlayerActor
from mgce_ray.distributed.runtime import is_embedded
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.schedule import ATTEMPTS, Schedule

QUEUED = 2  # tasks per actor, so that none waits for the driver
REVIEW_SECONDS = 1.0
WORTH_A_NODE = 120  # seconds of work left per actor, above which the autoscaler is asked for more
DEATHS_BEFORE_GUARDING = 2  # one may be the system's doing
CLOSING_SECONDS = 10


@dataclass
class Usage:
    """Where the time of playing went."""

    shards_by_node: Counter[str] = field(default_factory=Counter)
    tasks: int = 0
    playing_seconds: float = 0.0
    actor_seconds: float = 0.0
    driver_seconds: float = 0.0  # of CPU, in all threads

    def add_task(self, seconds: list[float]) -> None:
        """Count a task whose items took these `seconds`."""
        self.tasks += 1
        self.playing_seconds += sum(seconds)


@dataclass(eq=False)
class _Member:
    actor: Any
    node: str | None = None  # None while it starts
    store: EpisodeStore | None = None  # the last that it was told of
    place: Hashable = None  # where its last task leaves it; see `Schedule`
    is_retiring: bool = False  # it has leaked, and leaves once its tasks are done
    tasks: deque[tuple[ray.ObjectRef, list[Any]]] = field(default_factory=deque)


class ActorPool:
    """Work goes only to actors that have started, so a cluster with fewer free CPUs is slower but never stuck."""

    def __init__(self, kind: Callable[[Any, Any], Any], study: Any, bundle: Bundle, workers: int | None) -> None:
        self._resources, self._workers = study.resources, workers
        self._setup = kind, ray.put(study), ray.put(bundle)
        self._members: set[_Member] = set()
        self._free: deque[_Member] = deque()  # one entry for each free place in an actor's queue
        self._awaited: dict[ray.ObjectRef, _Member] = {}  # each member's oldest call
        self._failed_starts, self.size, self._warn_at = 0, 1, time.monotonic() + NODE_WAIT_SECONDS
        self._deaths = 0

    def __enter__(self) -> "ActorPool":
        require_room(self._resources)
        self._resize(None)
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss_all()

    def dismiss_all(self) -> None:
        """The next `run` starts new actors, which read the study's files afresh."""
        self._close(list(self._members))

    def run(
        self, method: str, schedule: Schedule[Any], store: EpisodeStore | None = None, usage: Usage | None = None
    ) -> None:
        """With a `store` the work is the campaign itself, and on a cluster actors leave as it runs out."""
        usage, reviewed, cpu = usage or Usage(), time.monotonic(), time.process_time()
        self._resize(schedule)
        while schedule.is_open():
            self._hand_out(method, schedule, store)
            for done in self._finished():
                if done in self._awaited:  # an earlier loss may have sent its actor away
                    self._collect(done, schedule, store, usage)
            if (now := time.monotonic()) - reviewed > REVIEW_SECONDS or not schedule.is_open():
                usage.actor_seconds += (now - reviewed) * sum(member.node is not None for member in self._members)
                reviewed = now
                if schedule:
                    self._resize(schedule)
                elif store and not is_embedded():
                    self._close([member for member in self._members if not (member.node and member.tasks)])
        usage.driver_seconds += time.process_time() - cpu

    def _hand_out(self, method: str, schedule: Schedule[Any], store: EpisodeStore | None) -> None:
        places = Counter(member.place for member in self._members if member.node and not member.is_retiring)
        for _ in range(len(self._free)):
            if not schedule:
                return
            if (member := self._free.popleft()) not in self._members or member.is_retiring:
                continue
            is_near_end = member.tasks and schedule.seconds_left < 2 * self.size  # so whoever is free first takes it
            places[member.place] -= 1
            if task := [] if is_near_end else schedule.next_task(self.size, member.place, places):
                member.place = schedule.place(task[-1])
            places[member.place] += 1
            if not task:
                self._free.append(member)
                continue
            items = pickle.dumps(task)  # Ray's own pickler would double the driver's cost
            is_guarded = self._deaths >= DEATHS_BEFORE_GUARDING
            call = member.actor.work.remote(method, items, None if member.store is store else store, is_guarded)
            member.store = store
            member.tasks.append((call, task))
            self._awaited[member.tasks[0][0]] = member

    def _finished(self) -> list[ray.ObjectRef]:
        """A wait costs time for each call, so a large pool lets several finish first."""
        calls = list(self._awaited)
        if not calls:
            time.sleep(0.1)
        if len(calls) > 16:
            return ray.wait(calls, num_returns=len(calls), timeout=0.1)[0]
        return ray.wait(calls, timeout=REVIEW_SECONDS)[0]

    def _collect(self, done: ray.ObjectRef, schedule: Schedule[Any], store: EpisodeStore | None, usage: Usage) -> None:
        member = self._awaited[done]
        try:
            result = get_result(done)
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError, ray.exceptions.ObjectLostError) as error:
            return self._handle_death(member, schedule, error)
        del self._awaited[done]
        task = member.tasks.popleft()[1]
        if member.tasks:
            self._awaited[member.tasks[0][0]] = member
        if member.node is None:
            member.node, self._failed_starts = result, 0
            self._free.extendleft([member])
            self._free.extend([member] * (QUEUED - 1))
            return None
        self._free.append(member)
        if store and (result.parquet or result.file):
            store.note(result.file or store.add(result.parquet), result.summaries)
            usage.shards_by_node[member.node] += len(result.summaries)
        usage.add_task(result.seconds)
        member.is_retiring |= result.has_leaked
        if member.is_retiring and not member.tasks:
            log.info("An actor's memory or open files kept growing, so it is replaced.")
            self._close([member])
            self._resize(schedule)
        return schedule.finish(task, result)

    def _handle_death(self, member: _Member, schedule: Schedule[Any], error: Exception) -> None:
        """Only the task that was running can be to blame, and not even that if the whole node went."""
        node_went = getattr(error, "preempted", False) or (member.node and member.node not in live_nodes())
        self._failed_starts += member.node is None and not node_went
        self._deaths += member.node is not None and not node_went
        if self._failed_starts > ATTEMPTS * self.size:
            raise UserError(f"actors fail to start. Are mgce-ray's libraries on every node? {error}") from error
        for number, (_, task) in enumerate(member.tasks):
            schedule.lose(task, suspect=number == 0 and not node_went)
        self._dismiss([member])
        self._resize(schedule)

    def _close(self, members: list[_Member]) -> None:
        """Dismiss them, after letting their games close. A busy one may be stuck, so it gets less time."""
        try:
            if calls := [member.actor.close.remote() for member in members if member.node]:
                is_busy = any(member.node and member.tasks for member in members)
                ray.wait(calls, num_returns=len(calls), timeout=REVIEW_SECONDS if is_busy else CLOSING_SECONDS)
        finally:
            self._dismiss(members)

    def _dismiss(self, members: list[_Member]) -> None:
        for member in members:
            ray.kill(member.actor)
            self._members.remove(member)
            if member.tasks:
                del self._awaited[member.tasks[0][0]]

    def _resize(self, schedule: Schedule[Any] | None) -> None:
        """Actors that wait for a place are what tells Ray's autoscaler to add nodes."""
        room = capacity(self._resources)
        if any(member.node for member in self._members):
            self._warn_at = time.monotonic() + NODE_WAIT_SECONDS
        elif time.monotonic() > self._warn_at:
            log.warning("No actor has started: the cluster is busy, or has no node for one. Waiting.")
            self._warn_at = math.inf
        self.size = min(self._workers or room, room)
        long = schedule is not None and not is_embedded() and schedule.seconds_left > WORTH_A_NODE * room
        wanted = self._workers or max(room + long * (room // 2 + 1), 1)
        starting = [member for member in self._members if member.node is None]
        self._dismiss(starting[: max(len(self._members) - wanted, 0)])
        for _ in range(wanted - len(self._members)):
            member = _Member(PlayerActor.options(**ray_options(self._resources)).remote())  # type: ignore[attr-defined]
            member.tasks.append((member.actor.ready.remote(*self._setup), []))
            self._members.add(member)
            self._awaited[member.tasks[0][0]] = member
