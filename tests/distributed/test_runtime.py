"""The embedded Ray, seen from outside the command that starts it."""

import contextlib
import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import psutil
import pytest
import ray
import toys
from helpers import MGCE, mgce, write_study


def marked(mark):
    """The live processes that inherited the mark, whoever their parent now is."""
    family = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("MGCE_TEST_MARK") == mark or process in family:
                family += [process, *process.children(recursive=True)]
    return set(family)


def alive(processes):
    """The command lines of those that still run."""
    command_lines = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                command_lines.append(process.cmdline())
    return command_lines


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "stop"),
    [
        ("starting", signal.SIGINT),
        ("playing", signal.SIGTERM),
        ("fitting", signal.SIGINT),
    ],
)
def test_it_keeps_to_loopback_and_an_interrupt_leaves_nothing(tmp_path, moment, stop):
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    episodes = 10**7 if moment == "playing" else 20
    study = write_study(tmp_path, episodes=episodes, scenarios={"s": {"game": "pursuit"}}, strategies=strategies)
    mark = uuid.uuid4().hex
    command = subprocess.Popen(
        [*MGCE, "run", study, "--out", tmp_path / "run", *(() if moment == "playing" else ("--workers", "2"))],
        env=os.environ | {"MGCE_TEST_MARK": mark},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    reached = {
        "starting": lambda: any("gcs_server" in line[0] for line in alive(marked(mark)) if line),
        "playing": lambda: any(tmp_path.glob("run/episodes/*.parquet")),
        "fitting": lambda: any("TrainController" in line[0] for line in alive(marked(mark)) if line),
    }[moment]
    try:
        deadline = time.monotonic() + 120
        while not reached():
            assert command.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        family = marked(mark)
        pids = {process.pid for process in family}
        sockets = [s for s in psutil.net_connections() if s.pid in pids]
        addresses = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
        assert addresses <= {"127.0.0.1"} and (addresses or moment == "starting")
        # That process is the one that asks the cloud metadata addresses.
        assert not any("dashboard/dashboard.py" in " ".join(line) for line in alive(family))
    finally:
        (os.killpg if stop == signal.SIGINT else os.kill)(command.pid, stop)  # as a terminal and `kill` send them
    errors = command.communicate(timeout=60)[1]
    assert command.returncode != 0 and "Traceback" not in errors
    assert alive(family | marked(mark)) == []


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_a_command_joins_a_running_ray_leaves_it_running_and_prints_only_results_though_an_actor_dies(tmp_path):
    code, scenarios = {"toys": Path(toys.__file__).read_text()}, {"s": {"game": "toys:KilledOnce"}}
    study = write_study(tmp_path, code, episodes=300, scenarios=scenarios, strategies={"a": "random"})
    (tmp_path / "kill_me").touch()
    before = len(ray._private.state.actors())
    address = ray.get_runtime_context().gcs_address
    result = mgce("rollout", study, "--out", tmp_path / "run", "--address", address, "--json")
    assert result.returncode == 0 and (tmp_path / "kill_me.done").exists(), result.stderr
    assert json.loads(result.stdout) and "raylet" not in result.stderr
    assert len(ray._private.state.actors()) > before and ray.get(ray.remote(lambda: 1).remote()) == 1
