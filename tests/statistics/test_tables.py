"""Curves, shifts, tails and the published forms of `stats`."""

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.statistics.publication import published


def grid(**values):
    return pd.MultiIndex.from_product(values.values(), names=values).to_frame(index=False)


def findings(folder):
    return (folder / "report.html").read_text().partition('id="findings"')[2].partition("</ul>")[0]


CURVES = grid(strategy=["a", "b"], run=[0, 1, 2], step=[0, 100, 200], scenario=["x", "y"]).assign(
    score=lambda t: (
        t["step"] * np.where(t["strategy"] == "a", 1, 0.5) * np.where(t["scenario"] == "x", 1, 3) + t["run"]
    ),
    game="g",
)


def test_steps_give_curves_and_all_else_uses_the_last_step():
    tags = pd.DataFrame({"scenario": ["x", "y"], "capability": ["near", "far"]})
    curves = (
        mgce_ray.stats(CURVES, table="learning", tags=tags).set_index(["strategy", "capability", "step"]).sort_index()
    )
    assert curves.loc[("a", "overall"), "score"].tolist() == pytest.approx([1, 201, 401])
    assert curves.loc[("b", "far", 200), ["score", "high"]].tolist() == pytest.approx(
        [301, 301 + 2.92 / 3**0.5], abs=0.01
    )
    means = [mgce_ray.stats(CURVES, raw=True, step=step)["mean"][0] for step in (None, 150)]
    assert means == pytest.approx([401, 201])


def test_runs_that_log_at_other_steps_are_interpolated_as_far_as_all_go():
    scores = (
        CURVES.query("strategy == 'a' and scenario == 'x'").eval("step = step * (1 + run / 10)").eval("score = step")
    )
    curve = mgce_ray.stats(scores, table="learning")
    assert curve["step"].max() == 200 and curve["score"].tolist() == pytest.approx(curve["step"].tolist())


def test_a_marl_eval_file_of_two_algorithms_gets_statistics_and_a_report(public_data, tmp_path):
    table = mgce_ray.stats(public_data / "formats/marl_eval_lbf.json", tmp_path, raw=True)
    assert table["runs"].tolist() == [10, 10] and "In training" in findings(tmp_path)
    assert {"aggregates.tex", "learning.csv", "profiles.md", "differences.csv"} <= {
        file.name for file in tmp_path.iterdir()
    }


def test_a_profile_is_the_share_of_scores_above_each_threshold():
    scores = CURVES.query("step == 200")
    for row in mgce_ray.stats(scores, table="profiles", raw=True).itertuples():
        assert row.share == pytest.approx((scores["score"][scores["strategy"] == row.strategy] > row.threshold).mean())
        assert 0 <= row.low <= row.share <= row.high <= 1


def test_parameters_are_named_by_their_values(tmp_path):
    masses = [0.5, 1, 1.4, 2, 3]
    scenarios = pd.DataFrame({"scenario": [f"mass/{n}" for n in range(5)], "scale.mass": masses})
    scores = grid(strategy=["brittle", "steady"], run=[0, 1, 2], scenario=scenarios["scenario"])
    scores["score"] = np.tile([200, 240, 190, 90, 20], 6) * (scores["strategy"] == "brittle") + 10 * scores["run"]
    curve = mgce_ray.stats(scores, tmp_path, table="parameters", scenarios=scenarios).query("strategy == 'brittle'")
    assert curve["value"].tolist() == masses and curve["score"].tolist() == pytest.approx([210, 250, 200, 100, 30])
    assert "brittle falls by half beyond mass × 1.4, from 250 at × 1 to 30 at × 3" in findings(tmp_path)
    assert "no clear loss for steady" in findings(tmp_path) and "mass/" not in findings(tmp_path)


def test_a_strategy_that_lacks_variants_is_not_called_steady(tmp_path):
    scenarios = grid(mass=[1.0001, 1.0002], floor=["ice", "sand"]).assign(scenario=[f"w/{n}" for n in range(4)])
    scores = grid(strategy=["whole", "failed"], scenario=scenarios["scenario"]).assign(
        score=[9, 9, 8, 6, 9, 9, 9, None]
    )
    curves = mgce_ray.stats(scores, tmp_path, table="parameters", scenarios=scenarios)
    assert curves.query("strategy == 'failed'")["value"].tolist() == [1.0001, "ice"]
    assert "whole falls from 9 at 1.0001 to 7 at 1.0002." in findings(tmp_path) and "w/3" not in findings(tmp_path)


def test_a_shift_compares_each_run_with_itself():
    base = CURVES.query("step == 200").eval("score = score + 100 * run")
    scores = pd.concat(
        [base.assign(environment="base"), base.assign(environment="fog").eval("score = score - 50 + run")]
    )
    change = mgce_ray.stats(scores, table="shifts").iloc[0]
    assert change[["change", "high"]].tolist() == pytest.approx([-49, -49 + 2.92 / 3**0.5], abs=0.01)
    assert mgce_ray.stats(scores, environment="fog", raw=True)["mean"][0] == pytest.approx(change["after"])


def test_without_runs_or_errors_a_shift_has_the_interval_of_its_scenarios(tmp_path):
    scores = grid(environment=["base", "fog"], strategy=["a", "b"], scenario=[*"xyz"])
    scores = scores.assign(score=[20, 30, 40, 2, 3, 4, 11, 20, 29, 2, 3, 4], game="g")
    change = mgce_ray.stats(scores, tmp_path, table="shifts").iloc[0]
    assert change[["change", "high"]].tolist() == pytest.approx([-10, -10 + 2.92 / 3**0.5], abs=0.01)
    assert "only a clearly loses" in findings(tmp_path) and "There a has the best" in findings(tmp_path)
    assert "a scores better than b in 3, and worse in 0" in findings(tmp_path)
    assert mgce_ray.stats(scores, pairs=True)[["probability", "low"]].iloc[0].tolist() == pytest.approx(
        [1, 0.526], 0.01
    )


def test_a_report_says_which_shift_or_step_it_is_about_and_one_step_is_no_curve(tmp_path):
    scores = pd.concat([CURVES.assign(environment="base"), CURVES.query("step == 200").assign(environment="fog")])
    mgce_ray.stats(scores, tmp_path, environment="fog")
    assert "about the environment fog" in findings(tmp_path) and "In training" not in findings(tmp_path)
    mgce_ray.stats(scores, tmp_path, step=100)
    assert "as it was by step 100" in findings(tmp_path)
    with pytest.raises(UserError, match="only later checkpoints"):
        mgce_ray.stats(scores, environment="fog", step=100)
    with pytest.raises(UserError, match="Did you mean 'fog'"):
        mgce_ray.stats(scores, environment="fgo", table="shifts")


def test_a_capability_called_overall_does_not_count_its_runs_twice():
    tags = pd.DataFrame({"scenario": ["x", "y"], "capability": ["overall", "far"]})
    assert set(mgce_ray.stats(CURVES, table="learning", tags=tags)["runs"]) == {3}


def test_one_strategy_gets_a_folder_of_tables(tmp_path):
    mgce_ray.stats(CURVES.query("strategy == 'a'"), tmp_path)
    assert "The mean score is 401" in findings(tmp_path) and not (tmp_path / "differences.csv").exists()
    with pytest.raises(UserError, match="name a folder"):
        mgce_ray.stats(CURVES, tmp_path / "page.html")


def test_the_ends_of_a_scale_are_exact_and_a_raw_cost_has_no_optimality_gap():
    scores = CURVES.eval("score = score / 7 + 0.1")
    assert mgce_ray.stats(scores)["mean"].tolist() == [1, 0]
    assert mgce_ray.stats(scores, raw=True, lower_is_better=True)["optimality_gap"].isna().all()


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_tail_risk(lower_is_better):
    episodes = grid(strategy=["a"], scenario=["x"], episode=range(50)).assign(score=lambda t: t["episode"])
    row = mgce_ray.stats(episodes, table="tails", threshold=10, lower_is_better=lower_is_better).iloc[0]
    assert row[["worst_tenth", "failure_rate"]].tolist() == pytest.approx([47, 0.78] if lower_is_better else [2, 0.2])
    assert row["worst_tenth_low"] < row["worst_tenth"] < row["worst_tenth_high"]
    never = mgce_ray.stats(episodes, table="tails", threshold=-1).iloc[0]
    assert never["failure_rate"] == 0 and never["failure_rate_high"] == pytest.approx(0.051, abs=0.002)
    with pytest.raises(UserError, match="needs single episodes"):
        mgce_ray.stats(CURVES, table="tails")


def test_published_tables_keep_names_as_text():
    table = pd.DataFrame(
        {"strategy": ["a_b & \\c|"], "iqm": -0.5123, "iqm_low": -0.61, "iqm_high": 0.004, "tied_with": ""}
    )
    assert published(table, "latex").splitlines()[2:5] == [
        r"Strategy & IQM \\", r"\midrule", r"a\_b \& \textbackslash{}c\textbar{} & $-$0.51 [$-$0.61, 0.00] \\",
    ]  # fmt: skip
    assert published(table, "markdown").splitlines()[2] == r"| a\_b \& \\c\| | -0.51 [-0.61, 0.00] |"
