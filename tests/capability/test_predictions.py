import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mgce_ray
from mgce_ray import UserError
from mgce_ray.datasets import make_scores

SCORES, TAGS, _ = make_scores(strategies=8, scenarios=16)


def test_hidden_cells_are_filled_with_honest_intervals():
    scores, tags, _ = make_scores()
    hidden = np.random.default_rng(0).random(len(scores)) < 0.3
    predictions = mgce_ray.predict(mgce_ray.fit(scores[~hidden], tags=tags))
    assert predictions["source"].eq("predicted").tolist() == hidden.tolist()
    assert predictions["score"][~hidden].tolist() == scores["score"][~hidden].tolist()
    assert (predictions["score"] - scores["score"])[hidden].abs().mean() < 0.06
    assert 0.8 < scores["score"].between(predictions["low"], predictions["high"])[hidden].mean() < 0.97


@pytest.mark.parametrize("drop", [0.0, 0.15, 5.0])
def test_one_strategys_trials_carry_a_common_change_to_the_rest(capability_model, drop):
    truth = SCORES.assign(score=SCORES["score"] - drop)
    predictions = mgce_ray.predict(capability_model, trials=truth[truth["strategy"] == capability_model.anchor()])
    assert set(predictions["environment"]) == {"shift"}
    assert (predictions["score"] - truth["score"]).abs().mean() < 0.04 + 0.3 * min(drop, 1)


def test_planned_trials_show_a_change_that_hits_strategies_differently():
    rng = np.random.default_rng(1)
    base = SCORES.assign(episodes=200, stderr=0.2 / 200**0.5)
    truth = base.assign(score=base["score"] - 0.3 * (base["strategy"] < "s04"))
    model = mgce_ray.fit(base, tags=TAGS)
    plan = mgce_ray.plan(model, budget=320)
    assert plan["episodes"].sum() == 320 and plan["strategy"].nunique() == 8
    trials = plan.merge(truth[["strategy", "scenario", "score"]])
    trials["score"] += rng.normal(0, 0.2 / np.sqrt(trials["episodes"]))
    predictions = mgce_ray.predict(model, trials=trials)
    assert (predictions["score"] - truth["score"]).abs().mean() < 0.05
    assert truth["score"].between(predictions["low"], predictions["high"]).mean() > 0.8
    assert set(predictions["source"]) == {"predicted"}
    more = mgce_ray.plan(model, budget=100, trials=trials).merge(plan, on=["strategy", "scenario"])
    assert (more["first_episode_x"] == more["first_episode_y"] + more["episodes_y"]).all()


@given(st.integers(1, 3000))
def test_a_plan_spends_exactly_its_budget(capability_model, budget):
    episodes = mgce_ray.plan(capability_model, budget=budget)["episodes"]
    assert episodes.sum() == budget and episodes.min() > 0


def test_parameters_that_were_never_played_are_answered_and_extrapolation_is_marked():
    speeds = np.linspace(1, 2, 8)
    scenarios = pd.DataFrame({"scenario": [f"chase/{n}" for n in range(8)], "speed": speeds, "walls": 0})
    scores = scenarios.merge(pd.DataFrame({"strategy": [*"abc"], "slope": [1, 2, 4]}), how="cross")
    model = mgce_ray.fit(scores.eval("score = 10 - slope * speed"), scenarios=scenarios)
    asked = pd.DataFrame({"scenario": ["mid", "fast", "walled"], "speed": [1.35, 2.3, 1.35], "walls": [0, 0, 3]})
    answers = mgce_ray.predict(model, scenarios=asked).set_index(["scenario", "strategy"]).eval("width = high - low")
    assert answers.loc["mid", "score"].tolist() == pytest.approx([8.65, 7.3, 4.6], abs=0.05)
    assert answers.loc["fast", "score"].tolist() == pytest.approx([7.7, 5.4, 0.8], abs=0.3)
    assert answers.xs("a", level=1)["source"].tolist() == ["predicted", "extrapolated", "extrapolated"]
    assert answers.loc["walled", "width"].min() > 10 * answers.loc["mid", "width"].max()
    with pytest.raises(UserError, match="Did you mean 'speed'"):
        mgce_ray.predict(model, scenarios=asked.rename(columns={"speed": "sped"}))


def test_a_few_episodes_are_noisy_even_if_the_base_table_states_no_error():
    truth = SCORES.assign(score=SCORES["score"].clip(0, 1))
    model = mgce_ray.fit(truth, bounds=(0, 1))
    trials = mgce_ray.plan(model, budget=600).merge(truth)
    trials["score"] = np.random.default_rng(0).binomial(trials["episodes"], trials["score"]) / trials["episodes"]
    predictions = mgce_ray.predict(model, trials=trials)
    assert (predictions["score"] - truth["score"]).abs().mean() < 0.05
    assert truth["score"].between(predictions["low"], predictions["high"]).mean() > 0.85


def test_intervals_widen_where_runs_are_few():
    rng = np.random.default_rng(0)
    runs = pd.concat(
        SCORES.assign(run=run, score=SCORES["score"] + rng.normal(0, 0.05, len(SCORES))) for run in range(9)
    )
    predictions = mgce_ray.predict(mgce_ray.fit(runs.query("strategy != 's00' or run == 0")))
    width = (predictions["high"] - predictions["low"]).groupby(predictions["strategy"]).mean()
    assert width["s00"] > 2 * width.drop("s00").max()


def test_bad_trials_are_refused_and_never_overwritten(capability_model, tmp_path):
    with pytest.raises(UserError, match="strategy 's000' has no score .* Did you mean 's00'"):
        mgce_ray.predict(capability_model, trials=SCORES.head(1).assign(strategy="s000"))
    with pytest.raises(UserError, match="every trial is in 'base'"):
        mgce_ray.predict(capability_model, trials=SCORES.assign(environment="base"))
    SCORES.to_csv(tmp_path / "trials.csv")
    with pytest.raises(UserError, match="overwrite an input"):
        mgce_ray.predict(capability_model, tmp_path / "trials.csv", trials=tmp_path / "trials.csv")


def test_a_shift_that_changes_nothing_predicts_the_measured_scores(capability_model):
    predictions = mgce_ray.predict(capability_model, trials=SCORES.head(16))
    assert (predictions["score"] - SCORES["score"]).abs().max() < 0.02


def test_trials_are_read_from_the_column_that_was_fitted():
    table = SCORES.assign(time=100 - 50 * SCORES["score"], stderr=1e-6)
    model = mgce_ray.fit(table, score="time")
    assert model.dataset.cells["stderr"].isna().all()  # that error is the other column's
    assert mgce_ray.predict(model, trials=table.head(16))["score"].between(40, 110).all()


def test_a_result_never_replaces_part_of_its_model(capability_model, tmp_path):
    capability_model.save(tmp_path)
    with pytest.raises(UserError, match="part of a model"):
        mgce_ray.predict(tmp_path, tmp_path / "manifest.json")
    predictions = mgce_ray.predict(tmp_path, tmp_path / "all.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "all.parquet"), predictions)
