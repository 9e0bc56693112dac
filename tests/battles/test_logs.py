import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from mgce_ray import UserError
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.units import read_simulator_units, read_units

ARMIES = [({"Orc": 2, "elf": 1}, {"elf": 3}), ({"elf": 4}, {"Orc": 5})]
OURS = pd.DataFrame({"army_a": ["Orc=2 elf=1", "elf=4"], "army_b": ["elf=3", "Orc=5"], "winner": ["a", "b"]})
RECORDS = [{"a": a, "b": b, "winner": winner} for (a, b), winner in zip(ARMIES, "ab", strict=True)]


def assert_same(log, expected=OURS):
    battles, expected = log.battles, read_log(expected).battles
    assert battles.vocabulary == expected.vocabulary
    for array in ("units", "counts", "terrain", "outcome"):
        np.testing.assert_array_equal(getattr(battles, array), getattr(expected, array))


@pytest.mark.parametrize(
    ("text", "log_format"),
    [
        ("a_Orc,a_elf,b_Orc,b_elf,winner\n2,1,0,3,a\n,4,5,0,b\n", {}),
        ("Orc_A;elf_A;Orc_B;elf_B;Winner\n2;1;0;3;A\n0;4;5;0;B\n", {}),
        (
            "red Orc,red elf,blue Orc,blue elf,won\n2,1,0,3,1\n0,4,5,0,0.0\n",
            {"army_a": "red_*", "army_b": "blue *", "winner": "won", "a_wins": "1", "b_wins": "0"},
        ),
        (
            "Us,Them,Result\nOrc=2 elf=1,elf=3,Win\nelf=4,Orc=5,Loss\n",
            {"army_a": "Us", "army_b": "Them", "winner": "Result", "a_wins": "win", "b_wins": "loss"},
        ),
    ],
)
def test_other_columns_and_labels(tmp_path, text, log_format):
    (tmp_path / "log.csv").write_text(text)
    assert_same(read_log(tmp_path / "log.csv", LogFormat(**log_format)))


def test_json_lines_and_parquet(tmp_path):
    (tmp_path / "log.jsonl").write_text("\n\n".join(map(json.dumps, RECORDS)))
    OURS.to_parquet(tmp_path / "text.parquet")
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "nested.parquet")
    for name in ("log.jsonl", "text.parquet", "nested.parquet"):
        assert_same(read_log(tmp_path / name))


def test_the_massne_authors_files_take_their_terrain_from_their_names(tmp_path):
    ids, files = {"Orc": 7, "elf": 9}, [tmp_path / "bush.pt", tmp_path / "plain.pt"]
    for file in files:
        torch.save(
            [[*({ids[u]: n for u, n in army.items()} for army in pair), not n] for n, pair in enumerate(ARMIES)], file
        )
    units = read_units(pd.DataFrame({"unit": list(ids), "id": list(ids.values())}))
    assert_same(read_log(files[0], units=units), OURS.assign(terrain="bush"))
    assert_same(read_log(files, units=units), pd.concat(OURS.assign(terrain=name) for name in ("bush", "plain")))
    (tmp_path / "more").mkdir()
    namesake = shutil.copy(files[1], tmp_path / "more")
    with pytest.raises(UserError, match="plain.pt and .*more/plain.pt would both be the terrain 'plain'"):
        read_log([*files, namesake], units=units)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", "a_x,b_x,winner\n1,1,a\n-1,2,b\n", "line 3, column 'a_x': '-1' is not a count"),
        ("log.csv", "a_x,b_x,winner\n1.5,1,a\n", "line 2, column 'a_x': '1.5' is not a count"),
        ("log.csv", "red,blue,winner\nx=1,x=1,a\n", "`army_a`"),
        ("log.csv", "army_a,army_b,winner\nx=1,x=1,red\n", "`a_wins`"),
        (
            "log.jsonl",
            '{"a": {"x": 1}, "b": {"x": 1}, "winner": "a"}\n\n{"a": {"x": 0.5}, "b": "", "winner": "a"}',
            "line 3, column 'a'",
        ),
        ("log.jsonl", '{"a": 1}\n{"a":', "line 2: this is not a JSON object"),
        ("log.csv", "a,b,winner\nx=1,X=1,a\n", "another case"),
        ("log.pt", "text", "as MassNE's authors save it"),
    ],
)
def test_bad_logs_name_the_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_log(tmp_path / name)


def test_the_winners_column_is_never_a_unit():
    wide = pd.DataFrame({"a_x": [1], "b_x": [2], "a_won": [1]})
    assert read_log(wide, LogFormat(winner="a_won", a_wins=1, b_wins=0)).battles.vocabulary.units == ["x"]


def test_a_misspelt_statistic_is_not_dropped_by_the_simulator(tmp_path):
    (tmp_path / "units.csv").write_text("unit,armor\nx,1\n")
    with pytest.raises(UserError, match="Did you mean 'armour'"):
        read_simulator_units(tmp_path / "units.csv")
