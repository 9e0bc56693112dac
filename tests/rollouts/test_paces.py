"""The estimate of a campaign's time, on a clock that only the games and policies advance."""

import logging
import re
import time

import awkward
import pytest

import mgce_ray
from mgce_ray.rollouts.player import Player
from mgce_ray.workflows import time_estimate
from mgce_ray.workflows.campaign_job import load_campaign

now = [0.0]


class Costly(awkward.Game):
    def __init__(self, building=0, stepping=0.01, length=10):
        self.stepping, self.length = stepping, length
        now[0] += building

    def pay(self, action):
        now[0] += self.stepping
        return self.draw


class SlowToLoad:
    def __init__(self):
        now[0] += 0.5

    def act(self, observations):
        return awkward.press(observations)


class OneWorker:
    has_actors = True

    def __init__(self, campaign):
        self.player = Player(campaign.study, {})

    def run(self, method, schedule):
        while schedule:
            task = schedule.next_task(1)
            schedule.finish(task, getattr(self.player, method)(task))

    def seconds_for(self, work_seconds, shards, has_actors):
        return work_seconds, 1


@pytest.mark.parametrize(
    ("scenario", "policy"),
    [
        ({"params": {"length": {"grid": [1, 10, 100, 300]}}}, "random"),
        ({"params": {"stepping": 0.02, "length": 40}, "horizon": 2000}, "random"),
        ({"params": {"building": 25, "length": {"grid": [1, 2, 3, 4]}}}, "random"),
        ({"params": {"building": 0.05, "stepping": 1e-5, "length": {"grid": list(range(1, 30))}}}, "random"),
        ({"params": {"stepping": 1e-5, "length": {"grid": list(range(1, 30))}}}, f"{__name__}:SlowToLoad"),
    ],
    ids=["unlike variants", "far horizon", "slow game to build", "slow copies", "slow policy to load"],
)
@pytest.mark.slow
def test_the_estimate_is_near_what_the_campaign_then_costs(scenario, policy, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    scenarios = {"s": {"game": f"{__name__}:Costly", **scenario}}
    campaign = load_campaign({"episodes": 60, "scenarios": scenarios, "strategies": {"a": policy}})
    workers = OneWorker(campaign)
    estimate = time_estimate.checked_pairings(campaign, workers, "study", is_timed=True)["seconds"].sum()
    campaign.want(campaign.cells)
    start = now[0]
    workers.player.play(campaign.missing())
    assert estimate == pytest.approx(now[0] - start, rel=0.3)


@pytest.mark.usefixtures("ray_running")
def test_a_job_of_one_shard_is_not_shared_among_workers(caplog):
    with caplog.at_level(logging.INFO, "mgce_ray"):
        mgce_ray.check(
            {"episodes": 9, "scenarios": {"s": {"game": "pursuit"}}, "strategies": {"a": "naive"}}, workers=2
        )
    assert re.search(r"takes about \d+ \w+ on 1 worker", caplog.text)
