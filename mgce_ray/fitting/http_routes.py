"""How a kind of model declares its part of the HTTP service."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from mgce_ray.fitting.http_schemas import Answer, Request

AnswerFields = dict[str, Any]  # all of an answer but its `version`


@dataclass(frozen=True)
class Route:
    """`POST /v1/ROUTE/MODEL`. Each function takes the model, then the validated request.

    `respond` runs in a process for slow work. A route with one of the two other functions has its small requests
    answered in the process that receives them, where they hold up all others, so these must take milliseconds.
    """

    request: type[Request]
    answer: type[Answer]
    respond: Callable[[Any, Any], AnswerFields]  # its docstring describes the route in the OpenAPI document
    respond_quickly: Callable[[Any, Any], AnswerFields | None] | None = None  # None leaves the request to `respond`
    respond_to_batch: Callable[[Any, list[Any]], list[AnswerFields]] | None = None  # to requests that arrive together


@dataclass(frozen=True)
class HttpApi:
    """What the server needs from a kind's package."""

    routes: Mapping[str, Route]  # by names that no other kind uses
    listing: type[BaseModel]  # the fields that this kind adds to `/v1/models`; each needs a default, for other kinds
    describe: Callable[[Any], BaseModel]  # a model's `listing`
    # Some of a model's answers, as numbers. It is served only if they are finite. Computing them also fills its caches.
    self_check: Callable[[Any], Any]
    field_names: Mapping[str, str] = field(default_factory=dict)  # for library arguments that a request calls otherwise
