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
from mgce_ray.fitting.adamw import AdamW

Weights = dict[str, np.ndarray]


class Learner(nn.Module):
    """A module that the fit loop can train."""

    def losses(self, *batch: Tensor) -> Tensor:
        """One loss per row."""
        raise NotImplementedError

    def rate_factors(self, trained: list[nn.Parameter]) -> dict[float, list[nn.Parameter]]:
        """The trained parameters, grouped by the factor that multiplies their learning rate."""
        return {1.0: trained}

    def weights(self) -> Weights:
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    def load(self, weights: Weights) -> Self:
        """Take these weights, frozen. Arrays under other names are ignored."""
        self.load_state_dict({name: torch.tensor(weights[name]) for name in self.state_dict()})
        return self.requires_grad_(False)


@dataclass(frozen=True)
class FitJob:
    """A learner, its data and the settings of its fit."""

    learner: Learner
    rows: tuple[Tensor, ...]  # the arguments of `Learner.losses`, each with one entry per row
    steps: int
    batch_size: int
    peak_learning_rate: float  # the highest learning rate of the schedule
    weight_decay: float = 0.0
    seed: int = 0  # of the order of the batches
    max_gradient_norm: float | None = None  # the norm to which gradients are clipped


@dataclass(frozen=True)
class RowShard:
    """A data-parallel worker holds rows `rank`, `rank + workers` and so on, of `rows` in all."""

    rank: int
    workers: int
    rows: int


# Fits each job and returns its weights: `fit_here`, or `fit_on_ray`.
Fitter = Callable[[list[FitJob]], list[Weights]]
# Called with the number of steps done, the latest loss, and a function that makes a checkpoint.
ProgressCallback = Callable[[int, float, Callable[[], bytes]], None]

PROGRESS_REPORTS = 50  # in one fit: enough points for a loss curve
# The one-cycle schedule warms up over this share of the steps, from 1/25 of the peak rate as torch's OneCycleLR does.
WARM_UP_SHARE, INITIAL_RATE = 0.2, 0.04


def fit_here(jobs: list[FitJob], threads: int | None = None) -> list[Weights]:
    """Fit the jobs in this process, each on a thread of its own, with as many at once as there are cores."""
    device, stop = torch.device("cuda" if torch.cuda.is_available() else "cpu"), threading.Event()

    def fit(number: int) -> Weights:
        return fit_loop(jobs[number], device, stop=stop, on_progress=lambda step, loss, _: emit_loss(number, loss))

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
    shard: RowShard | None = None,
    stop: threading.Event | None = None,
    on_progress: ProgressCallback | None = None,
    checkpoint: bytes | None = None,
) -> Weights:
    """AdamW on a one-cycle schedule, resumed from `checkpoint` if there is one.

    With a `shard`, each worker of the process group adds the gradients of its own rows of every batch.
    """
    shard = shard or RowShard(0, 1, len(job.rows[0]))
    learner = copy.deepcopy(job.learner).to(device)
    columns = [column.to(device) for column in job.rows]
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    optimiser = AdamW(learner.rate_factors(trained), job.weight_decay)
    steps_done = _restore(checkpoint, learner, optimiser) if checkpoint else 0
    batches = itertools.islice(_batches(shard.rows, job.batch_size, job.seed), steps_done, job.steps)
    report_every = max(job.steps // PROGRESS_REPORTS, 1)
    with torch.enable_grad(), _one_thread():
        for step, batch in enumerate(batches, steps_done):
            if stop and stop.is_set():
                break
            local_rows = _rows_in_shard(batch, shard)
            # A worker with no row in this batch must still exchange gradients, so it takes its first row at weight 0.
            rows, weight = (local_rows, 1 / len(batch)) if len(local_rows) else (batch.new_zeros(1), 0.0)
            rows = rows.to(device)
            loss = learner.losses(*(column[rows] for column in columns)).sum() * weight
            loss.backward()
            if shard.workers > 1:
                _sum_gradients(trained)
            if job.max_gradient_norm:
                nn.utils.clip_grad_norm_(trained, job.max_gradient_norm, foreach=True)
            optimiser.step(job.peak_learning_rate, _one_cycle(step / job.steps))
            steps_left = job.steps - step - 1
            if on_progress and steps_left % report_every == 0:
                mean_loss = loss.item() * len(batch) / max(len(local_rows), 1)
                on_progress(step + 1, mean_loss, partial(_checkpoint, step + 1, learner, optimiser))
    return learner.weights()


def _rows_in_shard(batch: Tensor, shard: RowShard) -> Tensor:
    """The batch's rows that this worker holds, as positions among its own."""
    if shard.workers == 1:
        return batch
    return batch[batch % shard.workers == shard.rank] // shard.workers


def _checkpoint(steps: int, learner: Learner, optimiser: AdamW) -> bytes:
    file = io.BytesIO()
    torch.save((steps, learner.state_dict(), optimiser.state), file)
    return file.getvalue()


def _restore(checkpoint: bytes, learner: Learner, optimiser: AdamW) -> int:
    steps, weights, moments = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    learner.load_state_dict(weights)
    for tensor, saved in zip(optimiser.state, moments, strict=True):
        tensor.copy_(saved)
    return steps


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Initialise weights repeatably, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _one_thread() -> Iterator[None]:
    """On one thread sums have a fixed order, so the weights do not depend on the cores. Small tensors lose no speed."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _batches(rows: int, size: int, seed: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        # Equal parts, so that no step rests on a few left-over rows.
        yield from torch.randperm(rows, generator=generator).tensor_split(math.ceil(rows / size))


def _one_cycle(progress: float) -> float:
    """The learning rate as a share of its peak: a linear warm-up, then a cosine decay to zero."""
    if progress < WARM_UP_SHARE:
        return INITIAL_RATE + (1 - INITIAL_RATE) * progress / WARM_UP_SHARE
    return 0.5 + 0.5 * math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))


def _sum_gradients(parameters: list[nn.Parameter]) -> None:
    """Sum across the workers in a single exchange: the models are small, so latency is the cost."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(total)
    for gradient, part in zip(gradients, total.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))
