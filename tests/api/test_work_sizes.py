"""Work is sized to the game, and a job pays no fixed cost that it does not need."""

import json
import os
import time

import awkward
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import awkward_study, mgce, write_study
from hypothesis import given
from hypothesis import strategies as st

import mgce_ray
from mgce_ray.rollouts.batch_sizes import BATCH_BYTES, SHARD_SECONDS, SIZES, Costs, affordable_batch

pytestmark = pytest.mark.slow


class Slow(awkward.Game):
    def pay(self, action):
        time.sleep(0.2)
        return self.draw


class Large(awkward.Game):
    def __init__(self):
        self.terrain = np.ones(40 * 2**20, np.uint8)


class Tallied(awkward.Game):
    """Each copy adds a line to a `file`: its process's memory."""

    length = 20

    def __init__(self, file, number=0, megabytes=0):
        self.terrain, self.itself = np.ones(megabytes * 2**20, np.uint8), self  # only a collection frees a cycle
        with open(file, "a") as stream:
            print(psutil.Process().memory_info().rss, file=stream)


def memory_at_builds(tmp_path, workers, episodes=200, **params):
    params = {"file": str(file := tmp_path / "builds"), "number": {"grid": [1, 2, 3]}, **params}
    strategies = {"a": "random", "b": awkward.press, "c": awkward.positive}
    study = {"episodes": episodes, "scenarios": {"s": {"game": Tallied, "params": params}}, "strategies": strategies}
    mgce_ray.rollout(study | {"untracked": [str(file)]}, tmp_path / "run", workers=workers)
    return np.loadtxt(file)


@pytest.mark.usefixtures("ray_running")
def test_two_workers_build_each_variant_once_and_share_only_the_last(tmp_path):
    builds, batch = len(memory_at_builds(tmp_path, 2, 1500)), record(tmp_path / "run")["batches"]["s"]
    assert 3 * batch <= builds <= (3 + 1) * batch + 30  # the rest are for inspections and dry runs


@pytest.mark.usefixtures("ray_running")
def test_a_large_game_keeps_its_actor_small_with_several_strategies_and_variants(tmp_path):
    memory = memory_at_builds(tmp_path, 1, megabytes=40)
    assert np.ptp(memory) < BATCH_BYTES and len(memory) <= 3 * 4 + 3 + 3 * 4


def test_copies_are_built_only_as_far_as_the_play_repays():
    costs = Costs(seconds=0.001, building_seconds=0.015, bytes=0)
    assert [affordable_batch(costs, 250, variant_seconds) for variant_seconds in (0.1, 10, 1000)] == [12, 50, 50]


def record(run):
    return json.loads((run / "run.json").read_text())


@pytest.mark.usefixtures("ray_running")
def test_batches_follow_time_and_memory_are_kept_and_can_be_set(tmp_path):
    scenarios = {"slow": {"game": Slow}, "large": {"game": Large}, "set": {"game": awkward.Game, "batch": 3}}
    study = {"episodes": 9, "scenarios": scenarios, "strategies": {"a": "random"}}
    mgce_ray.rollout(study, run := tmp_path / "run", workers=1)
    large = record(run)["batches"]["large"]  # 1 on a machine that is slow to fill memory
    assert record(run)["batches"] == {"slow": 4, "large": large} and large <= 4
    mgce_ray.rollout(study | {"strategies": {"a": "random", "b": awkward.press}}, run, workers=1)
    blocks = mgce_ray.episodes(run).groupby(["scenario", "strategy", "shard"])["episode"].min()
    starts = blocks.groupby(["scenario", "strategy"]).agg(sorted).unstack()
    assert starts["a"].tolist() == starts["b"].tolist() == [list(range(0, 9, large)), [0, 3, 4, 6], [0, 4, 8]]


@given(st.floats(0, 100), st.floats(0, 2**31), st.sampled_from(SIZES))
def test_a_batch_is_the_largest_that_fits(seconds, size, largest):
    batch = affordable_batch(Costs(seconds, 0, size), largest, 0)
    fits = {n for n in SIZES if n <= largest and n * seconds <= SHARD_SECONDS and n * size <= BATCH_BYTES}
    assert batch == max(fits, default=1)


def test_a_small_job_plays_the_same_episodes_without_ray_and_survives_a_crash(tmp_path):
    scenarios = {"s": {"game": "awkward:Faulty", "params": {"fault": "segfault", "every": 30}}}
    study = awkward_study(tmp_path, scenarios, episodes=30, allowed_failures=0.1)
    home = os.environ | {"HOME": str(tmp_path)}
    for name, options in {"here": [], "ray": ["--workers", 1]}.items():
        result = mgce("rollout", study, "--out", tmp_path / name, *options, env=home)
        assert result.returncode == 0 and "token" not in result.stderr, result.stderr
        assert (tmp_path / ".ray/auth_token").exists() == (name == "ray")
    assert record(tmp_path / "here")["usage"]["shards_by_node"].keys() == {"local"}
    assert (tmp_path / ".ray/auth_token").stat().st_mode & 0o077 == 0
    pd.testing.assert_frame_equal(mgce_ray.episodes(tmp_path / "here"), mgce_ray.episodes(tmp_path / "ray"))
    assert len(mgce_ray.episodes(tmp_path / "here")) == 29


def test_results_are_made_again_only_if_something_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.distributed.workers.needs_ray", lambda *_: False)
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    scenarios, shifts = {"s": {"game": "pursuit", "variants": 3}}, {"rocks": {"params": {"obstacles": 4}}}
    study, run = (
        write_study(tmp_path, episodes=20, scenarios=scenarios, strategies=strategies, shifts=shifts),
        tmp_path / "run",
    )

    def written():
        return {
            file: file.stat().st_mtime_ns
            for file in run.rglob("[!.]*.*")
            if file.name not in ("run.json", "study.yaml")
        }

    first, before = mgce_ray.run(study, run), written()
    again = mgce_ray.run(study, run)
    assert written() == before and again.model.version == first.model.version
    for table in ("scores", "predictions", "profile"):
        pd.testing.assert_frame_equal(getattr(again, table), getattr(first, table))
    (run / "report.html").write_text("edited")
    assert mgce_ray.run(study, run).model.version == first.model.version
    assert "voronoi" in (run / "report.html").read_text()
    assert mgce_ray.run(study, run, budget=30).scores.query("environment == 'rocks'")["episodes"].sum() == 30
