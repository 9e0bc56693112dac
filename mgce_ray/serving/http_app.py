"""The HTTP application. It answers small battles and profiles itself, and hands what may be slow to another process."""

import asyncio
import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.errors import UserError
from mgce_ray.fitting import http_schemas as requests
from mgce_ray.serving import replies as answers
from mgce_ray.serving.model_registry import ModelRegistry, RefusalError
from mgce_ray.serving.replies import ROUTES, Reply

QUICK_BYTES = 16_384
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
Slow = Callable[[str, str, bytes], Awaitable[Reply]]
_REFUSALS = {
    401: "The bearer token is missing or wrong.", 404: "No such model answers this route.",
    409: "The pinned version is not served.", 413: "The body is too large.", 415: "The body is not JSON.",
    422: "A field is wrong.", 503: "The server is overloaded. Try again.",
}  # fmt: skip


def token_hash(token: str) -> bytes:
    return hashlib.sha256(f"bearer {token}".encode()).digest()


class Batcher:
    """Battles that arrive together are answered in one call of the model. A lone request never waits for others."""

    def __init__(self) -> None:
        self._waiting: dict[BattleModel, list[tuple[Any, asyncio.Future[Any]]]] = {}

    async def ask(self, model: Any, request: Any) -> dict[str, Any]:
        loop = asyncio.get_running_loop()
        if model not in self._waiting:
            loop.call_soon(self._answer, model)
        self._waiting.setdefault(model, []).append((request, outcome := loop.create_future()))
        return await outcome or answers.battles(model, request)

    def _answer(self, model: BattleModel) -> None:
        waiting = self._waiting.pop(model)
        try:
            found: list[Any] = answers.battles_at_once(model, [request for request, _ in waiting])
        except Exception:  # each then asks alone, so that only the one at fault is refused
            found = [None] * len(waiting)
        for (_, outcome), answer in zip(waiting, found, strict=True):
            if not outcome.cancelled():
                outcome.set_result(answer)


class Service:
    def __init__(self, shelf: ModelRegistry, slow: Slow, token: bytes | None) -> None:
        self._shelf, self._slow, self._token, self._batcher = shelf, slow, token, Batcher()

    def app(self) -> FastAPI:
        app = FastAPI(title="mgce-ray", version="1", redoc_url=None, redirect_slashes=False)
        app.add_exception_handler(RefusalError, lambda _, error: _response(answers.refused(error)))
        refusals: dict[Any, Any] = {
            n: {"model": requests.Refusal, "description": text} for n, text in _REFUSALS.items()
        }
        for name, route in ROUTES.items():
            schema = {"$ref": f"#/components/schemas/{route.request.__name__}"}
            described = {
                "parameters": [{"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}],
                "requestBody": {"content": {"application/json": {"schema": schema}}},
            }
            app.post(
                f"/v1/{name}/{{model}}", name=name, description=route.call.__doc__, response_model=route.answer,
                responses=refusals, openapi_extra=described,
            )(self._endpoint(name))  # fmt: skip
        app.get("/v1/models", response_model=requests.ModelsAnswer, responses={401: refusals[401]})(self.models)
        app.get("/healthz")(self.health)
        document = app.openapi()
        bodies: Any = [(route.request, "validation") for route in ROUTES.values()]
        document["components"]["schemas"] |= models_json_schema(bodies, ref_template="#/components/schemas/{model}")[1][
            "$defs"
        ]
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}] * bool(self._token)
        app.openapi = lambda: document  # type: ignore[method-assign]
        return app

    async def health(self) -> dict[str, str]:
        return {"status": "ok"}

    async def models(self, request: Request) -> Any:
        """The models being served."""
        self._admit(request)
        listed = []
        for name, entry in self._shelf.entries.items():
            model, stale = entry.versions[0], entry.refused_at is not None
            about = {"name": name, "model": model.name, "version": model.version, "stale": stale}
            if isinstance(model, BattleModel):
                listed.append(about | {"kind": "battle"} | vars(model.vocabulary))
            else:
                listed.append(about | {"kind": "capability", "score_column": model.dataset.column})  # type: ignore[attr-defined]
        return {"models": listed}

    def _endpoint(self, route: str) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            self._admit(request)
            try:
                return _response(await self._reply(route, request.path_params["model"], await _body(request)))
            except UserError as error:
                return _response(answers.refused(error))

        return endpoint

    async def _reply(self, route: str, name: str, body: bytes) -> Reply:
        model = self._shelf.find(name, ROUTES[route].kind, None)
        if route in ("battles", "profile") and len(body) <= QUICK_BYTES:
            asked = answers.parsed(route, body)
            if asked.version in (None, model.version):
                if route == "battles":
                    return answers.replied(model, await self._batcher.ask(model, asked))
                if answers.plain_probes(model, asked):
                    return answers.replied(model, answers.profile(model, asked))  # type: ignore[arg-type]
        return await self._slow(route, name, body)

    def _admit(self, request: Request) -> None:
        if self._token:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(token_hash(token.strip()), self._token)):
                raise RefusalError(401, "Authorization: send the header `Authorization: Bearer TOKEN`.")
        # Without this, a web page could read the answers by pointing its own host name at 127.0.0.1.
        elif re.sub(r":\d+$", "", request.headers.get("host", "").lower()) not in LOOPBACK:
            raise RefusalError(400, "Host: without a token, the server answers only as 127.0.0.1 or localhost.")


async def _body(request: Request) -> bytes:
    too_large = RefusalError(413, f"body: it is over the limit of {requests.MAX_BODY_BYTES:,} bytes. Send it in parts.")
    if int(request.headers.get("content-length", 0)) > requests.MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > requests.MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise RefusalError(400, "body: it was cut short.") from None
    # A web page can send other types to any address without asking.
    if body and not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise RefusalError(415, "body: send JSON, with the header Content-Type: application/json.")
    return bytes(body)


def _response(reply: Reply) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(reply[0])
    return Response(reply[1], reply[0], headers, "application/json")
