"""A Ray cluster of separate processes, each node with its own folder. `scripts/` uses it too."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

BIN = Path(sys.executable).parent


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
    return result


class Cluster(ExitStack):
    """Node 0 is the head, which has no CPU to offer. `hosts` gives each node's address and what to run it under."""

    def __init__(self, hosts=None):
        super().__init__()
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="c", ignore_cleanup_errors=True)))
        self.hosts, self.nodes = hosts or [(f"127.0.0.{n}", []) for n in (2, 3, 4)], []
        # With this file, Ray does not ask the cloud metadata addresses where it is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")} | {
            "HOME": str(self.folder),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }
        self.port, dashboard = free_ports(2)
        self.url = f"http://127.0.0.1:{dashboard}"
        self.callback(lambda: [self.kill(number) for number in range(len(self.nodes))])
        try:
            self.add("--head", "--num-cpus=0", f"--port={self.port}", f"--dashboard-port={dashboard}")
        except BaseException:
            self.close()
            raise

    def add(self, *options):
        number = len(self.nodes)
        (host, wrapper), folder = self.hosts[number], self.folder / str(number)
        folder.mkdir()
        options = options or ("--num-cpus=1", f"--address={self.hosts[0][0]}:{self.port}")
        common = [
            f"--node-ip-address={host}",
            f"--temp-dir={folder}",
            f"--dashboard-agent-listen-port={free_ports(1)[0]}",
        ]
        common += ["--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
        with (folder / "log").open("w") as log:
            command = [*wrapper, BIN / "ray", "start", "--block", *common, *options]
            env = self.env | {"NODE_NUMBER": str(number), "PYTHONUNBUFFERED": "1"}
            self.nodes.append(subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log))
        wait_for(lambda: "--block" in (folder / "log").read_text() or self.nodes[-1].poll() is not None)
        assert self.nodes[-1].poll() is None, (folder / "log").read_text()

    def kill(self, number):
        """As a preemption does: every process at once, without warning."""
        if self.nodes[number].poll() is None:
            for process in [*psutil.Process(self.nodes[number].pid).children(recursive=True), self.nodes[number]]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.nodes[number].wait()
