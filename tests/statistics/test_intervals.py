"""Point estimates against their definitions, and intervals against a known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

import mgce_ray
from mgce_ray import UserError


def table_of(**arrays):
    """From each strategy's [run, scenario] scores."""
    frames = {
        name: pd.DataFrame(scores).rename_axis(index="run", columns="scenario").stack()
        for name, scores in arrays.items()
    }
    return pd.concat(frames, names=["strategy"]).rename("score").reset_index()


def simulated(rng, runs, spreads, shared, scenarios=12):
    """Strategies with the same true scores. `shared` is the part of a run's variance that all scenarios have."""
    levels = np.linspace(0, 1, scenarios)

    def scores(spread, count):
        common, own = rng.standard_normal((count, 1)), rng.standard_normal((count, scenarios))
        return levels + spread * (shared**0.5 * common + (1 - shared) ** 0.5 * own)

    return table_of(**{f"s{n}": scores(spread, runs) for n, spread in enumerate(spreads)})


@given(st.integers(1, 7), st.integers(1, 9), st.integers(0, 10**6))
def test_point_estimates_are_those_of_agarwal_et_al(runs, scenarios, seed):
    a, b = np.random.default_rng(seed).lognormal(size=(2, runs, scenarios)).round(1)
    row = mgce_ray.stats(table_of(a=a, b=b), raw=True).set_index("strategy").loc["a"]
    expected = scipy_stats.trim_mean(a, 0.25, axis=None), a.mean(), np.median(a.mean(0)), 1 - np.minimum(a, 1).mean()
    assert row[["iqm", "mean", "median", "optimality_gap"]].tolist() == pytest.approx(expected, abs=1e-6)
    wins = scipy_stats.mannwhitneyu(a, b).statistic.mean() / runs**2
    assert mgce_ray.stats(table_of(a=a, b=b), against="b")["probability"].item() == pytest.approx(wins)


def test_the_interval_of_a_mean_is_students_on_the_runs():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 8))
    scores = table_of(a=a, b=b)
    row = mgce_ray.stats(scores, raw=True, confidence=0.95).set_index("strategy").loc["a"]
    assert row[["mean_low", "mean_high"]].tolist() == pytest.approx(
        scipy_stats.ttest_1samp(a.mean(1), 0).confidence_interval()
    )
    gaps = mgce_ray.stats(scores, table="differences", against="b").sort_values("scenario")
    welch = scipy_stats.ttest_ind(a, b, equal_var=False).confidence_interval(0.9)
    np.testing.assert_allclose(gaps[["low", "high"]].T, welch)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [0, 0.9])
@pytest.mark.parametrize("runs", [3, 5, 10])
def test_each_strategy_is_covered_whatever_the_others_spread(runs, shared):
    table = mgce_ray.stats(simulated(np.random.default_rng(0), runs, [0.02, 0.2] * 200, shared), raw=True)
    for statistic in ("iqm", "mean", "median"):
        covered = (table[f"{statistic}_low"] <= 0.5) & (table[f"{statistic}_high"] >= 0.5)
        assert covered.groupby(table["strategy"].str[1:].astype(int) % 2).mean().between(0.84, 0.96).all()


@pytest.mark.slow
@pytest.mark.parametrize("shared", [0, 0.9])
def test_identical_strategies_are_rarely_called_different(shared):
    rng, names = np.random.default_rng(0), {"s0", "s1", "s2"}
    tables = [mgce_ray.stats(simulated(rng, 3, [0.1] * 3, shared), raw=True) for _ in range(60)]
    assert np.mean([set(table["tied_with"].str.count("s")) != {len(names) - 1} for table in tables]) <= 0.1
    pairs = mgce_ray.stats(simulated(rng, 3, [0.1] * 24, shared), pairs=True)
    assert ((pairs["low"] > 0.5) | (pairs["high"] < 0.5)).mean() <= 0.1


def test_a_real_lead_is_clear_and_equal_scores_share_a_rank():
    a, b = np.random.default_rng(0).normal(0, 0.1, (2, 5, 8))
    table = mgce_ray.stats(table_of(a=a + 1, twin=a + 1, b=b), raw=True)
    assert table[["strategy", "rank", "tied_with"]].to_numpy().tolist() == [
        ["a", 1, "twin"],
        ["twin", 1, "a"],
        ["b", 3, ""],
    ]


def test_one_strategys_spread_does_not_widen_anothers_interval(public_data):
    file = public_data / "cases/unequal_spread.csv"
    sac = mgce_ray.stats(file).set_index("strategy").loc["sac"]
    assert -0.13 <= sac["iqm_low"] < sac["iqm"] < sac["iqm_high"] <= 0.18
    chance = mgce_ray.stats(file, against="sac").set_index("strategy").loc["ppo"]
    assert chance["probability"] > 0.9 and 0.4 < chance["low"] < chance["probability"]


def test_runs_of_their_own_in_each_scenario_give_a_stratified_interval():
    scores = simulated(np.random.default_rng(0), 3, [0.1] * 300, shared=0)
    table = mgce_ray.stats(scores.assign(run=np.arange(len(scores))), raw=True)
    assert 0.85 <= ((table["mean_low"] <= 0.5) & (table["mean_high"] >= 0.5)).mean() <= 0.95


def test_single_runs_rest_on_episodes_or_else_on_scenarios():
    scores = table_of(a=[np.linspace(0, 1, 16)], b=[np.linspace(0, 1, 16) + 0.01]).drop(columns="run")
    by_episodes, by_scenarios = (
        mgce_ray.stats(t, raw=True).iloc[0] for t in (scores.assign(stderr=0.04, episodes=100), scores)
    )
    assert (by_episodes["resampled"], by_scenarios["resampled"]) == ("episodes", "scenarios")
    assert by_episodes["mean_high"] - by_episodes["mean"] == pytest.approx(1.645 * 0.04 / 4, rel=0.05)
    assert by_scenarios["mean_high"] - by_scenarios["mean"] == pytest.approx(
        1.753 * scores["score"].std() / 4, rel=0.07
    )
    assert (by_episodes["tied_with"], by_scenarios["tied_with"]) == ("a", "")  # b leads in every scenario


def test_an_order_that_another_scale_could_reverse_is_not_clear(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (3, 5, 4))
    scores = table_of(a=noise[0] + [9, 9, 9, 1], b=noise[1] + [5, 5, 5, 8], c=noise[2])
    assert mgce_ray.stats(scores, tmp_path)["depends_on_scale"].tolist() == ["b", "a", ""]
    assert "lead is clear" not in (tmp_path / "report.html").read_text()
    assert "depends_on_scale" not in mgce_ray.stats(scores, tmp_path, bounds=(-1, 10))
    assert "lead is clear" in (tmp_path / "report.html").read_text()


def test_a_reference_sets_the_scale_and_only_shared_scenarios_count(caplog):
    scores = table_of(a=[[30, 2, 7]], b=[[20, 6, np.nan]]).dropna()
    reference = pd.DataFrame({"game": [0, 1, 2], "random": [10, 10, 0], "human": [20, 2, 1]})
    assert mgce_ray.stats(scores, reference=reference)["mean"].tolist() == pytest.approx([1.5, 0.75])
    assert "2 scenario(s) that all strategies share, and leave out 2" in caplog.text
    with pytest.raises(UserError, match="outside `bounds`"):
        mgce_ray.stats(scores, bounds=(0, 10))
