"""Reading a new strategy's probe scores."""

import pandas as pd

from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.errors import UserError
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import TableSource


def read_probes(model: CapabilityModel, scores: TableSource, score: str | None) -> tuple[pd.DataFrame, str]:
    dataset = model.dataset
    cells = read_scores(scores, score or dataset.column, dataset.base)
    source = cells.attrs["source"]
    for other in set(cells["environment"]) - {dataset.base}:
        raise UserError(
            f"{source}: it has scores in {other!r}, but probes are played in {dataset.base!r}. Remove them."
        )
    return cells if cells.attrs["counted"] else cells.assign(episodes=dataset.episodes), source
