from pathlib import Path

import pytest
import toys
from helpers import write_study

import mgce_ray
from mgce_ray import CampaignError, UserError
from mgce_ray.core.study_file import load_play_study
from mgce_ray.learning.training_jobs import training_jobs
from mgce_ray.learning.training_loop import Trainer

pytestmark = pytest.mark.usefixtures("ray_running")
TOYS = {"toys": Path(toys.__file__).read_text()}
QUICK = {"steps": 3000, "minibatch": 64, "steps_per_update": 6, "learning_rate": 3e-3}


def study(folder, scenarios=None, **training):
    strategies = {name: {"learn": {"algorithm": name} | QUICK | training} for name in ("iql", "ppo")}
    return write_study(folder, TOYS, scenarios=scenarios or {"s": {"game": "toys:Patience"}}, strategies=strategies)


@pytest.mark.slow
def test_learn_then_play(tmp_path):
    with pytest.raises(UserError, match="Run `mgce learn`"):
        mgce_ray.rollout(study(tmp_path), tmp_path / "run")
    curves = mgce_ray.learn(study(tmp_path))
    assert curves.groupby("strategy")["steps"].max().min() >= 3000 and (tmp_path / "learned/curves.html").is_file()
    assert mgce_ray.rollout(study(tmp_path), tmp_path / "run")["score"].tolist() == [2, 2]
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("learned/*/*")}
    assert mgce_ray.learn(study(tmp_path)).equals(curves)
    assert written == {file: file.stat().st_mtime_ns for file in tmp_path.glob("learned/*/*")}
    with pytest.raises(UserError, match="not been trained with these settings"):
        mgce_ray.rollout(study(tmp_path, steps=200), tmp_path / "run")
    with pytest.raises(UserError, match="not been trained with these settings"):
        mgce_ray.rollout(study(tmp_path, {"s": {"game": "toys:Patience", "horizon": 2}}), tmp_path / "run")
    mgce_ray.learn(study(tmp_path, steps=200))
    assert len(list(tmp_path.glob("learned/*/previous/*/*.safetensors"))) == 2


def test_an_interrupted_training_goes_on_from_its_checkpoint(tmp_path):
    file = write_study(
        tmp_path, scenarios={"s": {"game": "spread"}}, strategies={"a": {"learn": {"algorithm": "vdn", "steps": 6000}}}
    )
    [job] = training_jobs(load_play_study(file))
    trainer = Trainer(job)
    trainer.round()
    trainer.curve[0] = (trainer.steps, 123.0)  # no fresh start could have this return
    (tmp_path / "learned/a").mkdir(parents=True)
    (tmp_path / f"learned/a/spread.{job.identity[:12]}.checkpoint").write_bytes(trainer.checkpoint())
    curves = mgce_ray.learn(file)
    assert curves["return"][0] == 123 and len(curves) == 2 and not list(tmp_path.glob("learned/a/*.checkpoint"))


def test_mistakes_stop_it_before_training_and_a_broken_game_only_its_own(tmp_path):
    with pytest.raises(UserError, match="strategies.iql: iql needs discrete actions"):
        mgce_ray.learn(study(tmp_path, {"s": {"game": "gymnasium:Pendulum-v1"}}))
    assert not (tmp_path / "learned").exists()
    scenarios = {"fine": {"game": "toys:Toy"}, "bad": {"game": "toys:Broken", "params": {"fault": "nan"}}}
    with pytest.raises(CampaignError, match="NaN"):
        mgce_ray.learn(study(tmp_path, scenarios, steps=100))
    assert len(list(tmp_path.glob("learned/*/*.safetensors"))) == 2
