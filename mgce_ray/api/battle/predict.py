"""`battle.predict`: who wins."""

import pandas as pd

from mgce_ray.api.battle.inputs import context_values, model_to_ask
from mgce_ray.battles.analysis.predictions import outcomes, queried_battles
from mgce_ray.battles.army_text import Army
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource, write_table


def predict(
    model: Model | PathLike,
    battles: TableSource | None = None,
    out: PathLike | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
    context: Context | str | None = None,
    units: TableSource | None = None,
    unit_column: str | None = None,
    army_a: str | None = None,
    army_b: str | None = None,
    winner: str | None = None,
    terrain_column: str | None = None,
    a_wins: str | None = None,
    b_wins: str | None = None,
    draw: str | None = None,
    signed: str | None = None,
    columns_hold: str | None = None,
) -> pd.DataFrame:
    """The chance that side A wins: for each row of `battles`, or for `a` against `b`.

    Args:
        model: a battle model, or its model folder or run folder.
        battles: a DataFrame or a file, laid out as the model's log or with `army_a`, `army_b` and perhaps `terrain`.
        out: a file to write the result to.
        a: side A's army, as `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`.
        b: side B's army.
        terrain: for battles that name none. By default, the mean over all terrains.
        context: values such as `{"skill": 3}` or `"skill=3"`, for battles that have none. By default, a typical one.
        units: a table of new units, or of changed statistics. It may hold only some units and some columns.
        unit_column: its column of names. By default, as in the table that the model was fitted with.
        army_a: side A's column, or a pattern or list of its columns, such as `red_*`. By default, a usual name.
        army_b: the same for side B.
        winner: the column of winners, if there is one, so that it is not taken for a unit's counts.
        terrain_column: the column of terrains. By default `terrain`, or one that holds only the model's terrains.
        a_wins: unused. It is accepted so that one dict of a log's format serves `fit` and `predict`.
        b_wins: likewise.
        draw: likewise.
        signed: a range such as `antimage:`, or a pattern, of columns in which +n is side A's count and -n side B's.
        columns_hold: what the armies' columns hold: `armies`, `names`, `words` or `counts`. By default it is found.

    Returns:
        The input's rows in order, with `p_a`, the chance that side A wins, counting a draw as half; `p_a_low` and
        `p_a_high`, its 90% interval; and `outside_data`, whether the log had no battle like this one. If the log had
        `survivors_a`, `survivors_b` or `margin`, each gets `expected_NAME`, and `NAME_low` to `NAME_high`, a 90% range
        for one battle.

    Raises:
        UserError: an army is malformed, or names a unit or terrain that the model does not know.

    Example:
        >>> from mgce_ray.battle import fit, predict
        >>> from mgce_ray.datasets import make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> answer = predict(model, a="pike=25", b={"mage": 5})
        >>> list(answer)
        ['army_a', 'army_b', 'terrain', 'p_a', 'p_a_low', 'p_a_high', 'outside_data']
        >>> answer["p_a"].item() > 0.8
        True
    """
    destination = None if out is None else output_file(out, battles)
    fitted = model_to_ask(model, units, unit_column)
    log_format = LogFormat(army_a, army_b, winner, terrain_column, a_wins, b_wins, draw, signed, columns_hold)
    rows, queries = queried_battles(
        fitted.vocabulary,
        battles,
        a,
        b,
        terrain,
        log_format,
        fitted.odds.roster.table,
        fitted.layout,
        context_values(fitted, context),
    )
    predictions = rows.assign(**outcomes(fitted, queries))
    if destination:
        write_table(predictions, destination)
    return predictions
