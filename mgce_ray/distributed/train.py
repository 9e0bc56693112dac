"""The fit loop on Ray Train."""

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
from mgce_ray.distributed.checkpoint_actor import start_checkpoint_actor
from mgce_ray.distributed.runtime import cluster_size, is_embedded
from mgce_ray.fitting.fit_loop import FitJob, Share, Weights, emit_loss, fit_loop

T = TypeVar("T")


MOST_FAILURES = 5
CHECKPOINT_SECONDS = 5.0


@dataclass(frozen=True)
class _Part:
    """What one worker does of one job. `job` refers to it with that worker's rows alone."""

    number: int
    job: Any
    share: Share | None


def fit_on_ray(jobs: list[FitJob], workers: int | None = None) -> list[Weights]:
    """By default one worker per job, as far as there are GPUs, or else CPUs. A lost worker's jobs resume."""
    workers = workers or min(len(jobs), cluster_size("GPU") or cluster_size("CPU") or 1)
    parts, keeper = _divide(jobs, workers), start_checkpoint_actor()
    try:
        # On the main thread, Ray Train takes Ctrl-C over for good, and turns it into exit status 0.
        outcome = in_thread(lambda: on_train_workers(_fit_parts, (parts, keeper, CHECKPOINT_SECONDS), workers))
        while True:
            ended = wait([outcome], 0.5).done
            for number, _, loss in ray.get(keeper.news.remote()):
                emit_loss(number, loss)
            if ended:
                return [outcome.result()[number] for number in range(len(jobs))]
    finally:
        ray.kill(keeper)


def _divide(jobs: list[FitJob], workers: int) -> list[list[_Part]]:
    """Workers take whole jobs if there are enough, since exchanging gradients costs more than a small step."""
    parts: list[list[_Part]] = [[] for _ in range(workers)]
    split = [len(jobs) < workers <= min(job.batch_size, len(job.rows[0])) for job in jobs]
    for number in sorted(range(len(jobs)), key=lambda number: not split[number]):
        job = jobs[number]
        for rank in range(workers) if split[number] else [number % workers]:
            own = replace(job, rows=tuple(c[rank::workers].clone() for c in job.rows)) if split[number] else job
            parts[rank].append(
                _Part(number, ray.put(own), Share(rank, workers, len(job.rows[0])) if split[number] else None)
            )
    return parts


def _fit_parts(setup: tuple[list[list[_Part]], Any, float], device: torch.device, shared: bool) -> dict[int, Weights]:
    (parts, keeper, pause), rank = setup, dist.get_rank() if shared else 0
    checkpoints, fitted = ray.get(keeper.states.remote([part.number for part in parts[rank]])), {}
    for part in parts[rank]:
        job, saved = ray.get(part.job), time.monotonic()

        def watch(
            step: int, loss: float, checkpoint: Callable[[], bytes], part: _Part = part, last: int = job.steps
        ) -> None:
            nonlocal saved
            due = step == last or time.monotonic() - saved > pause
            saved = time.monotonic() if due else saved
            keeper.keep.remote(part.number, step, loss, checkpoint() if due else None)

        own = watch if part.share is None or rank == 0 else None
        fitted[part.number] = fit_loop(job, device, part.share, watch=own, checkpoint=checkpoints.get(part.number))
    gathered: list[Any] = [fitted] * len(parts)
    if shared:
        dist.all_gather_object(gathered, fitted)
    return {number: weights for own in reversed(gathered) for number, weights in own.items()}


def on_train_workers(loop: Callable[[Any, torch.device, bool], T], job: Any, workers: int) -> T:
    """Run `loop` in a process group of `workers`, on GPUs if there is one each, and return rank 0's result."""
    use_gpu = cluster_size("GPU") >= workers
    if not use_gpu:
        require_room(Resources(), workers, f"{argument('workers', workers)}")
    # Ray Train writes no checkpoint, so the workers need not share this folder.
    with tempfile.TemporaryDirectory(prefix="mgce-train-", ignore_cleanup_errors=True) as storage:
        trainer = (_EmbeddedTrainer if is_embedded() else TorchTrainer)(
            _work,
            train_loop_config={"loop": loop, "job": [ray.put(job)]},
            torch_config=_SelfConnecting(),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(
                storage_path=storage, failure_config=ray.train.FailureConfig(max_failures=MOST_FAILURES)
            ),
        )
        return trainer.fit().return_value  # type: ignore[attr-defined]


class _EmbeddedTrainer(TorchTrainer):
    """Without the actor that tidies up after a dead controller. It needs the dashboard, which an embedded Ray lacks,
    and each fit would end with a wait of twelve seconds for it.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


class _SharedDevices(Backend):
    share_cuda_visible_devices = True


class _SelfConnecting(TorchConfig):
    """Leaves the process group to `_join_group`. Torch's own rendezvous listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def _work(config: dict[str, Any]) -> Any:
    context, device = ray.train.get_context(), get_device()
    job = ray.get(config["job"][0])
    if context.get_world_size() == 1:
        return config["loop"](job, device, False)
    _join_group(context.get_world_rank(), context.get_world_size(), device)
    try:
        return config["loop"](job, device, True)
    finally:
        dist.destroy_process_group()


def _join_group(rank: int, size: int, device: torch.device) -> None:
    """Meet on the address of the Ray node, which is loopback when Ray is embedded."""
    host = ray.util.get_node_ip_address()
    _use_interface_of(host)
    with closing(socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])) as listener:
        host, port = broadcast_from_rank_zero(listener.getsockname()[:2])
        descriptor = listener.detach() if rank == 0 else None
    store = dist.TCPStore(host, port, size, rank == 0, timedelta(minutes=5), master_listen_fd=descriptor)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size, timeout=timedelta(days=1)
    )


def _use_interface_of(host: str) -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
