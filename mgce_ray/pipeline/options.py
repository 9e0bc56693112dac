"""Options that several public functions share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from mgce_ray.core.errors import UserError

if TYPE_CHECKING:
    from mgce_ray.models.fitting import Fitter

MAX_WORKERS = 100_000


def check_workers(workers: int | None) -> None:
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UserError(f"--workers {workers}: give a number from 1 to {MAX_WORKERS:,}.")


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
        from mgce_ray.models.fitting import fit_here

        yield fit_here
