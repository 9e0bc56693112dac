"""The HTML page of `mgce compare`: predicted against true scores, for each model."""

import pandas as pd

from mgce_ray.reporting.charts import agreement
from mgce_ray.reporting.page import Section, render


def comparison_page(table: pd.DataFrame, predictions: pd.DataFrame) -> str:
    text, sections = ["Each point is a cell that the model did not see. Pick models in the legend."], []
    for name, rows in predictions.groupby("environment"):
        error = (rows["score"] - rows["truth"]).abs().groupby(rows["model"]).transform("mean")
        figure = agreement(rows.loc[error.sort_values().index], "truth", "model", shown=2)
        sections.append(Section(str(name), text, [figure], table[table["environment"] == name], folded=False))
    return render("Predicted against true", sections)
