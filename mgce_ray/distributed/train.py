"""The fit loop on Ray Train."""

import os
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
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

from mgce_ray.core.errors import UserError
from mgce_ray.distributed.runtime import cluster_size
from mgce_ray.models.fitting import FitJob, Weights, fit_loop

T = TypeVar("T")


def fit_on_ray(jobs: list[FitJob], workers: int | None = None) -> list[Weights]:
    """By default one worker per job, as far as there are GPUs, or else CPUs."""
    return on_train_workers(_fit_jobs, jobs, workers or min(len(jobs), cluster_size("GPU") or cluster_size("CPU") or 1))


def _fit_jobs(jobs: list[FitJob], device: torch.device, shared: bool) -> list[Weights]:
    """Workers take whole jobs if there are enough, since exchanging gradients costs more than a small step."""
    if not shared or len(jobs) < dist.get_world_size():
        return [fit_loop(job, device, shared) for job in jobs]
    workers = dist.get_world_size()
    parts: list[Any] = [None] * workers
    dist.all_gather_object(parts, [fit_loop(job, device) for job in jobs[dist.get_rank() :: workers]])
    return [parts[n % workers][n // workers] for n in range(len(jobs))]


def on_train_workers(loop: Callable[[Any, torch.device, bool], T], job: Any, workers: int) -> T:
    """Run `loop` in a process group of `workers`, on GPUs if there is one each, and return rank 0's result."""
    use_gpu = cluster_size("GPU") >= workers
    if not use_gpu and workers > max(cluster_size("CPU"), 1):
        raise UserError(f"--workers {workers}: this Ray has only {cluster_size('CPU')} CPUs. Ask for fewer.")
    # Nothing is checkpointed, so the workers need not share this folder.
    with tempfile.TemporaryDirectory(prefix="mgce-train-", ignore_cleanup_errors=True) as storage:
        trainer = TorchTrainer(
            _work,
            train_loop_config={"loop": loop, "job": [ray.put(job)]},
            torch_config=_SelfConnecting(),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(storage_path=storage),
        )
        return _off_main_thread(trainer.fit).return_value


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
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)


def _use_interface_of(host: str) -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _off_main_thread(call: Callable[[], Any]) -> Any:
    """On the main thread, Ray Train takes Ctrl-C over for good, and turns it into exit status 0."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
