import pandas as pd
import pytest
from helpers import write_study

import mgce_ray
from mgce_ray import UserError

pytestmark = pytest.mark.usefixtures("ray_running")

STUDY = {
    "episodes": 2100,
    "scenarios": {"s": {"game": "pursuit", "score": "speed", "horizon": 30, "variants": 2}},
    "strategies": {"naive": "naive", "random": "random"},
    "shifts": {"rocks": {"params": {"obstacles": 2}}},
}


def files(run):
    return {file.name: file.stat().st_mtime_ns for file in (run / "episodes").glob("*.parquet")}


def test_one_and_two_workers_play_the_same_episodes(tmp_path):
    study = write_study(tmp_path, **STUDY)
    for workers in (1, 2):
        scores = mgce_ray.rollout(study, tmp_path / f"run{workers}", workers=workers)
    episodes = mgce_ray.episodes(tmp_path / "run1")
    pd.testing.assert_frame_equal(episodes, mgce_ray.episodes(tmp_path / "run2"))
    assert (tmp_path / "run1/scores.csv").read_text() == (tmp_path / "run2/scores.csv").read_text()
    cells = episodes.groupby(["environment", "scenario", "strategy"])
    assert cells["seed"].nunique().tolist() == [2100] * 8
    assert episodes.groupby(["scenario", "episode"])["seed"].nunique().max() == 1
    assert scores["score"].tolist() == pytest.approx(cells["score"].mean().tolist())
    assert scores["stderr"].tolist() == pytest.approx(cells["score"].sem().tolist())
    assert scores["steps"].tolist() == pytest.approx(cells["steps"].mean().tolist())


def test_a_rerun_plays_only_what_is_missing_or_damaged(tmp_path):
    study, run = write_study(tmp_path, **STUDY), tmp_path / "run"
    mgce_ray.rollout(study, run, workers=2)
    episodes, before = mgce_ray.episodes(run), files(run)
    mgce_ray.rollout(study, run)
    assert files(run) == before
    lost = run / "episodes" / before.popitem()[0]
    lost.write_bytes(lost.read_bytes()[:100])
    mgce_ray.rollout(study, run)
    assert before and before.items() <= files(run).items()
    pd.testing.assert_frame_equal(mgce_ray.episodes(run), episodes)


def test_a_changed_study_neither_mixes_nor_loses_results(tmp_path, monkeypatch):
    run = tmp_path / "run"
    first = mgce_ray.rollout(write_study(tmp_path, **STUDY), run)
    saved = (run / "scores.csv").read_text()
    mgce_ray.rollout(write_study(tmp_path, **STUDY | {"episodes": 2050, "strategies": {"naive": "naive"}}), run)
    assert len(pd.read_parquet(run / "episodes")) == 4 * 2050
    assert (run / "previous/1/scores.csv").read_text() == saved
    monkeypatch.setattr("mgce_ray.pipeline.campaigns.ActorPool", None)  # so nothing can be played
    pd.testing.assert_frame_equal(mgce_ray.rollout(write_study(tmp_path, **STUDY), run), first)
    assert len(pd.read_parquet(run / "episodes")) == 8 * 2100


def test_a_bad_study_or_a_foreign_folder_is_refused_with_nothing_written(tmp_path):
    study = write_study(tmp_path, {"mine": "x = 1"}, **STUDY | {"strategies": {"mine": "mine:act"}})
    with pytest.raises(UserError, match="strategies.mine .* has no 'act'"):
        mgce_ray.rollout(study, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    text = study.read_text()
    with pytest.raises(UserError, match="not a run folder"):
        mgce_ray.rollout(study, tmp_path)
    assert study.read_text() == text
