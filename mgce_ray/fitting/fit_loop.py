"""The one fit loop. It runs alone, or as one of a process group's data-parallel workers."""

import copy
import io
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from mgce_ray.common.tracking_events import emit

Weights = dict[str, np.ndarray]


class Learner(nn.Module):
    def losses(self, *batch: Tensor) -> Tensor:
        """One loss per row."""
        raise NotImplementedError

    def paces(self, trained: list[nn.Parameter]) -> dict[float, list[nn.Parameter]]:
        """The parameters by their share of the learning rate."""
        return {1.0: trained}

    def weights(self) -> Weights:
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    def load(self, weights: Weights) -> Self:
        """Take these weights, frozen. Arrays under other names are ignored."""
        self.load_state_dict({name: torch.tensor(weights[name]) for name in self.state_dict()})
        return self.requires_grad_(False)


@dataclass(frozen=True)
class FitJob:
    learner: Learner
    rows: tuple[Tensor, ...]
    steps: int
    batch_size: int
    peak_rate: float
    weight_decay: float = 0.0
    seed: int = 0
    largest_gradient: float | None = None


@dataclass(frozen=True)
class Share:
    """A data-parallel worker holds rows `rank`, `rank + workers` and so on, of `rows` in all."""

    rank: int
    workers: int
    rows: int


Fitter = Callable[[list[FitJob]], list[Weights]]
# Told the steps done, the latest loss, and how to get a checkpoint.
Watcher = Callable[[int, float, Callable[[], bytes]], None]
REPORTS = 50  # of the loss, in a fit


def fit_here(jobs: list[FitJob], threads: int | None = None) -> list[Weights]:
    """One job per core at a time."""
    device, stop = torch.device("cuda" if torch.cuda.is_available() else "cpu"), threading.Event()

    def fit(number: int) -> Weights:
        return fit_loop(jobs[number], device, stop=stop, watch=lambda step, loss, _: emit_loss(number, loss))

    threads = threads or torch.get_num_threads()
    with _one_thread(), ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(fit, range(len(jobs))))
        finally:
            stop.set()  # so that Ctrl-C need not wait for the other threads


def emit_loss(job: int, loss: float) -> None:
    emit({f"loss/{job}": loss})


def fit_loop(
    job: FitJob,
    device: torch.device,
    share: Share | None = None,
    stop: threading.Event | None = None,
    watch: Watcher | None = None,
    checkpoint: bytes | None = None,
) -> Weights:
    """AdamW on a one-cycle schedule. With a `share`, the process group's workers each add their rows of every batch."""
    share = share or Share(0, 1, len(job.rows[0]))
    learner = copy.deepcopy(job.learner).to(device)
    rows = [column.to(device) for column in job.rows]
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    groups = [{"params": group, "pace": pace} for pace, group in learner.paces(trained).items()]
    optimiser = torch.optim.AdamW(groups, job.peak_rate, (0.9, 0.99), weight_decay=job.weight_decay, fused=True)
    done = _restore(checkpoint, learner, optimiser) if checkpoint else 0
    batches = itertools.islice(_batches(share.rows, job.batch_size, job.seed), done, job.steps)
    with torch.enable_grad(), _one_thread():
        for step, batch in enumerate(batches, done):
            if stop and stop.is_set():
                break
            own = batch if share.workers == 1 else batch[batch % share.workers == share.rank] // share.workers
            # A worker with no row in this batch still owes the others its gradients, which are zero.
            chosen = (own if len(own) else batch[:1] * 0).to(device)
            loss = learner.losses(*(column[chosen] for column in rows)).sum() * (bool(len(own)) / len(batch))
            optimiser.zero_grad()
            loss.backward()
            if share.workers > 1:
                _sum_gradients(trained)
            if job.largest_gradient:
                nn.utils.clip_grad_norm_(trained, job.largest_gradient, foreach=True)
            for group in optimiser.param_groups:
                group["lr"] = job.peak_rate * group["pace"] * _one_cycle(step / job.steps)
            optimiser.step()
            if watch and (job.steps - step - 1) % max(job.steps // REPORTS, 1) == 0:
                mean = loss.item() * len(batch) / max(len(own), 1)
                watch(step + 1, mean, partial(_checkpoint, step + 1, learner, optimiser))
    return learner.weights()


def _checkpoint(steps: int, learner: Learner, optimiser: torch.optim.Optimizer) -> bytes:
    torch.save((steps, learner.state_dict(), optimiser.state_dict()), file := io.BytesIO())
    return file.getvalue()


def _restore(checkpoint: bytes, learner: Learner, optimiser: torch.optim.Optimizer) -> int:
    steps, weights, moments = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    learner.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    return steps


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Initialise weights repeatably, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums then have one order, so the weights are the same on any number of cores. The tensors are small."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _batches(rows: int, size: int, seed: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    for _ in itertools.count():
        # Equal parts, so that no step rests on a few left-over rows.
        yield from torch.randperm(rows, generator=generator).tensor_split(math.ceil(rows / size))


def _one_cycle(progress: float, warm_up: float = 0.2) -> float:
    if progress < warm_up:
        return 0.04 + 0.96 * progress / warm_up
    return 0.5 + 0.5 * math.cos(math.pi * (progress - warm_up) / (1 - warm_up))


def _sum_gradients(parameters: list[nn.Parameter]) -> None:
    """One exchange for all of them: the models are small, so latency is the cost."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(total)
    for gradient, part in zip(gradients, total.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))
