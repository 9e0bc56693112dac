import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

import mgce_ray
from mgce_ray import UserError
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.catalog import PREDICTORS
from mgce_ray.battles.models.folds import matchups
from mgce_ray.battles.models.metrics import evaluate
from mgce_ray.datasets import UNITS, make_battles

armies = st.dictionaries(st.sampled_from(UNITS), st.integers(1, 60), min_size=1)
STATS = pd.DataFrame({"unit": UNITS, "hit_points": 10, "ground_damage": 1, "ground_cooldown": 1}).assign(
    angle=np.arange(5)
)
UNSEEN = make_battles(seed=1)


def chance(model, a, b, terrain=None):
    return mgce_ray.battle.predict(model, a=a, b=b, terrain=terrain)["p_a"].item()


def swapped(log):
    return log.rename(columns={"army_a": "army_b", "army_b": "army_a"})


@pytest.mark.parametrize("name", ["effects", *PREDICTORS])
def test_every_model_learns_is_antisymmetric_and_reads_back(tmp_path, name):
    model = mgce_ray.battle.fit(make_battles(count=1000), tmp_path, model=name, units=STATS)
    forth = mgce_ray.battle.predict(model, UNSEEN)["p_a"]
    assert roc_auc_score(UNSEEN["winner"] == "a", forth) > 0.93
    assert (forth + mgce_ray.battle.predict(tmp_path, swapped(UNSEEN))["p_a"]).to_numpy() == pytest.approx(1, abs=1e-12)


def test_the_default_learns_who_counters_whom_and_is_calibrated(battle_model):
    predictions = mgce_ray.battle.predict(battle_model, UNSEEN)
    pd.testing.assert_frame_equal(predictions[UNSEEN.columns], UNSEEN)
    assert predictions["p_a"].between(predictions["p_a_low"], predictions["p_a_high"]).all()
    figures = evaluate(battle_model.odds.logits(read_log(UNSEEN).battles), read_log(UNSEEN).battles)
    assert figures["auc"] > 0.99 and figures["calibration_error"] < 0.02
    assert all(chance(battle_model, {UNITS[n - 1]: 15}, {UNITS[n]: 15}) > 0.7 for n in range(len(UNITS)))


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_on_a_small_log_the_default_is_not_clearly_worse_than_logistic_regression(noise):
    def flipped(log):
        flip = np.random.default_rng(0).random(len(log)) < noise / 2
        return log.assign(winner=np.where((log["winner"] == "a") ^ flip, "a", "b"))

    truth, models = (
        flipped(UNSEEN),
        (mgce_ray.battle.fit(flipped(make_battles(count=200)), model=m) for m in ("ensemble", "logistic")),
    )
    ours, logistic = (log_loss(truth["winner"] == "a", mgce_ray.battle.predict(m, truth)["p_a"]) for m in models)
    assert ours < logistic + 0.02


@given(armies, armies, st.sampled_from([None, "hill"]))
def test_sides_and_squad_order_do_not_matter(battle_model, a, b, terrain):
    assert chance(battle_model, a, a, terrain) == 0.5
    backwards = dict(reversed(a.items()))
    assert chance(battle_model, a, b, terrain) + chance(battle_model, b, backwards, terrain) == pytest.approx(
        1, abs=1e-12
    )


@given(armies)
def test_an_army_is_the_favourite_against_half_of_itself_or_nothing(battle_model, army):
    assert chance(battle_model, {unit: 2 * count for unit, count in army.items()}, army) > 0.5
    assert chance(battle_model, army, {}) == 1


@pytest.mark.slow
def test_a_log_of_equal_armies_still_teaches_that_more_is_better():
    rng = np.random.default_rng(0)
    units = rng.integers(len(UNITS), size=(1500, 2))
    size = rng.integers(5, 30, 1500)
    sides = {
        f"army_{side}": [f"{UNITS[u]}={n}" for u, n in zip(units[:, s], size, strict=True)]
        for s, side in enumerate("ab")
    }
    model = mgce_ray.battle.fit(
        pd.DataFrame(sides | {"winner": np.where((units[:, 1] - units[:, 0]) % 5 < 3, "a", "b")})
    )
    assert all(chance(model, {unit: 24}, {unit: 12}) > 0.6 for unit in UNITS)
    assert mgce_ray.battle.predict(model, a="pike=24", b="pike=12")["outside_data"].item()


@pytest.mark.slow
def test_a_log_sorted_by_winner_gives_the_same_model(battle_model, tmp_path):
    log = make_battles().sample(frac=1, random_state=0)
    lost = log["winner"] == "b"
    log.loc[lost, ["army_a", "army_b"]] = log.loc[lost, ["army_b", "army_a"]].to_numpy()
    mgce_ray.battle.fit(log.assign(winner="a"), tmp_path)
    model = mgce_ray.load_model(tmp_path)
    assert model.version == battle_model.version and model.caveats() == []


def test_rematches_are_held_out_together():
    log = make_battles(count=200)
    matchup = matchups(read_log(pd.concat([log, swapped(log)])).battles)
    assert matchup[:200].tolist() == matchup[200:].tolist() and len(set(matchup)) == 200


def test_queries_beyond_the_log(battle_model):
    usual, huge = mgce_ray.battle.predict(
        battle_model, pd.DataFrame({"army_a": ["pike=20", "pike=300"], "army_b": "mage=15"})
    ).itertuples()
    assert np.isfinite(huge.p_a) and huge.outside_data and not usual.outside_data
    with pytest.raises(UserError, match="`a`: .* unknown unit 'archr'. Did you mean 'archer'"):
        chance(battle_model, "archr=3", "pike=1")
    with pytest.raises(UserError, match="`terrain`: .* Did you mean 'hill'"):
        chance(battle_model, "pike=3", "pike=1", "hills")


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (make_battles(count=20), {}, "too few"),
        (make_battles(count=100), {"model": "statistics-network"}, "needs a table of the units' statistics"),
        (make_battles(count=100), {"model": "ltd2"}, "needs a units table"),
        (make_battles(count=100), {"model": "ltd2", "units": STATS[1:]}, "no row for the unit 'archer'"),
        (make_battles(count=100), {"model": "masne"}, "Did you mean 'massne'"),
    ],
)
def test_logs_that_cannot_be_fitted_are_refused(log, options, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.battle.fit(log, **options)


def test_terrains_count_under_any_column_name_or_as_an_option(battle_model):
    rows = UNSEEN[:20].assign(terrain="hill")
    expected = mgce_ray.battle.predict(battle_model, rows)["p_a"].tolist()
    assert mgce_ray.battle.predict(battle_model, rows.rename(columns={"terrain": "map"}))["p_a"].tolist() == expected
    assert (
        mgce_ray.battle.predict(battle_model, rows.drop(columns="terrain"), terrain="hill")["p_a"].tolist() == expected
    )
