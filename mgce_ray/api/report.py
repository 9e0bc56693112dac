"""`report`: the HTML page of a run, a model or a table of scores."""

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, locate, output_file
from mgce_ray.fitting.model_kinds import MODEL_KINDS, kind_of, load_model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.workflows.reports import report_of


def report(folder: PathLike | pd.DataFrame, out: PathLike | None = None) -> str:
    """Write the report of a run, a model or a table of scores, as one self-contained HTML page.

    Args:
        folder: a run folder, the folder of a model of any kind, or a table. `stats` has more options for a table.
        out: the file to write, whose name ends in `.html`. By default it is `report.html` in the folder. A table
            needs it.

    Returns:
        The path of the page.

    Raises:
        UserError: the folder holds neither a model nor a run with results.

    Example:
        >>> import mgce_ray
        >>> from mgce_ray.datasets import make_scores
        >>> _ = mgce_ray.fit(make_scores(strategies=4, scenarios=6).scores, "skills", model="delta")
        >>> mgce_ray.report("skills")
        '...skills/report.html'
    """
    run = None if isinstance(folder, pd.DataFrame) or locate(folder).is_file() else RunFolder.at(folder)
    if (path := out or (run / "report.html" if run else None)) is None:
        raise UserError(f"a table has no folder for its report. Name a file with {argument('out')}.")
    if not (destination := output_file(path)).name.lower().endswith((".html", ".htm")):
        raise UserError(f"{destination}: a report is a web page. Give {argument('out')} a name that ends in .html.")
    if run is None:
        page = report_of(folder).page(destination.name.rpartition(".")[0])
    elif run.exists():
        page = _battle_run_page(run) if (run / "battles.csv").is_file() else report_of(folder).page(run.root.name)
    else:
        model = load_model(run.root)
        page = MODEL_KINDS[kind_of(model)].load_definition().report_page(run.root.name, model)
    destination.write(page)
    return str(destination)


def _battle_run_page(run: RunFolder) -> str:
    from mgce_ray.battles.report.page import battle_page

    shifts = {f.name: load_model(f, "battle") for f in (run / "shifts").children() if (f / "model").is_folder()}
    return battle_page(run.root.name, load_model(run.root, "battle"), dict(sorted(shifts.items())))
