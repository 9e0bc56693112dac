"""Answering requests that arrive together in one call of the model."""

import asyncio
from typing import Any

from mgce_ray.fitting.http_routes import AnswerFields, Route
from mgce_ray.fitting.model import Model


class Batcher:
    """For one route. A batch is what arrives in one turn of the event loop, so a lone request waits for no other."""

    def __init__(self, route: Route) -> None:
        assert route.respond_to_batch
        self._respond, self._respond_to_batch = route.respond, route.respond_to_batch
        # By `id`, since a model need not be hashable. The pending call of `_run_batch` keeps it alive.
        self._waiting: dict[int, list[tuple[Any, asyncio.Future[AnswerFields | None]]]] = {}

    async def respond(self, model: Model, request: Any) -> AnswerFields:
        loop = asyncio.get_running_loop()
        if id(model) not in self._waiting:
            self._waiting[id(model)] = []
            loop.call_soon(self._run_batch, model)
        future = loop.create_future()
        self._waiting[id(model)].append((request, future))
        answer = await future
        return self._respond(model, request) if answer is None else answer

    def _run_batch(self, model: Model) -> None:
        waiting = self._waiting.pop(id(model))
        try:
            answers: list[Any] = self._respond_to_batch(model, [request for request, _ in waiting])
        except Exception:  # each request is then tried alone, so that only the one at fault is refused
            answers = [None] * len(waiting)
        for (_, future), answer in zip(waiting, answers, strict=True):
            if not future.cancelled():
                future.set_result(answer)
