"""Applying a study's patch to its units table."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from mgce_ray.battles.units import read_simulator_units
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.core.battle_study import STATISTICS, PatchSpec

DIGITS = 12  # of a scaled value, so that 90 × 1.1 is 99 and not 99.00000000000001


def patched_units(base: pd.DataFrame, patch: PatchSpec, root: str) -> pd.DataFrame:
    """The simulator's table under `patch`. Units of `base` keep their order, and new ones follow them."""
    units = read_simulator_units(Path(root, patch.units)) if patch.units else base
    units = units.loc[[*base.index[base.index.isin(units.index)], *units.index[~units.index.isin(base.index)]]].copy()
    for key, changes in {"scale": patch.scale, "set": patch.set}.items():
        for unit, values in (changes or {}).items():
            if unit not in units.index:
                raise UserError(f"{key}: there is no unit {unit!r}. {suggest(unit, units.index)}")
            for statistic, value in values.items():
                scaled = float(f"{units.loc[unit, statistic] * value:.{DIGITS}g}")
                units.loc[unit, statistic] = scaled if key == "scale" else float(value)
    if patch.scale or patch.set:
        units[STATISTICS] = _checked(units[STATISTICS])
    if units.index.equals(base.index) and np.array_equal(units[STATISTICS], base[STATISTICS]):
        raise UserError("this patch changes nothing: every unit keeps its statistics. Check its values.")
    return units


def _checked(units: pd.DataFrame) -> pd.DataFrame:
    """The table, written and read back, so that it gets exactly the checks and limits of a user's file."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "units.csv")
        units.to_csv(file, float_format=lambda value: str(value).removesuffix(".0"))
        try:
            return read_simulator_units(file)[STATISTICS]
        except UserError as error:
            # The user has never seen this file, so the message names the unit in place of the file and its line.
            message = str(error).removeprefix(str(file)).lstrip(",: ")
            message = re.sub(r"^line (\d+)", lambda line: units.index[int(line[1]) - 2], message)
            raise UserError(f"after the patch, {message}") from error
