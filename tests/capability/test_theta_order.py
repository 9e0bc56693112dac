"""θ never contradicts the scores, and its intervals rest on each strategy's own runs."""

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray.capability.dominance import ordered_theta
from mgce_ray.capability.score_dataset import build_dataset
from mgce_ray.datasets import make_scores
from mgce_ray.tables.score_tables import read_scores, read_tags

SCORES, TAGS, _ = make_scores(strategies=6, scenarios=8, capabilities=2)
FIGURES = ["theta", "low", "high", "rank"]


def awkward_scores():
    """`ahead` is just ahead of s00 in k0 and far behind in k1; `copy` is s01, which lacks a cell."""
    scores = SCORES.query("strategy != 's01' or scenario != 'c00'")
    ahead = scores.query("strategy == 's00'").merge(TAGS).assign(strategy="ahead")
    ahead["score"] += np.where(ahead.pop("capability") == "k0", 0.001, -0.6)
    return pd.concat([scores, ahead, scores.query("strategy == 's01'").assign(strategy="copy")]).assign(stderr=0.03)


@pytest.fixture(scope="module")
def model():
    return mgce_ray.fit(awkward_scores(), tags=TAGS)


def by_strategy(profile):
    return profile.set_index(["strategy", "capability"]).sort_index()


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_ensemble_says_theta_follows_dominance(seed):
    rng = np.random.default_rng(seed)
    scores, tags, _ = make_scores(strategies=40, scenarios=6, capabilities=2)
    scores = scores.assign(score=rng.integers(3, size=len(scores)))[rng.random(len(scores)) > 0.1 * (seed % 3)]
    dataset = build_dataset(read_scores(scores), read_tags(tags), lower_is_better=seed % 2 == 1)
    table = scores.pivot(index="strategy", columns="scenario", values="score").to_numpy() * (-1) ** seed
    samples = ordered_theta(rng.beta(0.5, 0.5, (4, len(table), 2)), dataset)
    assert samples.min() > 0 and samples.max() < 1
    for theta, tagged in zip(samples.mean(0).T, dataset.tags.T, strict=True):
        a, b = table[:, None, tagged], table[None, :, tagged]
        dominates = ((a >= b) | (np.isnan(a) & np.isnan(b))).all(2) & ~np.isnan(a).all(2)
        assert (theta[:, None] > theta)[dominates & ~dominates.T].all()
        assert (theta[:, None] == theta)[dominates & dominates.T].all()
    np.testing.assert_allclose(ordered_theta(samples, dataset), samples, atol=1e-5)


def test_the_winner_of_every_scenario_ranks_higher_and_copies_are_alike(model, tmp_path):
    profile = by_strategy(model.profile())
    ahead, behind = profile.loc["ahead", "k0"], profile.loc["s00", "k0"]
    assert ahead["theta"] > behind["theta"] and ahead["rank"] < behind["rank"]
    pd.testing.assert_frame_equal(profile.loc["copy", FIGURES], profile.loc["s01", FIGURES], check_exact=True)
    assert profile.loc["copy", "tied_with"].str.contains("s01").all()
    model.save(tmp_path)
    pd.testing.assert_frame_equal(by_strategy(mgce_ray.profile(tmp_path)), profile)


def test_names_and_the_order_of_rows_move_no_theta(model):
    scores = awkward_scores().sample(frac=1, random_state=0)
    names = {name: f"n{n}" for n, name in enumerate([*scores["strategy"].unique(), *scores["scenario"].unique()])}
    names |= {"k0": "z", "k1": "y"}
    renamed = mgce_ray.fit(scores.replace(names), tags=TAGS.replace(names)).profile()
    renamed = by_strategy(renamed.replace({new: old for old, new in names.items()}))
    pd.testing.assert_frame_equal(renamed[FIGURES], by_strategy(model.profile())[FIGURES], atol=1e-3)  # float32


@pytest.mark.parametrize("lead", [-1e-4, 0, 1e-4])
def test_a_new_strategy_takes_its_place_in_the_same_order(model, lead):
    probes = awkward_scores().assign(score=lambda table: table["score"] + lead)
    known, new = by_strategy(model.profile()), by_strategy(model.profile(scores=probes))
    assert (np.sign(new["theta"] - known["theta"]) == np.sign(lead)).all()
    assert ((new["rank"] > known["rank"]) == (lead < 0)).all()


def runs_with_spread(spread):
    """Three runs of each strategy, whose means do not depend on the `spread` of s00's. One cell has a single run."""
    spreads = np.where(SCORES["strategy"] == "s00", spread, 0.01)
    runs = pd.concat(SCORES.assign(run=run, score=SCORES["score"] + (run - 1) * spreads) for run in range(3))
    return runs.query("strategy != 's01' or scenario != 'c00' or run == 1")


def test_one_strategys_spread_widens_only_its_own_intervals():
    calm, wild = (
        by_strategy(mgce_ray.fit(runs_with_spread(s), tags=TAGS, bounds=(-2, 3)).profile()) for s in (0.01, 0.5)
    )
    figures = ["low", "high", "expected_low", "expected_high"]
    pd.testing.assert_frame_equal(wild.drop("s00")[figures], calm.drop("s00")[figures], atol=1e-4)
    assert (wild.eval("high - low")["s00"] > 3 * calm.eval("high - low")["s00"]).all()
    margin = wild.eval("expected_high - expected")["s00"]
    assert margin.tolist() == pytest.approx([2.92 * 0.5 / 5 / 3**0.5] * 2, rel=1e-3)  # Student's, on three runs


def test_equal_episodes_of_a_bounded_score_leave_an_interval():
    scores = SCORES.assign(score=(SCORES["score"] > 0.5) * 1.0, stderr=0.0, episodes=50)
    scores.loc[scores["strategy"] == "s00", "score"] = 1.0
    fitted = mgce_ray.fit(scores, tags=TAGS, bounds=(0, 1))
    for profile in fitted.profile(), fitted.profile(scores=scores):
        assert profile.eval("expected_high - expected_low").between(0.01, 0.2).all()
        assert profile.eval("high > low").all()
