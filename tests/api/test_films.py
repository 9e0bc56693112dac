"""`replay` films the very episode that was recorded, and a report's films never cost it anything else."""

import base64
import io
import json
import os

import imageio_ffmpeg
import numpy as np
import pytest
from helpers import TESTS, mgce, write_study
from PIL import Image, ImageSequence

import mgce_ray
from mgce_ray import ReplayMismatch, UserError
from mgce_ray.games.camera import Camera
from mgce_ray.rollouts import report_films
from mgce_ray.workflows.campaign_job import CampaignJob
from mgce_ray.workflows.report_replays import record_replays

WALK = {"game": "changeable:Walk"}
MODULES = {"changeable": (TESTS / "changeable.py").read_text()}


def frames(file):
    return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(file))]


def study_of(strategy="random", episodes=12, **scenarios):
    return {"root": str(TESTS), "episodes": episodes, "scenarios": scenarios, "strategies": {"p": strategy}}


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walks")
    strategies = {"chance": "changeable:by_chance", "team": {"runs": ["changeable:leap", "changeable:stand"]}}
    scenario = WALK | {"scale": {"stride": {"grid": [1, 0.5]}}, "perturb": {"action_noise": 0.2}}
    study = write_study(folder, MODULES, episodes=12, scenarios={"s": scenario}, strategies=strategies)
    mgce_ray.rollout(study, folder / "run")
    return folder / "run"


def test_the_film_shows_the_recorded_episode(walks, tmp_path):
    stored = mgce_ray.episodes(walks).query("strategy == 'chance' and scenario == 's/1'")["score"].iloc[7]
    before = dict(os.environ)
    row = mgce_ray.replay(walks, "chance", "s/1", episode=7, out=tmp_path / "a.gif")
    brightness = [frame[0, 0, 0] for frame in frames(tmp_path / "a.gif")]
    assert len(brightness) == 7 and brightness[0] == 0 and brightness[-1] == row["score"].item() == stored
    mgce_ray.replay(walks, "chance", "s/1", episode=7, out=tmp_path / "a.mp4")
    _, *pictures = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert [picture[0] for picture in pictures] == pytest.approx(brightness, abs=4)
    assert dict(os.environ) == before


def test_a_rank_is_over_runs_and_variants(walks):
    team = mgce_ray.episodes(walks).query("strategy == 'team'")
    worst, best = (mgce_ray.replay(walks, "team", "s", episode=rank).iloc[0] for rank in ("worst", "best"))
    assert (worst["run"], worst["score"]) == ("1", team["score"].min())
    assert (best["run"], best["scenario"], best["score"]) == ("0", "s/0", team["score"].max())
    of_one = mgce_ray.replay(walks, "team", "s", run=0, episode="worst")
    assert of_one["score"].item() == team.query("run == '0'")["score"].min()
    for options, message in [
        ({"episode": 3}, "Choose one with `run`"),
        ({"episode": 3, "run": 0}, "Choose one with `scenario`"),
        ({"run": 5}, "has no run '5'. Choose from: 0, 1"),
        ({"step": 5}, "has no step '5'. Leave it out"),
        ({"out": "a.avi"}, "End it in .gif, .mp4"),
    ]:
        with pytest.raises(UserError, match=message):
            mgce_ray.replay(walks, "team", "s", **options)


def test_a_run_plays_its_last_step_unless_told_otherwise():
    def checkpoint(step, policy):
        return {"policy": f"changeable:{policy}", "checkpoint": {"strategy": "p", "run": "0", "step": step}}

    study = study_of(s=WALK) | {"strategies": {"p/0@9": checkpoint(9, "stand"), "p/0@10": checkpoint(10, "leap")}}
    last, first = mgce_ray.replay(study, "p", "s").iloc[0], mgce_ray.replay(study, "p", "s", step=9).iloc[0]
    assert (last["strategy"], last["step"], first["step"], last["score"] - first["score"]) == ("p", 10, 9, 120)


def test_another_episode_never_passes_for_the_recorded_one(tmp_path):
    scenarios = {"s": WALK, "meddles": {"game": "changeable:walk_meddles"}}
    study = write_study(tmp_path, MODULES, episodes=4, scenarios=scenarios, strategies={"p": "changeable:leap"})
    mgce_ray.rollout(study, run := tmp_path / "run")
    with pytest.raises(ReplayMismatch, match="drawing changes the game"):
        mgce_ray.replay(run, "p", "meddles", out=tmp_path / "a.gif")
    (tmp_path / "changeable.py").write_text(MODULES["changeable"].replace("stride=10", "stride=9"))
    result = mgce("replay", run, "--strategy", "p", "--scenario", "s", "--out", tmp_path / "a.gif")
    assert (
        result.returncode == 1 and "did not come out as recorded" in result.stderr and "have changed" in result.stderr
    )
    assert not (tmp_path / "a.gif").exists()


def test_an_episode_that_raises_is_filmed_up_to_its_error(tmp_path):
    with pytest.raises(RuntimeError, match="blew up"):
        mgce_ray.replay(study_of(s=WALK | {"params": {"fault": "breaks"}}), "p", "s", out=tmp_path / "a.gif")
    assert len(frames(tmp_path / "a.gif")) == 3
    with pytest.raises(UserError, match="NotImplementedError.*RGB array"):
        mgce_ray.replay(study_of(s={"game": "toys:Toy"}), "p", "s", out=tmp_path / "b.gif")


@pytest.mark.slow
def test_real_games_are_filmed(tmp_path):
    scenarios = {
        "pole": {"game": "gymnasium:CartPole-v1", "set": {"length": 0.8}},
        "vector": {"game": "gymnasium-vector:CartPole-v1"},
        "slots": {"game": "gymnasium-vector:CartPole-v1", "params": {"vectorization_mode": "sync"}},
        "pool": {"game": "envpool:CartPole-v1"},
        "parallel": {"game": "mpe2.simple_spread_v4:parallel_env"},
        "turns": {"game": "pettingzoo.classic.connect_four_v3:env"},
        "built_in": {"game": "spread", "score": "speed", "params": {"goal_radius": 0.7}},
    }
    mgce_ray.rollout(
        study_of(episodes=8, **{k: s | {"horizon": 12, "batch": 4} for k, s in scenarios.items()}), tmp_path
    )
    films = {}
    for name in scenarios:
        row = mgce_ray.replay(tmp_path, "p", name, episode=6, out=tmp_path / f"{name}.gif").iloc[0]
        films[name] = film = frames(tmp_path / f"{name}.gif")
        assert row["score"] == row["stored_score"] and (film[0] != film[-1]).any(), name
        assert len(film) > row["steps"] / 2, name
    # In its batch, the episode is not in the first place.
    alone = study_of(built_in=scenarios["built_in"] | {"horizon": 12})
    mgce_ray.replay(alone, "p", "built_in", episode=6, out=tmp_path / "alone.gif")
    assert np.array_equal(frames(tmp_path / "alone.gif"), films["built_in"])


@pytest.mark.slow
def test_mujoco_is_filmed_without_a_screen(tmp_path):
    scenario = {"game": "gymnasium:Hopper-v5", "horizon": 9, "scale": {"model.body_mass": 2}}
    mgce_ray.rollout(study_of(episodes=2, s=scenario), tmp_path)
    bare = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    command = ["replay", tmp_path, "--strategy", "p", "--scenario", "s", "--out", tmp_path / "a.gif"]
    assert mgce(*command, env=bare).returncode == 0
    assert len(film := frames(tmp_path / "a.gif")) == 4 and film[0].std() > 10
    assert "apt-get install libosmesa6" in mgce(*command, env=bare | {"MUJOCO_GL": "glfw"}).stderr


@pytest.mark.parametrize("expected_steps", [0, 100])
def test_a_long_episode_is_thinned_evenly_and_keeps_its_ends(expected_steps):
    camera = Camera(10, steps=expected_steps)
    camera.begin(lambda: np.zeros((2, 2), np.uint8))
    for step in range(1, 101):
        camera.follow(lambda step=step: np.full((2, 2), step), step == 100)
    shown = [picture.getpixel((0, 0))[0] for picture in camera.pictures()]
    assert 5 < len(shown) <= 10 and (shown[0], shown[-1]) == (0, 100) and len(set(np.diff(shown[:-1]))) == 1


def report_entries(study, folder, workers=None):
    with CampaignJob(study, folder, workers, None) as job:
        job.campaign.want(job.campaign.cells)
        job.play("Playing")
        record_replays(job, job.campaign.scores())
    return json.loads((folder / "replays.json").read_text())


@pytest.mark.slow
def test_the_report_has_each_strategys_worst_episode(walks):
    entries = report_entries(walks.parent / "study.yaml", walks)
    worst = mgce_ray.episodes(walks).groupby("strategy")["score"].min()
    assert {entry["strategy"]: entry["score"] for entry in entries} == worst.to_dict()
    assert {entry["strategy"]: entry["run"] for entry in entries} == {"chance": "", "team": "1"}
    for entry in entries:
        film = frames(io.BytesIO(base64.b64decode(entry["film"].removeprefix("data:image/webp;base64,"))))
        assert film[-1][0, 0, 0] == pytest.approx(entry["score"], abs=10)  # WebP drops faint changes


@pytest.mark.slow
def test_a_render_that_fails_loses_only_its_film(tmp_path, monkeypatch):
    monkeypatch.setattr(report_films, "FILM_SECONDS", 3)
    scenarios = {fault: {"game": f"changeable:walk_{fault}"} for fault in ("blocks", "meddles", "raises", "segfaults")}
    study = study_of(episodes=4, **scenarios, none={"game": "toys:Toy"}, pole={"game": "gymnasium:CartPole-v1"})
    assert [entry["scenario"] for entry in report_entries(study, tmp_path)] == ["pole"]


@pytest.mark.slow
def test_actors_film_too(tmp_path):
    study = study_of(episodes=4, crashes={"game": "changeable:walk_segfaults"}, pole={"game": "gymnasium:CartPole-v1"})
    assert [entry["scenario"] for entry in report_entries(study, tmp_path, workers=1)] == ["pole"]
