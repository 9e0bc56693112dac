"""Users' games and policies on the actor pool, sound and broken."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import toys
from helpers import mgce, write_study

import mgce_ray
from mgce_ray import CampaignError, UserError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]
TOYS = {"toys": Path(toys.__file__).read_text()}


def save_network(file, seed):
    torch.manual_seed(seed)
    file.parent.mkdir(exist_ok=True)
    network, batch = (
        torch.nn.Sequential(torch.nn.Linear(33, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3)),
        torch.export.Dim.DYNAMIC,
    )
    torch.export.save(torch.export.export(network, (torch.zeros(3, 33),), dynamic_shapes=({0: batch},)), file)


def test_workers_a_killed_worker_and_a_resumed_run_give_the_same_episodes(tmp_path):
    scenarios = {"s": {"game": "toys:KilledOnce"}}
    study = write_study(tmp_path, TOYS, episodes=300, scenarios=scenarios, strategies={"a": "random", "b": "toys:ones"})
    mgce_ray.rollout(study, tmp_path / "one", workers=1)
    (tmp_path / "kill_me").touch()
    mgce_ray.rollout(study, tmp_path / "two", workers=2)
    assert (tmp_path / "kill_me.done").exists()
    next((tmp_path / "two/episodes").glob("*.parquet")).unlink()
    mgce_ray.rollout(study, tmp_path / "two", workers=2)
    episodes = mgce_ray.episodes(tmp_path / "two")
    pd.testing.assert_frame_equal(episodes, mgce_ray.episodes(tmp_path / "one"))
    assert episodes.groupby("strategy")["seed"].nunique().tolist() == [300, 300]


def test_a_glob_of_networks_repeats_and_an_overwritten_one_is_played_again(tmp_path):
    for step in (9, 10):
        save_network(tmp_path / f"nets/step_{step}.pt2", step)
    scenarios = {"s": {"game": "pursuit", "horizon": 20, "params": {"capture_radius": 0.6, "evader": "patrol"}}}
    study = write_study(tmp_path, episodes=2100, scenarios=scenarios, strategies={"net": "nets/*.pt2"})
    first = mgce_ray.rollout(study, tmp_path / "one", workers=1)
    assert first["strategy"].tolist() == ["net/step_9", "net/step_10"] and set(first["actions"]) == {"greedy"}
    mgce_ray.rollout(study, tmp_path / "two", workers=2)
    before = mgce_ray.episodes(tmp_path / "two")
    pd.testing.assert_frame_equal(before, mgce_ray.episodes(tmp_path / "one"))
    save_network(tmp_path / "nets/step_10.pt2", 0)
    second = mgce_ray.rollout(study, tmp_path / "two", workers=1)
    assert (second["score"] == first["score"]).tolist() == [True, False]
    kept = before["shard"] == mgce_ray.episodes(tmp_path / "two")["shard"]
    assert kept.tolist() == (before["strategy"] == "net/step_9").tolist()


def test_a_change_to_what_a_module_imports_or_loads_is_played_again(tmp_path):
    mine = """
    import numpy as np
    from settings import BONUS
    ACTION = np.load("action.npy") + BONUS
    act = lambda observations: np.full(len(observations), ACTION)
    """
    found = []
    for action, bonus in [(0, 0), (1, 0), (1, 1)]:
        modules = TOYS | {"mine": mine, "settings": f"BONUS = {bonus}"}
        study = write_study(tmp_path, modules, scenarios={"s": {"game": "toys:Toy"}}, strategies={"a": "mine:act"})
        np.save(tmp_path / "action.npy", action)
        found += mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"].tolist()
    assert found == [0, 5, 10]


def test_broken_cells_are_reported_and_the_rest_finish(tmp_path):
    scenarios = {"fine": {"game": "toys:Toy"}}
    scenarios |= {
        fault: {"game": "toys:Broken", "params": {"fault": fault}} for fault in ("hang", "crash", "endless", "nan")
    }
    study = write_study(tmp_path, TOYS, episodes=4, step_timeout=1, scenarios=scenarios, strategies={"a": "toys:ones"})
    with pytest.raises(CampaignError) as failed:
        mgce_ray.rollout(study, tmp_path / "run")
    causes = dict(failed.value.failures[["scenario", "cause"]].to_numpy())
    assert "hung" in causes["hang"] and "toys.py, line" in causes["hang"] and "died" in causes["crash"]
    assert "had not ended" in causes["endless"] and "NaN" in causes["nan"]
    assert pd.read_csv(tmp_path / "run/scores.csv")[["scenario", "score"]].to_numpy().tolist() == [["fine", 5]]


def test_broken_policies_make_the_commands_fail(tmp_path):
    strategies = {"fine": "toys:ones", "bug": "toys:raises", "nan": "toys:not_a_number"}
    study = write_study(tmp_path, TOYS, scenarios={"s": {"game": "toys:Toy"}}, strategies=strategies)
    for command in (["check", study], ["run", study, "--out", tmp_path / "run"]):
        result = mgce(*command)
        said = result.stdout + result.stderr
        assert result.returncode == 1 and "Traceback" not in said
        assert "ZeroDivisionError: my bug (at toys.py, line" in said and "NaN" in said
    assert "report.html" in result.stdout
    assert pd.read_csv(tmp_path / "run/predictions.csv")["strategy"].tolist() == ["fine"]
    assert "my bug" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("scenario", "shifts", "message"),
    [
        ({"game": "toys:Wide"}, {"x": {"params": {"width": 3}}}, r"scenario 's' .* strategy 'a' .* \(2,\) to \(3,\)"),
        ({"game": "gymnasium:CartPole-v1", "score": "success"}, {}, "never put 'is_success' in its info"),
    ],
)
def test_refusals_come_before_the_campaign(tmp_path, scenario, shifts, message):
    study = write_study(tmp_path, TOYS, scenarios={"s": scenario}, strategies={"a": "random"}, shifts=shifts)
    with pytest.raises(UserError, match=message):
        mgce_ray.rollout(study, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_check_estimates_every_pairing_and_notices_what_does_not_repeat(tmp_path):
    wild = "import numpy as np\nact = lambda seen: np.random.default_rng().integers(3, size=len(seen))"
    scenarios = {"short": {"game": "toys:Toy"}, "long": {"game": "toys:Toy", "params": {"length": 500}}}
    study = write_study(
        tmp_path, TOYS | {"wild": wild}, scenarios=scenarios, strategies={"a": "random", "b": "wild:act"}
    )
    pairings = mgce_ray.check(study, workers=1)
    assert pairings["status"].tolist() == ["ok"] * 4 and (pairings["seconds"] > 0).all()
    assert pairings["note"].str.contains("same seeds gave other results").tolist() == [False, True] * 2


def test_a_second_process_compiles_nothing():
    script = """
from helpers import play_cell
for game, policy in [("pursuit", "voronoi"), ("spread", "scripted"), ("tag", "random")]:
    play_cell({"game": game, "perturb": {"observation_noise": 0.1}}, policy)
"""
    options = {"env": os.environ | {"NUMBA_DEBUG_CACHE": "1"}, "cwd": Path(toys.__file__).parent, "text": True}
    second = [subprocess.check_output([sys.executable, "-c", script], **options) for _ in range(2)][1]
    assert "data loaded" in second and "saved" not in second
