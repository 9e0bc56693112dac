"""Ten million episodes in 10,000 cells against a tenth as many, and what each task costs the driver."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import yaml

from mgce_ray.common.storage import locate
from mgce_ray.core.study import Study
from mgce_ray.distributed.actor_pool import ActorPool, Usage
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.player import ShardResult, TaskResult
from mgce_ray.rollouts.shard_results import Summary

STRATEGIES = {f"{name}{n}": name for name in ("naive", "voronoi", "interceptor", "tracker", "random") for n in range(2)}


def study(variants: int) -> dict:
    params = {"evader_speed": {"uniform": [0.6, 1.2]}}
    scenarios = {"s": {"game": "pursuit", "score": "speed", "variants": variants, "params": params}}
    return {"episodes": 1000, "scenarios": scenarios, "strategies": STRATEGIES}


def campaign(variants: int) -> float:
    """Returns the seconds that a shard takes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study(variants)))
        start, memory, cells = time.perf_counter(), 0, variants * len(STRATEGIES)
        command = [sys.executable, "-m", "mgce_ray", "rollout", "study.yaml", "--out", "run"]
        driver = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, driver.memory_info().rss)
            time.sleep(0.1)
        seconds, usage = time.perf_counter() - start, json.loads(Path(folder, "run/run.json").read_text())["usage"]
    assert driver.returncode == 0 and sum(usage["shards_by_node"].values()) == cells
    print(
        f"{cells:,} cells: {seconds:.0f} s, driver {memory / 1e6:.0f} MB, actors playing "
        f"{usage['playing_seconds'] / usage['actor_seconds']:.1%}, {usage['tasks']} tasks at "
        f"{1000 * usage['driver_seconds'] / usage['tasks']:.1f} ms of the driver's CPU"
    )
    return usage["playing_seconds"] / cells


def saturated(shard_seconds: float) -> None:
    """The real pool and driver, kept busy by actors that answer at once, and claim the time that playing would take."""

    class Instant:
        def __init__(self, study, copies) -> None:
            pass

        def play(self, shards):
            summaries = {shard.name: Summary(len(shard.episodes), 0.5, 1.0, 9, True) for shard in shards}
            results = [ShardResult({shard.episodes: summaries[shard.name]}, {}) for shard in shards]
            return TaskResult(results, [shard_seconds] * len(shards), None, summaries, shards[0].name)

    work, usage = Campaign(Study.model_validate(study(10_000)), "study.yaml"), Usage()
    work.want(work.cells)
    with ray_session(), ActorPool(Instant, work.study, Bundle.of(".", []), None) as pool:
        work.play(partial(pool.run, "play", store=EpisodeStore(locate("unused")), usage=usage), "Pretending")
    print(
        f"Kept busy: {usage.tasks:,} tasks of {usage.playing_seconds / usage.tasks:.2f} s at "
        f"{1000 * usage.driver_seconds / usage.tasks:.2f} ms of the driver's CPU, all threads: "
        f"{usage.playing_seconds / usage.driver_seconds:,.0f} cores"
    )


if __name__ == "__main__":
    campaign(100)
    saturated(campaign(1000))
