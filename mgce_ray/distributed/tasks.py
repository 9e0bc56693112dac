"""Independent calls, spread over Ray's workers."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from mgce_ray.core.errors import UserError
from mgce_ray.distributed.runtime import cluster_size

T = TypeVar("T")


@ray.remote(num_cpus=1)
def _call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


def spread_calls(function: Callable[..., T], calls: list[tuple[Any, ...]], workers: int | None) -> Iterator[T]:
    """The results as they finish. The function, with whatever it is bound to, is sent once."""
    shared, waiting, running = ray.put(function), calls[::-1], []  # type: ignore[var-annotated]
    try:
        while waiting or running:
            while waiting and len(running) < (workers or max(cluster_size("CPU"), 1)):
                running.append(_call.remote(shared, waiting.pop()))
            [done], running = ray.wait(running)
            yield get_result(done)
    finally:
        for call in running:
            ray.cancel(call)


def get_result(reference: Any) -> Any:
    """A user's mistake comes back as itself, without Ray's traceback."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, UserError) else error from None
