"""`battle.simulate`: a log of a study's random battles."""

import pandas as pd

from mgce_ray.api.shared_options import check_workers
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.core.study_file import StudySource
from mgce_ray.tables.table_files import write_table
from mgce_ray.workflows.battle_simulation import load_simulation, simulated


def simulate(
    study: StudySource,
    out: PathLike,
    *,
    shift: str | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> pd.DataFrame:
    """Fight a study's random armies in the simulator, on Ray, and write the log.

    Args:
        study: a study with a `battles` section: a file, a bundled study's name, or a dict of the same shape.
        out: the log's file. The folder `OUT.shards` beside it lets a rerun reuse the battles already fought.
        shift: one of the study's `shifts`, to fight that patch's `count` of battles under its units.
        workers: how many actors fight. By default, one per CPU. The log does not depend on it.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.

    Returns:
        One row per battle: `terrain`, `army_a`, `army_b`, `winner`, which is `a`, `b` or `draw`, and the units
        left, `survivors_a` and `survivors_b`. Those are empty for battles reused from a version that recorded none.

    Raises:
        UserError: the study is invalid or has no such shift, or `out` exists and no simulation wrote it.

    Example:
        >>> from mgce_ray.battle import simulate
        >>> log = simulate({"battles": {"count": 50, "budget": [300, 900]}}, "log.csv", workers=1)
        >>> len(log), list(log)
        (50, ['terrain', 'army_a', 'army_b', 'winner', 'survivors_a', 'survivors_b'])
    """
    check_workers(workers)
    simulation, target = load_simulation(study, shift), output_file(out)
    shards = target.parent / f"{target.name}.shards"
    if target.exists() and not shards.is_folder():
        raise UserError(f"{target}: it exists, and was not written by a simulation. Choose another {argument('out')}.")
    with locked(shards) as token:
        battles = simulated(simulation, shards, (shards, token), workers, address)
        write_table(battles, target)
    return battles
