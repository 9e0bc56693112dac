"""Losing a node in the middle of a submitted campaign."""

import json
import subprocess

from clusters import wait_for
from helpers import MGCE, write_study

# Node 2 plays some shards, then stops in one until it is killed.
GAME = """
import os, pathlib, time
import gymnasium

class Marked(gymnasium.Wrapper):
    def reset(self, **options):
        if markers := os.environ.get("MARKERS"):
            marker = pathlib.Path(markers, os.environ["NODE_NUMBER"])
            with marker.open("a") as file:
                file.write(".")
            time.sleep(600 if marker.name == "2" and marker.stat().st_size > 900 else 0.003)
        return super().reset(**options)

def make():
    return Marked(gymnasium.make("CartPole-v1"))
"""


def study_with_a_module(folder):
    strategies = {"random": "random", "lean": "mine:lean"}
    module = GAME + "\nlean = lambda seen: (seen[:, 2] > 0).astype(int)"
    scenarios = {"s": {"game": "mine:make", "variants": 3, "batch": 50}}
    return write_study(
        folder, {"mine": module}, episodes=500, step_timeout=900, scenarios=scenarios, strategies=strategies
    )


def submit_and_lose_a_node(cluster, study, out):
    """The second worker joins as the job starts, and dies holding a shard. Returns the run's record."""
    markers = cluster.folder / "markers"
    markers.mkdir()
    cluster.add()
    arguments = ["submit", "--address", cluster.url, "--env", "MARKERS", "--", "rollout", study.name, "--out", out]
    options = {"cwd": study.parent, "env": cluster.env | {"MARKERS": str(markers)}, "text": True}
    with subprocess.Popen(
        [*cluster.hosts[0][1], *MGCE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as job:
        try:
            cluster.add()
            wait_for(
                lambda: job.poll() is not None or ((markers / "2").exists() and (markers / "2").stat().st_size > 900)
            )
            assert job.poll() is None, job.stdout.read()
            cluster.kill(2)
            output = job.communicate(timeout=180)[0]
        finally:
            job.kill()
    assert job.returncode == 0 and "ray job stop" in output and "Wrote 6 rows" in output, output
    record = json.loads((out / "run.json").read_text())
    assert len(record["usage"]["shards_by_node"]) == 2 and sum(record["usage"]["shards_by_node"].values()) == 66
    return record
