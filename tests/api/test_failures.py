"""A failure costs little, and can be repeated."""

import json
import shlex
import time
from collections import Counter
from pathlib import Path

import awkward
import pandas as pd
import pytest
import ray
from helpers import awkward_study, mgce

import mgce_ray
from mgce_ray import CampaignError, UserError
from mgce_ray.distributed.player_actor import OUTPUT_BYTES
from mgce_ray.rollouts.rollout_loop import episode_seeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]


def faulty(fault, every):
    return {"game": "awkward:Faulty", "params": {"fault": fault, "every": every}}


def bad_seeds(scenario, episodes, every):
    return [seed for seed in episode_seeds(0, scenario, range(episodes)) if seed % every == 0]


def test_one_bad_episode_keeps_the_others_and_its_command_repeats_it(tmp_path):
    scenarios, run = {"s": faulty("raise", 1000), "fine": {"game": "awkward:Game"}}, tmp_path / "my run"
    [seed] = bad_seeds("s", 1000, 1000)
    with pytest.raises(CampaignError) as failed:
        mgce_ray.rollout(awkward_study(tmp_path, scenarios, episodes=1000), run)
    [cause] = failed.value.failures["cause"]
    assert f"seed is {seed}" in cause and failed.value.result["scenario"].tolist() == ["fine"]
    kept = mgce_ray.episodes(run).query("scenario == 's'")
    assert len(kept) == 999 and seed not in set(kept["seed"])
    repeated = mgce(*shlex.split(cause.partition("To repeat it: mgce ")[2]))
    assert repeated.returncode == 1 and 'raise RuntimeError("the physics blew up")' in repeated.stderr

    files = set((run / "episodes").iterdir())
    scores = mgce_ray.rollout(awkward_study(tmp_path, scenarios, episodes=1000, allowed_failures=0.001), run)
    assert scores[["episodes", "failed"]].to_numpy().tolist() == [[999, 1], [1000, 0]]
    assert scores["score"][0] == pytest.approx(kept["score"].mean()) and files <= set((run / "episodes").iterdir())
    record = json.loads((run / "run.json").read_text())
    assert [row["seed"] for row in record["failed_episodes"]] == [seed] and "1 episode(s) failed" in record["notes"][0]


def test_a_crash_a_hang_and_a_policys_error_each_cost_one_episode(tmp_path):
    scenarios = {fault: faulty(fault, 60) for fault in ("segfault", "hang")}
    study = awkward_study(tmp_path, scenarios, episodes=60, allowed_failures=0.05, step_timeout=0.5)
    assert mgce_ray.rollout(study, tmp_path / "run")["episodes"].tolist() == [59, 59]
    failed = pd.DataFrame(json.loads((tmp_path / "run/run.json").read_text())["failed_episodes"]).set_index("scenario")
    assert failed["seed"].to_dict() == {name: bad_seeds(name, 60, 60)[0] for name in scenarios}
    assert "Segmentation fault" in failed["cause"]["segfault"] and "hung" in failed["cause"]["hang"]

    study = awkward_study(tmp_path, {"s": faulty(None, 60)}, {"a": "awkward:chokes_on_ones"}, episodes=60)
    with pytest.raises(CampaignError, match=f"1 of 60 episodes failed.*never saw.*seed is {bad_seeds('s', 60, 60)[0]}"):
        mgce_ray.rollout(study, tmp_path / "policy")
    with pytest.raises(AssertionError, match="never saw"):
        mgce_ray.replay(tmp_path / "policy", "a", "s")


def test_a_game_that_always_segfaults_costs_few_actors(tmp_path):
    scenarios = {"s": faulty("segfault", 1) | {"variants": 6}, "fine": {"game": "awkward:Game"}}
    actors = len(ray._private.state.actors())
    with pytest.raises(CampaignError, match="12 cell.*\n.*Segmentation fault") as failed:
        mgce_ray.rollout(awkward_study(tmp_path, scenarios, {"a": "random", "b": "awkward:press"}), tmp_path / "run")
    assert len(failed.value.result) == 2 and len(ray._private.state.actors()) - actors <= 5


def test_a_slow_start_is_no_hang_and_games_are_closed(tmp_path):
    params = {"file": "journal.txt", "start_seconds": 1.5}
    scenarios = {"s": {"game": "awkward:Journal", "params": params}}
    assert mgce_ray.rollout(awkward_study(tmp_path, scenarios, step_timeout=0.5), tmp_path / "run")["score"].item() == 1
    lines = [line.split() for line in (tmp_path / "journal.txt").read_text().splitlines()]
    events = Counter(event for event, _ in lines)
    assert events["built"] == events["closed"] > 1
    with pytest.raises(CampaignError, match="did not start in 0.5 s.*start_timeout"):
        mgce_ray.rollout(awkward_study(tmp_path, scenarios, start_timeout=0.5), tmp_path / "other", workers=1)


def test_output_is_bounded_and_an_actor_that_leaks_is_replaced(tmp_path):
    params = {"file": "journal.txt", "leak": 2**21, "noise": 200_000}
    study = awkward_study(
        tmp_path, {"s": {"game": "awkward:Journal", "params": params}}, episodes=300, resources={"memory": "400MB"}
    )
    assert mgce_ray.rollout(study, tmp_path / "run", workers=1)["episodes"].item() == 300
    actors = {line.split()[1] for line in (tmp_path / "journal.txt").read_text().splitlines()}
    logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    assert len(actors) > 1 and max((logs / f"mgce-actor-{pid}.log").stat().st_size for pid in actors) < 2 * OUTPUT_BYTES


def test_replay_finds_an_episode_by_rank_or_number(tmp_path):
    study = awkward_study(tmp_path, {"s": faulty(None, 2)}, shifts={"short": {"horizon": 1}}, episodes=60)
    mgce_ray.rollout(study, run := tmp_path / "run")
    stored = mgce_ray.episodes(run).set_index(["environment", "episode"])["score"]
    for episode, expected in {
        "worst": stored["base"].min(),
        "best": stored["base"].max(),
        7: stored["base", 7],
    }.items():
        assert mgce_ray.replay(run, "a", "s", episode=episode)[["score", "stored_score"]].eq(expected).all(axis=None)
    assert mgce_ray.replay(study, "a", "s", environment="short", episode=7)["score"].item() == stored["short", 7]
    with pytest.raises(UserError, match="`scenario`: the study has no 'z'"):
        mgce_ray.replay(run, "a", "z")


def test_a_close_that_blocks_does_not_hold_up_the_campaign(tmp_path):
    class NeverCloses(awkward.Game):
        def close(self):
            time.sleep(1000)

    scenarios = {"stuck": {"game": NeverCloses}, "fine": {"game": awkward.Game}}
    study = {
        "episodes": 5,
        "step_timeout": 0.3,
        "start_timeout": 3,
        "scenarios": scenarios,
        "strategies": {"a": "random"},
    }
    assert mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"].tolist() == [1, 1]
