import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray import UserError
from mgce_ray.common.storage import locate
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import read_table, write_table

CLEAN = "strategy,scenario,score\n007,café,1.5\nNA,1e3,-2.25\n"


def read(tmp_path, content):
    (tmp_path / "scores.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_scores(tmp_path / "scores.csv")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("strategy,scenario,score", "Strategy,SCENARIO, Score"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("1.5\n", "1.5,,\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n007", "\n1,007").replace("\nNA", "\n2,NA"),
        "Results, final\n\n" + CLEAN,
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(tmp_path, content):
    cells = read(tmp_path, content)
    assert cells[["strategy", "scenario", "score"]].values.tolist() == [["007", "café", 1.5], ["NA", "1e3", -2.25]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("strategy,scenario,score\n", "no rows"),
        ("strategy,scenario,points\na,b,1\n", "no column 'score'"),
        ("title\n\nstrategy,scenario,score\na,b,1\na,c,high\n", "line 5, column 'score': 'high' is not a number"),
        ("title\nstrategy,scenario,score\na,b,1\na,c,1,5\n", "line 4"),
        ("strategy,scenario,score\na,b,1,5\nc,b,2,5\n", "Expected 3 fields in line 2"),
        ("strategy,scenario,score\na,b,1,\nc,b,2,5\n", "Expected 3 fields in line 3"),
        ("strategy,scenario,score,note\na,b,1,\nc,b,2,5,\n", "may be shifted"),
        ("strategy,scenario,score\n,b,1\n", "line 2, column 'strategy': '' is empty"),
        ("strategy,scenario,score\na,b,inf\n", "not a number"),
        ('strategy,scenario,score\na,b,"1,234"\n', "decimal comma or a thousands separator"),
        ("strategy;scenario;score\na;b;1.234\n", "thousands separator"),
        ("strategy,scenario,score,Score\na,b,1,2\n", "appears twice"),
        ("strategy,scenario,score,episodes\na,b,1,0\n", "not a count"),
        ("strategy,scenario,score,env\na,b,1,x\na,b,1,y\n", "Name the column environment"),
        ('strategy,scenario,score\na,b,1\n"a,b,1\n', "line 3: a quote is never closed"),
    ],
)
def test_bad_tables_name_the_place_and_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(tmp_path, content)
    assert "scores.csv" in str(refusal.value)


def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path):
    assert read(tmp_path, "strategy,scenario,score\na,café,−2.25\n")[["scenario", "score"]].values.tolist() == [
        ["café", -2.25]
    ]


def test_an_empty_score_is_missing_not_zero(tmp_path):
    assert read(tmp_path, "strategy,scenario,score\na,b,\na,b,4\na,c,NaN\n")["score"].tolist() == [4]


def test_the_error_of_several_runs_comes_from_runs_not_episodes():
    rng = np.random.default_rng(0)
    runs = np.repeat([0, 1, 2], 1000)
    rows = pd.DataFrame({"strategy": "a", "scenario": "b", "run": runs, "score": runs + rng.normal(0, 0.1, 3000)})
    [cell] = read_scores(rows).itertuples()
    assert (cell.episodes, cell.freedom) == (3000, 2)
    assert cell.stderr == pytest.approx(1 / np.sqrt(3), rel=0.02)


def test_rows_of_one_run_are_weighted_by_episodes():
    rows = pd.DataFrame({"strategy": "a", "scenario": "b", "score": [0, 1], "episodes": [30, 10]})
    assert read_scores(rows)["score"].tolist() == [0.25]


names = st.text("=+-@'\",;<>ab1é. ", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(names, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=5))
def test_written_tables_read_back_and_hold_no_formula(rows):
    with tempfile.TemporaryDirectory() as folder:
        file = locate(folder) / "table.csv"
        write_table(pd.DataFrame(rows, columns=["name", "value"]), file)
        table = read_table(file, ["name", "value"], "test")
        assert list(zip(table.cells["name"], table.numbers("value"), strict=True)) == rows
        assert not pd.read_csv(file.path, dtype=str)["name"].str.match("[=@]").any()


def test_the_direction_holds_for_a_score_column_of_any_name():
    rows = pd.DataFrame({"strategy": ["a"], "scenario": "b", "time": 1, "lower_is_better": True})
    assert read_scores(rows, "time")["lower_is_better"].item() == 1


def test_a_frame_is_named_by_its_attrs_or_else_by_its_role():
    frame = pd.DataFrame({"a": [1]})
    with pytest.raises(UserError, match="^the trials table: no column 'b'"):
        read_table(frame, ["b"], "trials")
    frame.attrs["name"] = "body.trials"
    with pytest.raises(UserError, match=r"^body\.trials: no column 'b'"):
        read_table(frame, ["b"], "trials")
