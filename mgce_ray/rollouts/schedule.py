"""Which work goes out next, and to whom: tasks of about a second, and retries of what a dead actor held."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, Protocol, TypeVar

from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.player import TaskResult

TASK_SECONDS = 1.0
MOST_TASKS = 250  # a second; a larger pool gets longer tasks
LEAST_SAVING = 0.1  # seconds; for less, a worker does not build what another already has
ATTEMPTS = 4
Item = TypeVar("Item")
_RETRIES = object()  # the place of items that go out again, where no worker ever is


@dataclass(eq=False)
class _Queue(Generic[Item]):
    place: Hashable
    items: deque[Item] = field(default_factory=deque)
    sizes: Counter[Hashable] = field(default_factory=Counter)  # by kind


class Schedule(Generic[Item]):
    """Hands out items, and keeps each worker at one place for as long as it has work there.

    Args:
        items: the work.
        receive: is called with each item and its result.
        measure: gives an item's kind and size. Time per size is learnt for each kind.
        rates: those times, as far as they are known.
        dropped: whether an item is no longer wanted.
        place: what a worker must have built for an item, such as its variant of a game. It keeps only the last.
        building_seconds: how long it takes to build an item's place.
    """

    def __init__(
        self,
        items: Iterable[Item],
        receive: Callable[[Item, Any], None],
        measure: Callable[[Item], tuple[Hashable, int]],
        rates: dict[Any, float] | None = None,
        dropped: Callable[[Item], bool] = lambda item: False,
        place: Callable[[Item], Hashable] = lambda item: None,
        building_seconds: Callable[[Item], float] = lambda item: 0,
    ) -> None:
        self._receive, self._measure, self._dropped = receive, measure, dropped
        self.place, self._building_seconds = place, building_seconds
        self._queues: OrderedDict[Hashable, _Queue[Item]] = OrderedDict()  # none is empty
        self._rates = dict(rates or {})
        self._losses: Counter[int] = Counter()
        self._left = self._out = 0
        self._timed = [sum(self._rates.values()), float(len(self._rates))]  # seconds, and the size that took them
        for item in items:
            self._add(item, place(item))

    @property
    def seconds_left(self) -> float:
        """Of one worker, for what has not gone out."""
        return self._left * self._timed[0] / max(self._timed[1], 1)

    def is_open(self) -> bool:
        return bool(self) or self._out > 0

    def __bool__(self) -> bool:
        while self._queues and self._dropped((first := next(iter(self._queues.values()))).items[0]):
            self._take(first)
        return bool(self._queues)

    def next_task(
        self, workers: int, at: Hashable = None, others: Mapping[Hashable, int] = MappingProxyType({})
    ) -> list[Item]:
        """For one of so many `workers`, which is `at` a place. `others` counts the rest, by their places.

        The task is empty if they will finish sooner than this one could build what it needs to help.
        """
        task: list[Item] = []
        seconds, size, longest = 0.0, 0, TASK_SECONDS * max(workers / MOST_TASKS, 1)
        share = self._left / max(workers, 1)  # smaller tasks at the end, so that the workers finish together
        queue: _Queue[Item] | None = None
        while seconds < longest and size < share:
            if not (queue and queue.items):
                if not (queue := self._own_or_free(at, others) or (None if task else self._to_help_with(others))):
                    break
                self._queues.move_to_end(queue.place)  # so that a search for a free place need not pass it
            if self._dropped(queue.items[0]):
                self._take(queue)
                continue
            if task and id(queue.items[0]) in self._losses:
                break
            task.append(item := self._take(queue))
            kind, amount = self._measure(item)
            size += amount
            if (place := self.place(item)) != at:
                seconds, at = seconds + self._building_seconds(item), place
            seconds += self._rates[kind] * amount if kind in self._rates and id(item) not in self._losses else longest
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
                self._add(item, _RETRIES)
            else:
                cause = f"its process died {ATTEMPTS} times: a crash, a hang in native code or too little memory."
                self._receive(item, Failure(cause))

    def _own_or_free(self, at: Hashable, others: Mapping[Hashable, int]) -> _Queue[Item] | None:
        """The work at the place that a worker is `at`, or else at the next place where no other worker is."""
        free = (queue for place, queue in self._queues.items() if not (others.get(place) or place is _RETRIES))
        return self._queues.get(at) or next(free, None)

    def _to_help_with(self, others: Mapping[Hashable, int]) -> _Queue[Item] | None:
        """The work of `others` on which one more worker would save most time. Failing that, the retries."""

        def saving(queue: _Queue[Item]) -> float:
            seconds = sum(self._rates.get(kind, TASK_SECONDS) * size for kind, size in queue.sizes.items())
            return seconds / (others[queue.place] + 1) - self._building_seconds(queue.items[0])

        busy = (queue for place, queue in self._queues.items() if place is not _RETRIES)
        return max((q for q in busy if saving(q) > LEAST_SAVING), key=saving, default=self._queues.get(_RETRIES))

    def _add(self, item: Item, place: Hashable) -> None:
        if place not in self._queues:
            self._queues[place] = _Queue(place)
        queue, (kind, size) = self._queues[place], self._measure(item)
        queue.items.append(item)
        queue.sizes[kind] += size
        self._left += size

    def _take(self, queue: _Queue[Item]) -> Item:
        kind, size = self._measure(item := queue.items.popleft())
        queue.sizes[kind] -= size
        self._left -= size
        if not queue.items:
            del self._queues[queue.place]
        return item


class Workers(Protocol):
    """Anything that runs a `Player` method over a schedule."""

    def run(self, method: str, schedule: Schedule[Any]) -> None: ...


def run_each(
    workers: Workers,
    method: str,
    items: list[Item],
    kind: Callable[[Item], Hashable],
    place: Callable[[Item], Hashable] = lambda item: None,
) -> list[Any]:
    """What the `workers`' `method` gives for each of `items`.

    Items of one `kind` take about equally long, and `place` is as for a `Schedule`.
    """
    found: dict[int, Any] = {}

    def receive(item: Item, value: Any) -> None:
        found[id(item)] = value

    workers.run(method, Schedule(items, receive, lambda item: (kind(item), 1), place=place))
    return [found[id(item)] for item in items]
