"""A cell's episodes are independent, or the command says why not."""

import pandas as pd
import pytest
from helpers import awkward_study

import mgce_ray
from mgce_ray import UserError

pytestmark = pytest.mark.usefixtures("ray_running")


def test_games_that_keep_state_are_built_anew_and_unseeded_ones_are_played(tmp_path, caplog):
    scenarios = {
        "wears": {"game": "awkward:Wears"},
        "wears_late": {"game": "awkward:Wears", "params": {"after": 9}},
        "unseeded": {"game": "awkward:SeedsItself", "params": {"seed": None}},
    }
    study = awkward_study(tmp_path, scenarios, episodes=1000)
    scores = mgce_ray.rollout(study, tmp_path / "run", workers=1)
    assert scores["score"].tolist() == pytest.approx([9, 9, 0.5], abs=0.05)
    assert mgce_ray.episodes(tmp_path / "run").query("scenario != 'unseeded'")["score"].min() >= 8.5
    assert "built anew" in caplog.text and "do not meet the same starts" in caplog.text
    pd.testing.assert_frame_equal(mgce_ray.rollout(study, tmp_path / "run", workers=1), scores)


def test_a_game_that_ignores_its_seed_is_refused_unless_the_study_rebuilds_it(tmp_path):
    study = awkward_study(tmp_path, {"s": {"game": "awkward:SeedsItself"}})
    for job in (lambda: mgce_ray.rollout(study, tmp_path / "run"), lambda: mgce_ray.probe("random", study, PLAN)):
        with pytest.raises(UserError, match="ignores the seed.*`rebuild: true`"):
            job()
    study = awkward_study(tmp_path, {"s": {"game": "awkward:SeedsItself", "rebuild": True}})
    assert mgce_ray.rollout(study, tmp_path / "run")["stderr"].item() == 0


PLAN = pd.DataFrame({"scenario": ["s"]})


def test_episodes_that_are_all_alike_are_named_and_cut_short_only_if_declared(tmp_path, caplog):
    scenarios = {
        "plain": {"game": "awkward:FixedStart"},
        "declared": {"game": "awkward:FixedStart", "deterministic": True},
    }
    scenarios["varied"] = {"game": "awkward:Game", "deterministic": True}
    study = awkward_study(tmp_path, scenarios, {"a": "awkward:press", "r": "random"})
    assert mgce_ray.rollout(study, tmp_path / "run")["episodes"].tolist() == [200, 200, 4, 200, 200, 200]
    assert "all alike, from one fixed start, in: a in plain (base)." in caplog.text
    assert "no more were played of: a in declared (base)." in caplog.text


def test_what_was_set_aside_is_said_in_one_line_and_in_the_report(tmp_path, caplog):
    scenarios = {
        name: {"game": "awkward:wrapped_sevens", "params": {"wrapper": name}} for name in ("clip", "normalise")
    }
    result = mgce_ray.run(awkward_study(tmp_path, scenarios), tmp_path / "run")
    [line] = [line for line in caplog.messages if "Set aside" in line]
    assert "ClipReward, NormalizeReward" in line and result.scores["score"].tolist() == [42, 42]
    assert "ClipReward, NormalizeReward" in (tmp_path / "run/report.html").read_text()
