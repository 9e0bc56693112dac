"""Folders laid out as RL Zoo writes them, against the vectorised game that its `enjoy` builds."""

import shutil
from collections import OrderedDict

import gymnasium
import pytest
import yaml
from helpers import play_cell
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from mgce_ray import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.policies.checkpoints.formats import checkpoint_files, checkpoint_wrappers
from mgce_ray.rollouts.rollout_loop import episode_seeds

GAME, SPEC = "Pendulum-v1", StrategySpec(policy="run")
CONFIG = {
    "env_wrapper": "utils.wrappers.TimeFeatureWrapper",
    "frame_stack": 2,
    "normalize": "dict(norm_obs=True, norm_reward=False)",
}


def write_settings(file, **settings):
    file.write_text(yaml.dump(OrderedDict(settings)))


def ours(path):
    return play_cell({"game": f"gymnasium:{GAME}"}, str(path), range(3))[1].tolist()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a2c") / f"{GAME}_1"
    (folder / GAME).mkdir(parents=True)
    statistics = VecNormalize(DummyVecEnv([lambda: TimeFeatureWrapper(gymnasium.make(GAME))]), norm_reward=False)
    env = VecFrameStack(statistics, 2)
    model = A2C("MlpPolicy", env, seed=0).learn(200)
    model.save(folder / f"{GAME}.zip")
    model.save(folder / "best_model.zip")
    statistics.save(folder / GAME / "vecnormalize.pkl")
    write_settings(folder / GAME / "config.yml", **CONFIG)
    write_settings(folder / GAME / "args.yml", algo="a2c", env=GAME, env_kwargs=None)
    statistics.training, returns = False, []
    for seed in episode_seeds(0, "s", range(3)).tolist():
        env.seed(seed)
        seen, total, over = env.reset(), 0.0, [False]
        while not over[0]:
            seen, reward, over, _ = env.step(model.predict(seen, deterministic=True)[0])
            total += float(reward[0])
        returns.append(total)
    return folder, pytest.approx(returns, rel=1e-3)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "run")


@pytest.mark.parametrize("name", ["", f"{GAME}.zip", "best_model.zip"])
def test_a_run_plays_as_it_was_trained_and_so_does_a_copy_of_its_files(trained, run, tmp_path, name):
    assert ours(run / name) == trained[1]
    for file in checkpoint_files(run / name, SPEC):
        (copy := tmp_path / "copy" / file.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    assert ours(tmp_path / "copy" / name) == trained[1]


def test_the_layout_on_hugging_face_plays(trained, run):
    flat = run / GAME
    (flat / "vecnormalize.pkl").rename(flat / "vec_normalize.pkl")
    (run / f"{GAME}.zip").rename(flat / f"a2c-{GAME}.zip")
    shutil.make_archive(flat / "train_eval_metrics", "zip", flat, "args.yml")
    assert ours(flat) == trained[1] and ours(flat / f"a2c-{GAME}.zip") == trained[1]
    assert checkpoint_files(run / "best_model.zip", SPEC) == {run / "best_model.zip"}  # no longer that run's


def test_another_programs_config_is_not_read(run):
    shutil.rmtree(run / GAME)
    (run / "config.yml").write_text("env_wrapper: mine\n")
    assert checkpoint_wrappers(run / "best_model.zip", SPEC, str(run)) == []


def test_missing_parts_are_named(run):
    (run / GAME / "vecnormalize.pkl").unlink()
    with pytest.raises(UserError, match="trained under VecNormalize"):
        ours(run)
    write_settings(run / GAME / "config.yml", normalize="{'norm_obs': False}", env_kwargs={"g": 3})
    with pytest.raises(UserError, match="Training gave the game {'g': 3}"):
        ours(run)
    for model in run.glob("*.zip"):
        model.unlink()
    with pytest.raises(UserError, match="no whole model"):
        ours(run)


def test_nothing_in_the_settings_is_run(trained, run):
    mark = run / "ran"
    config = run / GAME / "config.yml"
    write_settings(config, **CONFIG | {"normalize": f"open({str(mark)!r}, 'w')"})
    config.write_text(config.read_text() + f"  - - callback\n    - !!python/object/apply:os.mkdir [{mark}]\n")
    assert ours(run) == trained[1]
    write_settings(config, env_wrapper={"os.mkdir": {"path": str(mark)}})
    with pytest.raises(UserError, match="os.mkdir is not a gymnasium.Wrapper"):
        ours(run)
    assert not mark.exists()


def test_wrappers_are_read_in_every_form(run):
    limit = {"gym.wrappers.time_limit.TimeLimit": {"max_episode_steps": 9}}
    resize = {"gymnasium.wrappers.ResizeObservation": {"shape": (8, 8)}}
    write_settings(run / GAME / "config.yml", env_wrapper=[limit, resize, TimeFeatureWrapper])
    assert checkpoint_wrappers(run, SPEC, str(run)) == [
        (gymnasium.wrappers.TimeLimit, {"max_episode_steps": 9}),
        (gymnasium.wrappers.ResizeObservation, {"shape": (8, 8)}),
        (TimeFeatureWrapper, {}),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_wrapper": "absent_library.wrappers.Flat"}, "Install absent_library"),
        ({"env_wrapper": {"gym.wrappers.TransformReward": {"func": abs}}}, "plain arguments"),
        ({"vec_env_wrapper": "mine.VecShuffle"}, "not supported"),
    ],
)
def test_wrappers_that_cannot_be_built_are_refused(run, settings, message):
    write_settings(run / GAME / "config.yml", **settings)
    with pytest.raises(UserError, match=message):
        ours(run)
