"""`mgce serve` beside the same functions in a stock Ray Serve deployment. Needs the load generator wrk.

Usage: python scripts/serving_speed.py speed|soak BATTLE_MODEL CAPABILITY_MODEL
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import urllib3

import mgce_ray
from mgce_ray.battles.army_text import army_counts, army_texts

SECONDS = 6  # of each measurement
SOAK_SECONDS, SWAP_SECONDS = 600, 10  # the soak's length, and the time between new models in it
BULK = 10_000  # battles in one large request


def bodies(war, skills) -> tuple[dict[str, dict], pd.DataFrame]:
    """One small request for each quick route, and a table of BULK different battles."""
    sample = war.examples[np.arange(BULK) % len(war.examples)]
    counts = sample.counts + (sample.counts > 0) * (np.arange(BULK) // len(war.examples))[:, None, None]
    table = pd.DataFrame(
        {f"army_{s}": army_texts(sample.units[:, n], counts[:, n], war.vocabulary) for n, s in enumerate("ab")}
    )
    table["terrain"] = np.array(war.vocabulary.terrains)[sample.terrain]
    battle = {
        "a": army_counts(table["army_a"][0], "a"),
        "b": army_counts(table["army_b"][0], "b"),
        "terrain": table["terrain"][0],
    }
    probes = skills.plan(probes=5).assign(strategy="new", score=0.4).to_dict("records")
    return {"battles/war": {"battles": [battle]}, "profile/skills": {"scores": probes}}, table


def load(url: str, route: str, body: dict, connections: int, seconds: int = SECONDS) -> dict[str, float]:
    """Repeat one request with wrk. The median latency is in milliseconds."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(
            f'wrk.method = "POST"; wrk.headers["Content-Type"] = "application/json"; wrk.body = [==[{json.dumps(body)}]==]\n'
        )
        script.write(
            'done = function(s, l) local e = s.errors; print("=", s.requests, s.duration, l:percentile(50), e.status + e.connect + e.read + e.write + e.timeout) end'
        )
        script.flush()
        output = subprocess.check_output(
            [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds}",
                "--timeout",
                "10",
                "-s",
                script.name,
                f"{url}/v1/{route}",
            ],
            text=True,
        )
    count, microseconds, median, failed = map(float, re.search(r"^=(.*)", output, re.M)[1].split())
    return {"requests": count, "rate": count / microseconds * 1e6, "median": median / 1000, "failed": failed}


def measure(url: str, requests: dict[str, dict]) -> dict:
    figures = {}
    for route, body in requests.items():
        load(url, route, body, 4, 2)
        many, one = load(url, route, body, 32), load(url, route, body, 1)
        assert many["failed"] == one["failed"] == 0
        figures |= {(route, "requests/s"): many["rate"], (route, "median ms"): one["median"]}
    return figures


@contextmanager
def ours(war, skills):
    command = [sys.executable, "-m", "mgce_ray", "serve", f"war={war}", f"skills={skills}", "--port", "0", "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], server
        finally:
            server.terminate()


@contextmanager
def stock(war, skills):
    """Our own parsing and model calls, in a deployment with Ray Serve's defaults."""
    from ray import serve
    from starlette.responses import Response

    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.serving import replies

    @serve.deployment
    class Stock:
        def __init__(self):
            self.routes = replies.all_routes()
            self.models = {"war": mgce_ray.load_model(war), "skills": mgce_ray.load_model(skills)}

        async def __call__(self, request):
            route_name, model_name = request.url.path.split("/")[-2:]
            route, model = self.routes[route_name].route, self.models[model_name]
            answer = route.respond(model, replies.parse_request(route, await request.body()))
            return Response(replies.success(model, answer).body)

    with ray_session():
        serve.start(http_options={"host": "127.0.0.1", "port": 8123})
        serve.run(Stock.bind())
        try:
            yield "http://127.0.0.1:8123"
        finally:
            serve.shutdown()


def timed(call) -> float:
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def speed(war: Path, skills: Path) -> None:
    model = mgce_ray.load_model(war)
    requests, table = bodies(model, mgce_ray.load_model(skills))
    with ours(war, skills) as (url, _):
        our_figures, remote = measure(url, requests), mgce_ray.connect(url, "war")
        battles = [{"a": army_counts(a, "a"), "b": army_counts(b, "b"), "terrain": t} for a, b, t in table.to_numpy()]
        body, headers = json.dumps({"battles": battles}), {"Content-Type": "application/json"}
        bulk = {
            "library": timed(lambda: model.predict(table)),
            "HTTP": timed(
                lambda: urllib3.request("POST", f"{url}/v1/battles/war", body=body, headers=headers, timeout=60).json()[
                    "p_a"
                ]
            ),
            "client": timed(lambda: remote.predict(table)),
        }
    with stock(war, skills) as url:
        stock_figures = measure(url, requests)
    print(pd.DataFrame({"ours": our_figures, "stock": stock_figures}).eval("ratio = ours / stock").round(2))
    print(
        {
            name: f"{seconds:.3f} s, {bulk['library'] / seconds:.2f} of the library's throughput"
            for name, seconds in bulk.items()
        }
    )


def soak(war: Path, skills: Path) -> None:
    models = {"war": mgce_ray.load_model(war), "skills": mgce_ray.load_model(skills)}
    requests, memory, swaps = bodies(*models.values())[0], [], 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        for name, model in models.items():
            model.save(Path(folder, name))
        with ours(Path(folder, "war"), Path(folder, "skills")) as (url, server):
            loads = [pool.submit(load, url, route, body, 8, SOAK_SECONDS) for route, body in requests.items()]
            while not all(one.done() for one in loads):
                swaps += 1
                new = [replace(model, validation=model.validation | {"swap": swaps}) for model in models.values()]
                for name, model in zip(models, new, strict=True):
                    model.save(Path(folder, name))
                time.sleep(SWAP_SECONDS)
                assert [mgce_ray.connect(url, name).version for name in models] == [model.version for model in new]
                memory.append(sum(process.memory_full_info().pss for process in server.children(recursive=True)) / 1e6)
    print({route: one.result() for route, one in zip(requests, loads, strict=True)})
    print(f"{swaps} swaps of each model. MB by the minute: {np.round(memory[5::6]).tolist()}")


if __name__ == "__main__":
    assert shutil.which("wrk"), "install wrk"
    {"speed": speed, "soak": soak}[sys.argv[1]](*(Path(path).resolve() for path in sys.argv[2:]))
