"""Figures with their spread over repeats."""

import pandas as pd


def mean_and_std(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """For each group, every figure's mean, and as `NAME_std` its deviation."""
    table = rows.groupby(keys).agg(["mean", "std"])
    table.columns = [name if statistic == "mean" else f"{name}_std" for name, statistic in table.columns]
    return table.reset_index()
