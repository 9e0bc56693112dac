"""Folders that released versions wrote. They are never made again: a change that breaks them needs a migration."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


def test_a_run_folder_opens_whole(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    found, stored = mgce_ray.predict(run), pd.read_csv(run / "predictions.csv")
    is_measured = stored["source"] == "measured"
    pd.testing.assert_frame_equal(found[is_measured], stored[is_measured], atol=1e-6)
    # Its shift is fitted again, from the trials that it holds.
    assert found["source"].equals(stored["source"]) and found["score"].between(stored["low"], stored["high"]).all()
    assert len(mgce_ray.episodes(run)) == pd.read_csv(run / "scores.csv")["episodes"].sum()
    assert "Replays" in Path(mgce_ray.report(run)).read_text() and len(mgce_ray.profile(run)) == 6


def test_a_battle_model_opens_whole():
    expected = pd.read_csv(FORMAT_1 / "battles.csv")
    found = mgce_ray.battle.predict(FORMAT_1 / "battle_model", expected[["army_a", "army_b", "terrain"]])
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "opener"),
    [("run.json", "report"), ("run.json", "episodes"), ("run.json", "fit"), ("model/manifest.json", "profile")],
)
def test_a_newer_format_is_refused(tmp_path, file, opener):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    (run / file).write_text(json.dumps(json.loads((run / file).read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format 99 is newer .* Upgrade"):
        getattr(mgce_ray, opener)(run)
