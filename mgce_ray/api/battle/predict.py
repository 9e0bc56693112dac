"""`battle.predict`: who wins."""

from typing import Any

import pandas as pd

from mgce_ray.battles.analysis.predictions import asked_battles, outcomes
from mgce_ray.battles.battle_arrays import (
    Army,
)
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.logs import Layout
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
    **layout: Any,
) -> pd.DataFrame:
    """The chance `p_a` that side A wins, with its 90% interval: for each row of `battles`, or for `a` against `b`."""
    destination = None if out is None else output_file(out, battles)
    fitted = load_battle_model(model)
    rows, asked = asked_battles(fitted.vocabulary, battles, a, b, terrain, Layout(**layout), fitted.setup.units)
    predictions = rows.assign(**outcomes(fitted, asked))
    if destination:
        write_table(predictions, destination)
    return predictions
