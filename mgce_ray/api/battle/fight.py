"""`battle.fight`: given armies in the simulator."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mgce_ray.api.arguments import in_range
from mgce_ray.battles.analysis.predictions import asked_battles
from mgce_ray.battles.battle_arrays import Army
from mgce_ray.common.argument_names import argument
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.storage import PathLike
from mgce_ray.tables.table_files import TableSource

if TYPE_CHECKING:
    pass
from mgce_ray.workflows.battle_simulation import load_simulation


def fight(
    study: PathLike = "battles",
    battles: TableSource | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
    repeats: int = 20,
) -> pd.DataFrame:
    """Fight given armies in the simulator: each row of `battles`, or `a` against `b`. It adds A's `wins` and `draws`.

    Both are shares of the `repeats`. A battle without a terrain goes round the study's terrains.
    """
    from mgce_ray.battles.simulator import MAX_UNITS

    simulation = load_simulation(study)
    rows, given = asked_battles(simulation.vocabulary, battles, a, b, terrain)
    in_range("the number of units on a side", int(given.counts.sum(2).max()), 0, MAX_UNITS)
    repeated = given[np.repeat(np.arange(len(given)), in_range(argument("repeats"), repeats, 1, 10**7 // len(given)))]
    grounds = [simulation.vocabulary.terrains.index(name) for name in simulation.study.battles.terrains]
    np.copyto(repeated.terrain, np.resize(grounds, len(repeated)), where=repeated.terrain < 0)
    seeds = derive_seed(simulation.study.seed, "fight") + np.arange(len(repeated))
    outcome = simulation.fight(repeated, seeds)[:, 0].reshape(len(given), repeats)
    return rows.assign(wins=(outcome == 1).mean(1), draws=(outcome == 0.5).mean(1))
