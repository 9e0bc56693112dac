"""Several metrics come from one rollout, and listing them plays no more than it must."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, play_cell

import mgce_ray
from mgce_ray import CampaignError, UserError
from mgce_ray.core.cells import expand
from mgce_ray.core.study_file import load_study
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

WALK = {"game": "changeable:Walk"}


def study_of(episodes=6, **scenarios):
    return {"root": str(TESTS), "episodes": episodes, "scenarios": scenarios, "strategies": {"p": "random"}}


@pytest.mark.parametrize(
    ("scenario", "metrics"),
    [
        (WALK, ["max(info.force)", "sum(info.force)", "last(info.force)"]),
        ({"game": "awkward:Reports", "params": {"key": "is_success", "values": [0, 1, 1, 1]}, "horizon": 4}, ["speed"]),
        ({"game": "envpool:Hopper-v4"}, ["max(info.x_position)", "mean(info.x_velocity)"]),
        ({"game": "gymnasium-vector:Hopper-v5"}, ["min(info.x_position)", "sum(info.reward_ctrl)"]),
        ({"game": "speaker_listener", "params": {"goal_radius": 0.6}}, ["speed"]),
        ({"game": "tag", "controls": ["adversary_*"], "others": "random", "horizon": 200}, ["speed"]),
        ({"game": "tag", "controls": ["agent_0"], "others": "random", "horizon": 200}, ["speed"]),
    ],
)
def test_a_metric_is_what_that_score_would_be_and_changes_no_episode(scenario, metrics):
    study = load_study(study_of(s=scenario | {"metrics": ["return", *metrics]}))
    played = Stage(study).play(Shard(expand(study)[0], range(12)))
    assert list(played.metrics) == metrics
    for name, values in {"return": played.scores, **played.metrics}.items():
        assert values.tolist() == play_cell(scenario | {"score": name}, "random", range(12))[1].tolist()
        assert values.any() or scenario["controls"] == ["agent_0"]


@pytest.mark.slow
def test_only_a_new_metric_plays_episodes_again(tmp_path):
    def played(*metrics, episodes=6):
        scenarios = {"s": WALK | {"metrics": list(metrics), "score": "min(info.force)"}, "other": {"game": "spread"}}
        mgce_ray.rollout(study_of(episodes, **scenarios), tmp_path)
        return int(json.loads((tmp_path / "run.json").read_text())["reuse"][0].split()[-1].rstrip("."))

    assert played() == 12 and played("steps", "return", "min(info.force)") == 0
    assert played("max(info.force)", "sum(info.force)") == 6
    assert played("sum(info.force)", "max(info.force)") == played("sum(info.force)") == 0
    assert played("sum(info.force)", episodes=8) == 4
    assert played("max(info.force)", episodes=8) == 8  # the last two lacked it
    episodes = mgce_ray.episodes(tmp_path).set_index("scenario")
    walk = episodes.loc["s"]
    assert len(walk) == 8 and (walk["max(info.force)"] > walk["score"]).all()
    assert episodes.loc["other", "max(info.force)"].isna().all() and episodes["max(info.force)"].dtype == np.float64
    assert len(pd.read_parquet(tmp_path / "episodes")) == 16
    again = mgce_ray.replay(tmp_path, "p", "s", episode=7)
    assert again["max(info.force)"].item() == walk["max(info.force)"].iloc[7]


def test_a_key_that_is_never_reported_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"scenarios.s: a metric is max\(info.froce\), but the game never put 'froce'"):
        mgce_ray.check(study_of(s=WALK | {"metrics": ["max(info.froce)"]}))
    mgce_ray.rollout(study_of(s=WALK), tmp_path)
    for metric in ("success", "sum(info.froce)"):  # the first is stored, and the second could be rare
        with pytest.raises(CampaignError, match="a metric is .*, but the game never put"):
            mgce_ray.rollout(study_of(s=WALK | {"metrics": [metric]}), tmp_path)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (WALK | {"metrics": ["retrun"]}, "metrics.0: 'retrun' is not a score. Did you mean 'return'"),
        (WALK | {"metrics": ["speed"]}, "metrics: speed is measured against a horizon"),
        (WALK | {"metrics": ["info.force"]}, "ambiguous"),
        ({"game": "spread", "metrics": ["max(info.force)"]}, "metrics: spread reports no info"),
    ],
)
def test_a_metric_that_cannot_be_measured_is_refused(scenario, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.replay(study_of(s=scenario), "p", "s")
