"""Units that are new or changed: by their statistics alone, and from a few battles under a patch."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import mgce_ray
from mgce_ray import UserError, battle
from mgce_ray.api.battle.inputs import with_units_table
from mgce_ray.battles.analysis.significance import differs_from_zero
from mgce_ray.datasets import UNITS, make_drafts

STUDY = {
    "battles": {"count": 1500, "budget": [600, 1500]},
    "shifts": {"buff": {"scale": {"archer": {"hit_points": 3}}}},
}


def width(predictions):
    return logit(predictions["p_a_high"]) - logit(predictions["p_a_low"])


def winners(chance, seed=0):
    return np.where(np.random.default_rng(seed).random(len(chance)) < chance, "a", "b")


@pytest.fixture(scope="module")
def duels():
    """The faster of two creatures has an edge. The last 20 never fight in the model's log."""
    rng = np.random.default_rng(0)
    units = pd.DataFrame({"name": [f"c{n}" for n in range(120)], "speed": rng.normal(50, 10, 120)})
    units["element"] = rng.choice(["fire", "water"], len(units))
    pairs, speed, is_wet = rng.integers(120, size=(3000, 2)), units["speed"].to_numpy(), units["element"] == "water"
    chance = expit(speed[pairs] @ [0.15, -0.15] + is_wet.to_numpy()[pairs] @ [1.0, -1.0])
    log = pd.DataFrame(units["name"].to_numpy()[pairs], columns=["a", "b"]).assign(winner=winners(chance), p=chance)
    is_new = (pairs >= 100).any(axis=1)
    return battle.fit(log[~is_new], units=units), log[~is_new], log[is_new]


def test_units_that_never_fought_are_judged_by_their_statistics_with_wider_intervals(duels):
    model, known, new = duels
    predictions = model.predict(new)
    assert (predictions["p_a"] - new["p"].to_numpy()).abs().mean() < 0.05 and predictions["outside_data"].all()
    assert width(predictions).median() > 1.3 * width(model.predict(known)).median()


def test_changed_statistics_move_the_chance_and_widen_the_interval(duels):
    before, slow, fast = (
        duels[0].predict(a="c0", b="c1", units=speed and pd.DataFrame({"name": ["c0"], "speed": speed}))
        for speed in (None, 35, 65)
    )
    assert slow["p_a"].item() + 0.2 < before["p_a"].item() < fast["p_a"].item() - 0.05
    assert width(fast).item() > width(before).item()
    with pytest.raises(UserError, match="the new unit 'c999' needs its element"):
        duels[0].predict(a="c999", b="c1", units=pd.DataFrame({"name": ["c999"], "speed": 50}))


def test_the_tier_list_has_a_new_unit_and_a_misspelt_one_gets_a_suggestion(duels):
    tiers = duels[0].balance(units=pd.DataFrame({"name": ["comet"], "speed": 90, "element": "water"}))
    assert tiers["unit"][0] == "comet" and len(tiers) == 101
    with pytest.raises(UserError, match="Or did you mean 'c17'"):
        duels[0].balance(units=pd.DataFrame({"name": ["C17"], "speed": 90}))


def test_an_empty_cell_in_a_table_of_changes_changes_nothing():
    names = [f"hero{n:02}" for n in range(20)]
    model = battle.fit(
        make_drafts(count=300), units=pd.DataFrame({"unit": names, "flying": [1, 0] * 10, "air_damage": 9})
    )
    changes = pd.DataFrame({"unit": names[:2], "flying": [None, True], "air_damage": [None, 5]})
    table = with_units_table(model, changes, None).odds.roster.table
    assert table.loc[names[:2], ["flying", "air_damage"]].to_numpy().tolist() == [[1, 9], [1, 5]]


@pytest.mark.slow
def test_pokemon_that_never_fought(public_data):
    log, units = (pd.read_csv(public_data / f"battles/{name}.csv") for name in ("pokemon_combats", "pokemon"))
    is_new = (log.iloc[:, :2] % 10 == 0).any(axis=1)
    model = battle.fit(log[~is_new][:12_000], army_a="First_pokemon", army_b="Second_pokemon", units=units)
    assert log_loss((log["Winner"] == log["First_pokemon"])[is_new], model.predict(log[is_new])["p_a"]) < 0.1


@pytest.mark.parametrize("changed", ["hero05", None])
def test_a_few_drafts_adapt_a_model_to_a_patch(changed, tmp_path):
    before, log = battle.fit(make_drafts()), make_drafts(count=400, seed=1)
    has_hero = log["army_a"].str.contains("hero05") * 1 - log["army_b"].str.contains("hero05")
    chance = expit(logit(log["true_p"]) + 1.5 * has_hero)
    battle.fit(log.assign(winner=winners(chance)), tmp_path, from_model=before, changed=changed)
    after = mgce_ray.load_model(tmp_path)
    old, new = ((model.predict(log)["p_a"] - chance)[has_hero != 0].abs().mean() for model in (before, after))
    assert new < old / 2.5
    assert pd.DataFrame(after.changes).query("verdict == 'gains'")["unit"].tolist() == ["hero05"]


def test_a_patch_that_changes_nothing_has_no_winners_or_losers():
    after = battle.fit(make_drafts(count=400, seed=1), from_model=battle.fit(make_drafts()), changed="hero05")
    assert {row["verdict"] for row in after.changes} == {""}


def test_a_plan_has_the_changed_unit_in_close_battles(battle_model):
    plan = battle_model.plan(changed=UNITS[0], count=60)
    assert len(plan) == 60 and all(plan[side].str.contains(UNITS[0]).sum() >= 30 for side in ("army_a", "army_b"))
    assert battle_model.predict(plan)["p_a"].between(0.05, 0.95).mean() > 0.6
    with pytest.raises(UserError, match="no unit has changed"):
        battle_model.plan()


@pytest.mark.slow
def test_a_study_with_a_patch_goes_to_a_report_of_who_gains(ray_running, tmp_path):
    result = mgce_ray.run(STUDY, tmp_path)
    changes = pd.read_csv(tmp_path / "shifts/buff/changes.csv")
    assert changes.loc[0, ["unit", "verdict"]].tolist() == ["archer", "gains"] and changes["low"][0] > 0
    assert "The patch buff helps archer" in (tmp_path / "report.html").read_text()
    # Random battles, since a model is bound to look bad on those that it was asked to pick as close.
    has_archers = result.battles["army_a"].str.contains("archer") != result.battles["army_b"].str.contains("archer")
    fights = battle.fight(STUDY, result.battles.loc[has_archers, ["army_a", "army_b", "terrain"]][:100], shift="buff")
    old, new = ((m.predict(fights)["p_a"] - fights["wins"]).abs().mean() for m in (result.model, result.shifts["buff"]))
    assert new < 0.7 * old
    survivors = result.model.predict(result.battles)["expected_survivors_a"]
    assert np.corrcoef(survivors, result.battles["survivors_a"])[0, 1] > 0.8


def test_a_unit_that_the_patch_names_is_not_tested_as_one_of_many():
    estimates = np.tile([2.6, 1.0], (12, 1))  # each is 2.6 standard deviations from 0
    assert not differs_from_zero(estimates).any()
    assert np.flatnonzero(differs_from_zero(estimates, [3])).tolist() == [3]
