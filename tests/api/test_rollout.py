import subprocess

import pandas as pd
import pytest
from helpers import write_study

import mgce_ray
from mgce_ray import UserError
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.storage import locate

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
    content = bytearray(lost.read_bytes())
    content[len(content) // 3] ^= 1
    lost.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        mgce_ray.episodes(run)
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
    monkeypatch.setattr("mgce_ray.distributed.workers.ActorPool", None)  # so nothing can be played
    pd.testing.assert_frame_equal(mgce_ray.rollout(write_study(tmp_path, **STUDY), run), first)
    assert len(pd.read_parquet(run / "episodes")) == 8 * 2100


def test_more_episodes_and_strategies_play_only_what_is_new(tmp_path):
    small, run = STUDY | {"episodes": 30, "strategies": {"naive": "naive"}}, tmp_path / "run"
    mgce_ray.rollout(write_study(tmp_path, **small), run)
    before = files(run)
    grown = mgce_ray.rollout(study := write_study(tmp_path, **STUDY | {"episodes": 70}), run)
    assert before.items() < files(run).items() and len(pd.read_parquet(run / "episodes")) == 8 * 70
    pd.testing.assert_frame_equal(grown, mgce_ray.rollout(study, tmp_path / "fresh"))


def test_a_folder_in_use_and_a_request_that_no_node_can_meet_are_refused(tmp_path, monkeypatch):
    study = write_study(tmp_path, **STUDY)
    with locked(locate(tmp_path / "run")), pytest.raises(UserError, match="another campaign"):
        mgce_ray.rollout(study, tmp_path / "run")
    with pytest.raises(UserError, match="room for 0 worker.* 1 GPUs and 2.0GB"):
        mgce_ray.rollout(write_study(tmp_path, **STUDY, resources={"gpus": 1, "memory": "2GB"}), tmp_path / "run")


@pytest.mark.slow
def test_a_full_disk_is_a_message_and_loses_nothing(tmp_path):
    study, disk = write_study(tmp_path, **STUDY | {"episodes": 20_000}), tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", disk], check=False).returncode:
        pytest.skip("a small disk cannot be mounted")
    try:
        with pytest.raises(UserError, match="No space left"):
            mgce_ray.rollout(study, disk / "run")
        before = files(disk / "run")
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        mgce_ray.rollout(study, disk / "run")
        assert before.items() <= files(disk / "run").items()
        assert pd.read_parquet(disk / "run/episodes").groupby("shard").size().tolist() == [2000] * 80
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_bad_study_or_a_foreign_folder_is_refused_with_nothing_written(tmp_path):
    study = write_study(tmp_path, {"mine": "x = 1"}, **STUDY | {"strategies": {"mine": "mine:act"}})
    with pytest.raises(UserError, match="strategies.mine .* has no 'act'"):
        mgce_ray.rollout(study, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    text = study.read_text()
    with pytest.raises(UserError, match="not a run folder"):
        mgce_ray.rollout(study, tmp_path)
    assert study.read_text() == text
