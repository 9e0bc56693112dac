"""Independent calls, spread over Ray's workers."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.core.resources import Resources
from mgce_ray.distributed.capacity import capacity, ray_options, require_room

T = TypeVar("T")


@ray.remote
def _stream(function: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]) -> Iterator[Any]:
    yield from function(*arguments)


def stream_tasks(
    function: Callable[..., Iterator[T]],
    calls: list[tuple[Any, ...]],
    workers: int | None,
    resources: Resources | None = None,
) -> Iterator[T]:
    """Run a generator `function` on each tuple of arguments in `calls`, and yield its items as they arrive.

    The function, with whatever it is bound to, is sent to the cluster once.
    """
    resources = resources or Resources()
    require_room(resources)
    function_ref, waiting = ray.put(function), calls[::-1]
    running: list[Any] = []
    try:
        while waiting or running:
            # One more than fits, so that an autoscaler sees demand.
            while waiting and len(running) < (workers or capacity(resources) + 1):
                running.append(_stream.options(**ray_options(resources)).remote(function_ref, waiting.pop()))
            [ready], _ = ray.wait(running)
            if (item := next(ready, None)) is None:  # type: ignore[arg-type]
                running.remove(ready)
            else:
                yield get_result(item)
    finally:
        for call in running:
            ray.cancel(call)


def get_result(reference: Any) -> Any:
    """`ray.get`, except that a `UserError` is raised as itself, without Ray's traceback."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, UserError) else error from None
