"""Kills an actor or the driver at 50 random moments of a campaign, and checks every episode against a calm one."""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import ray
import yaml

import mgce_ray
from mgce_ray.distributed.runtime import ray_session

KILLS, DRIVER_SHARE, STEP = 50, 0.3, 20_000
STUDY = {
    "scenarios": {"s": {"game": "pursuit", "score": "speed", "variants": 10}},
    "strategies": {"naive": "naive", "random": "random"},
}


def actors() -> list[psutil.Process]:
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * "".join(process.cmdline()).startswith("ray::PlayerActor.work")
    return found


def main(folder: Path) -> None:
    """Whenever the campaign ends too soon, the study grows."""
    rng, study, episodes, driver, kept = random.Random(0), folder / "study.yaml", 0, None, set()
    command = [sys.executable, "-m", "mgce_ray", "rollout", study, "--out", folder / "run"]
    command += ["--address", ray.get_runtime_context().gcs_address]
    kills = {"actor": 0, "driver": 0}
    while sum(kills.values()) < KILLS:
        if driver is None or driver.poll() is not None:
            assert driver is None or driver.returncode in (0, -9), driver.returncode
            episodes += STEP * (driver is None or driver.returncode == 0)
            study.write_text(yaml.safe_dump(STUDY | {"episodes": episodes}))
            driver = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while driver.poll() is None and not actors():
                time.sleep(0.02)
        time.sleep(rng.uniform(0, 2))
        if driver.poll() is None and (playing := actors()):
            victim = "driver" if rng.random() < DRIVER_SHARE else "actor"
            with suppress(psutil.NoSuchProcess):
                (driver if victim == "driver" else rng.choice(playing)).kill()
                kills[victim] += 1
            if victim == "driver":
                driver.wait()
                kept |= {file.name for file in (folder / "run/episodes").glob("*.parquet")}
    driver.wait()
    mgce_ray.rollout(study, folder / "run")
    mgce_ray.rollout(study, folder / "calm")
    stormy, calm = (
        pd.read_parquet(folder / name / "episodes").sort_values(["shard", "episode"], ignore_index=True)
        for name in ("run", "calm")
    )
    pd.testing.assert_frame_equal(stormy, calm)
    assert (folder / "run/scores.csv").read_text() == (folder / "calm/scores.csv").read_text()
    assert kept <= {file.name for file in (folder / "run/episodes").rglob("*.parquet")}
    print(f"After {kills} kills, the {len(stormy):,} episodes on disk are those of a calm run, each once.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ray_session():
        main(Path(scratch))
