"""`battle.fight`: fighting given armies in the simulator."""

import numpy as np
import pandas as pd

from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.predictions import queried_battles
from mgce_ray.battles.army_text import Army
from mgce_ray.common.argument_names import argument
from mgce_ray.common.hashing import derive_seed
from mgce_ray.core.study_file import StudySource
from mgce_ray.tables.table_files import TableSource
from mgce_ray.workflows.battle_simulation import load_simulation

MAX_FIGHTS = 10**7  # battles × repeats, which are all in memory at once


def fight(
    study: StudySource = "battles",
    battles: TableSource | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
    repeats: int = 20,
) -> pd.DataFrame:
    """Fight armies in the simulator, in this process: each row of `battles`, or `a` against `b`.

    Args:
        study: a study with a `battles` section: a file, a bundled study's name, or a dict of the same shape.
            It gives the units, the terrains and the seed.
        battles: a DataFrame or a file with the columns `army_a`, `army_b` and optionally `terrain`.
        a: side A's army, as `"knight=10 archer=5"` or `{"knight": 10, "archer": 5}`.
        b: side B's army.
        terrain: for battles that name none. By default, the repeats take turns over the study's terrains.
        repeats: how often each battle is fought.

    Returns:
        The input's rows in order, with `wins` and `draws`: the shares of the repeats that side A won and drew.

    Raises:
        UserError: a unit or terrain is unknown, or a side has over 800 units.

    Example:
        >>> from mgce_ray.battle import fight
        >>> fight(a="knight=10", b="knight=3", terrain="plain", repeats=5)
              army_a    army_b terrain  wins  draws
        0  knight=10  knight=3   plain   1.0    0.0
    """
    from mgce_ray.battles.simulator import MAX_UNITS  # it imports numba

    simulation = load_simulation(study)
    rows, queries = queried_battles(simulation.vocabulary, battles, a, b, terrain)
    in_range("the number of units on a side", int(queries.counts.sum(2).max()), 0, MAX_UNITS)
    in_range(argument("repeats"), repeats, 1, MAX_FIGHTS // len(queries))
    repeated = queries[np.repeat(np.arange(len(queries)), repeats)]
    terrains = [simulation.vocabulary.terrains.index(name) for name in simulation.study.battles.terrains]
    np.copyto(repeated.terrain, np.resize(terrains, len(repeated)), where=repeated.terrain < 0)
    seeds = derive_seed(simulation.study.seed, "fight") + np.arange(len(repeated))
    outcome = simulation.fight(repeated, seeds)[:, 0].reshape(len(queries), repeats)
    return rows.assign(wins=(outcome == 1).mean(1), draws=(outcome == 0.5).mean(1))
