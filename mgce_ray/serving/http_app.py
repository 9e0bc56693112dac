"""The HTTP application. It answers quick requests itself, and hands those that may be slow to another process."""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from mgce_ray.common.errors import UserError
from mgce_ray.fitting.model_kinds import MODEL_KINDS
from mgce_ray.serving import openapi
from mgce_ray.serving.batcher import Batcher
from mgce_ray.serving.model_registry import ModelRegistry, RefusalError
from mgce_ray.serving.replies import Reply, all_routes, parse_request, refusal, success

MAX_BODY_BYTES = 16 * 2**20
MAX_QUICK_BYTES = 16_384  # a few hundred battles or probes, which take milliseconds
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
REFUSAL_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
# From the names of a route and of a model, and the request's body.
SlowReply = Callable[[str, str, bytes], Awaitable[Reply]]


def token_hash(token: str) -> bytes:
    """Replicas are given only this, so that the token is not among the arguments that Ray stores."""
    return hashlib.sha256(f"bearer {token}".encode()).digest()


class Service:
    def __init__(self, registry: ModelRegistry, slow_reply: SlowReply, hashed_token: bytes | None) -> None:
        self._registry, self._slow_reply, self._hashed_token = registry, slow_reply, hashed_token
        self._routes = all_routes()
        self._batchers = {
            name: Batcher(target.route) for name, target in self._routes.items() if target.route.respond_to_batch
        }

    def app(self) -> FastAPI:
        app = FastAPI(title="mgce-ray", version="1", redoc_url=None, redirect_slashes=False)
        app.add_exception_handler(RefusalError, lambda _, error: _response(refusal(error)))
        for name, target in self._routes.items():
            app.post(f"/v1/{name}/{{model}}", name=name, **openapi.route_options(target.route))(self._endpoint(name))
        refusals: dict[Any, Any] = {401: openapi.REFUSALS[401]}
        app.get("/v1/models", response_model=openapi.models_answer_schema(), responses=refusals)(self.models)
        app.get("/healthz")(self.health)
        openapi.complete_document(app, [target.route for target in self._routes.values()], bool(self._hashed_token))
        return app

    async def health(self) -> dict[str, str]:
        return {"status": "ok"}

    async def models(self, request: Request) -> Any:
        """The models being served."""
        self._authorise(request)
        entries = []
        for name, folder in self._registry.folders.items():
            model = folder.versions[0]
            entry = {"name": name, "model": model.name, "version": model.version, "kind": folder.kind}
            listing = MODEL_KINDS[folder.kind].load_http_api().describe(model)
            entries.append(entry | listing.model_dump() | {"stale": folder.refused_at is not None})
        return {"models": entries}

    def _endpoint(self, route_name: str) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            self._authorise(request)
            try:
                model_name, body = request.path_params["model"], await _read_body(request)
                reply = await self._quick_reply(route_name, model_name, body)
                return _response(reply or await self._slow_reply(route_name, model_name, body))
            except UserError as error:
                return _response(refusal(error))

        return endpoint

    async def _quick_reply(self, route_name: str, model_name: str, body: bytes) -> Reply | None:
        """None if the request may be slow, or is for an older version."""
        target, batcher = self._routes[route_name], self._batchers.get(route_name)
        model = self._registry.find(model_name, target.kind, None)
        respond_quickly = target.route.respond_quickly
        if len(body) > MAX_QUICK_BYTES or not (batcher or respond_quickly):
            return None
        request = parse_request(target.route, body)
        if request.version not in (None, model.version):
            return None
        if batcher:
            return success(model, await batcher.respond(model, request))
        answer = respond_quickly(model, request) if respond_quickly else None
        return None if answer is None else success(model, answer)

    def _authorise(self, request: Request) -> None:
        if self._hashed_token:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(token_hash(token.strip()), self._hashed_token)):
                raise RefusalError(401, "Authorization: send the header `Authorization: Bearer TOKEN`.")
        # Without this, a web page could read the answers by pointing its own host name at 127.0.0.1.
        elif re.sub(r":\d+$", "", request.headers.get("host", "").lower()) not in LOOPBACK_HOSTS:
            raise RefusalError(400, "Host: without a token, the server answers only as 127.0.0.1 or localhost.")


async def _read_body(request: Request) -> bytes:
    too_large = RefusalError(413, f"body: it is over the limit of {MAX_BODY_BYTES:,} bytes. Send it in parts.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise RefusalError(400, "body: it was cut short.") from None
    # A browser lets any web page post other content types here, with no CORS preflight.
    if body and not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise RefusalError(415, "body: send JSON, with the header Content-Type: application/json.")
    return bytes(body)


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, REFUSAL_HEADERS.get(reply.status), "application/json")
