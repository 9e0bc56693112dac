import pandas as pd
import pytest

from mgce_ray import UserError
from mgce_ray.tables.references import read_reference


def read(tmp_path, text):
    (tmp_path / "in.csv").write_text(text)
    return read_reference(tmp_path / "in.csv")


@pytest.mark.parametrize("header", ["scenario,low,high", "Game,Random,Human", "env,Min score,Max score", ",min,max"])
def test_a_reference_is_low_and_high_by_scenario(tmp_path, header):
    expected = pd.DataFrame({"low": [-20.7, 1], "high": [14.6, 30]}, pd.Index(["pong", "007"], name="scenario"))
    pd.testing.assert_frame_equal(read(tmp_path, f"{header}\npong,-20.7,14.6\n007,1,30\n"), expected)
    pd.testing.assert_frame_equal(read_reference(expected.rename_axis(None)), expected)


def test_a_random_players_cost_may_be_the_greater(tmp_path):
    assert read(tmp_path, "task,human,dqn,random\nmaze,10,50,90\n").loc["maze"].tolist() == [90, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("game,low,high\na,1,1.0\n", "line 2.*'a' has the same score"),
        ("game,low,high\na,1,2\na,1,3\n", "line 3.*'a' appears twice"),
        ("game,random,human\na,1,2\nb,1,N/A\n", "line 3.*'b' has no number in 'human'"),
        ("game,min,max\na,2,1\n", "above its 'max'"),
        ("game,low,human\na,1,2\n", "needs one pair"),
        ("game,random,human,min,max\na,1,2,0,9\n", "needs one pair"),
        ("low,high\n1,2\n", "names the scenarios"),
    ],
)
def test_a_bad_reference_names_the_place_and_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
