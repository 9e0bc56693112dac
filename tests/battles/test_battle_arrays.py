import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray import UserError
from mgce_ray.battles.army_text import army_text
from mgce_ray.battles.logs import read_log


def log(a, b="x=1", winner="a"):
    return read_log(pd.DataFrame({"army_a": ["x=1", a], "army_b": ["x=1", b], "winner": ["a", winner]})).battles


def army(battles, side=0):
    squads = zip(battles.units[1, side], battles.counts[1, side], strict=True)
    return {battles.vocabulary.units[unit]: count for unit, count in squads if count}


@given(st.dictionaries(st.text("abcé_-1", min_size=1), st.integers(1, 10**6), max_size=8))
def test_armies_survive_parsing(squads):
    assert army(log(army_text(squads))) == squads


@pytest.mark.parametrize("text", ["y=3 x=2", "x=2, y = 3", "x=2;y=3", " x=1  y=3 x=1 z=0 ", "x=2.0\ty=3"])
def test_spellings_of_one_army(text):
    assert army(log(text)) == {"x": 2, "y": 3}


@pytest.mark.parametrize(
    "text", ["x=-1", "x=1.5", "x=1,5", "x=1,000", "x=1.000", "x=1 y 2", "x:2", "x=", "=3", "x=99999999999"]
)
def test_bad_counts_name_the_row(text):
    with pytest.raises(UserError, match="row 2, column 'army_a'"):
        log(text)


def test_winners():
    assert [log("x=1", winner=winner).outcome[1] for winner in ("A", "b", "Draw")] == [1, 0, 0.5]
    with pytest.raises(UserError, match="row 2, column 'winner': '1' is not a winner"):
        log("x=1", winner="1")
