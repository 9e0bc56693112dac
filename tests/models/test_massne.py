import numpy as np
import pandas as pd
import pytest
from helpers import UNITS, known_battles
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import mgce_ray
from mgce_ray import UserError
from mgce_ray.core.battles import read_log
from mgce_ray.models.battle_model import folds
from mgce_ray.models.massne_network import CURVES

armies = st.dictionaries(st.sampled_from(UNITS), st.integers(1, 400), min_size=1)


def chance(model, a, b, terrain=None):
    return mgce_ray.battle.predict(model, a=a, b=b, terrain=terrain)["p_a"].item()


def test_it_learns_who_counters_whom(battle_model):
    unseen = known_battles(seed=1)
    predictions = mgce_ray.battle.predict(battle_model, unseen)
    pd.testing.assert_frame_equal(predictions[unseen.columns], unseen)
    assert roc_auc_score(unseen["winner"] == "a", predictions["p_a"]) > 0.98
    assert all(chance(battle_model, {UNITS[n - 1]: 15}, {UNITS[n]: 15}) > 0.7 for n in range(len(UNITS)))


@given(armies, armies, st.sampled_from([None, "hill"]))
def test_sides_and_squad_order_do_not_matter(battle_model, a, b, terrain):
    assert chance(battle_model, a, a, terrain) == 0.5
    assert chance(battle_model, a, {}, terrain) == 1
    backwards = dict(reversed(a.items()))
    assert chance(battle_model, a, b, terrain) + chance(battle_model, b, backwards, terrain) == pytest.approx(1)


def test_utility_curves_rise_from_zero(battle_model):
    curves = battle_model.utility_curves()
    assert (curves[list(CURVES)] > 0).all(axis=None)
    assert (curves.groupby(["terrain", "unit"])[list(CURVES)].diff().dropna() >= 0).all(axis=None)


def test_a_log_sorted_by_winner_gives_the_same_model(battle_model):
    log = known_battles().sample(frac=1, random_state=0)
    lost = log["winner"] == "b"
    log.loc[lost, ["army_a", "army_b"]] = log.loc[lost, ["army_b", "army_a"]].to_numpy()
    assert mgce_ray.battle.fit(log.assign(winner="a")).version == battle_model.version


def test_rematches_are_held_out_together():
    log = known_battles(200)
    fold = folds(read_log(pd.concat([log, log.rename(columns={"army_a": "army_b", "army_b": "army_a"})])), 10)
    assert fold[:200].tolist() == fold[200:].tolist() and len(set(fold)) == 10


def test_queries_beyond_the_log(battle_model):
    [huge] = mgce_ray.battle.predict(battle_model, a="pike=300", b="mage=5").itertuples()
    assert np.isfinite(huge.p_a) and huge.outside_data
    with pytest.raises(UserError, match="--a: .* unknown unit 'archr'. Did you mean 'archer'"):
        chance(battle_model, "archr=3", "pike=1")
    with pytest.raises(UserError, match="--terrain: .* Did you mean 'hill'"):
        chance(battle_model, "pike=3", "pike=1", "hills")
