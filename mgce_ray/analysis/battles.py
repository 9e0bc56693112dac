"""Who wins."""

from collections.abc import Sequence
from typing import NoReturn

import pandas as pd
from scipy.stats import norm

from mgce_ray.core.battle_logs import Layout, read_queries
from mgce_ray.core.battles import SIDES, Army, Battles, Vocabulary, army_text, parse_battles
from mgce_ray.core.errors import UserError
from mgce_ray.core.tables import TableSource
from mgce_ray.models.battles.model import BattleModel

Z = float(norm.ppf(0.95))
Match = tuple[Army, Army, str | None]


def predict_table(
    model: BattleModel, source: TableSource, layout: Layout | None = None, terrain: str | None = None
) -> pd.DataFrame:
    """The table's rows, in order, with `p_a`, its 90% interval, and `outside_data`."""
    table, battles = read_queries(source, model.vocabulary, layout, model.setup.units, terrain)
    return _answer(model, table.cells.reset_index(drop=True).set_axis(table.headers, axis=1), battles)


def predict_matches(model: BattleModel, matches: Sequence[Match], place: str = "--{field}") -> pd.DataFrame:
    return _answer(model, *parse_matches(matches, model.vocabulary, place))


def parse_matches(
    matches: Sequence[Match], vocabulary: Vocabulary, place: str = "--{field}"
) -> tuple[pd.DataFrame, Battles]:
    """`matches` are (army A, army B, terrain). `place` names a `{field}` of match `{n}` in messages."""
    rows = [(army_text(a), army_text(b), terrain or "") for a, b, terrain in matches]
    cells = pd.DataFrame(rows, columns=[*SIDES, "terrain"], dtype="str")

    def reject(position: int, column: str, problem: str) -> NoReturn:
        field = place.format(n=position, field=column.removeprefix("army_"))
        raise UserError(f"{field}: {cells[column].iloc[position]!r:.80} {problem}")

    return cells, parse_battles(cells, reject, vocabulary)


def _answer(model: BattleModel, rows: pd.DataFrame, battles: Battles) -> pd.DataFrame:
    chance, low, high = model.win_chances(battles, (0, -Z, Z))
    return rows.assign(p_a=chance, p_a_low=low, p_a_high=high, outside_data=model.setup.support.outside(battles))
