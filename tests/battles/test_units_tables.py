import numpy as np
import pandas as pd
import pytest

from mgce_ray import UserError
from mgce_ray.battles.units import read_units, require_columns

TABLE = pd.DataFrame(
    {
        "#": [1, 2, 3],
        "Name": ["Mr. Mime", "Abra", "Onix"],
        "Type 2": ["Fairy", "", "Ground"],
        "Armor": [4.5, None, 9],
        "Legendary": [False, True, False],
        "range": ["melee", "far", "melee"],
        "speed": [-1, 0, 1],
    }
)


def test_the_logs_names_find_the_key_column():
    assert read_units(TABLE, names=["3", "1"]).attrs["key"] == "#"
    assert list(read_units(TABLE, names=["Mr._Mime", "Onix"]).index) == ["Mr._Mime", "Abra", "Onix"]
    assert read_units(TABLE.head(1), preferred_column="name").attrs["key"] == "name"
    for table, names in [(TABLE, ["Zubat"]), (TABLE.assign(rank=[3, 2, 1]), ["1", "2"])]:
        with pytest.raises(UserError, match="`unit_column`"):
            read_units(table, names=names)


def test_another_games_columns_are_kept_and_checked_only_on_use():
    units = read_units(TABLE, "Name")
    assert units.attrs["columns"] == ["#", "type_2", "armor", "legendary", "range", "speed"]
    np.testing.assert_array_equal(units[["armor", "legendary", "speed"]].T, [[4.5, np.nan, 9], [0, 1, 0], [-1, 0, 1]])
    assert units["type_2"].isna().tolist() == [False, True, False]
    for column in ("range", "speed"):
        with pytest.raises(UserError, match=f"needs a {column} from 0, but Mr. Mime has"):
            require_columns(units, [column], "the simulator")


def test_a_total_row_is_refused_unless_it_fights():
    table = pd.DataFrame({"unit": ["x", "Total"], "cost": [1, 1]})
    with pytest.raises(UserError, match="row 2, column 'unit': 'Total' sums up"):
        read_units(table, names=["x"])
    assert len(read_units(table, names=["x", "Total"])) == 2
