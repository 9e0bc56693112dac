import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import pandas as pd
import psutil
import pytest
from clusters import BIN, wait_for

import mgce_ray
from mgce_ray import UserError
from mgce_ray.datasets import make_battles, make_scores

pytestmark = pytest.mark.slow
BATTLE = {"a": {"pike": 20}, "b": {"knight": 18, "mage": 2}, "terrain": "hill"}
COSTS = {"archer": 10, "knight": 30, "pike": 15, "scout": 5, "mage": 40}
SCORES = make_scores(strategies=8, scenarios=16)[0]
PROBES = SCORES.head(5).assign(strategy="007")


def connected(server, name, **options):
    return mgce_ray.connect(str(server.base_url), name, token=server.token, **options)


def test_it_describes_itself_and_runs_behind_haproxy(server, battle_model):
    assert server.base_url.host == "127.0.0.1" and server.get("/healthz").json() == {"status": "ok"}
    served = {model["name"]: model["version"] for model in server.get("/v1/models").json()["models"]}
    assert served["war"] == battle_model.version and server.get("/docs").is_success
    assert ("haproxy" in [p.name() for p in server.process.children(recursive=True)]) == (sys.platform == "linux")


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.predict(**BATTLE),
        lambda model: model.predict(a="scout=4 scout=5", b={"archer": 6}),
        lambda model: model.predict(make_battles(count=700).rename(columns={"terrain": "Map"})),
        lambda model: model.counter(["pike=9", {"mage": 3}], costs=COSTS, allow="pike,scout", top=2),
        lambda model: model.counter("pike=9", costs=COSTS, ban="knight", side="b", top=2),
        lambda model: model.balance(units=pd.DataFrame({"unit": list(COSTS), "cost": list(COSTS.values())})),
        lambda model: model.explain(only="pike,scout", terrain="hill").suppression,
        lambda model: model.explain(only="pike", **BATTLE).contributions,
        lambda model: model.plan(changed="pike", count=20),
        lambda model: model.predict(a="lancer=9", b="pike=9", units=pd.DataFrame({"unit": ["lancer"]})),
    ],
)
def test_the_client_answers_as_a_loaded_battle_model_does(server, battle_model, ask):
    pd.testing.assert_frame_equal(ask(connected(server, "war")), ask(battle_model), atol=1e-5)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.profile(),
        lambda model: model.profile(scores=PROBES),
        lambda model: model.profile(
            scores=PROBES.assign(episodes=[1, 3, 40, 40, 500], stderr=[0.1, None, 0.1, None, 0.01])
        ),
        lambda model: model.profile(scores=pd.concat([PROBES, PROBES.assign(score=0.5)])),
        lambda model: model.predict(),
        lambda model: model.predict(trials=SCORES.head(16).eval("score = score - 0.1"), scores=PROBES),
        lambda model: model.plan(budget=100, trials=SCORES.head(3).assign(episodes=4)),
        lambda model: model.plan(probes=3),
    ],
)
def test_the_client_answers_as_a_loaded_capability_model_does(server, capability_model, ask):
    remote = pickle.loads(pickle.dumps(connected(server, "skills", pin=True)))
    pd.testing.assert_frame_equal(ask(remote), ask(capability_model), atol=1e-6)


def test_the_client_is_light_and_gives_up(server):
    script = "import sys, mgce_ray; mgce_ray.connect(sys.argv[1], 'war').predict(a='pike=1', b='mage=1')"
    script += "; print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, str(server.base_url)], env=os.environ | {"MGCE_TOKEN": server.token}
    )
    assert not {b"ray", b"torch", b"numba"} & set(modules.split())
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(mgce_ray.ServiceError, match="timed out"):
        mgce_ray.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", "war", timeout=0.1, retries=1)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("battles/war", {"battles": [BATTLE, BATTLE | {"b": {"pik": 1}}]}, 422, "battles.1.b"),
        ("battles/war", {"battles": [BATTLE | {"a": {"pike": -1}}]}, 422, "battles.0.a.pike"),
        ("battles/war", {"battles": [BATTLE | {"terrain": "sea"}]}, 422, "battles.0.terrain"),
        ("battles/war", {"battles": [BATTLE] * 100_001}, 422, "at most 100000"),
        ("battles/war", {"battles": [BATTLE], "version": "old"}, 409, "version: 'old'"),
        ("battles/war", {"battles": "x" * 2**24}, 413, "limit"),
        ("battles/skills", {"battles": [BATTLE]}, 404, "no model 'skills'"),
        ("counter/war", {"enemies": [{"pike": 3}] * 51}, 422, "enemies"),
        ("counter/war", {"enemies": [{"pike": 3}], "costs": COSTS, "budget": 1}, 422, "budget: 1 buys"),
        (
            "performance/skills",
            {"trials": [{"strategy": "x", "scenario": "c00", "score": 1}]},
            422,
            "trials: the strat",
        ),
        ("performance/skills", {"trials": "/some/file.csv"}, 422, "trials"),
        ("plan/skills", {}, 422, "give budget"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_name_the_field(server, path, body, status, message):
    answer = server.post(f"/v1/{path}", json=body)
    assert answer.status_code == status and message in answer.json()["detail"]


@pytest.mark.parametrize(
    ("path", "body", "start"),
    [
        ("counter/war", {"enemies": [{"pik": 3}], "costs": COSTS}, "enemies: "),
        ("counter/war", {"enemies": [{"pike": 3}], "costs": COSTS, "terrain": "sea"}, "terrain: "),
        ("counter/war", {"enemies": [{"pike": 3}], "costs": COSTS, "own": {"pik": 1}}, "own: "),
        ("counter/war", {"enemies": [{"pike": 3}], "costs": COSTS, "allow": ["pik"]}, "allow: "),
        ("plan/skills", {"budget": 9, "environment": "fog"}, "environment: "),
        ("plan/skills", {"budget": 9, "trials": [{"strategy": "s00", "scenario": "x", "score": 1}]}, "trials: "),
        ("profile/skills", {"scores": [{"strategy": "new", "scenario": "x", "score": 1}]}, "scores: "),
        ("profile/skills", {"scores": [{"strategy": "new", "scenario": "x", "score": 1}] * 2}, "scores: "),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_librarys_messages_start_with_the_field(server, path, body, start):
    answer = server.post(f"/v1/{path}", json=body)
    assert answer.status_code == 422 and answer.json()["detail"].startswith(start)


def test_battles_asked_together_get_their_own_answers_and_errors(server, battle_model):
    armies = [{"pik" if n == 7 else "pike": n + 1} for n in range(32)]
    with ThreadPoolExecutor(32) as pool:
        answers = list(
            pool.map(lambda a: server.post("/v1/battles/war", json={"battles": [BATTLE | {"a": a}]}), armies)
        )
    assert [answer.status_code for answer in answers] == [422 if n == 7 else 200 for n in range(32)]
    expected = [battle_model.predict(**BATTLE | {"a": a})["p_a"].item() for a in armies[8:]]
    assert [answer.json()["p_a"][0] for answer in answers[8:]] == pytest.approx(expected, abs=1e-5)


def test_too_many_searches_get_503_while_predictions_go_on(server):
    search = {"enemies": [{"pike": 9}] * 2, "costs": COSTS}
    with ThreadPoolExecutor(60) as pool:
        searches = [pool.submit(server.post, "/v1/counter/war", json=search) for _ in range(60)]
        wait_for(lambda: any(one.done() for one in searches))
        assert server.post("/v1/battles/war", json={"battles": [BATTLE]}).is_success
        assert sum(not one.done() for one in searches) > 10
    assert {one.result().status_code for one in searches} == {200, 503}


def test_a_new_model_takes_over_without_a_failure_and_a_broken_one_does_not(server, folder, battle_model):
    seen, stop, pinned = [], threading.Event(), connected(server, "live", pin=True)

    def ask():
        while not stop.wait(0.005):
            answer = server.post("/v1/battles/live", json={"battles": [BATTLE]})
            seen.append(answer.json().get("version", answer.status_code))

    (asker := threading.Thread(target=ask)).start()
    try:
        new = mgce_ray.battle.fit(make_battles(count=300), folder / "live", model="logistic")
        wait_for(lambda: new.version in seen)
        manifest = json.loads((folder / "live/manifest.json").read_text())
        (folder / "live/manifest.json").write_text(json.dumps(manifest | {"battles": 1}))
        wait_for(lambda: server.get("/v1/models").json()["models"][2]["stale"])
    finally:
        stop.set()
        asker.join()
    assert list(dict.fromkeys(seen)) == [battle_model.version, new.version] and seen[-1] == new.version
    assert pinned.predict(**BATTLE)["p_a"].item() == pytest.approx(
        battle_model.predict(**BATTLE)["p_a"].item(), abs=1e-6
    )


def test_every_port_beyond_loopback_wants_a_token(server):
    assert server.post("/v1/profile/skills", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert httpx.get(f"{server.base_url}/v1/models", trust_env=False).status_code == 401
    family = {process.pid for process in server.process.children(recursive=True)} | {server.process.pid}
    listening = [s.laddr for s in psutil.net_connections("tcp") if s.pid in family and s.status == "LISTEN"]
    exposed = {end.port for end in listening if end.ip.removeprefix("::ffff:") not in ("127.0.0.1", "::1")}
    assert exposed and server.base_url.port not in exposed
    for port in exposed:
        try:
            assert httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).status_code == 401
        except httpx.TransportError:
            with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_schemathesis_finds_no_server_error(server, tmp_path):
    for name, routes in (("war", "battles|counter"), ("skills", "p")):
        (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.model" = "{name}"')
        command = [
            BIN / "schemathesis",
            "run",
            f"{server.base_url}/openapi.json",
            "--include-path-regex",
            f"^/v1/({routes})",
        ]
        command += ["-H", f"Authorization: Bearer {server.token}", "--seed", "0", "-n", "25", "--phases", "fuzzing"]
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        result = subprocess.run([*command, "--checks", checks], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0 and "passed" in result.stdout, result.stdout + result.stderr


def test_ray_offers_the_metrics(server):
    token = os.environ.get("RAY_AUTH_TOKEN") or Path("~/.ray/auth_token").expanduser().read_text().strip()
    options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}

    def metrics():
        return httpx.get(f"http://127.0.0.1:{server.metrics_port}/metrics", **options).text

    wait_for(lambda: "ray_mgce_model_swaps" in metrics() and "ray_serve_deployment_request_counter" in metrics(), 40)


def test_it_recovers_from_a_killed_replica_even_with_a_broken_folder(server, folder):
    before = connected(server, "live").version
    shutil.rmtree(folder / "live")
    [replica] = [p for p in server.process.children(recursive=True) if "ServeReplica:mgce:api" in "".join(p.cmdline())]
    replica.kill()
    assert len((remote := connected(server, "live", retries=8)).predict(**BATTLE)) == 1 and remote.version == before


def test_mistakes_are_refused_before_ray_starts(folder):
    with pytest.raises(UserError, match="two models"), mgce_ray.serve(folder / "skills", f"skills={folder / 'other'}"):
        pass
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="another port"):
        mgce_ray.serve(folder / "skills", port=taken.getsockname()[1]).__enter__()
    with pytest.raises(UserError, match="MGCE_TOKEN"):
        mgce_ray.serve(folder / "skills", host="0.0.0.0").__enter__()
