"""`battle.simulate`: a log of a study's random battles."""

from typing import TYPE_CHECKING

import pandas as pd

from mgce_ray.api.arguments import check_workers
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.tables.table_files import write_table

if TYPE_CHECKING:
    pass
from mgce_ray.workflows.battle_simulation import load_simulation, simulated


def simulate(study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Fight a study's random armies on Ray, and write the log. The folder `OUT.shards` lets a rerun resume."""
    check_workers(workers)
    simulation, target = load_simulation(study), output_file(out)
    shards = target.parent / f"{target.name}.shards"
    if target.exists() and not shards.is_folder():
        raise UserError(
            f"{target}: it exists, and was not written by a simulation. Give {argument('out')} another name."
        )
    with locked(shards) as token:
        battles = simulated(simulation, shards, (shards, token), workers, address)
        write_table(battles, target)
    return battles
