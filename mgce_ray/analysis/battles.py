"""Who wins."""

from collections.abc import Sequence
from typing import NoReturn

import pandas as pd

from mgce_ray.core.battles import SIDES, Army, Battles, army_text, parse_battles, read_queries
from mgce_ray.core.errors import UserError
from mgce_ray.core.tables import TableSource
from mgce_ray.models.battle_model import BattleModel


def predict_table(model: BattleModel, source: TableSource) -> pd.DataFrame:
    """The table's rows, in order, with `p_a` and `outside_data`."""
    table, battles = read_queries(source, model.vocabulary)
    return _answer(model, table.cells.reset_index(drop=True).set_axis(table.headers, axis=1), battles)


def predict_matches(
    model: BattleModel, matches: Sequence[tuple[Army, Army, str | None]], place: str = "{field}"
) -> pd.DataFrame:
    """`matches` are (army A, army B, terrain). `place` names a field in messages, and may use {n}."""
    rows = [(army_text(a), army_text(b), terrain or "") for a, b, terrain in matches]
    cells = pd.DataFrame(rows, columns=[*SIDES, "terrain"], dtype="str")

    def reject(position: int, column: str, problem: str) -> NoReturn:
        field = place.format(n=position, field=column.removeprefix("army_"))
        raise UserError(f"{field}: {cells[column].iloc[position]!r:.80} {problem}")

    return _answer(model, cells, parse_battles(cells, reject, model.vocabulary))


def _answer(model: BattleModel, rows: pd.DataFrame, battles: Battles) -> pd.DataFrame:
    return rows.assign(p_a=model.win_chance(battles), outside_data=model.outside_data(battles))
