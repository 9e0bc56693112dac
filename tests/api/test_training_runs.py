"""Studies whose strategies have training runs and steps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.core.study_file import dump_study, load_study

POLE = {"game": "gymnasium:CartPole-v1", "horizon": 60, "perturb": {"action_noise": {"grid": [0, 0.5]}}}


def balancer(care):
    return lambda seen: (seen[:, 2] + care * seen[:, 3] > 0).astype(int)


def entrants(folder, runs, files, **options):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return load_study({"root": folder, "scenarios": {"pole": POLE}, "strategies": {"s": {"runs": runs, **options}}})


@pytest.mark.parametrize(
    ("runs", "files", "expected"),
    [
        ("seed*/final.zip", ["seed10/final.zip", "seed2/final.zip", "seed2/other.zip"], ["s/2", "s/10"]),
        ("./s{run}/m_{step}.zip", ["sa/m_900.zip", "sa/m_1000.zip", "sa/m_best.zip"], ["s/a@900", "s/a@1000"]),
        ("{run}/*/m_{run}.zip", ["a/may/m_a.zip", "b/june/m_b.zip", "b/june/m_a.zip"], ["s/a", "s/b"]),
        ("m_{step}.zip", ["m_5.zip", "m_50.zip"], ["s@5", "s@50"]),
        (["random", "b_{step}.zip"], ["b_1.zip"], ["s/0", "s/1@1"]),
        ({"first": "random", 7: "idle"}, [], ["s/7", "s/first"]),
    ],
)  # fmt: skip
def test_runs_and_steps_are_found_and_survive_in_the_folders_study(tmp_path, runs, files, expected):
    study = entrants(tmp_path, runs, files)
    assert list(study.strategies) == expected
    (tmp_path / "study.yaml").write_text(dump_study(study))
    assert load_study(tmp_path / "study.yaml").strategies == study.strategies


def test_each_run_has_its_own_statistics_and_an_ambiguous_pattern_is_refused(tmp_path):
    study = entrants(tmp_path, "{run}/x.zip", ["a/x.zip", "a/y.zip"], statistics="{run}/norm.pkl")
    assert study.strategies["s/a"].statistics == "a/norm.pkl"
    with pytest.raises(UserError, match="are both run 'a'"):
        entrants(tmp_path, "{run}/*.zip", [])
    with pytest.raises(UserError, match="no file .* matches"):
        entrants(tmp_path, "seed*/x.zip", [])


def test_conclusions_rest_on_runs_and_any_metric_needs_no_more_play(tmp_path):
    strategies = {"careful": {"runs": [balancer(c) for c in (0.3, 0.5, 1)]}, "dice": "random"}
    study = {"episodes": 20, "scenarios": {"pole": POLE}, "strategies": strategies}
    scores = mgce_ray.rollout(study, tmp_path / "run")
    assert scores.query("scenario == 'pole/0'")[["strategy", "run"]].to_numpy().tolist() == [
        ["careful", "0"], ["careful", "1"], ["careful", "2"], ["dice", ""],
    ]  # fmt: skip
    table, episodes = mgce_ray.stats(tmp_path / "run", score="steps", raw=True), mgce_ray.episodes(tmp_path / "run")
    assert table[["strategy", "resampled", "runs"]].to_numpy().tolist() == [
        ["careful", "runs", 3],
        ["dice", "episodes", 1],
    ]
    assert table["mean"].tolist() == pytest.approx(episodes.groupby("strategy")["steps"].mean().tolist())
    assert "action_noise = 0.5" in Path(mgce_ray.report(tmp_path / "run")).read_text()
    with pytest.raises(UserError, match="no such metric. Did you mean 'return'"):
        mgce_ray.stats(tmp_path / "run", score="retrun")


def test_the_studys_own_score_keeps_its_bounds_and_direction_under_its_name(tmp_path):
    pole = POLE | {"score": "steps", "lower_is_better": True, "bounds": [0, 60]}
    mgce_ray.rollout(
        {"episodes": 4, "scenarios": {"pole": pole}, "strategies": {"a": balancer(1), "b": "random"}}, tmp_path
    )
    pd.testing.assert_frame_equal(mgce_ray.stats(tmp_path, score="steps"), mgce_ray.stats(tmp_path))


def test_the_tails_of_identical_runs_still_have_the_luck_of_their_starts(tmp_path):
    strategies = {"twins": {"runs": [balancer(0.5), balancer(0.5)]}, "single": balancer(0.5)}
    mgce_ray.rollout({"episodes": 20, "scenarios": {"pole": POLE}, "strategies": strategies}, tmp_path)
    twins, single = mgce_ray.stats(tmp_path, table="tails").query("scenario == 'pole/1'").itertuples()
    assert twins.worst_tenth < twins.worst_tenth_high == pytest.approx(single.worst_tenth_high, rel=0.05)


def test_verified_cells_are_measured_for_every_metric(caplog):
    caplog.set_level("INFO", "mgce_ray")
    run = Path(__file__).parents[1] / "fixtures/format_1/run"
    assert len(mgce_ray.stats(run, score="success", table="cells", environment="rocks")) == 9
    assert "a row per score" not in caplog.text


def test_a_folder_keeps_its_scale_and_pairs_single_runs_by_their_starts(tmp_path):
    study = {"episodes": 20, "scenarios": {"pole": POLE}, "strategies": {"rash": balancer(0), "dice": "random"}}
    mgce_ray.rollout(study, tmp_path)
    before = mgce_ray.stats(tmp_path)["iqm"].tolist()
    gap = mgce_ray.stats(tmp_path, table="differences").iloc[0]
    paired = (
        mgce_ray.episodes(tmp_path)
        .query("scenario == @gap.scenario")
        .pivot(index="episode", columns="strategy", values="score")
    )
    assert gap["high"] - gap["difference"] == pytest.approx(1.729 * (paired["rash"] - paired["dice"]).sem(), rel=1e-3)
    mgce_ray.rollout(study | {"strategies": study["strategies"] | {"best": balancer(0.5)}}, tmp_path)
    after = mgce_ray.stats(tmp_path)["iqm"].tolist()
    assert after[0] > 1 and after[1:] == pytest.approx(before)


@pytest.mark.slow
def test_runs_share_a_budget_of_trials_and_verified_cells_count_as_measured(tmp_path):
    strategies = {f"s{n}": {"runs": [balancer(care), balancer(1.2 * care)]} for n, care in enumerate((0.01, 0.05, 0.5))}
    study = {
        "episodes": 20,
        "scenarios": {"pole": POLE},
        "strategies": strategies,
        "shifts": {"lag": {"perturb": {"action_delay": 2}}},
    }
    result = mgce_ray.run(study, tmp_path, budget=30)
    assert result.scores.query("environment == 'lag'")[
        "episodes"
    ].sum() == 30 and result.model.dataset.strategies == list(strategies)
    assert mgce_ray.stats(tmp_path, table="shifts")["predicted"].any()
    mgce_ray.run(study, tmp_path, budget=30, verify=True)
    cells = mgce_ray.stats(tmp_path, table="cells").merge(
        pd.read_csv(tmp_path / "verification.csv"), on=["strategy", "scenario", "environment"]
    )
    assert len(cells) and not cells["predicted"].any() and np.allclose(cells["score_x"], cells["measured"])
    assert mgce_ray.run(study, tmp_path).scores["episodes"].tolist() == [20] * 24  # by default every run plays all


@pytest.mark.slow
def test_learn_trains_a_run_for_each_seed(ray_running, tmp_path):
    learner = {"learn": {"algorithm": "iql", "steps": 500, "batch": 250, "seeds": 2}}
    study = {
        "root": tmp_path,
        "episodes": 20,
        "scenarios": {"cover": {"game": "spread"}},
        "strategies": {"mine": learner},
    }
    curves = mgce_ray.learn(study)
    assert curves.groupby(["strategy", "run"])["return"].sum().nunique() == 2
    assert mgce_ray.rollout(study, tmp_path / "run")["run"].tolist() == ["0", "1"]
