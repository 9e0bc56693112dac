import json

import pandas as pd
import pytest
import ray
from helpers import write_study

import mgce_ray
from mgce_ray.datasets import make_battles
from mgce_ray.fitting.fit_loop import fit_here

pytestmark = pytest.mark.usefixtures("ray_running")

SCENARIOS = {
    "chase": {"game": "pursuit", "score": "speed", "variants": 3, "capabilities": ["chasing"]},
    "time": {"game": "pursuit", "score": "steps", "lower_is_better": True, "capabilities": ["haste"]},
}
PAIR = ["strategy", "scenario"]
SHIFTS = {"rocks": {"params": {"obstacles": 6}, "only": ["chase"]}}


@pytest.mark.slow
def test_run_spends_its_budget_on_trials_and_verifies_on_other_episodes(tmp_path):
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    study = write_study(tmp_path, scenarios=SCENARIOS, strategies=strategies, shifts=SHIFTS)
    result = mgce_ray.run(study, tmp_path / "run", budget=120, verify=True)
    assert result.model.anchor() == "voronoi"
    assert result.profile.pivot(index="strategy", columns="capability", values="theta").idxmin().eq("random").all()
    played = mgce_ray.episodes(tmp_path / "run").query("environment == 'rocks'")
    assert len(played) == 120 and {"naive", "voronoi"} <= set(played["strategy"])
    fresh = pd.read_parquet(tmp_path / "run/verification")
    assert len(fresh) == 9 * 200 and not set(fresh["seed"]) & set(mgce_ray.episodes(tmp_path / "run")["seed"])
    assert result.verification["mae"].item() < 0.08 and result.verification["coverage"].item() > 0.6
    paired = played.merge(mgce_ray.episodes(tmp_path / "run").query("environment == 'base'"), on=["strategy", "seed"])
    assert result.scores.dropna(subset="paired").set_index(PAIR)["paired"].to_dict() == pytest.approx(
        paired.groupby(["strategy", "scenario_x"])["score_y"].mean().to_dict()
    )
    shifted = result.predictions.query("environment == 'rocks'")
    assert shifted["source"].value_counts().to_dict() == {"predicted": 9}
    pd.testing.assert_frame_equal(mgce_ray.predict(tmp_path / "run"), result.predictions)
    truth = shifted.merge(mgce_ray.rollout(study, tmp_path / "run"), on=["strategy", "scenario", "environment"])
    assert (truth["score_x"] - truth["score_y"]).abs().mean() < 0.06
    refit = mgce_ray.fit(tmp_path / "run")
    pd.testing.assert_frame_equal(refit.dataset.scale, result.model.dataset.scale)
    assert mgce_ray.predict(refit).query("environment == 'rocks'")["source"].tolist() == ["measured"] * 9
    table = mgce_ray.compare(tmp_path / "run", tmp_path / "compared", models="mgce,delta,irt", seeds=1)
    assert len(table) == 6 and table["mae"].between(0, 0.3, "neither").all()
    assert (tmp_path / "compared/comparison.html").exists()


@pytest.mark.slow
def test_run_tries_until_it_is_precise_and_the_papers_model_tries_its_anchor(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.distributed.train.fit_on_ray", fit_here)
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    study = write_study(tmp_path, scenarios=SCENARIOS, strategies=strategies, shifts=SHIFTS)
    earlier = set(ray._private.state.actors())
    cells = mgce_ray.run(study, tmp_path / "run", precision=0.05).predictions.query("environment == 'rocks'")
    # One set of actors for the base environment, and one for all rounds of trials.
    assert len(set(ray._private.state.actors()) - earlier) == 2 * ray.cluster_resources()["CPU"]
    played = mgce_ray.episodes(tmp_path / "run").query("environment == 'rocks'")
    assert (cells["high"] - cells["low"]).mean() <= 0.1 and 30 < len(played) < 9 * 200
    assert not played.duplicated([*PAIR, "episode"]).any()
    mgce_ray.run(study, tmp_path / "run", model="mgce")
    played = mgce_ray.episodes(tmp_path / "run").query("environment == 'rocks'")
    assert played["strategy"].value_counts().to_dict() == {"voronoi": 600}


def test_with_two_strategies_every_cell_is_measured(tmp_path):
    study = write_study(tmp_path, scenarios=SCENARIOS, strategies={"a": "naive", "b": "random"}, shifts=SHIFTS)
    result = mgce_ray.run(study, tmp_path / "run")
    assert result.model is None and result.predictions["source"].tolist() == ["measured"] * 14
    bounded = result.predictions.query("scenario != 'time'")
    assert (bounded["low"] < bounded["high"]).all()
    page = (tmp_path / "run/report.html").read_text()
    assert "No model was fitted" in page and "Of 4 scenarios, a is clearly better than b in 4," in page
    typical, worst = json.loads((tmp_path / "run/replays.json").read_text())
    episodes = mgce_ray.episodes(tmp_path / "run").query("environment == 'base' and strategy == 'a'").set_index("seed")
    assert [episodes.loc[one["seed"], "score"] for one in (typical, worst)] == [typical["score"], worst["score"]]


@pytest.mark.slow
def test_a_study_of_battles_runs_to_a_report_and_its_counters_win(tmp_path):
    study = write_study(tmp_path, battles={"count": 4000, "budget": [800, 1600]})
    result = mgce_ray.run(study, tmp_path / "run")
    assert "Suppression" in (tmp_path / "run/report.html").read_text() and len(result.balance) == 12
    enemies = result.battles["army_a"][:6]
    counters = [mgce_ray.battle.counter(tmp_path / "run", enemy, top=1)["army"].item() for enemy in enemies]
    assert mgce_ray.battle.fight(study, pd.DataFrame({"army_a": counters, "army_b": enemies}))["wins"].mean() > 0.75


@pytest.mark.slow
def test_compare_reports_each_figure_with_its_spread():
    table = mgce_ray.battle.compare(make_battles(count=1500), models="logistic,attrition", folds=2).set_index("model")
    assert table.index.tolist() == ["attrition", "logistic"]
    for figure in ("auc", "accuracy", "log_loss", "calibration_error", "seconds"):
        assert (table[[figure, f"{figure}_std"]] > 0).all(axis=None)
