"""`set`, `scale` and `wrappers` give what a hand-written loop gives, and mistakes in them are refused."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, play_cell, write_study

import mgce_ray
from mgce_ray import UserError
from mgce_ray.core.cells import expand
from mgce_ray.core.study_file import load_study
from mgce_ray.learning.training_jobs import training_jobs
from mgce_ray.rollouts.files_to_ship import needed_files
from mgce_ray.rollouts.format_1_identity import Format1Identities
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

WEIGHED = {"game": "changeable:Weighed"}
MODULES = {"changeable": (TESTS / "changeable.py").read_text()}


def scores(episodes=range(3), **scenario):
    return play_cell(WEIGHED | scenario, "random", episodes)[1]


def still(observations):
    return np.zeros((len(observations), 3), np.float32)


@pytest.mark.parametrize("on_reset", ["keep", "restore", "rebuild", "create", "draw"])
@pytest.mark.parametrize("path", ["body.mass", "body.mass[1]", "body.mass[-1:]"])
def test_a_scale_never_compounds(on_reset, path):
    seeds = episode_seeds(0, "s", range(40))
    nominal = 2 ** (seeds % 3) if on_reset == "draw" else np.ones(40)
    study = {
        "scenarios": {"s": WEIGHED | {"params": {"on_reset": on_reset}, "scale": {path: 2}}},
        "strategies": {"p": "random"},
        "root": str(TESTS),
    }
    stage = Stage(loaded := load_study(study))
    played = [stage.play(Shard(expand(loaded)[0], range(start, start + 4))) for start in range(0, 40, 4)]
    assert np.concatenate([part.scores for part in played]).tolist() == (2 * nominal).tolist()
    assert played[-1].provenance.known_after == "seeded"


@pytest.mark.parametrize("on_reset", ["keep", "rebuild", "create"])
def test_a_value_is_set_and_then_scaled(on_reset):
    assert set(scores(params={"on_reset": on_reset}, set={"body.mass": [0, 7]}, scale={"body.mass[1]": 3})) == {21}


def test_reset_sees_a_change():
    assert set(scores(scale={"body.mass": 3}, score="info.seen")) == {3}


def test_counts_tuples_and_mappings():
    assert set(scores(scale={"count": 1.5}, score="info.count")) == {6}
    assert set(scores(scale={"pair": 2, "pair[1]": 3}, score="info.pair")) == {12}
    assert set(scores(set={"config.mass": 4}, scale={"config['mass']": 2}, score="info.config")) == {8}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"scale": {"body.mas": 2}}, r"scale.body.mas: body has no attribute 'mas'. Did you mean 'mass'\?"),
        ({"set": {"cuont": 2}}, r"set.cuont: the game has no attribute 'cuont'. Did you mean 'count'\?"),
        ({"set": {"config.mas": 2}}, "config has no key 'mas'. Did you mean 'mass'"),
        ({"set": {"body.mass[2]": 2}}, "no such element"),
        ({"scale": {"body.mass[5:]": 2}}, "selects nothing"),
        ({"set": {"body.mass": [1, 2, 3]}}, "cannot take this value"),
        ({"set": {"body.ids": 0.5}}, "array of int64"),
        ({"set": {"count": "4"}}, "it is a number"),
        ({"scale": {"name": 2}}, "only numbers can be scaled"),
        ({"scale": {"copied": 2}}, "cannot take this value"),
        ({"scale": {"copied[0]": 2}}, "a copy that the game computes"),
        ({"scale": {"shared.mass": 2}}, "all copies of the game share"),
        ({"wrappers": ["changeable:Tims"]}, "wrappers: .*Did you mean 'Times'"),
        ({"wrappers": [{"changeable:Times": {"bye": 1}}]}, "Times raised TypeError.*'bye'"),
        ({"game": "pursuit", "scale": {"sight": 2}}, "scale: pursuit is a compiled game"),
        ({"game": "gymnasium-vector:CartPole-v1", "set": {"length": 1}}, "set: .*batched simulator"),
    ],
)
def test_a_mistake_is_refused(scenario, message):
    import changeable

    with pytest.raises(UserError, match=message):
        scores(**scenario)
    assert changeable.DEFAULTS == {"mass": 2}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"set": {"close()": 1}}, "not an attribute path"),
        ({"set": {"a[1+1]": 1}}, "not an attribute path"),
        ({"set": {"__class__.a": 1}}, "not an attribute path"),
        ({"set": {"a[:,0]": 1, "a[:, 0]": 2}}, "written in two ways"),
        ({"scale": {"a": {"choice": [1, "x"]}}}, "a scale is a number"),
        ({"scale": {"a": {"unifrom": [1, 2]}}}, "Did you mean 'uniform'"),
        ({"wrappers": ["ClipAction"]}, "not module:Class"),
    ],
)
def test_a_malformed_study_is_refused(scenario, message):
    with pytest.raises(UserError, match=message):
        load_study({"scenarios": {"s": WEIGHED | scenario}, "strategies": {"p": "random"}})


def test_hopper_is_as_a_hand_written_loop_plays_it():
    changes = {
        "scale": {"model.body_mass": 1.5, "model.geom_friction[:, 0]": 0.5},
        "set": {"model.opt.gravity[2]": -5, "_reset_noise_scale": 0.02},
    }
    study = {"scenarios": {"s": {"game": "gymnasium:Hopper-v5", "batch": 2} | changes}, "strategies": {"p": "random"}}
    ours = mgce_ray.probe(still, study, pd.DataFrame({"scenario": ["s"], "episodes": [6]}))["score"].item()
    env, total = gymnasium.make("Hopper-v5"), 0
    model = env.unwrapped.model
    model.body_mass *= 1.5
    model.geom_friction[:, 0] *= 0.5
    model.opt.gravity[2], env.unwrapped._reset_noise_scale = -5, 0.02
    for seed in episode_seeds(0, "s", range(6)).tolist():
        env.reset(seed=seed)
        is_over = False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(np.zeros(3, np.float32))
            total, is_over = total + reward, terminated or truncated
    assert ours == pytest.approx(total / 6, rel=1e-12)


@pytest.mark.parametrize("factory", ["parallel_env", "env"])
def test_a_pettingzoo_game_is_changed_and_wrapped(factory):
    game = {"game": f"mpe2.simple_spread_v4:{factory}", "horizon": 5}
    usual, frozen = (play_cell(game | more, "random", range(3))[1] for more in ({}, {"scale": {"world.dt": 0}}))
    assert (usual != frozen).all()
    padded = play_cell(
        game | {"wrappers": ["supersuit:pad_observations_v0"], "set": {"world.dt": 0}}, "random", range(3)
    )
    assert padded[1].tolist() == frozen.tolist()


@pytest.mark.slow
def test_shifts_add_to_their_scenario(tmp_path):
    scenario = WEIGHED | {
        "scale": {"body.mass[:,]": {"grid": [1, 2]}},
        "wrappers": [{"changeable:Times": {"by": {"grid": [10, 100]}}}],
    }
    shifts = {
        "heavy": {"scale": {"body.mass[:, ]": 3}},
        "given": {"set": {"body.mass": 5}},
        "bonus": {"wrappers": [{"changeable:Plus": {"by": 1}}, "changeable:Times"]},
    }
    study = write_study(
        tmp_path, MODULES, episodes=5, scenarios={"s": scenario}, shifts=shifts, strategies={"p": "random"}
    )
    played = mgce_ray.rollout(study, tmp_path / "run").merge(pd.read_csv(tmp_path / "run/scenarios.csv"))
    assert played.groupby("environment")["score"].agg(list).to_dict() == {
        "base": [10, 100, 20, 200],
        "heavy": [30, 300, 60, 600],
        "given": [50, 500, 100, 1000],
        "bonus": [22, 202, 42, 402],
    }
    heavy = played.query("environment == 'heavy'")
    assert (heavy["scale.body.mass[:,]"] * heavy["wrappers.times.by"] == heavy["score"]).all()
    again = mgce_ray.replay(tmp_path / "run", "p", "s", environment="bonus", episode="best")
    assert again[["scenario", "score"]].values.tolist() == [["s/3", 402]]
    with pytest.raises(UserError, match="under shifts.typo: set.cuont"):
        mgce_ray.check(load_study(study).model_dump(exclude_none=True) | {"shifts": {"typo": {"set": {"cuont": 1}}}})


def test_draws_are_independent_and_a_shift_keeps_them():
    draw = {"uniform": [1, 2]}
    scenario = WEIGHED | {"variants": 3, "set": {"count": draw}, "scale": {"count": draw}}
    study = {"scenarios": {"s": scenario}, "strategies": {"p": "random"}, "shifts": {"x": {"scale": {"count": draw}}}}
    specs = [cell.scenario.spec for cell in expand(load_study(study))]
    for base, shifted in zip(specs[:3], specs[3:], strict=True):
        drawn = [base.set["count"], base.scale["count"], shifted.scale["count"] / base.scale["count"]]
        assert shifted.set == base.set and len(set(np.round(drawn, 9))) == 3 and 1 <= min(drawn) <= max(drawn) <= 2


def test_a_wrappers_file_decides_episodes_and_travels(tmp_path):
    scenario = {"game": "gymnasium:CartPole-v1", "horizon": 3, "wrappers": ["changeable:Times"]}
    strategies = {"p": "random"}
    study = write_study(tmp_path, MODULES, episodes=4, scenarios={"s": scenario}, strategies=strategies)

    def training_identity():
        return Format1Identities(load_study(study)).of_training("p", scenario["game"])[2]

    assert tmp_path / "changeable.py" in set(needed_files(load_study(study)))
    before = training_identity()
    assert mgce_ray.rollout(study, tmp_path / "run")["score"].item() == 6
    (tmp_path / "changeable.py").write_text(MODULES["changeable"].replace("by=2", "by=3"))
    assert mgce_ray.rollout(study, tmp_path / "run")["score"].item() == 9 and training_identity() != before


def test_a_strategy_learns_in_the_changed_game():
    scenario = WEIGHED | {"scale": {"body.mass": 3}, "wrappers": ["changeable:Times"], "metrics": ["speed"]}
    study = load_study({"root": str(TESTS), "scenarios": {"s": scenario}, "strategies": {"p": {"learn": "ppo"}}})
    [job] = training_jobs(study)
    arena = job.arena(job.cells[0])
    arena.reset(np.arange(2))
    arena.observe(arena.agents)
    arena.submit(arena.agents, np.zeros(2, int))
    arena.step()
    assert arena.earnings(arena.agents).tolist() == [[6, 6]]


def test_a_dict_may_hold_wrappers_as_objects():
    wrappers = [gymnasium.wrappers.OrderEnforcing, {gymnasium.wrappers.TransformReward: {"func": lambda r: 5 * r}}]
    scenario = {"game": "gymnasium:CartPole-v1", "horizon": 3, "wrappers": wrappers}
    assert (
        mgce_ray.replay({"scenarios": {"s": scenario}, "strategies": {"p": "random"}}, "p", "s")["score"].item() == 15
    )
