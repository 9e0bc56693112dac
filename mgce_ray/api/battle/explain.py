"""`battle.explain`: what counters what, and what goes together."""

from collections.abc import Sequence

import numpy as np

from mgce_ray.api.arguments import in_range
from mgce_ray.api.battle.inputs import named_units
from mgce_ray.battles.analysis.explanations import Explanation, explain_model
from mgce_ray.battles.battle_arrays import (
    MAX_COUNT,
    Army,
    parse_matches,
)
from mgce_ray.battles.load import load_battle_model
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, output_folder
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import write_table


def explain(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    size: int | None = None,
    terrain: str | None = None,
    only: Sequence[str] | str | None = None,
    a: Army | None = None,
    b: Army | None = None,
) -> Explanation:
    """Suppression and cooperation between squads, utility curves, and each squad's part in `a` against `b`.

    Squads have equal worth, or else `size` units. `out` is a folder for the tables and a page that draws them.
    """
    from mgce_ray.battles.report.page import explanation_page

    folder = None if out is None else output_folder(out, "explanation.html", "explanation")
    fitted = load_battle_model(model)
    if (a is None) != (b is None):
        raise UserError(f"give both {argument('a')} and {argument('b')}, or neither.")
    battle = parse_matches([(a or "", b or "", terrain)], fitted.vocabulary)
    units = None if only is None else np.flatnonzero(named_units(fitted, only, argument("only")))
    in_range(argument("size"), 1 if size is None else size, 1, MAX_COUNT)
    in_range(f"{argument('only')}: the number of units", 1 if units is None else len(units), 1, 100)
    explanation = explain_model(fitted, size, int(battle.terrain[0]), units, None if a is None else battle)
    if folder:
        (folder / "explanation.html").write(explanation_page(explanation, size))
        for name in ("contributions", "learned_cooperation", "learned_curves", "learned_suppression"):
            (folder / f"{name}.csv").delete()  # an earlier explanation's
        for name, table in explanation.tables().items():
            write_table(table, folder / f"{name}.csv")
    return explanation
