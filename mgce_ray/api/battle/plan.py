"""`battle.plan`: which battles to fight in order to learn a patch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.api.battle.inputs import model_to_ask, unit_mask, with_units_table
from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.patch_plans import planned_battles
from mgce_ray.battles.army_text import army_texts
from mgce_ray.battles.battle_arrays import SIDES
from mgce_ray.battles.models.unit_changes import changed_units
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource, write_table

MAX_PLANNED = 100_000


def plan(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    units: TableSource | None = None,
    unit_column: str | None = None,
    changed: Sequence[str] | str | None = None,
    count: int = 300,
    seed: int = 0,
) -> pd.DataFrame:
    """The battles that say most about a patch. Fight them, and give the log to `fit` with `from_model`.

    Args:
        model: a battle model from before the patch, or its model folder or run folder.
        out: a file to write the plan to.
        units: the units table after the patch. It may hold only the units and columns that change.
        unit_column: its column of names. By default, as in the table that the model was fitted with.
        changed: the units that the patch changes, besides those whose statistics differ in `units`.
        count: how many battles.
        seed: of the random draws.

    Returns:
        One row per battle, the most useful first: `army_a`, `army_b` and, if the log had terrains, `terrain`.

    Raises:
        UserError: no unit has changed.

    Example:
        >>> from mgce_ray.battle import fit, plan
        >>> from mgce_ray.datasets import make_drafts
        >>> battles = plan(fit(make_drafts()), changed="hero03", count=20)
        >>> bool((battles["army_a"] + battles["army_b"]).str.contains("hero03").all())
        True
    """
    destination, before = None if out is None else output_file(out, units), model_to_ask(model)
    patched = with_units_table(before, units, unit_column)
    named = np.zeros(0, int) if changed is None else np.flatnonzero(unit_mask(patched, changed, "changed"))
    if not len(patch := np.union1d(changed_units(before.odds.roster, patched.odds.roster), named)):
        raise UserError(
            f"no unit has changed. Give a table with the new statistics as {argument('units')}, or name the units "
            f"with {argument('changed')}. A change of costs needs no battles: give it to `balance`."
        )
    battles = planned_battles(patched, patch, in_range(argument("count"), count, 1, MAX_PLANNED), seed)
    vocabulary = battles.vocabulary
    table = pd.DataFrame(
        {side: army_texts(battles.units[:, n], battles.counts[:, n], vocabulary) for n, side in enumerate(SIDES)}
    )
    if any(vocabulary.terrains):
        table["terrain"] = np.array(vocabulary.terrains)[battles.terrain]
    if destination:
        write_table(table, destination)
    return table
