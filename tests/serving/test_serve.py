import socket

import httpx
import pandas as pd
import pytest
from helpers import known_scores

import mgce_ray
from mgce_ray import UserError

BATTLE = {"a": {"pike": 20}, "b": {"knight": 18, "mage": 2}, "terrain": "hill"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, capability_model, battle_model):
    folder = tmp_path_factory.mktemp("models")
    capability_model.save(folder / "skills")
    battle_model.save(folder / "other")
    return folder


@pytest.fixture(scope="module")
def client(ray_running, folder):
    with (
        mgce_ray.serve(folder / "skills", f"war={folder / 'other'}", port=0) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        yield client


def test_it_describes_itself(client, battle_model):
    assert client.base_url.host == "127.0.0.1" and client.get("/healthz").json() == {"status": "ok"}
    assert {"name": "war", "model": battle_model.name, "version": battle_model.version} in client.get(
        "/v1/models"
    ).json()["models"]
    assert "/v1/battles/{model}" in client.get("/openapi.json").json()["paths"] and client.get("/docs").is_success


def test_served_battles_equal_the_librarys(client, battle_model):
    battles = [BATTLE, {"a": {"scout": 9}, "b": {"archer": 6}}]
    answer = client.post("/v1/battles/war", json={"battles": battles}).json()
    own = [mgce_ray.battle.predict(battle_model, **battle)["p_a"].item() for battle in battles]
    assert answer["p_a"] == pytest.approx(own, abs=1e-6) and answer["version"] == battle_model.version


def test_served_performance_and_profile_equal_the_librarys(client, capability_model):
    trials = known_scores(strategies=8, scenarios=16)[0].head(16).eval("score = score - 0.1")
    for body, given in (({"trials": trials.to_dict("records")}, trials), ({}, None)):
        served = pd.DataFrame(client.post("/v1/performance/skills", json=body).json()["predictions"])
        pd.testing.assert_frame_equal(served, mgce_ray.predict(capability_model, trials=given), atol=1e-6)
    served = pd.DataFrame(client.post("/v1/profile/skills").json()["profile"])
    pd.testing.assert_frame_equal(served, mgce_ray.profile(capability_model))


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("battles/war", {"battles": [BATTLE, BATTLE | {"b": {"pik": 1}}]}, 422, "battles.1.b"),
        ("battles/war", {"battles": [BATTLE | {"a": {"pike": -1}}]}, 422, "battles.0.a.pike"),
        ("battles/war", {"battles": [BATTLE | {"terrain": "sea"}]}, 422, "battles.0.terrain"),
        ("battles/skills", {"battles": [BATTLE]}, 404, "no model 'skills'"),
        ("performance/skills", {"trials": [{"strategy": "x", "scenario": "c00", "score": 1}]}, 422, "strategy 'x'"),
        ("performance/skills", {"trials": "/some/file.csv"}, 422, "trials"),
    ],
)
def test_bad_requests_name_the_field(client, path, body, status, message):
    answer = client.post(f"/v1/{path}", json=body)
    assert answer.status_code == status and message in answer.json()["detail"]


def test_other_host_names_are_refused(client):
    assert client.get("/v1/models", headers={"host": "example.com"}).status_code == 400


def test_duplicate_names_and_taken_ports_are_refused(folder):
    with pytest.raises(UserError, match="two models"), mgce_ray.serve(folder / "skills", f"skills={folder / 'other'}"):
        pass
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="another port"):
        mgce_ray.serve(folder / "skills", port=taken.getsockname()[1]).__enter__()
