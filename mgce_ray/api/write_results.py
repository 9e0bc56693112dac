"""Writing a result table to `out`, and warning of a model's caveats."""

import pandas as pd

from mgce_ray.capability.analysis.profiles import caveats
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, PathLike, output_file
from mgce_ray.tables.table_files import write_table


def optional_output(out: PathLike | None, *inputs: object) -> Location | None:
    return None if out is None else output_file(out, *inputs)


def written(table: pd.DataFrame, destination: Location | None) -> pd.DataFrame:
    if destination:
        write_table(table, destination)
    return table


def warn_of_caveats(model: CapabilityModel) -> None:
    for caveat in caveats(model):
        log.warning("%s", caveat)
