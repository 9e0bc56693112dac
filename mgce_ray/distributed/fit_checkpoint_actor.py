"""Fits' checkpoints and losses, kept on the driver's node. Ray Train's own would need a disk that all workers share."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote(num_cpus=0)
class CheckpointActor:
    """Jobs are known by their position in the list given to `fit_on_ray`."""

    def __init__(self) -> None:
        self._checkpoints: dict[int, bytes] = {}
        self._losses: list[tuple[int, float]] = []

    def record(self, job: int, loss: float, checkpoint: bytes | None) -> None:
        self._losses.append((job, loss))
        if checkpoint:
            self._checkpoints[job] = checkpoint

    def latest_checkpoints(self, jobs: list[int]) -> dict[int, bytes]:
        return {job: self._checkpoints[job] for job in jobs if job in self._checkpoints}

    def take_losses(self) -> list[tuple[int, float]]:
        """The jobs and losses that were recorded since the last call."""
        losses, self._losses = self._losses, []
        return losses


def start_checkpoint_actor() -> Any:
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return CheckpointActor.options(scheduling_strategy=this_node).remote()  # type: ignore[attr-defined]
