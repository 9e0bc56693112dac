import pandas as pd
import pytest
from helpers import write_study

import mgce_ray

pytestmark = pytest.mark.usefixtures("ray_running")

SCENARIOS = {
    "chase": {"game": "pursuit", "score": "speed", "variants": 3, "capabilities": ["chasing"]},
    "time": {"game": "pursuit", "score": "steps", "lower_is_better": True, "capabilities": ["haste"]},
}
SHIFTS = {"rocks": {"params": {"obstacles": 6}, "only": ["chase"]}}


def test_run_tries_only_the_anchor_and_predicts_the_rest(tmp_path):
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    study = write_study(tmp_path, scenarios=SCENARIOS, strategies=strategies, shifts=SHIFTS)
    result = mgce_ray.run(study, tmp_path / "run")
    assert result.model.anchor() == "voronoi"
    assert result.profile.pivot(index="strategy", columns="capability", values="theta").idxmin().eq("random").all()
    played = mgce_ray.episodes(tmp_path / "run").query("environment == 'rocks'")
    assert set(played["strategy"]) == {"voronoi"}
    shifted = result.predictions.query("environment == 'rocks'")
    assert shifted["source"].value_counts().to_dict() == {"predicted": 6, "measured": 3}
    pd.testing.assert_frame_equal(mgce_ray.predict(tmp_path / "run"), result.predictions)
    truth = shifted.merge(mgce_ray.rollout(study, tmp_path / "run"), on=["strategy", "scenario", "environment"])
    assert (truth["score_x"] - truth["score_y"]).abs().mean() < 0.06
    refit = mgce_ray.fit(tmp_path / "run/scores.csv", tags=tmp_path / "run/tags.csv")
    pd.testing.assert_frame_equal(refit.evidence.scale, result.model.evidence.scale)


def test_with_two_strategies_every_cell_is_measured(tmp_path):
    study = write_study(tmp_path, scenarios=SCENARIOS, strategies={"a": "naive", "b": "random"}, shifts=SHIFTS)
    result = mgce_ray.run(study, tmp_path / "run")
    assert result.model is None and result.predictions["source"].tolist() == ["measured"] * 14
    bounded = result.predictions.query("scenario != 'time'")
    assert (bounded["low"] < bounded["high"]).all()
    assert "No model was fitted" in (tmp_path / "run/report.html").read_text()
