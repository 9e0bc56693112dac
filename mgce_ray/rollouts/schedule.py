"""Which work goes out next: tasks of about a second, and retries of what a dead actor held."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.player import TaskResult

TASK_SECONDS = 1.0
MOST_TASKS = 250  # a second; a larger pool gets longer tasks
ATTEMPTS = 4
Item = TypeVar("Item")


class Schedule(Generic[Item]):
    """Hands out `items` and passes each result to `receive`.

    `measure` gives an item's kind and size. Time per size is learnt for each kind, starting from `rates`.
    """

    def __init__(
        self,
        items: Iterable[Item],
        receive: Callable[[Item, Any], None],
        measure: Callable[[Item], tuple[Hashable, int]],
        rates: dict[Any, float] | None = None,
        dropped: Callable[[Item], bool] = lambda item: False,
    ) -> None:
        self._queue, self._receive, self._measure, self._dropped = deque(items), receive, measure, dropped
        self._rates = dict(rates or {})
        self._losses: Counter[int] = Counter()
        self._left = sum(measure(item)[1] for item in self._queue)
        self._out = 0
        self._timed = [sum(self._rates.values()), float(len(self._rates))]  # seconds, and the size that took them

    @property
    def seconds_left(self) -> float:
        """Of one worker, for what has not gone out."""
        return self._left * self._timed[0] / max(self._timed[1], 1)

    def is_open(self) -> bool:
        return bool(self) or self._out > 0

    def __bool__(self) -> bool:
        while self._queue and self._dropped(self._queue[0]):
            self._take()
        return bool(self._queue)

    def next_task(self, workers: int) -> list[Item]:
        task: list[Item] = []
        seconds, size, longest = 0.0, 0, TASK_SECONDS * max(workers / MOST_TASKS, 1)
        share = self._left / max(workers, 1)  # smaller tasks at the end, so that the workers finish together
        while self and seconds < longest and size < share:
            suspect = id(self._queue[0]) in self._losses
            if suspect and task:
                break
            task.append(self._take())
            kind, amount = self._measure(task[-1])
            size += amount
            seconds += self._rates[kind] * amount if kind in self._rates and not suspect else longest
        self._out += len(task)
        return task

    def finish(self, task: list[Item], result: TaskResult[Any]) -> None:
        self._out -= len(task)
        for item, value, seconds in zip(task, result.values, result.seconds, strict=True):
            kind, amount = self._measure(item)
            self._rates[kind] = seconds / amount
            self._timed[0] += seconds
            self._timed[1] += amount
            self._receive(item, value)

    def lose(self, task: list[Item], suspect: bool = True) -> None:
        """A suspect task's items go out again one by one, so that one which kills its actor is found. They go last,
        so that a wave of lost machines does not hit the same ones again.
        """
        self._out -= len(task)
        for item in task:
            if suspect:
                self._losses[id(item)] += 1
            if self._losses[id(item)] < ATTEMPTS:
                self._queue.append(item)
                self._left += self._measure(item)[1]
            else:
                cause = f"its process died {ATTEMPTS} times: a crash, a hang in native code or too little memory."
                self._receive(item, Failure(cause))

    def _take(self) -> Item:
        self._left -= self._measure(self._queue[0])[1]
        return self._queue.popleft()


class Workers(Protocol):
    """Anything that runs a `Player` method over a schedule."""

    def run(self, method: str, schedule: Schedule[Any]) -> None: ...


def run_each(workers: Workers, method: str, items: list[Item], kind: Callable[[Item], Hashable]) -> list[Any]:
    """What the `workers`' `method` gives for each of `items`. Items of one `kind` take about equally long."""
    found: dict[int, Any] = {}
    workers.run(method, Schedule(items, lambda item, value: found.update({id(item): value}), lambda i: (kind(i), 1)))
    return [found[id(item)] for item in items]
