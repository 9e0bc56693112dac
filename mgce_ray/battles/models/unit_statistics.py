"""The columns of a units table as features."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

# A price is not a statistic: if it were, a unit would seem to get stronger by getting dearer.
NOT_FEATURES = ("id", "cost")
MAX_CATEGORIES = 40  # of one column: its most common
MAX_STANDARD_DEVIATIONS = 10


@dataclass(frozen=True)
class UnitStatistics:
    """How a table becomes features: first the numbers, and then a 0 or 1 for each category.

    Attributes:
        numbers: by column, (knee, mean, standard deviation). A value x becomes asinh(x / knee), which is nearly a
            logarithm but is defined for any number, and that is standardised.
        categories: by column, those that two or more units share. So a column of names has none.
    """

    numbers: dict[str, list[float]] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame | None) -> "UnitStatistics":
        """For the units that fought, which `table` holds."""
        found = cls()
        for column, cells in () if table is None else table.drop(columns=list(NOT_FEATURES), errors="ignore").items():
            if cells.nunique(dropna=pd.api.types.is_numeric_dtype(cells)) < 2:
                continue
            if pd.api.types.is_numeric_dtype(cells):
                knee = float(cells[cells != 0].abs().quantile(0.1) / 2)
                bent = np.arcsinh(cells / knee)
                found.numbers[str(column)] = [knee, float(bent.mean()), float(bent.std())]
            elif len(shared := cells.value_counts().sort_index().loc[lambda counts: counts > 1]):
                found.categories[str(column)] = sorted(shared.nlargest(MAX_CATEGORIES).index)
        return found

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]

    def features(self, table: pd.DataFrame) -> np.ndarray:
        """[unit, feature]. An empty number counts as the mean."""
        columns = [
            np.nan_to_num((np.arcsinh(table[column].to_numpy(float) / knee) - mean) / sd)
            for column, (knee, mean, sd) in self.numbers.items()
        ]
        columns += [table[column].isin([name]) for column, names in self.categories.items() for name in names]
        features = np.array(columns, np.float32).reshape(len(columns), len(table)).T
        return features.clip(-MAX_STANDARD_DEVIATIONS, MAX_STANDARD_DEVIATIONS)
