import pandas as pd
import pytest
from helpers import known_battles, write_study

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


def test_a_study_of_battles_runs_to_a_report_and_its_counters_win(tmp_path):
    study = write_study(tmp_path, battles={"count": 4000, "budget": [800, 1600]})
    result = mgce_ray.run(study, tmp_path / "run")
    assert "Suppression" in (tmp_path / "run/report.html").read_text() and len(result.balance) == 12
    enemies = result.battles["army_a"][:6]
    counters = [mgce_ray.battle.counter(tmp_path / "run", enemy, top=1)["army"].item() for enemy in enemies]
    assert mgce_ray.battle.fight(study, pd.DataFrame({"army_a": counters, "army_b": enemies}))["wins"].mean() > 0.75


def test_compare_reports_each_figure_with_its_spread():
    table = mgce_ray.battle.compare(known_battles(1500), models="logistic,attrition", folds=2).set_index("model")
    assert table.index.tolist() == ["attrition", "logistic"]
    for figure in ("auc", "accuracy", "log_loss", "calibration_error", "seconds"):
        assert (table[[figure, f"{figure}_std"]] > 0).all(axis=None)
