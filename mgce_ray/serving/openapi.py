"""The service's OpenAPI document, assembled from the schemas of every kind of model."""

from collections.abc import Iterable
from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import models_json_schema

from mgce_ray.fitting.http_routes import Route
from mgce_ray.fitting.http_schemas import Refusal
from mgce_ray.fitting.model_kinds import MODEL_KINDS

_REFERENCE = "#/components/schemas/{model}"
_CAUSES = {
    401: "The bearer token is missing or wrong.",
    404: "No such model answers this route.",
    409: "The pinned version is not served.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "A field is wrong.",
    503: "The server is overloaded. Try again.",
}
REFUSALS: dict[Any, Any] = {status: {"model": Refusal, "description": cause} for status, cause in _CAUSES.items()}


def route_options(route: Route) -> dict[str, Any]:
    """For `FastAPI.post`. Endpoints parse their own requests, for speed, so FastAPI cannot infer any of this."""
    schema = {"$ref": _REFERENCE.format(model=route.request.__name__)}
    return {
        "description": route.respond.__doc__,
        "response_model": route.answer,
        "responses": REFUSALS,
        "openapi_extra": {
            "parameters": [{"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}],
            "requestBody": {"content": {"application/json": {"schema": schema}}},
        },
    }


def models_answer_schema() -> type[BaseModel]:
    """The answer of `/v1/models`. Each entry has the fields of all kinds, and those of other kinds are null."""
    fields: dict[str, Any] = {"name": str, "model": str, "version": str, "kind": Literal[tuple(MODEL_KINDS)]}
    for row in MODEL_KINDS.values():
        fields |= {name: (field.annotation, field) for name, field in row.load_http_api().listing.model_fields.items()}
    stale = "Its folder holds something newer, which was refused. The server's log says why."
    entry = create_model("ServedModel", **fields, stale=(bool, Field(description=stale)))
    return create_model("ModelsAnswer", models=list[entry])  # type: ignore[valid-type]


def complete_document(app: FastAPI, routes: Iterable[Route], needs_token: bool) -> None:
    """Add the requests' schemas and the bearer token to the document that FastAPI generates."""
    document = app.openapi()
    _, requests = models_json_schema([(route.request, "validation") for route in routes], ref_template=_REFERENCE)
    document["components"]["schemas"] |= requests["$defs"]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}] if needs_token else []
    app.openapi = lambda: document  # type: ignore[method-assign]
