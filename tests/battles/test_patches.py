"""Shifts in a study of battles, and the survivors that the simulator records."""

import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml

import mgce_ray
from mgce_ray.battles import simulator
from mgce_ray.battles.army_text import army_counts, parse_matches
from mgce_ray.battles.battle_arrays import Vocabulary
from mgce_ray.battles.logs import read_log
from mgce_ray.core.battle_study import STATISTICS
from mgce_ray.core.study_file import CONFIGS, dump_study, load_study
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.workflows.battle_simulation import load_simulation

RELEASED = Path(__file__).parents[1] / "fixtures/format_1/simulation"
UNITS = pd.read_csv(CONFIGS / "battle_units.csv", index_col="unit")
SURVIVORS = ["survivors_a", "survivors_b"]
SMALL = {"count": 40, "budget": [300, 900]}
BUFF = {"scale": {"knight": {"hit_points": 3}}, "set": {"archer": {"range": 8}}, "count": 60}


@pytest.fixture
def study(tmp_path):
    """The shift `sequel` has a table in another order, with an ogre and without the priest."""
    sequel = pd.concat([UNITS.loc[["golem"]].rename({"golem": "ogre"}), UNITS.drop("priest")[::-1]])
    sequel.to_csv(tmp_path / "sequel.csv")
    shifts = {"buff": BUFF, "sequel": {"units": "sequel.csv", "set": {"ogre": {"flying": True, "cost": 100}}}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"battles": SMALL, "shifts": shifts}))
    return tmp_path / "study.yaml"


def test_survivors_agree_with_the_winner_and_the_armies():
    simulation, seeds = load_simulation({"battles": SMALL}), np.arange(300)
    log = simulation.fought(simulation.random_battles(seeds), seeds)
    a, b = (log[column] > 0 for column in SURVIVORS)
    assert log["winner"].tolist() == np.where(a == b, "draw", np.where(a, "a", "b")).tolist()
    for side in "ab":
        sizes = log[f"army_{side}"].map(lambda army: sum(army_counts(army, "army").values()))
        assert (log[f"survivors_{side}"] <= sizes).all() and (log[f"survivors_{side}"] < sizes).mean() > 0.5
    unopposed = mgce_ray.battle.fight(a="hound=7", b="priest=2", terrain="plain", repeats=3)
    assert unopposed[SURVIVORS].to_numpy().tolist() == [[7, 0]]


def test_a_patch_changes_only_what_it_names(study):
    base = load_simulation(study)
    expected = base.units.copy()
    expected.loc["knight", "hit_points"], expected.loc["archer", "range"] = 660, 8
    pd.testing.assert_frame_equal(base.patched("buff").units, expected)
    assert base.units.loc["knight", "hit_points"] == 220
    sequel = base.patched("buff").patched("sequel")
    assert list(sequel.vocabulary.units) == [*UNITS.index.drop("priest"), "ogre"]
    assert sequel.units.loc["ogre", ["flying", "cost"]].tolist() == [1, 100]
    assert sequel.units.loc["knight", "hit_points"] == 220 and sequel.study.battles.count == 300
    seeds = np.arange(50)
    assert sequel.fought(sequel.random_battles(seeds), seeds)["army_a"].str.contains("ogre").any()
    assert set(STATISTICS) == {"cost", *simulator.STATS}


def test_fights_under_a_patch_make_a_log_to_fit(study, tmp_path):
    pairs = pd.DataFrame({"army_a": ["knight=4", "hound=9"], "army_b": ["knight=5", "pikeman=2"]})
    before, after = (mgce_ray.battle.fight(study, a="knight=4", b="pikeman=10", shift=s) for s in (None, "buff"))
    assert before["wins"].item() < 0.2 and after["wins"].item() > 0.8
    means = mgce_ray.battle.fight(study, pairs, shift="buff", repeats=30, out=tmp_path / "log.csv")
    pd.testing.assert_frame_equal(means, mgce_ray.battle.fight(study, pairs, shift="buff", repeats=30))
    log = pd.read_csv(tmp_path / "log.csv")
    assert log.groupby("army_a", sort=False)[SURVIVORS].mean().to_numpy() == pytest.approx(means[SURVIVORS].to_numpy())
    assert log["terrain"].value_counts().tolist() == [20, 20, 20] and len(read_log(tmp_path / "log.csv").battles) == 60
    with pytest.raises(mgce_ray.UserError, match="overwrite an input"):
        mgce_ray.battle.fight(study, tmp_path / "log.csv", out=tmp_path / "log.csv")
    with pytest.raises(mgce_ray.UserError, match="no shift 'buf'. Did you mean 'buff'"):
        mgce_ray.battle.fight(study, pairs, shift="buf")


def test_battles_in_another_vocabulary_are_fought_by_name(study):
    sequel, theirs = load_simulation(study, "sequel"), Vocabulary(["priest", "ogre", "hound"], ["bush", "swamp"])

    def fought(*match):
        return sequel.fought(parse_matches([match], theirs), np.arange(1))

    assert fought("ogre=3", "hound=1", "bush").iloc[0].tolist() == ["bush", "ogre=3", "hound=1", "a", 3, 0]
    for match, message in [
        (("priest=1", "hound=1", "bush"), "no unit 'priest'"),
        (("ogre=1", "hound=1", "swamp"), "no terrain 'swamp'"),
        (("ogre=1", "hound=801", "bush"), "holds 800"),
    ]:
        with pytest.raises(mgce_ray.UserError, match=message):
            fought(*match)


@pytest.mark.parametrize(
    ("shifts", "message"),
    [
        ({"p": {"scale": {"knigt": {"speed": 2}}}}, "shifts.p: scale: there is no unit 'knigt'. Did you mean 'knight'"),
        ({"p": {"set": {"knight": {"armor": 2}}}}, "shifts.p.set: .* 'armor'. Did you mean 'armour'"),
        ({"p": {"scal": {"knight": {"speed": 2}}}}, "shifts.p.scal: unknown key. Did you mean 'scale'"),
        ({"p": {"scale": {"knight": 2}}}, "shifts.p.scale.knight: expected `key: value`"),
        ({"p": {"set": {"knight": {"speed": True}}}}, "must be a number"),
        ({"p": {"scale": {"knight": {"hit_points": 0}}}}, "after the patch, knight, column 'hit_points'.*too small"),
        ({"p": {"set": {"hawk": {"flying": 0.5}}}}, "hawk, column 'flying'"),
        ({"p": {"set": {"knight": {"heal": 3}}}}, "after the patch, knight has both heal and damage"),
        ({"p": {"scale": {"knight": {"ground_cooldown": 0.001}}}}, "knight has a cooldown under"),
        ({"p": {"set": {"hound": {"cost": 0.1}}}}, "shifts.p: battles.budget: the highest buys more"),
        ({"p": {"set": {"hound": {"cost": 9}}, "scale": {"hound": {"cost": 2}}}}, "both scale and set"),
        ({"p": {"count": 10}}, "changes nothing"),
        ({"p": {"scale": {"archer": {"armour": 2}}, "set": {"knight": {"cost": 170}}}}, "changes nothing"),
        ({"p": {"units": str(CONFIGS / "battle_units.csv")}}, "changes nothing"),
        ({"p": {"units": "absent.csv"}}, "shifts.p: .*absent.csv"),
        ({"Base": BUFF}, "unpatched game's name"),
        ({"a": BUFF, "A": BUFF}, "differ only in case"),
        *(({name: BUFF}, "cannot name a folder") for name in ["", "..", "a/b", "a\\b", "a b", "v1.", "x" * 61]),
    ],
)
def test_a_faulty_patch_is_refused_before_anything_is_fought(shifts, message, tmp_path):
    with pytest.raises(mgce_ray.UserError, match=message):
        mgce_ray.battle.simulate({"battles": SMALL, "shifts": shifts}, tmp_path / "log.csv")
    assert not list(tmp_path.iterdir())


def test_shifts_are_shipped_dumped_and_in_the_schema(study, tmp_path):
    loaded = load_study(study)
    assert list(needed_files(loaded)) == [tmp_path / "sequel.csv"]
    (tmp_path / "copy.yaml").write_text(dump_study(loaded))
    assert load_study(tmp_path / "copy.yaml") == loaded
    assert "shifts" not in dump_study(load_study("battles"))
    assert load_simulation(study).shards == load_simulation({"battles": SMALL}).shards
    jsonschema.validate(yaml.safe_load(study.read_text()), mgce_ray.schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"battles": {}, "shifts": {"p": {"set": {"knight": {"armor": 1}}}}}, mgce_ray.schema())
    with pytest.raises(mgce_ray.UserError, match="top level"):
        load_study({"battles": {"shifts": {"buff": BUFF}}})


@pytest.mark.usefixtures("ray_running")
def test_actors_fight_under_the_patch(study, tmp_path):
    log = mgce_ray.battle.simulate(study, tmp_path / "log.csv", shift="sequel", workers=1)
    assert len(log) == 300 and log["army_a"].str.contains("ogre").any()
    assert not log["army_a"].str.contains("priest").any()


@pytest.mark.usefixtures("ray_running")
def test_shards_without_survivors_are_reused_beside_new_ones(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "simulation")
    longer = {"battles": {"count": 600, "budget": [600, 900]}}
    log = mgce_ray.battle.simulate(longer, folder / "battles.csv", workers=1)
    assert log["winner"][:520].tolist() == pd.read_csv(RELEASED / "battles.csv")["winner"].tolist()
    assert log["survivors_a"].isna().tolist() == [True] * 500 + [False] * 100
    assert ".0" not in (folder / "battles.csv").read_text() and len(read_log(folder / "battles.csv").battles) == 600
