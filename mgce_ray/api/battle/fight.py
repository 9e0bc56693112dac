"""`battle.fight`: fighting given armies in the simulator."""

import numpy as np
import pandas as pd

from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.predictions import queried_battles
from mgce_ray.battles.army_text import Army
from mgce_ray.common.argument_names import argument
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.core.study_file import StudySource
from mgce_ray.tables.table_files import TableSource, write_table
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
    shift: str | None = None,
    out: PathLike | None = None,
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
        shift: one of the study's `shifts`, to fight under that patch.
        out: a file for the log of the fights, one row each, as `simulate` writes it and `fit` reads it.

    Returns:
        The input's rows in order, with `wins` and `draws`: the shares of the repeats that side A won and drew,
        and `survivors_a` and `survivors_b`: the mean number of units left.

    Raises:
        UserError: a unit, terrain or shift is unknown, or a side has over 800 units.

    Example:
        >>> from mgce_ray.battle import fight
        >>> fight(a="knight=10", b="knight=3", terrain="plain", repeats=5)
              army_a    army_b terrain  wins  draws  survivors_a  survivors_b
        0  knight=10  knight=3   plain   1.0    0.0         10.0          0.0
    """
    from mgce_ray.battles.simulation_shards import SURVIVORS  # these import numba
    from mgce_ray.battles.simulator import MAX_UNITS

    simulation = load_simulation(study, shift)
    target = None if out is None else output_file(out, study, battles)
    rows, queries = queried_battles(simulation.vocabulary, battles, a, b, terrain)
    in_range("the number of units on a side", int(queries.counts.sum(2).max()), 0, MAX_UNITS)
    in_range(argument("repeats"), repeats, 1, MAX_FIGHTS // len(queries))
    repeated = queries[np.repeat(np.arange(len(queries)), repeats)]
    seeds = derive_seed(simulation.study.seed, "fight") + np.arange(len(repeated))
    fights = simulation.fought(repeated, seeds)
    if target is not None:
        write_table(fights, target)
    results = {"wins": fights["winner"] == "a", "draws": fights["winner"] == "draw", **fights[SURVIVORS]}
    return rows.assign(**{name: values.to_numpy().reshape(-1, repeats).mean(1) for name, values in results.items()})
