"""`mgce battle explain`, run in this process. In `make_battles`, each unit counters the next in UNITS."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from mgce_ray.cli import app
from mgce_ray.datasets import UNITS


@pytest.fixture
def explain(battle_model, tmp_path):
    battle_model.save(tmp_path / "model")

    def run(*options):
        arguments = ["battle", "explain", str(tmp_path / "model"), *map(str, options)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_it_prints_the_counters_and_each_squads_part_and_writes_the_tables(explain, tmp_path):
    *sections, last_line = explain("--a", "archer=20 scout=1", "--b", "knight=20", "--out", tmp_path / "why").split(
        "\n\n"
    )
    rows = {title: [line.split() for line in lines] for title, _, *lines in map(str.splitlines, sections)}
    counters = {(unit, enemy) for unit, enemy, *_ in rows["The strongest counters:"][: len(UNITS)]}
    assert counters == {(UNITS[n - 1], UNITS[n]) for n in range(len(UNITS))}
    assert [row[0] for row in rows["The log odds that one more unit adds:"]] == sorted(UNITS)
    squads = [row[:3] for row in rows["Each squad's part in this battle:"]]
    assert squads == [["a", "archer", "20"], ["a", "scout", "1"], ["b", "knight", "20"]]
    assert last_line == f"Heatmaps and curves: {tmp_path}/why/explanation.html\n"
    assert "Suppression" in (tmp_path / "why/explanation.html").read_text()
    assert len(pd.read_csv(tmp_path / "why/suppression.csv")) == len(UNITS) ** 2


def test_json_has_every_table_for_the_named_units(explain):
    tables = json.loads(explain("--only", "archer,knight", "--size", 10, "--terrain", "hill", "--json"))
    assert set(tables) == {"suppression", "cooperation", "utility"}
    suppression = {(row["unit"], row["enemy"]): row["log_odds"] for row in tables["suppression"]}
    assert len(suppression) == 4 and suppression["archer", "knight"] == -suppression["knight", "archer"] > 0
    assert {row["unit"] for row in tables["utility"]} == {"archer", "knight"}
