"""Which columns and rows of a wide table hold scores."""

import io

import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.tables.score_tables import read_scores

GAMES = pd.DataFrame({"game": ["x", "y", "z"], "a": [1, 2, 9], "b": [4, 8, 16]})


def strategies(table, **layout):
    return list(mgce_ray.convert(table, **layout)["strategy"].unique())


@pytest.mark.parametrize(
    "column",
    [
        {"Genre": ["maze", "3D shooter", "sport"]},
        {"Size (MB)": [1, 2, 3]},
        {"#Params": ["7B", "1B", "2B"]},
        {"Release date": "2020-01-01"},
        {"Open": [True, False, True]},
        {"Average": 1},
        {"Grand Total": 1},
        {"Median human-normalised score": 1},
        {"a_std": 1},
        {"a (sd)": 1},
        {"Baselines mean": [2.5, 5, 12.5]},
    ],
)
def test_other_columns_are_ignored_and_named(column, caplog):
    caplog.set_level("INFO", "mgce_ray")
    assert strategies(GAMES.assign(**column)) == ["a", "b"]
    assert f"Ignored: {next(iter(column))}." in caplog.text


@pytest.mark.parametrize(
    "name", ["Mean-Field Q", "Total War", "Moving Average", "Average Human", "DQN 200M frames", "n-step", "max2"]
)
def test_a_name_may_hold_a_word_of_statistics(name):
    assert strategies(GAMES.assign(**{name: 3})) == ["a", "b", name]
    assert name in set(mgce_ray.convert(GAMES.replace("z", name))["scenario"])


def test_a_row_that_is_a_statistic_of_the_others_is_refused():
    with pytest.raises(UserError, match="row 4.*'Atari median' looks like a summary"):
        mgce_ray.convert(pd.concat([GAMES, pd.DataFrame([["Atari median", 2, 8]], columns=GAMES.columns)]))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("a, size", "a Size"),
        (["B"], "b"),
        ("b*", "b b2"),
        ("b:", "b b2 Size"),
        (":b", "a b"),
        ("a,b2:size", "a b2 Size"),
    ],
)
def test_columns_are_chosen_by_name_pattern_or_range(columns, expected):
    assert strategies(GAMES.assign(run=1, b2=1, Size=2), columns=columns) == expected.split()


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("game,dqn,ppo\nx,1,2\n", {"columns": "dgn"}, "no column matches.*Did you mean 'dqn'"),
        ("arena,a,b\nx,1,2\n", {"columns": "a:"}, "say what its rows are"),
        ("game,a,b\nx,1,2\ny,3,oom\nz,3,crashed\n", {}, "row 2, column 'b': 'oom' is not a number"),
        ("genre,arena,a,b\nmaze,x,1,2\nmaze,y,3,4\n", {"wide": "scenario"}, "'arena': 'y' differs"),
        ("model,size,x,y\nllama,7,1,2\nllama,13,3,4\n", {"wide": "strategy"}, "'size': '13' differs"),
        ("game,episodes,a,b\nx,5,1,2\ny,0,1,2\n", {}, "row 2, column 'episodes'"),
    ],
)
def test_a_doubtful_table_is_refused(text, layout, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.convert(pd.read_csv(io.StringIO(text)), **layout)


def test_a_wide_table_may_have_runs_and_steps():
    table = pd.DataFrame({"game": "x", "seed": [0, 0, 1, 1], "timesteps": [1, 2] * 2, "a": [0, 2, 0, 4], "b": 5})
    cells = read_scores(mgce_ray.convert(table, wide="scenario"))
    assert (cells["score"].tolist(), len(cells["runs"][0])) == ([3, 5], 2)


def test_a_published_table_of_language_models(public_data):
    file = public_data / "scores/llm_benchmarks.csv"
    table, published = mgce_ray.convert(file), pd.read_csv(file, index_col=0).loc[:, "MMLU":]
    read = table.pivot(index="strategy", columns="scenario", values="score")
    pd.testing.assert_frame_equal(read, published, check_like=True, check_names=False)
    pd.testing.assert_frame_equal(mgce_ray.convert(file, columns="MMLU:"), table)


def test_row_numbers_are_no_names(tmp_path):
    GAMES.rename(columns={"game": "Arena"}).to_csv(tmp_path / "in.csv")
    pd.testing.assert_frame_equal(mgce_ray.convert(tmp_path / "in.csv", wide="scenario"), mgce_ray.convert(GAMES))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_with_a_headers_name_is_still_data(tmp_path, suffix):
    table = GAMES.rename(columns={"game": "Genre"}).replace("y", "strategy")
    (table.to_csv if suffix == "csv" else table.to_excel)(file := tmp_path / f"in.{suffix}", index=False)
    assert len(mgce_ray.convert(file, wide="scenario")) == 6
