"""Options that several public functions share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError

if TYPE_CHECKING:
    from mgce_ray.fitting.fit_loop import Fitter

MAX_WORKERS = 100_000
MAX_BUDGET = 10**12  # episodes: as many as a row of a score table may count
# A fit of this many scores or battles takes about a minute, which dwarfs the 7 s that Ray Train needs to start.
LONG_FIT_ROWS = 100_000
N = TypeVar("N", int, float)


def in_range(what: str, value: N, low: float, high: float) -> N:
    if not low <= value <= high:
        raise UserError(f"{what} is {value:,}. It must be from {low:,.0f} to {high:,.0f}.")
    return value


def check_workers(workers: int | None) -> None:
    in_range(argument("workers"), 1 if workers is None else workers, 1, MAX_WORKERS)


@contextmanager
def fitter(workers: int | None, address: str | None) -> Iterator["Fitter"]:
    """Ray Train on a cluster or on request. Otherwise this process, since starting it costs more than most fits."""
    check_workers(workers)
    if workers or address or os.environ.get("RAY_ADDRESS"):
        from mgce_ray.distributed.runtime import ray_session
        from mgce_ray.distributed.train import fit_on_ray

        with ray_session(address, workers):
            yield partial(fit_on_ray, workers=workers)
    else:
        from mgce_ray.fitting.fit_loop import fit_here

        yield fit_here
