"""What a seed is, which column is the step, and which step counts."""

import itertools

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.score_tables import read_scores, run_means, score_rows
from mgce_ray.tables.training_steps import at_step


def grid(**columns):
    table = pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))
    return table.assign(strategy="a", scenario="x", score=np.random.default_rng(0).random(len(table)))


def curves(name="step"):
    """Its final score is 31, and the mean at step 20 is 21."""
    table = grid(seed=[0, 2], step=[10, 20, 30])
    return (
        table.assign(score=table["seed"] + table["step"]).rename(columns={"step": name}).sample(frac=1, random_state=0)
    )


def run_count(table, **layout):
    runs = read_scores(table, layout=ScoreLayout(**layout))["runs"].item()
    return 1 if runs is None else len(runs)


@pytest.mark.parametrize("seeds", [2, 20, 21, 500])
def test_what_a_seed_is_does_not_turn_on_their_number(seeds):
    table = grid(seed=range(seeds))
    assert run_count(table) == run_count(table.assign(run="")) == seeds
    assert run_count(table, run="none") == 1
    for episodes in (table.assign(episode_number=table["seed"]), table.assign(score=table["seed"] % 2 == 0)):
        assert run_count(episodes) == 1
        assert run_count(episodes, run="seed") == seeds


def test_a_seed_with_several_episodes_is_a_run():
    table = grid(seed=range(3), episode=range(4))
    for same in (table, table.assign(episode=range(12)), table.assign(score=table["score"] > 0.5)):
        assert run_count(same.assign(won=same["score"] > 0.3)) == 3


def test_episodes_with_their_own_seeds_at_several_steps():
    table = grid(step=[1, 2], episode=range(4)).assign(steps=range(8, 0, -1))
    for seeds in (table["episode"], range(8)):
        [cell] = read_scores(table.assign(seed=seeds)).itertuples()
        assert (cell.runs, cell.episodes, cell.score) == (None, 4, pytest.approx(table["score"][4:].mean()))


@pytest.mark.parametrize("name", ["step", "timesteps", "global_step", "Epoch", "checkpoint", "time/total_timesteps"])
def test_the_last_step_counts_unless_another_is_asked_for(name):
    assert read_scores(curves(name))["score"].item() == 31
    assert read_scores(curves(name), step=25)["score"].item() == 21
    assert read_scores(curves(name), layout=ScoreLayout(step_column="none"))["score"].item() == 21


def test_the_options_reach_every_function():
    table, options = curves("frames"), {"step_column": "frames", "step": 10}
    assert sorted(mgce_ray.convert(table, **options)["score"]) == [10, 12]
    assert mgce_ray.rliable_arrays(table, **options)["a"].tolist() == [[10], [12]]
    assert len(mgce_ray.convert(table, step_column="frames")) == 6
    for function in (mgce_ray.fit, mgce_ray.compare):
        with pytest.raises(UserError, match="'a' has no score that early. Its first step is 10"):
            function(table, step_column="frames", step=5)
    with pytest.raises(UserError, match="'frames' = .* would be averaged"):
        read_scores(table)


def test_checkpoints_may_be_named():
    table = grid(checkpoint=["model_900.zip", "model_1000.zip"])
    assert read_scores(table)["score"].item() == table["score"][1]
    table = grid(checkpoint=["final", "ckpt-20"])
    assert [read_scores(table, step=step)["score"].item() for step in (None, 99)] == table["score"].tolist()
    with pytest.raises(UserError, match="'best' is not a number.*'checkpoint' is not the training step"):
        read_scores(grid(checkpoint=["best", "last"]))
    assert len(read_scores(grid(step=["best"]))) == 1


def test_a_doubtful_step_is_refused():
    lengths = grid(episode=range(3)).assign(timesteps=[50, 200, 80])
    for table, message in ((lengths, "each episode's length"), (grid(epoch=[1, 2], step=[1, 2]), "at the same 'step'")):
        with pytest.raises(UserError, match=message):
            read_scores(table)
    assert read_scores(lengths, layout=ScoreLayout(step_column="none"))["episodes"].item() == 3


def test_each_run_has_its_own_last_step_and_uneven_ones_are_told(caplog):
    table = pd.concat([curves().query("seed + step != 32"), grid(seed=[0]).assign(strategy="scripted", score=7)])
    rows = score_rows(table, "score")[1]
    for form in (rows, run_means(rows)):
        caplog.clear()
        assert sorted(at_step(form, None)["score"]) == [7, 22, 30]
        assert sorted(at_step(form, 20)["score"]) == [7, 20, 22]
        [warning] = caplog.messages
        assert "a (20 to 30 in x)" in warning


def test_our_own_table_has_empty_runs_and_steps_and_a_column_per_metric():
    table = (
        curves().rename(columns={"seed": "run"}).assign(steps=range(6), **{"max(info.force)": lambda t: -t["score"]})
    )
    table = pd.concat([table, pd.DataFrame([{"strategy": "b", "scenario": "x", "score": 1, "max(info.force)": 2}])])
    assert read_scores(table, "max(info.force)")["score"].tolist() == [-31, 2]
