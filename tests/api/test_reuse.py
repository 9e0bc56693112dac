"""Stored episodes are never stale, never mixed, and never needlessly lost."""

import json
import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import awkward_study, mgce, write_study

import mgce_ray
import mgce_ray.workflows.campaign_job
from mgce_ray.common.storage import locate
from mgce_ray.core.study_file import load_play_study
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.rollouts.rollout_loop import episode_seeds

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(autouse=True)
def _all_messages(caplog):
    caplog.set_level(logging.INFO, "mgce_ray")


def reads(name, source, rarely=True):
    """With `rarely`, only episode 199 shows the change."""
    last = int(episode_seeds(0, name, range(199, 200))[0] % 200)
    return {name: {"game": "awkward:Reads", "params": {"source": source, "rarely": rarely and last}}}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(content))


@pytest.mark.usefixtures("ray_running")
def test_a_change_to_anything_that_play_reads_is_played_again_and_named(tmp_path, caplog):
    folder, run = tmp_path / "study", tmp_path / "run"
    scenarios = reads("text", "text:level") | reads("level", "level:1") | reads("folder", "folder:maps")
    scenarios |= reads("module", "module:prizes") | reads("native", "native:data.db", False) | reads("same", "level:2")
    study = awkward_study(folder, scenarios)
    path = f"import sys\nsys.path.append({str(tmp_path / 'elsewhere')!r})\n"
    (folder / "awkward.py").write_text((folder / "awkward.py").read_text() + path)
    first = {"level.txt": 1, "levels/1.json": 1, "maps/a": "", "../elsewhere/prizes.py": "PRIZE = 1", "data.db": 1}
    write(folder, first | {"levels/2.json": 1})
    before = mgce_ray.rollout(study, run)
    write(
        folder, {"level.txt": 2, "levels/1.json": 2, "maps/b": "", "../elsewhere/prizes.py": "PRIZE = 2", "data.db": 2}
    )
    caplog.clear()
    assert (mgce_ray.rollout(study, run)["score"] / before["score"]).tolist() == pytest.approx([2, 2, 2, 2, 2, 1])
    for reason in ("level.txt changed", "levels/1.json changed", "maps changed", "prizes.py changed", "differently"):
        assert reason in caplog.text
    assert "Reused 200 episodes, and played 1,000." in caplog.text and (run / "previous/1/scores.csv").exists()
    write(folder, first)
    (folder / "maps/b").unlink()
    moved = shutil.move(folder, tmp_path / "moved")
    pd.testing.assert_frame_equal(mgce_ray.rollout(moved / "study.yaml", run), before)
    assert "Reused 1,200 episodes, and played 0." in caplog.text and len(mgce_ray.episodes(run)) == 1200


@pytest.mark.slow
def test_the_command_notices_a_variable_and_says_so(tmp_path, monkeypatch):
    study = awkward_study(tmp_path, reads("s", "variable:PRIZE", False))
    for prize in (1, 3):
        monkeypatch.setenv("PRIZE", str(prize))
        result = mgce("rollout", study, "--out", tmp_path / "run", "--json", "--workers", 1)
        assert json.loads(result.stdout)[0]["score"] == prize
    assert "again, because stored episodes came out differently" in result.stderr


@pytest.mark.usefixtures("ray_running")
def test_swapped_files_are_a_change_and_a_games_own_log_is_not(tmp_path, caplog):
    write(tmp_path, {"a/w.json": 1, "b/w.json": 2, "journal.txt": ""})
    scenarios = {"s": {"game": "awkward:Game", "depends": ["*/w.json"]}}
    study = awkward_study(
        tmp_path, scenarios | {"logs": {"game": "awkward:Journal", "params": {"file": "journal.txt"}}}
    )
    mgce_ray.rollout(study, tmp_path / "run")
    write(tmp_path, {"a/w.json": 2, "b/w.json": 1})
    mgce_ray.rollout(study, tmp_path / "run")
    assert "because a/w.json, b/w.json changed: a in s (base)." in caplog.text
    assert "Reused 200 episodes, and played 200." in caplog.text


def save_constant(file, action):
    network = torch.nn.Linear(1, 2)
    network.weight.data[:], network.bias.data = 0, torch.eye(2)[action]
    torch.save(network.state_dict(), file)


OVERWRITER = """
import os, awkward, torch
class Game(awkward.FixedStart):
    def __init__(self, swap):
        if swap and os.path.exists("next.pt"):
            os.system("cp next.pt latest.pt && rm next.pt")
class Lazy:
    def __init__(self):
        self.action = int(torch.load("latest.pt")["bias"].argmax())
    def act(self, observations):
        return [self.action]
def Net():
    return torch.nn.Linear(1, 2)
"""


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize(("policy", "score"), [({"policy": "latest.pt", "network": "mine:Net"}, 0), ("mine:Lazy", 3)])
def test_a_checkpoint_that_is_overwritten_during_a_campaign_is_never_mixed(tmp_path, monkeypatch, policy, score):
    """A named checkpoint has a snapshot. One that Python code loads is played again."""
    save_constant(tmp_path / "latest.pt", 0)
    scenarios = {name: {"game": "mine:Game", "params": {"swap": name == "second"}} for name in ("first", "second")}
    study = awkward_study(tmp_path, scenarios, {"a": policy}, episodes=8)
    (tmp_path / "mine.py").write_text(OVERWRITER)
    play = mgce_ray.rollouts.campaign.Campaign.play

    def play_while_training(*arguments):
        if not (tmp_path / "run/episodes").exists():
            save_constant(tmp_path / "next.pt", 1)
        play(*arguments)

    monkeypatch.setattr("mgce_ray.rollouts.campaign.Campaign.play", play_while_training)
    assert mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"].tolist() == [score] * 2
    assert torch.load(tmp_path / "latest.pt")["bias"].argmax() == 1


@pytest.mark.usefixtures("ray_running")
def test_format_1_keeps_its_episodes_except_those_that_it_scored_wrongly(tmp_path, caplog):
    folder = shutil.copytree(FORMAT_1 / "own_games", tmp_path / "study")
    before = mgce_ray.episodes(folder / "run")
    scores = mgce_ray.rollout(folder / "study.yaml", folder / "run").set_index(["scenario", "strategy"])["score"]
    kept = (mgce_ray.episodes(folder / "run")["shard"] == before["shard"]).groupby(before["scenario"]).mean()
    assert kept.to_dict() == {"plain": 1, "quick": 1, "clipped": 0, "plays_on": 0, "worn": 0}
    assert scores["plays_on", "press"] > 0.4 and scores["clipped", "press"] > 10
    assert all(reason in caplog.text for reason in ("through ClipReward", "keeps state", "not at success"))
    mgce_ray.rollout(folder / "study.yaml", folder / "run")
    assert "Reused 600 episodes, and played 0." in caplog.text


def test_format_1_keeps_its_model_and_its_battles(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.distributed.actor_pool.ActorPool.__enter__", None)  # so nothing can be played
    run = shutil.copytree(FORMAT_1 / "built_in_run", tmp_path / "run")
    with mgce_ray.workflows.campaign_job.CampaignJob(run / "study.yaml", run, None, None) as job:
        job.campaign.want(cell for cell in job.campaign.cells if cell.scenario.environment == "base")
        job.play("Playing")
        assert len(job.scores()) == len(job.campaign.wanted) > 0
    assert (run / "model").is_dir() and not (run / "previous").exists()
    folder = shutil.copytree(FORMAT_1 / "simulation", tmp_path / "simulation")
    mgce_ray.battle.simulate(folder / "study.yaml", folder / "battles.csv")
    header, *rows = (FORMAT_1 / "simulation/battles.csv").read_text().splitlines()
    expected = [f"{header},survivors_a,survivors_b", *(f"{row},," for row in rows)]
    assert (folder / "battles.csv").read_text().splitlines() == expected


def test_a_study_ships_with_what_it_opens_and_nothing_else(tmp_path):
    study = awkward_study(tmp_path, reads("a", "text:level") | reads("b", "level:1"))
    write(tmp_path, {"level.txt": 1, "levels/1.json": 1, "levels/2.json": 1, "secrets.txt": "", "other/x.json": ""})
    found = {str(file.relative_to(tmp_path)) for file in needed_files(load_play_study(locate(study)))}
    assert found == {"awkward.py", "level.txt", "levels/1.json", "levels/2.json"}


PLAN = pd.DataFrame({"scenario": ["s"], "episodes": [3]})


def test_probe_plays_an_overwritten_files_new_weights_and_the_plans_shift(tmp_path):
    study = awkward_study(tmp_path, {"s": {"game": "awkward:FixedStart"}}, shifts={"short": {"horizon": 2}})
    (tmp_path / "mine.py").write_text(OVERWRITER)
    for action in (0, 1):
        save_constant(tmp_path / "latest.pt", action)
        assert mgce_ray.probe("latest.pt", study, PLAN, network="mine:Net")["score"].item() == 3 * action
    shifted = mgce_ray.probe("awkward:press", study, PLAN.assign(environment="short"))
    assert shifted[["environment", "score"]].to_numpy().tolist() == [["short", 2]]


def test_probe_runs_each_studys_own_code_in_its_own_folder(tmp_path):
    players = "import numpy as np\nact = lambda seen: np.full(len(seen), {} + int(open('extra.txt').read()))"
    for name, action in (("one", 0), ("two", 1), ("one", 1)):
        scenarios = {"s": {"game": "toys:Toy"}}
        study = write_study(
            tmp_path / name, {"players": players.format(action)}, scenarios=scenarios, strategies={"r": "random"}
        )
        write(study.parent, {"extra.txt": action})
        assert mgce_ray.probe("players:act", study, PLAN)["score"].item() == 10 * action
    assert not Path("extra.txt").exists()


CACHED = """
import functools, os, awkward
prize = functools.cache(lambda: float(open("prize.txt").read()))
class Unseeded(awkward.SeedsItself):
    def pay(self, action):
        return prize() + self.draw
"""


@pytest.mark.usefixtures("ray_running")
def test_a_cached_file_is_a_change_for_every_unseeded_scenario_of_its_game(tmp_path):
    scenarios = {"s": {"game": "mine:Unseeded", "params": {"seed": None}, "variants": 3}}
    study = awkward_study(tmp_path, scenarios, episodes=10)
    for prize in (1, 100):
        write(tmp_path, {"mine.py": CACHED, "prize.txt": prize})
        assert (mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"] // 1 == prize).all()


@pytest.mark.usefixtures("ray_running")
def test_format_1_keeps_episodes_that_shared_pythons_generator(tmp_path, caplog):
    folder = shutil.copytree(FORMAT_1 / "shared_generator", tmp_path / "study")
    mgce_ray.rollout(folder / "study.yaml", folder / "run", workers=1)
    assert "Reused 8 episodes, and played 0." in caplog.text
