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
    assert "brittle falls by half beyond mass × 1.4, from 250 at mass × 1 to 30 at mass × 3" in findings(tmp_path)
    assert "no clear loss for steady" in findings(tmp_path) and "mass/" not in findings(tmp_path)


def test_a_shift_compares_each_run_with_itself():
    base = CURVES.query("step == 200").eval("score = score + 100 * run")
    scores = pd.concat(
        [base.assign(environment="base"), base.assign(environment="fog").eval("score = score - 50 + run")]
    )
    change = mgce_ray.stats(scores, table="shifts").iloc[0]
    assert change[["change", "high"]].tolist() == pytest.approx([-49, -49 + 2.92 / 3**0.5], abs=0.01)
    assert mgce_ray.stats(scores, environment="fog", raw=True)["mean"][0] == pytest.approx(change["after"])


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
