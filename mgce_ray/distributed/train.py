"""Running the fit loop on Ray Train's workers."""

import os
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from mgce_ray.common.argument_names import argument
from mgce_ray.common.threads import in_thread
from mgce_ray.core.resources import Resources
from mgce_ray.distributed.capacity import require_room
from mgce_ray.distributed.fit_checkpoint_actor import start_checkpoint_actor
from mgce_ray.distributed.ray_internals import WithoutPlacementGroupCleaner
from mgce_ray.distributed.runtime import cluster_size, is_embedded
from mgce_ray.fitting.fit_loop import FitJob, ProgressCallback, RowShard, Weights, emit_loss, fit_loop

T = TypeVar("T")

MAX_FAILURES = 5  # restarts of the worker group, before the fit fails
CHECKPOINT_SECONDS = 5.0  # between a job's checkpoints, and so the most work that a lost worker costs
LOSS_POLL_SECONDS = 0.5
RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
COLLECTIVE_TIMEOUT = timedelta(days=1)  # a worker that has finished its jobs waits this long for the slowest


@dataclass(frozen=True)
class _Assignment:
    """What one worker does of one job."""

    number: int  # the job's position in the list
    job_ref: Any  # the job in Ray's object store, with this worker's rows alone
    shard: RowShard | None  # None if the worker has the whole job


@dataclass(frozen=True)
class _FitPlan:
    assignments: list[list[_Assignment]]  # by rank
    checkpoint_actor: Any
    checkpoint_seconds: float


def fit_on_ray(jobs: list[FitJob], workers: int | None = None) -> list[Weights]:
    """By default one worker per job, as far as there are GPUs, or else CPUs. A lost worker's jobs resume."""
    workers = workers or min(len(jobs), cluster_size("GPU") or cluster_size("CPU") or 1)
    plan = _FitPlan(_assign(jobs, workers), start_checkpoint_actor(), CHECKPOINT_SECONDS)
    try:
        # On the main thread, Ray Train takes Ctrl-C over for good, and turns it into exit status 0.
        fitting = in_thread(lambda: on_train_workers(_fit_assignments, plan, workers))
        while True:
            ended = wait([fitting], LOSS_POLL_SECONDS).done
            for number, loss in ray.get(plan.checkpoint_actor.take_losses.remote()):
                emit_loss(number, loss)
            if ended:
                return [fitting.result()[number] for number in range(len(jobs))]
    finally:
        ray.kill(plan.checkpoint_actor)


def _assign(jobs: list[FitJob], workers: int) -> list[list[_Assignment]]:
    """Workers take whole jobs if there are enough, since exchanging gradients costs more than a small step."""
    assignments: list[list[_Assignment]] = [[] for _ in range(workers)]
    is_split = [len(jobs) < workers <= min(job.batch_size, len(job.rows[0])) for job in jobs]
    # Split jobs come first, because they need all workers at once.
    for number, job in enumerate(jobs):
        if is_split[number]:
            for rank in range(workers):
                rows = tuple(column[rank::workers].clone() for column in job.rows)
                shard = RowShard(rank, workers, len(job.rows[0]))
                assignments[rank].append(_Assignment(number, ray.put(replace(job, rows=rows)), shard))
    for number, job in enumerate(jobs):
        if not is_split[number]:
            assignments[number % workers].append(_Assignment(number, ray.put(job), None))
    return assignments


def _fit_assignments(plan: _FitPlan, device: torch.device, in_group: bool) -> dict[int, Weights]:
    """In each worker: fit its assignments, and return every job's weights by its number."""
    rank = dist.get_rank() if in_group else 0
    assignments = plan.assignments[rank]
    numbers = [assignment.number for assignment in assignments]
    checkpoints = ray.get(plan.checkpoint_actor.latest_checkpoints.remote(numbers))
    fitted = {}
    for assignment in assignments:
        job, number = ray.get(assignment.job_ref), assignment.number
        # All workers of a split job have the same weights, so one of them records for all.
        on_progress = _recorder(plan, number, job.steps) if assignment.shard is None or rank == 0 else None
        fitted[number] = fit_loop(
            job, device, assignment.shard, on_progress=on_progress, checkpoint=checkpoints.get(number)
        )
    by_rank: list[Any] = [fitted] * len(plan.assignments)
    if in_group:
        dist.all_gather_object(by_rank, fitted)
    return {number: weights for of_rank in reversed(by_rank) for number, weights in of_rank.items()}


def _recorder(plan: _FitPlan, number: int, last_step: int) -> ProgressCallback:
    """Sends each loss of one job to the checkpoint actor, with a checkpoint when one is due."""
    saved_at = time.monotonic()

    def record(step: int, loss: float, make_checkpoint: Callable[[], bytes]) -> None:
        nonlocal saved_at
        checkpoint = None
        if step == last_step or time.monotonic() - saved_at > plan.checkpoint_seconds:
            saved_at = time.monotonic()
            checkpoint = make_checkpoint()
        plan.checkpoint_actor.record.remote(number, loss, checkpoint)

    return record


def on_train_workers(loop: Callable[[Any, torch.device, bool], T], payload: Any, workers: int) -> T:
    """Call `loop(payload, device, in_group)` in each of `workers`, and return rank 0's result.

    They use GPUs if there is one each. `in_group` says whether they form a process group, which a lone one does not.
    """
    use_gpu = cluster_size("GPU") >= workers
    if not use_gpu:
        require_room(Resources(), workers, argument("workers", workers))
    # Ray Train writes no checkpoint, so the workers need not share this folder.
    with tempfile.TemporaryDirectory(prefix="mgce-train-", ignore_cleanup_errors=True) as storage:
        trainer = (_EmbeddedTrainer if is_embedded() else TorchTrainer)(
            _run_worker,
            train_loop_config={"loop": loop, "payload": [ray.put(payload)]},
            torch_config=_NoRendezvousConfig(),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(
                storage_path=storage, failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES)
            ),
        )
        return trainer.fit().return_value  # type: ignore[attr-defined]


class _EmbeddedTrainer(WithoutPlacementGroupCleaner, TorchTrainer):
    """The trainer for a Ray that has no dashboard."""


class _SharedDevices(Backend):
    share_cuda_visible_devices = True


class _NoRendezvousConfig(TorchConfig):
    """Leaves the process group to `_join_group`. Torch's own rendezvous listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def _run_worker(config: dict[str, Any]) -> Any:
    context, device = ray.train.get_context(), get_device()
    payload = ray.get(config["payload"][0])
    if context.get_world_size() == 1:
        return config["loop"](payload, device, False)
    _join_group(context.get_world_rank(), context.get_world_size(), device)
    try:
        return config["loop"](payload, device, True)
    finally:
        dist.destroy_process_group()


def _join_group(rank: int, size: int, device: torch.device) -> None:
    """Meet on the address of the Ray node, which is loopback when Ray is embedded."""
    host = ray.util.get_node_ip_address()
    _use_interface_of(host)
    with closing(socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])) as listener:
        host, port = broadcast_from_rank_zero(listener.getsockname()[:2])
        descriptor = listener.detach() if rank == 0 else None
    store = dist.TCPStore(host, port, size, rank == 0, RENDEZVOUS_TIMEOUT, master_listen_fd=descriptor)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=COLLECTIVE_TIMEOUT)


def _use_interface_of(host: str) -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
