"""A model's measured and predicted cells, as the scores that statistics take."""

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.predictions import predict_cells
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.statistics.run_scores import RunScores, measured_rows, predicted_rows
from mgce_ray.tables.scenario_descriptions import ScenarioDescription
from mgce_ray.tables.score_tables import CELL


def model_scores(model: CapabilityModel) -> RunScores:
    """A model keeps the runs of its base cells only, and their last steps."""
    dataset, info = model.dataset, model.dataset.scenario_info
    predicted = predict_cells(model).query("source == 'predicted'")
    cells = dataset.standard_errors(dataset.cells).merge(predicted[CELL], how="left_anti", on=CELL)
    runs = pd.DataFrame(dataset.runs, columns=["i", "j", "run", "run_score"]).astype({"i": int, "j": int, "run": int})
    rows = cells.merge(runs.astype({"run": "str"}).assign(environment=dataset.base), how="left")
    rows = rows.assign(score=rows["run_score"].fillna(rows["score"]), run=rows["run"].fillna(""), step=np.nan)
    scored_by = {str(parameters.get("scored_by", "score")) for parameters in info["parameters"]}
    is_alike = info["game"].nunique() == len(scored_by) == dataset.scale["lower_is_better"].nunique() == 1
    j, k = np.nonzero(dataset.tags)
    return RunScores(
        rows=pd.concat([measured_rows(rows), predicted_rows(predicted)], ignore_index=True),
        scale=dataset.scale,
        base=dataset.base,
        name=scored_by.pop() if dataset.column == "score" and len(scored_by) == 1 else dataset.column,
        has_common_units=(is_alike and info["game"].iloc[0] != "") or len(info) == 1,
        is_scale_given=bool(dataset.declared.all()),
        tags=pd.DataFrame({"scenario": dataset.scale.index[j], "capability": np.array(dataset.capabilities)[k]}),
        descriptions=[ScenarioDescription(str(name), None, values) for name, values in info["parameters"].items()],
    )
