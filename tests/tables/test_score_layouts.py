"""Score tables as people have them, and as other tools want them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mgce_ray
from mgce_ray import UserError
from mgce_ray.tables import table_files
from mgce_ray.tables.score_tables import read_scores

ROWS = [["007", "pong", 1.5], ["007", "1e3", -2.0], ["DQN (noop)", "pong", 30.0], ["DQN (noop)", "1e3", 4.0]]
LONG = pd.DataFrame(ROWS, columns=["strategy", "scenario", "score"])


def rows(source, **layout):
    return sorted(mgce_ray.convert(source, **layout)[list(LONG)].to_numpy().tolist())


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("Game,007,DQN (noop)\npong,1.5,30\n1e3,-2,4\n", {}),
        ("Table 3, final\n\nGame;007;DQN (noop)\r\npong;1,5;30\r\n1e3;-2;4\r\n", {}),
        ("Algorithm\tpong\t1e3\n007\t1.5\t-2\nDQN (noop)\t30\t4\n", {}),
        (
            '"strategy" "scenario" "score"\n' + "".join(f'"{n}" "{a}" "{b}" {c}\n' for n, (a, b, c) in enumerate(ROWS)),
            {},
        ),
        ('"007" "DQN (noop)"\n"pong" 1.5 30\n"1e3" -2 4\n', {"wide": "scenario"}),
        ("007\tDQN (noop)\npong\t1.5\t30\n1e3\t-2\t4\n", {"wide": "scenario"}),
        ("game,007,DQN (noop)\npong,1.5,30,\n1e3,-2,4,\n", {}),
        (",007,DQN (noop)\npong,1.5,30\n1e3,-2,4\n", {"wide": "scenario"}),
        ("Table 3\ngame,007,DQN (noop)\nEasy games,,\npong,1.5,30\n1e3,-2,4\n", {"wide": "scenario"}),
        ("game,seed,007,DQN (noop)\npong,1,1.5,30\n1e3,1,-2,4\n", {"wide": "scenario"}),
        (LONG.assign(reward=LONG["score"]).pivot_table(["reward"], "scenario", "strategy").to_csv(), {}),
        (
            "Algo,Env,Reward\n007,pong,1.5\n007,1e3,-2\nDQN (noop),pong,30\nDQN (noop),1e3,4\n",
            {"strategy": "algo", "scenario": "Env", "score": "reward"},
        ),
        (
            '"Name","State","Runtime","algo","env","episodes","eval/return"\n"a","finished","9","007","pong","1e6","1.5"\n'
            '"b","finished","9","007","1e3","1e6","-2"\n"c","crashed","1","007","1e3","1e6","-99"\n'
            '"d","finished","9","DQN (noop)","pong","1e6","30"\n"e","finished","9","DQN (noop)","1e3","1e6","4"\n',
            {"strategy": "algo", "scenario": "env", "score": "eval/return"},
        ),
    ],
)
def test_other_layouts_give_the_long_table(tmp_path, text, layout):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert rows(tmp_path / "in.csv", **layout) == sorted(ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,a,b\nx,1,2\n", "say what its rows are with `wide`"),
        ("algorithm,seed,reward\nx,1,2\n", "Name its columns"),
        ("game,a,b\nx,1,2\nMean,1,2\n", "line 3.* looks like a summary"),
        (LONG.pivot_table("score", "scenario", "strategy", margins=True).to_csv(), "'All' looks like a summary"),
        ("strategy,scenario,metric,score\na,b,wins,1\na,b,deaths,5\n", "'deaths' is a second metric"),
        ("strategy,scenario,match_type,score\na,b,x,1\na,b,y,5\na,c,x,1\n", "'match_type' = x, y"),
        (",r,r\nalgorithm,a,b\narena,,\nx,1,2\n", "'arena' stands alone"),
        ("game,a,b\nx,1,2 ± 1\n", "line 2, column 'b'"),
    ],
)
def test_an_ambiguous_table_is_a_message(tmp_path, text, message):
    (tmp_path / "in.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        mgce_ray.convert(tmp_path / "in.csv")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl", "json"])
def test_every_form_reads_back_and_formulas_stay_text(tmp_path, suffix):
    table = LONG.replace({"pong": "=1+1", "DQN (noop)": "{=A1}"})
    mgce_ray.convert(table, file := tmp_path / f"out.{suffix}")
    assert rows(file) == sorted(table.to_numpy().tolist())
    if suffix == "xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(file).active for cell in row} == {"s", "n"}


def test_a_narrow_first_line_is_a_title_only_above_a_header(tmp_path):
    (file := tmp_path / "in.csv").write_text("Exported, 3 March\nArena,a,b\nx,1,2\ny,3,4\n")
    assert rows(file, wide="scenario")[0] == ["a", "x", 1]
    file.write_text("a,b\nx,1,2\ny,3,4\n")
    with pytest.raises(UserError, match="Expected 2 fields in line 2"):
        rows(file, wide="scenario")


def test_the_layout_is_told_once_and_not_for_a_run_folder(tmp_path, caplog):
    caplog.set_level("INFO", "mgce_ray")
    (file := tmp_path / "scores.csv").write_text(
        "Algo,Env,Seed,timesteps,Return,host\n" + "".join(f"a,x,{n // 2},{n % 2},{n},h\n" for n in range(4))
    )
    mgce_ray.convert(file, score="return")
    assert caplog.messages == [
        f"{file}: a row per score. 'Algo' is the strategy, 'Env' the scenario and 'Return' the score. 'Seed' is the "
        "training run (if not, add `run='none'`). 'timesteps' is the training step (if not, add `step_column='none'`)."
        "\nIgnored: host."
    ]
    caplog.clear()
    (tmp_path / "run.json").write_text("{}")
    mgce_ray.convert(file, score="return")
    read_scores(LONG.assign(note="as the product's own tables are read"))
    assert not caplog.messages


def test_two_columns_that_could_name_the_scenario_are_not_chosen_from():
    table = LONG.rename(columns={"scenario": "task"}).assign(env="x")
    with pytest.raises(UserError, match="no column 'scenario'"):
        rows(table)
    assert rows(table, scenario="task") == rows(table.rename(columns={"env": "game"})) == sorted(ROWS)


def test_true_and_false_are_scores(tmp_path):
    table = LONG.assign(score=[True, False, False, True])
    expected = sorted(table.astype({"score": float}).to_numpy().tolist())
    table.to_excel(tmp_path / "in.xlsx", index=False)
    assert rows(table) == rows(tmp_path / "in.xlsx") == expected
    assert rows(table.pivot(index="scenario", columns="strategy", values="score")) == expected


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_workbooks_uncomputed_formula_is_no_score_but_harmless_on_another_sheet(tmp_path, engine):
    def written(score, note):
        with pd.ExcelWriter(file := tmp_path / "in.xlsx", engine) as writer:
            pd.DataFrame([note]).to_excel(writer, sheet_name="notes")
            LONG.replace({1.5: score}).to_excel(writer, sheet_name="scores", index=False)
        return file

    assert rows(written(1.5, "=1+2")) == sorted(ROWS)
    with pytest.raises(UserError, match="C2: its formula"):
        rows(written("=1+2", "none"))
    with pytest.raises(UserError, match="row 2, column 'score': '#DIV/0!'"):
        rows(written("#DIV/0!", "none"))


def test_an_index_holds_names(tmp_path):
    wide = LONG.pivot(index="scenario", columns="strategy", values="score")
    wide.to_parquet(tmp_path / "wide.parquet")
    assert rows(tmp_path / "wide.parquet") == rows(wide.rename_axis(None), wide="scenario") == sorted(ROWS)
    assert rows(LONG.groupby(["strategy", "scenario"])["score"].mean()) == sorted(ROWS)


def test_marl_eval_gets_more_as_better(tmp_path):
    mgce_ray.convert(LONG.assign(lower_is_better=True), tmp_path / "out.json")
    assert rows(tmp_path / "out.json") == sorted([*row[:2], -row[2]] for row in ROWS)


def test_a_workbook_is_searched_for_its_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "in.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["draft"], "By": ["the lab"]}).to_excel(book, sheet_name="About", index=False)
        LONG.assign(episodes=20).to_excel(book, sheet_name="Results", index=False, startrow=3, startcol=1)
    assert rows(tmp_path / "in.xlsx") == sorted(ROWS)
    with pd.ExcelWriter(tmp_path / "in.xlsx", engine="openpyxl", mode="a") as book:
        LONG.to_excel(book, sheet_name="Old", index=False)
    with pytest.raises(UserError, match="sheets Results, Old"):
        rows(tmp_path / "in.xlsx")


def test_public_files_in_other_forms(public_data):
    wide = pd.read_csv(public_data / "formats/wide_atari.csv")
    assert mgce_ray.convert(public_data / "formats/wide_atari.csv")["score"].sum() == pytest.approx(
        wide.iloc[:, 1:].sum(axis=None)
    )
    assert [own.shape for own in mgce_ray.rliable_arrays(public_data / "formats/marl_eval_lbf.json").values()] == [
        (10, 3)
    ] * 2


@given(st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_rliables_arrays_are_runs_by_scenarios_with_more_as_better(runs, scenarios, flipped):
    values = np.random.default_rng(0).random((runs, scenarios))
    table = pd.DataFrame(values).stack().rename_axis(["run", "scenario"]).rename("score").reset_index()[::-1]
    table = table.assign(strategy="a", scale_low=0, scale_high=2, lower_is_better=flipped)
    np.testing.assert_allclose(mgce_ray.rliable_arrays(table)["a"], 1 - values / 2 if flipped else values / 2)


def test_rliables_file_and_its_refusal_of_gaps(tmp_path):
    mgce_ray.convert(LONG.replace("007", "file"), tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["file"].tolist() == [[-2, 1.5]]
    with pytest.raises(UserError, match="'007' lacks some in pong"):
        mgce_ray.rliable_arrays(LONG[1:])


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(table_files.MAX_BYTES + 1)
    with pytest.raises(UserError, match="over the limit"):
        mgce_ray.convert(tmp_path / "huge.csv")
