"""The service as a Ray Serve application: `api` takes the requests, and `searches` does the slow ones."""

import asyncio
from typing import Any, NamedTuple

import torch
from pydantic import Field, field_validator
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.schema import LoggingConfig

from mgce_ray.common.argument_names import spell_arguments
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.core.spec_base import Spec
from mgce_ray.distributed.ray_internals import through_object_store
from mgce_ray.serving.hosting import MAX_REPLICAS, bearer_token
from mgce_ray.serving.http_app import Service, token_hash
from mgce_ray.serving.model_registry import ModelRegistry, RefusalError
from mgce_ray.serving.replies import Reply, SlowResponder, field_spelling

QUIET_LOGGING = LoggingConfig(log_level="ERROR", enable_access_log=False)


class RequestLimits(NamedTuple):
    """For each replica. A request beyond `ongoing` and `queued` gets 503."""

    ongoing: int
    queued: int
    autoscaling_target: int  # ongoing requests above which replicas are added


QUICK_LIMITS = RequestLimits(ongoing=256, queued=256, autoscaling_target=8)
SLOW_LIMITS = RequestLimits(ongoing=3, queued=32, autoscaling_target=2)


class Settings(Spec):
    models: dict[str, str] = Field(min_length=1)  # each name's folder
    replicas: int = Field(default=1, ge=1, le=MAX_REPLICAS)
    max_replicas: int | None = Field(default=None, ge=1, le=MAX_REPLICAS)

    @field_validator("models", mode="before")
    @classmethod
    def _from_the_command_line(cls, value: Any) -> Any:
        """`serve run` passes `NAME=PATH,NAME=PATH`."""
        if not isinstance(value, str):
            return value
        return {name: path for name, _, path in (pair.partition("=") for pair in value.split(","))}


def application(settings: Settings) -> serve.Application:
    """For `serve run` and RayService. They decide the host, so it always takes a token."""
    return build(settings, bearer_token(None, required=True), {"num_cpus": 0.5})


def build(settings: Settings, token: str | None, actor_options: dict[str, Any]) -> serve.Application:
    searches = serve.deployment(Searches, name="searches", **_options(settings, SLOW_LIMITS, actor_options))
    api = serve.deployment(Api, name="api", **_options(settings, QUICK_LIMITS, actor_options))
    return api.bind(settings.models, searches.bind(settings.models), token_hash(token) if token else None)


def _options(settings: Settings, limits: RequestLimits, actor_options: dict[str, Any]) -> dict[str, Any]:
    """Of one deployment. The periods are shorter than Serve's own, so that it recovers, grows and stops in seconds."""
    options: dict[str, Any] = {
        "max_ongoing_requests": limits.ongoing,
        "max_queued_requests": limits.queued,
        "health_check_period_s": 1,
        "graceful_shutdown_wait_loop_s": 0.1,
        "graceful_shutdown_timeout_s": 10,
        "logging_config": QUIET_LOGGING,
        "ray_actor_options": actor_options,
    }
    if (settings.max_replicas or 0) <= settings.replicas:
        return options | {"num_replicas": settings.replicas}
    autoscaling = {
        "min_replicas": settings.replicas,
        "max_replicas": settings.max_replicas,
        "target_ongoing_requests": limits.autoscaling_target,
        "upscale_delay_s": 5,
    }
    return options | {"autoscaling_config": autoscaling}


def _start_replica(paths: dict[str, str]) -> ModelRegistry:
    """Set this process up for serving, and load its models."""
    spell_arguments(
        field_spelling()
    )  # this imports each kind's libraries, so it comes before their threads are limited
    one_blas_thread()  # never restored, so that threads which set and restore the limit cannot race
    registry = ModelRegistry(paths)
    registry.follow_folders()
    return registry


@serve.ingress()
class Api:
    def __init__(self, paths: dict[str, str], searches: Any, hashed_token: bytes | None) -> None:
        torch.set_num_threads(1)
        self._searches = through_object_store(searches)
        self._service = Service(_start_replica(paths), self._slow_reply, hashed_token)

    def __serve_build_asgi_app__(self) -> Any:
        return self._service.app()

    async def _slow_reply(self, route_name: str, model_name: str, body: bytes) -> Reply:
        try:
            return await self._searches.reply.remote(route_name, model_name, body)
        except (BackPressureError, DeploymentUnavailableError, RayActorError) as error:
            raise RefusalError(503, "the server is busy, or recovering. Try again.") from error


class Searches:
    def __init__(self, paths: dict[str, str]) -> None:
        self._responder = SlowResponder(_start_replica(paths))

    async def reply(self, route_name: str, model_name: str, body: bytes) -> Reply:
        return await asyncio.to_thread(self._responder.reply, route_name, model_name, body)
