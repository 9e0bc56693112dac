"""Fits' checkpoints and losses, kept on the driver's node. Ray Train's own would need a disk that all workers share."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
class CheckpointActor:
    def __init__(self) -> None:
        self._states: dict[int, bytes] = {}
        self._news: list[tuple[int, int, float]] = []

    def keep(self, job: int, step: int, loss: float, state: bytes | None) -> None:
        self._news.append((job, step, loss))
        if state:
            self._states[job] = state

    def states(self, jobs: list[int]) -> dict[int, bytes]:
        return {job: self._states[job] for job in jobs if job in self._states}

    def news(self) -> list[tuple[int, int, float]]:
        news, self._news = self._news, []
        return news


def start_checkpoint_actor() -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return CheckpointActor.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
