"""The scales that a run folder keeps for scenarios without bounds."""

import pandas as pd

from mgce_ray.common.hashing import digest
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_tables import BASE
from mgce_ray.tables.table_files import read_table, write_table

SCALES = "scales.csv"


def keep_scales(folder: RunFolder, scores: pd.DataFrame) -> None:
    """Record the range of the `scores` in each scenario without bounds, so that more strategies leave it as is."""
    rows = scores[(scores["environment"] == BASE) & scores["scale_low"].isna()]
    last = rows.groupby([name for name in ("scenario", "strategy", "run") if name in rows])["score"].last()
    seen = last.groupby(["scenario", "strategy"]).mean().groupby("scenario").agg(low="min", high="max")
    seen = kept_scale(folder, seen.assign(declared=False)).query("low < high")
    if len(seen):
        write_table(seen[["low", "high"]].join(_definitions(folder)).reset_index(), folder / SCALES)


def kept_scale(folder: RunFolder, scale: pd.DataFrame) -> pd.DataFrame:
    """With the recorded range of each scenario that is still defined as it was then."""
    if not (file := folder / SCALES).is_file():
        return scale
    table, scale = read_table(file, ["scenario", "low", "high", "definition"], "scales"), scale.copy()
    kept = pd.DataFrame({end: table.numbers(end) for end in ("low", "high")}).set_axis(table.names("scenario"))
    is_same = table.cells["definition"].to_numpy() == _definitions(folder).reindex(kept.index)
    scale.update(kept[is_same & kept.index.isin(scale.index[~scale["declared"]])])
    return scale


def _definitions(folder: RunFolder) -> pd.Series:
    """By scenario, a hash of its game, its score and its parameters."""
    base = [row for row in read_descriptions(folder / "scenarios.csv") if row.environment in (None, BASE)]
    return pd.Series(
        {row.scenario: digest(sorted(row.parameters.items()))[:12] for row in base}, name="definition", dtype="str"
    )
