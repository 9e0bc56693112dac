import numpy as np
import pandas as pd
import pytest

import mgce_ray

pytestmark = pytest.mark.slow


def test_melting_pot_gets_a_profile(public_data):
    model = mgce_ray.fit(public_data / "scores/meltingpot.csv", tags=public_data / "scores/meltingpot_tags.csv")
    profile = mgce_ray.profile(model)
    assert len(profile) == 8 * 46 and np.isfinite(profile[["theta", "low", "high", "expected"]]).all(axis=None)
    assert profile.groupby("strategy")["theta"].mean().idxmin() == "random"
    assert np.abs(model.base_scores - 0.5).max() < 10 and mgce_ray.stats(model)["mean"].between(0, 1).all()
    assert profile["note"].str.contains("same scenarios as").any() and profile["note"].str.contains("few").any()


def test_atari_shift_is_predicted_from_each_anchor(public_data):
    scores = pd.read_csv(public_data / "scores/atari_starts.csv")
    model = mgce_ray.fit(scores.query("environment == 'noop_starts'"))
    shifted = scores.query("environment == 'human_starts'")
    predictions = pd.concat([mgce_ray.predict(model, trials=own) for _, own in shifted.groupby("strategy")])
    both = predictions.query("source == 'predicted'").merge(shifted, on=["strategy", "scenario"])
    assert len(both) == 8 * 7 * 54 and (both["score_x"] - both["score_y"]).abs().mean() < 0.041
    assert 0.85 < both["score_y"].between(both["low"], both["high"]).mean() < 0.95


def test_massne_beats_its_published_auc(public_data):
    validation = mgce_ray.battle.fit(public_data / "sc2/battles.csv", model="massne").validation
    assert np.mean([validation[f"auc_{terrain}"] for terrain in ("plain", "corridor", "bush")]) > 0.9454
