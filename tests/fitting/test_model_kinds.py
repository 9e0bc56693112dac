"""A third kind of model needs only its own code, which is all in this file, and one row in the table."""

import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pytest
import uvicorn
from clusters import wait_for
from pydantic import BaseModel

import mgce_ray
from mgce_ray import UserError
from mgce_ray.fitting.http_routes import HttpApi, Route
from mgce_ray.fitting.http_schemas import Answer, Request
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel
from mgce_ray.fitting.model_kinds import MODEL_KINDS, KindRow, ModelKind
from mgce_ray.fitting.remote_model import RemoteModel
from mgce_ray.serving.http_app import Service
from mgce_ray.serving.model_registry import ModelRegistry
from mgce_ray.serving.replies import SlowResponder


@dataclass(repr=False)
class Line(Model):
    name = "line"
    slope: float

    def to_stored(self):
        return StoredModel(self.name, {}, {"slope": np.array([self.slope])})

    @classmethod
    def from_stored(cls, stored):
        return cls(stored.arrays["slope"].item())


class HeightRequest(Request):
    x: float


class HeightAnswer(Answer):
    y: float


class LineListing(BaseModel):
    slope: float | None = None


class RemoteLine(RemoteModel):
    def height(self, x):
        return self._post("height", x=x)["y"]


def height(model, request):
    """The line's height at x."""
    return {"y": model.slope * request.x}


KIND = ModelKind(Line, {"line": Line}, lambda title, model: f"<h1>{title}</h1>{model.slope}")
HTTP_API = HttpApi(
    routes={"height": Route(HeightRequest, HeightAnswer, height)},
    listing=LineListing,
    describe=lambda model: LineListing(slope=model.slope),
    self_check=lambda model: [model.slope],
)


@pytest.fixture
def line(tmp_path, monkeypatch):
    """The folder of a saved model of the third kind."""
    row = KindRow(f"{__name__}:KIND", f"{__name__}:HTTP_API", f"{__name__}:RemoteLine")
    monkeypatch.setitem(MODEL_KINDS, "toy", row)
    Line(2.0).save(tmp_path / "line")
    return tmp_path / "line"


@contextmanager
def served_here(registry):
    """The service's ASGI application on a thread of this process, without Ray Serve."""
    responder = SlowResponder(registry)

    async def slow_reply(*request):
        return responder.reply(*request)

    server = uvicorn.Server(uvicorn.Config(Service(registry, slow_reply, None).app(), log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_for(lambda: server.started, 30)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_a_third_kind_is_loaded_and_reported(line):
    assert mgce_ray.load_model(line) == mgce_ray.load_model(line, kind="toy") == Line(2.0)
    assert Path(mgce_ray.report(line)).read_text() == "<h1>line</h1>2.0"
    with pytest.raises(UserError, match="this is a toy model. Fit a capability model"):
        mgce_ray.load_model(line, kind="capability")


@pytest.mark.usefixtures("ray_running")
def test_a_third_kind_is_served_beside_the_others(line, tmp_path, battle_model, monkeypatch):
    battle_model.save(tmp_path / "war")
    registry = ModelRegistry({"line": str(line), "war": str(tmp_path / "war")})
    with served_here(registry) as url, httpx.Client(base_url=url, trust_env=False) as http:
        remote = mgce_ray.connect(url, "line")
        assert remote.height(3.0) == 6.0 and remote.version == Line(2.0).version
        assert len(mgce_ray.connect(url, "war", kind="battle").predict(a="pike=3", b="mage=2")) == 1
        listed = [(model["kind"], model["slope"]) for model in http.get("/v1/models").json()["models"]]
        assert listed == [("toy", 2.0), ("battle", None)]
        operation = http.get("/openapi.json").json()["paths"]["/v1/height/{model}"]["post"]
        assert operation["description"] == "The line's height at x."
        assert http.post("/v1/height/war", json={"x": 1}).status_code == 404
        with pytest.raises(UserError, match="^x: "):
            remote.height("high")
        with pytest.raises(UserError, match="this is a toy model"):
            mgce_ray.connect(url, "line", kind="battle")

        # A new version takes over, unless it fails its kind's self check or is of another kind.
        for successor in (Line(5.0), Line(np.inf), battle_model):
            successor.save(line)
            registry.refresh("line")
            assert remote.height(1.0) == 5.0

        with monkeypatch.context() as older_client, pytest.raises(UserError, match="Upgrade"):
            older_client.setattr("mgce_ray.client.MODEL_KINDS", {})
            mgce_ray.connect(url, "line")


def test_a_model_of_another_kind_is_refused_with_a_remedy(capability_model, battle_model):
    with pytest.raises(UserError, match="this is a capability model. Fit a battle model with `mgce battle fit`.$"):
        mgce_ray.load_model(capability_model, kind="battle")
    with pytest.raises(UserError, match="this is a battle model. Use the `mgce battle` commands.$"):
        mgce_ray.load_model(battle_model, kind="capability")
    with pytest.raises(UserError, match="Did you mean 'battle'"):
        mgce_ray.load_model(battle_model, kind="battles")
