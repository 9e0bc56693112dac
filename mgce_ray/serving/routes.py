"""The HTTP routes. Each is a thin call of the function that the library uses."""

from typing import Any, TypeVar

import pandas as pd
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from mgce_ray.analysis.battles import predict_matches
from mgce_ray.analysis.predictions import UNNAMED_SHIFT, predict_cells, with_trials
from mgce_ray.analysis.profiles import capability_profile
from mgce_ray.core.errors import UserError, suggest
from mgce_ray.core.scores import read_scores
from mgce_ray.models.battles.model import BattleModel
from mgce_ray.models.mgce import Mgce
from mgce_ray.models.model import Model
from mgce_ray.serving import schemas

M = TypeVar("M", bound=Model)


def build_app(models: dict[str, Model]) -> FastAPI:
    app = FastAPI(title="mgce-ray", redoc_url=None)
    # Without this, a web page could read the answers by pointing its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.add_exception_handler(UserError, _refusal)
    app.add_exception_handler(RequestValidationError, _refusal)

    def find(name: str, kind: type[M]) -> M:
        fitting = {name: model for name, model in models.items() if isinstance(model, kind)}
        if name not in fitting:
            remedy = suggest(name, fitting) if fitting else "See /v1/models."
            raise HTTPException(404, f"no model {name!r} answers this route. {remedy}")
        return fitting[name]

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/models", response_model=schemas.ModelsAnswer)
    async def served_models() -> Any:
        return {"models": [{"name": n, "model": m.name, "version": m.version} for n, m in models.items()]}

    @app.post("/v1/battles/{model}", response_model=schemas.BattlesAnswer)
    def battles(model: str, request: schemas.BattlesRequest) -> Any:
        """The chance that side A wins each battle."""
        found = find(model, BattleModel)
        matches = [(battle.a, battle.b, battle.terrain) for battle in request.battles]
        answer = predict_matches(found, matches, "battles.{n}.{field}")
        return answer.iloc[:, 3:].dropna(axis=1).to_dict("list") | {"version": found.version}

    @app.post("/v1/performance/{model}", response_model=schemas.PerformanceAnswer)
    def performance(model: str, request: schemas.PerformanceRequest | None = None) -> Any:
        """Every cell's score: in the trials' environment, or without trials in the model's own."""
        found, trials = find(model, Mgce), None
        if request and request.trials:
            trials = pd.DataFrame([trial.model_dump() for trial in request.trials], dtype=object)
            trials["environment"] = trials["environment"].fillna(UNNAMED_SHIFT)
        return {
            "predictions": predict_cells(
                *((found,) if trials is None else with_trials(found, read_scores(trials)))
            ).to_dict("records"),
            "version": found.version,
        }

    @app.post("/v1/profile/{model}", response_model=schemas.ProfileAnswer)
    def profile(model: str, request: schemas.Request | None = None) -> Any:
        """Each strategy's capabilities."""
        found = find(model, Mgce)
        return {"profile": capability_profile(found).to_dict("records"), "version": found.version}

    return app


def _refusal(_: Request, error: Exception) -> JSONResponse:
    """One sentence that names the field. The input is not echoed: NaN would not encode."""
    message = str(error)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        message = f"{'.'.join(map(str, problem['loc'][1:])) or 'body'}: {problem['msg']}"
        if isinstance(problem.get("input"), bytes):
            message = "body: send JSON, with the header Content-Type: application/json."
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, 422)
