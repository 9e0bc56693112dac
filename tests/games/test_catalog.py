from helpers import play_cell

from mgce_ray.games.built_in.spread import Spread
from mgce_ray.games.catalog import BUILT_IN


def test_a_new_built_in_game_is_one_class_and_one_row(monkeypatch):
    class Pairs(Spread):
        class Params(Spread.Params):
            agents: int = 2

    monkeypatch.setitem(BUILT_IN, "pairs", Pairs)
    expected = play_cell({"game": "spread", "params": {"agents": 2}}, "random")[1]
    assert play_cell({"game": "pairs"}, "random")[1].tolist() == expected.tolist()
