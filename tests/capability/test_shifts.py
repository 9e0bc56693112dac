"""Shifts of policies like real ones, which collapse abruptly and differ greatly in noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mgce_ray
from mgce_ray.capability.analysis.plans import EVERYWHERE, _by_noise
from mgce_ray.rollouts.cell_scores import pairing
from mgce_ray.tables.score_tables import CELL

STRATEGIES, SCENARIOS, EPISODES = 6, 12, 30
SPEEDS = pd.DataFrame({"scenario": [f"speed/{n:02}" for n in range(SCENARIOS)], "speed": np.linspace(0, 1, SCENARIOS)})


def episodes_of(scores, environment):
    names = [list("abcdef"), SPEEDS["scenario"], range(scores.shape[2])]
    index = pd.MultiIndex.from_product(names, names=["strategy", "scenario", "episode"])
    return pd.DataFrame({"score": scores.ravel(), "environment": environment}, index).reset_index()


def means(episodes):
    return episodes.groupby(CELL, as_index=False)["score"].agg(score="mean", stderr="sem", episodes="size")


@pytest.fixture(scope="module")
def base():
    rng = np.random.default_rng(0)
    levels = np.linspace(80, 100, STRATEGIES)[:, None, None] - 10 * SPEEDS["speed"].to_numpy()[:, None]
    luck = rng.normal(0, 5, (STRATEGIES, SCENARIOS, EPISODES))
    episodes = episodes_of(levels + luck, "base")
    return levels, luck, episodes, mgce_ray.fit(means(episodes).assign(game="g"), scenarios=SPEEDS)


def test_over_many_seeds_rounds_beat_even_sampling_and_intervals_cover(base):
    levels, _, _, model = base
    errors, even_errors, covered = [], [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        # Each strategy begins to fall at a speed of its own.
        falling = 1 / (1 + np.exp(-12 * (SPEEDS["speed"].to_numpy() - rng.uniform(0.3, 1.3, (STRATEGIES, 1)))))
        shape = (STRATEGIES, SCENARIOS, 60)
        scores = levels * (rng.random(shape) > falling[..., None]) + rng.normal(0, 2, shape)
        truth, recorded = (levels[..., 0] * (1 - falling)).ravel(), episodes_of(scores, "fast")
        played = pd.Series(EVERYWHERE, pd.MultiIndex.from_frame(means(recorded)[CELL[:2]]), name="played")
        for budget in (72, 72, 72, 0):
            trials = means(recorded.join(played, on=CELL[:2]).query("episode < played"))
            if budget:
                plan = mgce_ray.plan(model, budget=budget, trials=trials).set_index(CELL[:2])["episodes"]
                played += plan.reindex(played.index, fill_value=0)
        cells = mgce_ray.predict(model, trials=trials).merge(trials[CELL], how="right")
        errors.append(np.abs(cells["score"] - truth).mean())
        even_errors.append(np.abs(means(recorded.query("episode < 5"))["score"] - truth).mean())
        covered.append(((cells["low"] <= truth) & (truth <= cells["high"])).mean())
    assert np.mean(errors) < 0.8 * np.mean(even_errors) and 0.85 <= np.mean(covered) <= 0.97


def test_luck_that_the_base_environment_shows_is_taken_out(base):
    levels, luck, episodes, model = base
    change = np.random.default_rng(1).normal(0, 10, (STRATEGIES, SCENARIOS, 1))
    shifted = episodes_of(levels + change + luck, "fog").query("episode < 4")
    both = shifted.assign(base_score=episodes["score"])
    plain, paired = (
        np.abs(
            mgce_ray.predict(model, trials=trials).merge(trials[CELL], how="right")["score"] - (levels + change).ravel()
        ).mean()
        for trials in (means(shifted), means(shifted).merge(pairing(both, means(episodes))))
    )
    assert paired < 0.6 * plain


@given(st.integers(0, 10**6), st.integers(1, 3000))
def test_episodes_follow_the_noise_and_end_as_plain_measurement(seed, budget):
    rng = np.random.default_rng(seed)
    noise, played = np.sort(rng.lognormal(0, 3, 20)), np.full(20, EVERYWHERE)
    total = played + _by_noise(noise, played, budget, enough=EPISODES)
    assert total.sum() == played.sum() + budget and (np.diff(total) >= -1).all() and (total >= played).all()
    assert total.max() <= EPISODES or total.min() >= EPISODES
