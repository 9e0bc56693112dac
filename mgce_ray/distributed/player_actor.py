"""The Ray actor that holds a `Player` or a `Simulation`, and keeps users' code within bounds."""

import os
import pickle
import resource
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil
import ray

from mgce_ray.common.errors import UserError
from mgce_ray.distributed.ray_internals import logs_folder
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.policies.devices import DEVICE_VARIABLE
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.player import Player, TaskResult

OUTPUT_BYTES, OUTPUT_CHECK_SECONDS = 4 * 2**20, 0.2
LEAK_BYTES = 512 * 2**20  # of growth since the first shards; a new actor costs only seconds


@ray.remote
class PlayerActor:
    def ready(self, kind: Callable[[Any, Any], Any], study: Any, bundle: Bundle) -> str:
        """Make `kind(study, snapshots)` with the files of `bundle`. Returns the node that Ray found for the actor."""
        if study.resources.gpus:
            os.environ[DEVICE_VARIABLE] = "cuda"
        _bound_output()
        self._player = kind(study.model_copy(update={"root": bundle.enter()}), bundle.snapshots())
        self._store: EpisodeStore | None = None
        self._settled_memory: int | None = None
        self._leak_bytes = min(LEAK_BYTES, study.resources.memory // 4 or LEAK_BYTES)
        return ray.get_runtime_context().get_node_id()

    def work(self, method: str, items: bytes, store: EpisodeStore | None, is_guarded: bool) -> TaskResult[Any]:
        """Call the player's `method` on the pickled `items`; if `is_guarded`, in a process of its own.

        Episodes go straight to a `store` that this node can reach, and otherwise back with the result.
        """
        if store:
            self._store = store if store.is_reachable() else None
        if is_guarded and isinstance(self._player, Player):
            self._player.guard()
        result = getattr(self._player, method)(pickle.loads(items))
        if method == "play" and self._has_leaked():
            result = replace(result, has_leaked=True)
        if result.parquet and self._store:
            try:
                return replace(result, parquet=None, file=self._store.add(result.parquet))
            except UserError:
                self._store = None
        return result

    def close(self) -> None:
        if isinstance(self._player, Player):
            self._player.close()

    def _has_leaked(self) -> bool:
        process = psutil.Process()
        memory = process.memory_info().rss
        self._settled_memory = self._settled_memory or memory
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return memory - self._settled_memory > self._leak_bytes or 0 < most_files < 2 * process.num_fds()


def _bound_output() -> None:
    """What games print goes to a file among Ray's logs, which starts over whenever it is full."""
    path = os.path.join(logs_folder(), f"mgce-actor-{os.getpid()}.log")
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (1, 2):
        os.dup2(descriptor, stream)

    def trim() -> None:
        while True:
            time.sleep(OUTPUT_CHECK_SECONDS)
            if os.fstat(descriptor).st_size > OUTPUT_BYTES:
                os.ftruncate(descriptor, 0)

    threading.Thread(target=trim, daemon=True).start()
