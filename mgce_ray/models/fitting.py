"""The one fit loop. It runs alone, or as one of a process group's data-parallel workers."""

import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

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


Fitter = Callable[[list[FitJob]], list[Weights]]


def fit_here(jobs: list[FitJob], threads: int | None = None) -> list[Weights]:
    """One job per core at a time."""
    device, stop = torch.device("cuda" if torch.cuda.is_available() else "cpu"), threading.Event()
    threads = threads or torch.get_num_threads()
    with _one_thread(), ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(lambda job: fit_loop(job, device, stop=stop), jobs))
        finally:
            stop.set()  # so that Ctrl-C need not wait for the other threads


def fit_loop(job: FitJob, device: torch.device, shared: bool = False, stop: threading.Event | None = None) -> Weights:
    """AdamW on a one-cycle schedule. With `shared`, each worker of the process group takes its part of every batch."""
    rank, workers = (dist.get_rank(), dist.get_world_size()) if shared else (0, 1)
    learner = copy.deepcopy(job.learner).to(device)
    rows = [column.to(device) for column in job.rows]
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    groups = [{"params": group, "pace": pace} for pace, group in learner.paces(trained).items()]
    optimiser = torch.optim.AdamW(groups, job.peak_rate, (0.9, 0.99), weight_decay=job.weight_decay, fused=True)
    with torch.enable_grad(), _one_thread():
        for step, batch in zip(range(job.steps), _batches(len(rows[0]), job.batch_size, job.seed), strict=False):
            if stop and stop.is_set():
                break
            own = batch[rank::workers].to(device)
            optimiser.zero_grad()
            (learner.losses(*(column[own] for column in rows)).sum() / len(batch)).backward()
            if workers > 1:
                _sum_gradients(trained)
            if job.largest_gradient:
                nn.utils.clip_grad_norm_(trained, job.largest_gradient, foreach=True)
            for group in optimiser.param_groups:
                group["lr"] = job.peak_rate * group["pace"] * _one_cycle(step / job.steps)
            optimiser.step()
    return learner.weights()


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
