"""The lost-node test, with each node in its own network namespace and unable to see the driver's folder. Needs root."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from clusters import Cluster
from preemption import study_with_a_module, submit_and_lose_a_node

import mgce_ray


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def namespaces(stack: ExitStack) -> list[str]:
    """Three of them, joined by a bridge in the first, and with no way out."""
    names = [f"mgce{os.getpid()}-{n}" for n in range(3)]
    for n, name in enumerate(names):
        ip(f"netns add {name}")
        stack.callback(ip, f"netns delete {name}")
        ip(f"-n {name} link set lo up")
        if n:
            ip(f"-n {name} link add eth type veth peer name port{n} netns {names[0]}")
            ip(f"-n {names[0]} link set port{n} master eth up")
        else:
            ip(f"-n {name} link add eth type bridge")
        ip(f"-n {name} address add 10.77.0.{n + 1}/24 dev eth")
        ip(f"-n {name} link set eth up")
    return names


if __name__ == "__main__":
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        study = study_with_a_module(folder / "laptop")
        mgce_ray.rollout(study, folder / "alone", workers=1)
        # Workers mount an empty folder over the driver's.
        hide_folder = ["sh", "-c", f'mount -t tmpfs none {folder} && exec "$@"', "-"]
        hosts = [
            (f"10.77.0.{n + 1}", ["ip", "netns", "exec", name, *(hide_folder if n else [])])
            for n, name in enumerate(namespaces(stack))
        ]
        record = submit_and_lose_a_node(stack.enter_context(Cluster(hosts)), study, folder / "run")
        assert (folder / "run/scores.csv").read_text() == (folder / "alone/scores.csv").read_text()
        print(f"The same scores.csv. Shards by node: {list(record['usage']['shards_by_node'].values())}")
