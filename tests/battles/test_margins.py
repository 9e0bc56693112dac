"""Predicting survivors and margins."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.models.margins import MarginModel
from mgce_ray.workflows.battle_simulation import load_simulation

COLUMNS = ["survivors_a", "survivors_b", "margin"]
LEARN, TEST = slice(3000), slice(3000, None)


@pytest.fixture(scope="module")
def war():
    """Simulated battles, log odds from a regression on other battles, the margins, and unit values."""
    simulation, seeds = load_simulation({"battles": {"budget": [400, 1500]}}), np.arange(8000)
    battles = simulation.random_battles(seeds)
    log = simulation.fought(battles, seeds)
    costs = simulation.units["cost"].to_numpy()
    values = (np.eye(len(costs))[battles.units] * (battles.counts * costs[battles.units])[..., None]).sum(2)
    shares = values / values.sum(2, keepdims=True)
    pairs = (shares[:, 0, :, None] * shares[:, 1, None]).reshape(len(log), -1)
    features = np.column_stack([pairs, np.log(values[:, 0].sum(1) / values[:, 1].sum(1))])
    logits = LogisticRegression(C=100).fit(features[5000:], log["winner"][5000:] == "a").decision_function(features)
    margins = log.assign(margin=log["survivors_a"] - log["survivors_b"])[COLUMNS]
    return battles[:5000], logits[:5000], margins[:5000], costs


@pytest.fixture(scope="module")
def model(war):
    battles, logits, margins, costs = war
    return MarginModel.fit(battles[LEARN], logits[LEARN], margins[LEARN], costs, 0)


def coverage(answers, name, true):
    return ((answers[f"{name}_low"] <= true) & (true <= answers[f"{name}_high"])).mean()


def points_game(count, n_units, size):
    """Teams whose lead in points has noise of sd 3 and a seat's edge of 2, and their log odds without the edge."""
    rng = np.random.default_rng(0)
    units = np.sort(rng.integers(n_units // size, size=(count, 2, size)) * size + np.arange(size))
    vocabulary = Vocabulary([f"u{n}" for n in range(n_units)], [""])
    battles = Battles.of(vocabulary, units, np.ones(units.shape, np.float32), np.zeros(count, int))
    logits = rng.normal(size=n_units)[units].mean(2) @ [1, -1]
    return battles, logits, pd.DataFrame({"margin": 2 + 4 * logits + rng.normal(0, 3, count)})


def test_it_beats_a_constant_and_the_log_odds_alone_and_knows_its_error(war, model):
    battles, logits, margins, _ = war
    answers, sizes = model.predict(battles[TEST], logits[TEST]), battles.counts.sum(2)
    for name, size in zip(COLUMNS, [*sizes.T, sizes.mean(1)], strict=True):
        true = margins[name].to_numpy()
        curve = IsotonicRegression(increasing="auto", out_of_bounds="clip").fit(logits[LEARN], (true / size)[LEARN])
        error, figures = np.abs(answers[f"expected_{name}"] - true[TEST]).mean(), model.validation[name]
        assert error < 0.9 * np.abs(curve.predict(logits[TEST]) * size[TEST] - true[TEST]).mean()
        assert figures["error"] == pytest.approx(error, rel=0.25) and error < 0.65 * figures["naive_error"]
        assert 0.87 < coverage(answers, name, true[TEST]) < 0.96 and 0.85 < figures["coverage"] < 0.97
    assert (answers["survivors_a_high"] - answers["survivors_a_low"]).mean() < 0.65 * sizes[TEST, 0].mean()


def test_swapping_sides_exchanges_survivors_and_negates_the_margin(war, model):
    battles, logits = war[:2]
    one, other = model.predict(battles, logits), model.predict(battles.swapped(np.ones(len(battles), bool)), -logits)
    for form in ("expected_{}", "{}_low", "{}_high"):
        assert one[form.format("survivors_a")] == pytest.approx(other[form.format("survivors_b")])
    assert one["expected_margin"] == pytest.approx(-other["expected_margin"])
    assert one["margin_low"] == pytest.approx(-other["margin_high"])


def test_survivors_stay_within_the_army_in_any_battle(war, model):
    battles, logits = war[0][:400], war[1][:400].copy()
    counts = battles.counts * np.resize([1, 1000, 0], (400, 2))[..., None]
    logits[:2] = np.inf, -np.inf
    answers = model.predict(replace(battles, counts=counts), logits)
    assert all(np.isfinite(column).all() for column in answers.values())
    for name, size in zip(COLUMNS, counts.sum(2).T, strict=False):
        ordered = [0 * size, answers[f"{name}_low"], answers[f"expected_{name}"], answers[f"{name}_high"], size]
        assert (np.diff(ordered, axis=0) >= 0).all()


def test_an_unknown_unit_counts_as_an_average_one(war, model):
    battles, logits, margins, _ = war
    first, second = (
        model.predict(replace(battles, units=np.where(battles.units == 1, new, battles.units)), logits)
        for new in (12, 9999)
    )
    np.testing.assert_equal(first, second)
    affected = (battles.units[:, 0] == 1).any(axis=1)
    mean = margins["survivors_a"][affected].mean()
    assert first["expected_survivors_a"][affected].mean() == pytest.approx(mean, rel=0.15)


def test_it_is_deterministic_and_survives_storage(war, model):
    battles, logits, margins, costs = war
    again = MarginModel.fit(battles[LEARN], logits[LEARN], margins[LEARN], costs, 0)
    loaded = MarginModel.from_arrays(safetensors.numpy.load(safetensors.numpy.save(again.to_arrays())))
    answers = model.predict(battles, logits)
    np.testing.assert_equal(loaded.predict(battles, logits), answers)
    assert loaded.validation == model.validation
    for name, alone in loaded.predict(battles[4999:], logits[4999:]).items():
        assert alone == pytest.approx(answers[name][4999:])


def test_only_columns_with_enough_known_battles_are_learnt(war):
    battles, logits, margins, costs = war
    sparse = margins.astype("Int64")
    sparse.loc[99:, ["survivors_a", "margin"]] = sparse.loc[100:, "survivors_b"] = None
    answers = MarginModel.fit(battles, logits, sparse, costs, 0).predict(battles[:3], logits[:3])
    assert list(answers) == ["expected_survivors_b", "survivors_b_low", "survivors_b_high"]
    assert MarginModel.fit(battles, logits, sparse[["survivors_a", "margin"]], costs, 0) is None
    assert MarginModel.fit(battles, logits, margins[[]], costs, 0) is None


@pytest.mark.parametrize(("n_units", "size"), [(10_000, 1), (10_000, 5), (100, 5)])
def test_drafts_and_duels_come_close_to_the_noise(n_units, size):
    battles, logits, margins = points_game(6000, n_units, size)
    model = MarginModel.fit(battles[LEARN], logits[LEARN], margins[LEARN], np.ones(n_units), 0)
    answers = model.predict(battles[TEST], logits[TEST])
    assert np.abs(answers["expected_margin"] - 2 - 4 * logits[TEST]).mean() < 0.4
    assert 0.87 < coverage(answers, "margin", margins["margin"][TEST]) < 0.94


def test_constant_inputs_give_constant_answers():
    battles, logits, _ = points_game(200, 10, 1)
    margins = pd.DataFrame(np.tile([1, 1, 0], (200, 1)), columns=COLUMNS)
    answers = MarginModel.fit(battles, 0 * logits, margins, np.ones(10), 0).predict(battles, 0 * logits)
    assert answers["expected_survivors_a"] == pytest.approx(1, abs=0.01) and not answers["margin_high"].any()
