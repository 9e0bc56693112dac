import itertools

import pandas as pd
import pytest
from helpers import write_study

import mgce_ray
from mgce_ray.core.study_file import CONFIGS

UNITS = pd.read_csv(CONFIGS / "battle_units.csv", index_col="unit")


def wins(a, b, terrain="plain", repeats=20, study="battles"):
    return mgce_ray.battle.fight(study, a=a, b=b, terrain=terrain, repeats=repeats)["wins"].item()


@pytest.mark.parametrize("terrain", ["plain", "corridor", "bush"])
def test_neither_side_has_an_advantage(terrain):
    army = "hound=6 archer=3 hawk=2 priest=1"
    [result] = mgce_ray.battle.fight(a=army, b=army, terrain=terrain, repeats=2000).itertuples()
    assert result.wins + result.draws / 2 == pytest.approx(0.5, abs=0.04)


def test_every_fighter_counters_one_unit_and_is_countered_by_another():
    armies = {unit: f"{unit}={2400 // cost}" for unit, cost in UNITS["cost"].drop("priest").items()}
    duels = pd.DataFrame(list(itertools.permutations(armies.values(), 2)), columns=["army_a", "army_b"])
    results = mgce_ray.battle.fight("battles", duels.assign(terrain="plain"), repeats=6)
    decisive = results[results["wins"] > 0.8]
    assert set(decisive["army_a"]) == set(decisive["army_b"]) == set(armies.values())


def test_air_healers_splash_and_terrain_matter(tmp_path):
    assert wins("hawk=2", "hound=20") + mgce_ray.battle.fight(a="hawk=2", b="hound=20")["draws"].item() == 1
    assert wins("knight=5 priest=2", "knight=5") > 0.9
    assert wins("archer=24", "pikeman=14", "corridor") > wins("archer=24", "pikeman=14", "bush") + 0.3
    UNITS.assign(splash=0).to_csv(tmp_path / "units.csv")
    study = write_study(tmp_path, battles={"units": "units.csv"})
    assert wins("golem=4", "hound=60") > 0.9 and wins("catapult=5", "slinger=40") > wins(
        "catapult=5", "slinger=40", study=study
    )


def test_800_a_side_fight_to_the_end_and_more_are_refused():
    assert wins("slinger=800", "slinger=600", "corridor", repeats=1) == 1
    with pytest.raises(mgce_ray.UserError, match="from 0 to 800"):
        wins("hound=801", "hound=1")


@pytest.mark.usefixtures("ray_running")
@pytest.mark.slow
def test_simulations_repeat_resume_and_never_replace_a_real_log(tmp_path):
    study = write_study(tmp_path, battles={"count": 1200, "budget": [300, 900]})
    one, two = (mgce_ray.battle.simulate(study, tmp_path / f"{n}.csv", workers=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)
    assert set(one["terrain"]) == {"plain", "corridor", "bush"} and 0.4 < (one["winner"] == "a").mean() < 0.55
    kept = set((tmp_path / "2.csv.shards").iterdir())
    longer = {"battles": {"count": 1700, "budget": [300, 900]}}
    pd.testing.assert_frame_equal(mgce_ray.battle.simulate(longer, tmp_path / "2.csv")[:1200], one)
    assert kept & set((tmp_path / "2.csv.shards").iterdir())
    (tmp_path / "real.csv").write_text("mine")
    with pytest.raises(mgce_ray.UserError, match="not written by a simulation"):
        mgce_ray.battle.simulate(study, tmp_path / "real.csv")
