"""Predictions at given parameters agree with what was played, and families are never guessed from digits."""

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray.capability.analysis.kriging import krige
from mgce_ray.core.cells import Scenario
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.describe_scenarios import describe_scenario
from mgce_ray.tables.scenario_descriptions import scenario_families

LENGTHS = [0.05, 0.1, 0.25, 1, 2]
CURVES = {"brittle": [28, 137, 199, 200, 200], "steady": [200] * 5, "late": [190, 200, 200, 120, 15]}


@pytest.fixture(scope="module", params=[{"episodes": 50, "stderr": 3, "scale_low": 0, "scale_high": 200}, {}])
def poles(request):
    scenarios = pd.DataFrame({"scenario": [f"pole{n}" for n in range(5)], "length": LENGTHS})
    scores = (
        pd.DataFrame(CURVES, scenarios["scenario"]).rename_axis(columns="strategy").stack().reset_index(name="score")
    )
    halved = scores.assign(score=scores["score"] / 2, environment="wind")
    table = pd.concat([scores.assign(environment="base"), halved]).assign(**request.param)
    return mgce_ray.fit(table, scenarios=scenarios)


def at_lengths(model, lengths):
    asked = pd.DataFrame({"scenario": [f"pole{n}" for n in range(len(lengths))], "length": lengths})
    return mgce_ray.predict(model, scenarios=asked)


def test_at_a_value_that_was_played_the_answer_is_the_measurement(poles):
    pd.testing.assert_frame_equal(at_lengths(poles, LENGTHS), mgce_ray.predict(poles))


def test_beside_a_cliff_the_answer_follows_it(poles):
    answers = at_lengths(poles, [0.0501, 0.075]).query("strategy == 'brittle' and environment == 'base'")
    assert answers["score"].tolist() == pytest.approx([28, 82], abs=4) and set(answers["source"]) == {"predicted"}
    assert answers["low"].iloc[1] < 55 and answers["high"].iloc[1] > 110


def test_far_outside_the_interval_spans_the_range(poles):
    answers = at_lengths(poles, [0.001, 5, 1000])
    assert (answers["low"] <= 15).all() and (answers["high"] >= 200).all()
    assert set(answers["source"]) == {"extrapolated"} and answers["score"].between(-250, 300).all()


@pytest.mark.parametrize("seed", range(10))
def test_along_one_parameter_a_score_lies_between_its_neighbours(seed):
    rng = np.random.default_rng(seed)
    played = np.sort(rng.lognormal(0, 2, 2 + seed))
    scores, asked = rng.choice([0, 1, 500.0], (3, len(played))), rng.uniform(played[0], played[-1], 20)
    lines = [np.interp(asked, played, row) for row in scores]
    np.testing.assert_allclose(krige(scores, played[:, None], asked[:, None]).mean, lines, atol=0.5)


def test_two_maps_in_one_query_each_get_their_own_score():
    games = {"map1": "a", "map2": "b", "map/1": "a", "map/2": "b", "map3": "", "map4": ""}
    scenarios = pd.DataFrame({"scenario": list(games), "game": list(games.values()), "speed": 1, "size": [1, 1000] * 3})
    scores = scenarios.merge(pd.DataFrame({"strategy": [*"xyz"], "skill": [0.9, 1, 1.1]}), how="cross")
    scores = scores.assign(score=scores["size"] * scores["skill"])[["strategy", "scenario", "score"]]
    model = mgce_ray.fit(scores, scenarios=scenarios.drop(columns="size"))
    for speed in 1, 2:
        asked = pd.DataFrame({"scenario": list(games), "like": list(games), "speed": speed})
        answers = mgce_ray.predict(model, scenarios=asked).query("strategy == 'y'")
        assert answers["score"].tolist() == pytest.approx([1, 1000] * 3)


@pytest.mark.parametrize(
    ("parameters", "families"),
    [
        ({"map1": {}, "map_2": {}}, ["map1", "map_2"]),
        ({"mass/0": {}, "mass/1": {}}, ["mass", "mass"]),
        ({"mass/0": {"family": "light"}, "feather": {"family": "light"}}, ["light", "light"]),
        ({"mass/0": {"game": "a"}, "mass/1": {"game": "b"}}, ["mass (a)", "mass (b)"]),
        ({"short": {"game": "pole"}, "long": {"game": "pole"}}, ["pole", "pole"]),
        ({"short": {"length": 1.0}, "long": {"length": 2.0}}, ["all scenarios"] * 2),
    ],
)
def test_families_come_from_a_column_or_a_studys_way_of_naming(parameters, families):
    assert list(scenario_families(parameters).values()) == families


def test_a_study_decides_its_own_families():
    families = {"map/1": "map/1", "map/2": "map/2", "map3": "map3", "near/0": "near"}
    scenarios = [Scenario(name, family, "base", ScenarioSpec(game="pursuit"), ()) for name, family in families.items()]
    assert scenario_families({s.name: describe_scenario(s).parameters for s in scenarios}) == families
