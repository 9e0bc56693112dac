"""From a request's body to a reply's status and body, for the routes of every kind of model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from mgce_ray.common.argument_names import Spelling
from mgce_ray.common.errors import UserError
from mgce_ray.fitting.http_routes import AnswerFields, Route
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_kinds import MODEL_KINDS
from mgce_ray.serving.model_registry import ModelRegistry, RefusalError

MAX_DETAIL_LENGTH = 2000  # characters; a message may quote the request, which can be megabytes long


class Reply(NamedTuple):
    status: int
    body: bytes


@dataclass(frozen=True)
class KindRoute:
    kind: str  # of the models that answer the route
    route: Route


def all_routes() -> dict[str, KindRoute]:
    """The routes of every kind, by name."""
    routes: dict[str, KindRoute] = {}
    for kind, row in MODEL_KINDS.items():
        for name, route in row.load_http_api().routes.items():
            if name in routes:
                raise ValueError(f"The kinds {routes[name].kind!r} and {kind!r} both have the route {name!r}.")
            routes[name] = KindRoute(kind, route)
    return routes


def field_spelling() -> Spelling:
    """For `spell_arguments`: the library's messages then name the fields of a request."""
    renamed = {name: field for row in MODEL_KINDS.values() for name, field in row.load_http_api().field_names.items()}

    def as_field(name: str, value: object) -> str:
        field = renamed.get(name, name)
        return field if value is None else f"{field} {value}"

    return as_field


def parse_request(route: Route, body: bytes) -> Any:
    try:
        return route.request.model_validate_json(body or b"{}")
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        field = ".".join(map(str, problem["loc"])) or "body"
        raise UserError(f"{field:.200}: {problem['msg']}") from None


def success(model: Model, answer: AnswerFields) -> Reply:
    return Reply(200, orjson.dumps(answer | {"version": model.version}, option=orjson.OPT_SERIALIZE_NUMPY))


def refusal(error: UserError | RefusalError) -> Reply:
    if isinstance(error, RefusalError):
        return Reply(error.status, orjson.dumps({"detail": error.detail}))
    return Reply(422, orjson.dumps({"detail": str(error)[:MAX_DETAIL_LENGTH]}))


class SlowResponder:
    """Answers any request, however long that takes."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry, self._routes = registry, all_routes()

    def reply(self, route_name: str, model_name: str, body: bytes) -> Reply:
        target = self._routes[route_name]
        try:
            request = parse_request(target.route, body)
            if request.version:  # another replica may have loaded that version before this one has
                self._registry.refresh(model_name)
            model = self._registry.find(model_name, target.kind, request.version)
            return success(model, target.route.respond(model, request))
        except (UserError, RefusalError) as error:
            return refusal(error)
