"""Input past a limit is refused before the work."""

import subprocess

import pandas as pd
import pytest
from helpers import write_study

import mgce_ray
from mgce_ray import UserError
from mgce_ray.datasets import make_scores

STUDY = "scenarios: {s: {game: pursuit}}\nstrategies: {a: random}\n"


def test_a_study_over_the_shard_limit_is_refused_without_being_spelt_out(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.rollouts.campaign.expand", None)
    scenarios = {"s": {"game": "pursuit", "variants": 500_000}}
    with pytest.raises(UserError, match="limit of 2,000,000 shards"):
        mgce_ray.check(write_study(tmp_path, episodes=2_000_000, scenarios=scenarios, strategies={"a": "random"}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"x: &a {'y' * 10**6}\nuntracked: [{', '.join(['*a'] * 10_000)}]\n", "fewer aliases"),
        (f"x: &a {'y' * 10**6}\nuntracked: [{', '.join(['{*a : 1}'] * 10_000)}]\n", "fewer aliases"),
        (f"seed: {'9' * 5000}\n", "line 1: a number has more than 100 digits"),
        (f"seed: -0x{'f' * 5000}\n", "line 1: a number has more than 100 digits"),
    ],
    ids=["values", "keys", "seed", "hexadecimal"],
)
def test_huge_yaml_is_a_message(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text + STUDY)
    with pytest.raises(UserError, match=message):
        mgce_ray.check(tmp_path / "study.yaml")


def test_a_huge_count_of_episodes_is_a_message():
    with pytest.raises(UserError, match="episodes.* is not a count"):
        mgce_ray.fit(make_scores()[0].assign(episodes=1e30))
    with pytest.raises(UserError, match="episodes.* is not a count"):
        mgce_ray.probe("random", "pursuit", pd.DataFrame({"scenario": ["s"], "episodes": [1e30]}))


def test_a_read_only_out_is_found_before_the_input_is_read(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "none", tmp_path], check=False).returncode:
        pytest.skip("a read-only disk cannot be mounted")
    try:
        for job in (mgce_ray.fit, mgce_ray.compare, mgce_ray.battle.fit, mgce_ray.rollout, mgce_ray.convert):
            with pytest.raises(UserError, match="cannot write it: Read-only"):
                job("missing.csv", out=tmp_path / "new" / "out.csv")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
