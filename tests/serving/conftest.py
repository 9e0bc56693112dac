import json
import os
import signal
import subprocess
from contextlib import contextmanager

import httpx
import psutil
import pytest
from clusters import free_ports
from helpers import MGCE

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, capability_model, battle_model):
    folder = tmp_path_factory.mktemp("models")
    capability_model.save(folder / "skills")
    for name in ("other", "live"):
        battle_model.save(folder / name)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    """`mgce serve`, as users start it: a client for it, with its `token`, `process` and `metrics_port`."""
    [metrics_port] = free_ports(1)
    command = [
        *MGCE,
        "serve",
        "skills",
        "war=other",
        "live",
        "--port",
        "0",
        "--metrics-port",
        str(metrics_port),
        "--json",
    ]
    options = {"env": os.environ | {"MGCE_TOKEN": TOKEN}, "cwd": folder, "stdout": subprocess.PIPE}
    with running(command, **options) as process:
        url, headers = json.loads(process.stdout.readline())["url"], {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
            client.token, client.process, client.metrics_port = TOKEN, process, metrics_port
            yield client


@contextmanager
def running(command, **options):
    with psutil.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options) as process:
        try:
            yield process
        finally:
            family = process.children(recursive=True)
            process.send_signal(signal.SIGINT)
            process.wait(60)
        assert not [p.name() for p in psutil.wait_procs(family, 5)[1] if p.status() != psutil.STATUS_ZOMBIE]
