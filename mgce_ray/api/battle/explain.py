"""`battle.explain`: what counters what, and what goes together."""

from collections.abc import Sequence

import numpy as np

from mgce_ray.api.battle.inputs import model_to_ask, read_setting, unit_mask
from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.explanations import explain_model
from mgce_ray.battles.army_text import Army, parse_matches
from mgce_ray.battles.battle_arrays import MAX_COUNT
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.explanation import Explanation
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, output_folder
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import write_table

MAX_NAMED_UNITS = 100  # every pair of them is queried
_OPTIONAL_TABLES = ("contributions", "learned_cooperation", "learned_curves", "learned_suppression")


def explain(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    size: int | None = None,
    terrain: str | None = None,
    only: Sequence[str] | str | None = None,
    a: Army | None = None,
    b: Army | None = None,
    side: str | None = None,
    context: Context | str | None = None,
) -> Explanation:
    """What counters what, what works well together, and where more units stop paying.

    It queries the model, whichever that is, with squads put into armies of the log. Effects are in log odds.

    Args:
        model: a battle model, or its model folder or run folder.
        out: a folder for the tables as CSV files, and `explanation.html`, which draws them.
        size: the units in each squad of the heatmaps. By default, a squad has half a typical army's value.
        terrain: where the battles are fought. By default, the mean over all terrains.
        only: the units to show, as a list or separated by commas. By default, the log's 60 most common.
        a: with `b`, one battle to break down by squad. An army is `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`.
        b: its enemy.
        side: `a` or `b`, the log's side that the first army plays. By default, the mean over both.
        context: values such as `{"skill": 3}` or `"skill=3"`. By default, a typical one.

    Returns:
        An `Explanation`. `suppression` is [unit, enemy] and `cooperation` is [unit, ally]; `pairs` has the same with
        intervals. `utility` says what a squad adds as it grows. With `a` and `b`, `contributions` has each squad's
        part in that battle. For MassNE, `learned` holds the network's own terms.

    Raises:
        UserError: a unit or terrain is unknown, or only one of `a` and `b` is given.

    Example:
        >>> from mgce_ray.battle import explain, fit
        >>> from mgce_ray.datasets import make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> explanation = explain(model, a="archer=20 scout=1", b="knight=20")
        >>> explanation.suppression.shape
        (5, 5)
        >>> explanation.contributions[["side", "unit", "count"]]
          side    unit  count
        0    a  archer     20
        1    a   scout      1
        2    b  knight     20
    """
    folder = None if out is None else output_folder(out, "explanation.html", "explanation")
    fitted = model_to_ask(model)
    if (a is None) != (b is None):
        raise UserError(f"give both {argument('a')} and {argument('b')}, or neither.")
    battle = parse_matches([(a or "", b or "", terrain)], fitted.vocabulary)
    units = None if only is None else np.flatnonzero(unit_mask(fitted, only, "only"))
    if size is not None:
        in_range(argument("size"), size, 1, MAX_COUNT)
    if units is not None:
        in_range(f"the number of units in {argument('only')}", len(units), 1, MAX_NAMED_UNITS)
    setting = read_setting(fitted, terrain, side, context)
    explanation = explain_model(fitted, setting, size, units, None if a is None else battle)
    if folder:
        from mgce_ray.battles.report.page import explanation_page  # it imports Plotly

        (folder / "explanation.html").write(explanation_page(fitted, explanation, size))
        for name in _OPTIONAL_TABLES:
            (folder / f"{name}.csv").delete()  # an earlier explanation may have left it
        for name, table in explanation.tables().items():
            write_table(table, folder / f"{name}.csv")
    return explanation
