"""Success, speed and scores from the info mean what the study says, and an ambiguous one is refused."""

import numpy as np
import pytest
from helpers import play_cell
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray import UserError

META_WORLD = [0, 0, 1, 1, 0, 0, 0, 0, 0, 0]


def score(values, key="success", **scenario):
    game = {"game": "awkward:Reports", "params": {"key": key, "values": values}, "horizon": len(values)}
    return play_cell(game | scenario, "random", range(2))[1][0]


def test_success_that_passes_needs_a_choice():
    assert score(META_WORLD, score="success", success={"key": "success", "when": "any"}) == 1
    assert score(META_WORLD, score="success", success={"key": "success", "when": "end"}) == 0
    with pytest.raises(UserError, match="when: any.*when: end"):
        score(META_WORLD, score="success", success="success")
    assert score(META_WORLD, "is_success", score="success") == 0


def test_speed_counts_from_the_step_of_success():
    assert score([0] + [1] * 9, "is_success", score="speed") == pytest.approx(0.8)
    assert score(META_WORLD, score="speed", success={"key": "success", "when": "any"}) == pytest.approx(0.7)


def test_a_bare_key_is_read_only_if_it_is_reported_once():
    assert score([1] * 5 + [0] * 5, "cost", score="sum(info.cost)") == 5
    assert score([None, None, 4], "cost", score="info.cost") == 4
    with pytest.raises(UserError, match=r"ambiguous.*sum\(info.cost\).*last\(info.cost\)"):
        score([1] * 5 + [0] * 5, "cost", score="info.cost")


@given(st.lists(st.none() | st.integers(-9, 9), min_size=1, max_size=8).filter(lambda values: set(values) != {None}))
def test_each_reduction_is_over_the_steps_that_report_the_key(values):
    reported = [value for value in values if value is not None]
    for name, reduce in {"sum": sum, "max": max, "min": min, "mean": np.mean, "last": lambda all: all[-1]}.items():
        assert score(values, "cost", score=f"{name}(info.cost)") == pytest.approx(reduce(reported))
