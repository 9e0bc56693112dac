"""Ten million episodes in 10,000 cells against a tenth as many, and what each task costs the driver."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

STRATEGIES = {f"{name}{n}": name for name in ("naive", "voronoi", "interceptor", "tracker", "random") for n in range(2)}


def campaign(variants: int) -> None:
    scenarios = {
        "s": {
            "game": "pursuit",
            "score": "speed",
            "variants": variants,
            "params": {"evader_speed": {"uniform": [0.6, 1.2]}},
        }
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(
            yaml.safe_dump({"episodes": 1000, "scenarios": scenarios, "strategies": STRATEGIES})
        )
        start, memory = time.perf_counter(), 0
        driver = psutil.Popen(
            [sys.executable, "-m", "mgce_ray", "rollout", "study.yaml", "--out", "run"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
        )
        while driver.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, driver.memory_info().rss)
            time.sleep(0.1)
        seconds, usage = time.perf_counter() - start, json.loads(Path(folder, "run/run.json").read_text())["usage"]
    assert driver.returncode == 0 and sum(usage["shards_by_node"].values()) == variants * len(STRATEGIES)
    print(
        f"{variants * len(STRATEGIES):,} cells: {seconds:.0f} s, driver {memory / 1e6:.0f} MB, actors playing "
        f"{usage['playing_seconds'] / usage['actor_seconds']:.1%}; {usage['tasks']} tasks of "
        f"{usage['playing_seconds'] / usage['tasks']:.2f} s at {1000 * usage['loop_seconds'] / usage['tasks']:.2f} ms in the "
        f"driver's loop, which is {usage['playing_seconds'] / usage['loop_seconds']:,.0f} cores; "
        f"all the driver's threads took {usage['driver_seconds']:.1f} s"
    )


if __name__ == "__main__":
    for size in (100, 1000):
        campaign(size)
