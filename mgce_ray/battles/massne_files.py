"""The MassNE authors' format: a torch-saved list of [{id: count}, {id: count}, whether the first side won]."""

import io
from dataclasses import replace

import pandas as pd

from mgce_ray.battles.army_text import army_text
from mgce_ray.battles.battle_arrays import SIDES
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import Location, locate
from mgce_ray.tables.table_files import Table, TableSource, read_table


def is_massne_file(source: TableSource) -> bool:
    return not isinstance(source, pd.DataFrame | pd.Series) and locate(source).name.endswith(".pt")


def read_massne_file(file: Location, units: pd.DataFrame | None) -> Table:
    """The `file` as a plain log. The `id` column of `units` names its numbered units."""
    import torch

    data = file.read_bytes()
    ids = {} if units is None or "id" not in units else pd.to_numeric(units["id"], errors="coerce").dropna()
    names = {int(number): name for name, number in ids.items()}

    def text(army: dict[int, int]) -> str:
        return army_text({names.get(int(unit), str(int(unit))): count for unit, count in army.items()})

    try:
        battles = torch.load(io.BytesIO(data), weights_only=True)
        rows = [(text(a), text(b), "a" if a_won else "b") for a, b, a_won in battles]
    except Exception as error:
        raise UserError(
            f"{file}: this is not a list of [army, army, first side won], as MassNE's authors save it."
        ) from error
    return replace(read_table(pd.DataFrame(rows, columns=[*SIDES, "winner"]), [], "battles"), source=str(file))
