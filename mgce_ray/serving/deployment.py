"""The service as a Ray Serve application: `api` takes the requests, and `searches` does the slow ones."""

import asyncio
from typing import Any

import torch
from pydantic import Field, field_validator
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.schema import LoggingConfig

from mgce_ray.common.errors import UserError
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.core.spec import Spec
from mgce_ray.serving import replies as answers
from mgce_ray.serving.hosting import bearer_token
from mgce_ray.serving.http_app import Service, token_hash
from mgce_ray.serving.model_registry import ModelRegistry, RefusalError
from mgce_ray.serving.replies import ROUTES, Reply

QUIET = LoggingConfig(log_level="ERROR", enable_access_log=False)
# At once, and waiting, in each replica. Beyond that a request gets 503.
QUICK_REQUESTS, SLOW_REQUESTS = (256, 256), (3, 32)


class Settings(Spec):
    models: dict[str, str] = Field(min_length=1)  # each name's folder
    replicas: int = Field(default=1, ge=1, le=1000)
    max_replicas: int | None = Field(default=None, ge=1, le=1000)

    @field_validator("models", mode="before")
    @classmethod
    def _from_the_command_line(cls, value: Any) -> Any:
        return dict(pair.partition("=")[::2] for pair in value.split(",")) if isinstance(value, str) else value


def application(settings: Settings) -> serve.Application:
    """For `serve run` and RayService. They decide the host, so it always takes a token."""
    return build(settings, bearer_token(None, required=True), {"num_cpus": 0.5})


def build(settings: Settings, token: str | None, actor: dict[str, Any]) -> serve.Application:
    def options(limits: tuple[int, int], busy: int) -> dict[str, Any]:
        most = max(settings.max_replicas or 0, settings.replicas)
        scaling = {
            "min_replicas": settings.replicas,
            "max_replicas": most,
            "target_ongoing_requests": busy,
            "upscale_delay_s": 5,
        }
        return ({"autoscaling_config": scaling} if most > settings.replicas else {"num_replicas": most}) | {
            "max_ongoing_requests": limits[0], "max_queued_requests": limits[1], "health_check_period_s": 1,
            "graceful_shutdown_wait_loop_s": 0.1, "graceful_shutdown_timeout_s": 10, "logging_config": QUIET,
            "ray_actor_options": actor,
        }  # fmt: skip

    searches = serve.deployment(Searches, name="searches", **options(SLOW_REQUESTS, 2)).bind(settings.models)
    api = serve.deployment(Api, name="api", **options(QUICK_REQUESTS, 8))
    return api.bind(settings.models, searches, token and token_hash(token))


def _shelf(paths: dict[str, str]) -> ModelRegistry:
    one_blas_thread()  # for good, so that threads which set and restore it cannot race
    return ModelRegistry(paths)


@serve.ingress()
class Api:
    def __init__(self, paths: dict[str, str], searches: Any, token: bytes | None) -> None:
        torch.set_num_threads(1)
        self._searches = searches.options(_by_reference=True)  # Serve's gRPC calls take only 4 MB
        self._service = Service(_shelf(paths), self._search, token)

    def __serve_build_asgi_app__(self) -> Any:
        return self._service.app()

    async def _search(self, route: str, name: str, body: bytes) -> Reply:
        try:
            return await self._searches.answer.remote(route, name, body)
        except (BackPressureError, DeploymentUnavailableError, RayActorError) as error:
            raise RefusalError(503, "the server is busy, or recovering. Try again.") from error


class Searches:
    def __init__(self, paths: dict[str, str]) -> None:
        self._shelf = _shelf(paths)

    async def answer(self, route: str, name: str, body: bytes) -> Reply:
        return await asyncio.to_thread(self._answer, route, name, body)

    def _answer(self, route: str, name: str, body: bytes) -> Reply:
        try:
            asked = answers.parsed(route, body)
            if asked.version:  # another replica may have seen it first
                self._shelf.refresh(name)
            model = self._shelf.find(name, ROUTES[route].kind, asked.version)
            return answers.replied(model, ROUTES[route].call(model, asked))
        except (UserError, RefusalError) as error:
            return answers.refused(error)
