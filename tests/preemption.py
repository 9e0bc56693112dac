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
        if signs := os.environ.get("SIGNS"):
            sign = pathlib.Path(signs, os.environ["NODE_NUMBER"])
            with sign.open("a") as file:
                file.write(".")
            time.sleep(600 if sign.name == "2" and sign.stat().st_size > 900 else 0.003)
        return super().reset(**options)

def make():
    return Marked(gymnasium.make("CartPole-v1"))
"""


def study_with_a_module(folder):
    strategies = {"random": "random", "lean": "mine:lean"}
    mine = GAME + "\nlean = lambda seen: (seen[:, 2] > 0).astype(int)"
    scenarios = {"s": {"game": "mine:make", "variants": 3}}
    return write_study(
        folder, {"mine": mine}, episodes=500, step_timeout=900, scenarios=scenarios, strategies=strategies
    )


def submit_and_lose_a_node(cluster, study, out):
    """The second worker joins as the job starts, and dies holding a shard. Returns the run's record."""
    signs = cluster.folder / "signs"
    signs.mkdir()
    cluster.add()
    arguments = ["submit", "--address", cluster.url, "--env", "SIGNS", "--", "rollout", study.name, "--out", out]
    options = {"cwd": study.parent, "env": cluster.env | {"SIGNS": str(signs)}, "text": True}
    with subprocess.Popen(
        [*cluster.hosts[0][1], *MGCE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as job:
        try:
            cluster.add()
            wait_for(lambda: job.poll() is not None or ((signs / "2").exists() and (signs / "2").stat().st_size > 900))
            assert job.poll() is None, job.stdout.read()
            cluster.kill(2)
            said = job.communicate(timeout=180)[0]
        finally:
            job.kill()
    assert job.returncode == 0 and "ray job stop" in said and "Wrote 6 rows" in said, said
    record = json.loads((out / "run.json").read_text())
    assert len(record["usage"]["shards_by_node"]) == 2 and sum(record["usage"]["shards_by_node"].values()) == 66
    return record
