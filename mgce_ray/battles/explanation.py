"""The tables that explain a battle model. The client builds them too, so this imports neither Ray nor torch."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Explanation:
    """What `mgce_ray.battle.explain` finds. Effects are in log odds, and `low` to `high` is a 90% interval.

    Attributes:
        pairs: the tables `suppression` and `cooperation`, with one row for each pair of units: `unit`, `enemy` or
            `ally`, `log_odds`, `low`, `high`, and whether it is `clear` of noise, given how many pairs there are.
        utility: what a squad adds as it grows: `unit`, `count`, `utility`, `low`, `high`, and for one more unit
            `marginal`, `marginal_low` and `marginal_high`.
        contributions: for a given battle: `side`, `unit`, `count`, the side's `chance` of winning, its chance `without`
            the squad, and the difference as `contribution`, with `low` and `high`.
        learned: MassNE's own `suppression`, `cooperation` and `curves`. It is empty for other models.
        caveats: the model's.
    """

    pairs: dict[str, pd.DataFrame]
    utility: pd.DataFrame
    contributions: pd.DataFrame | None
    learned: dict[str, pd.DataFrame]
    caveats: list[str]

    @property
    def suppression(self) -> pd.DataFrame:
        """[unit, enemy]: how much better a squad does against the enemy's than both do against typical ones."""
        return as_matrix(self.pairs["suppression"], "log_odds")

    @property
    def cooperation(self) -> pd.DataFrame:
        """[unit, ally]: how much better two squads do together than with typical partners. NaN if they never meet."""
        return as_matrix(self.pairs["cooperation"], "log_odds")

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table by name, with one row for each pair of units in place of a matrix."""
        tables = {**self.pairs, "utility": self.utility}
        for name, table in self.learned.items():
            is_matrix = table.index.name == "unit"
            tables[f"learned_{name}"] = table.stack().rename("log_odds").reset_index() if is_matrix else table
        return tables if self.contributions is None else tables | {"contributions": self.contributions}

    @classmethod
    def from_tables(cls, tables: dict[str, pd.DataFrame], caveats: list[str]) -> "Explanation":
        """The inverse of `tables`."""
        learned = {
            name.removeprefix("learned_"): as_matrix(table, "log_odds") if "log_odds" in table else table
            for name, table in tables.items()
            if name.startswith("learned_")
        }
        pairs = {name: tables[name] for name in ("suppression", "cooperation")}
        return cls(pairs, tables["utility"], tables.get("contributions"), learned, caveats)


def as_matrix(pairs: pd.DataFrame, column: str) -> pd.DataFrame:
    """One `column` of a table of `pairs`."""
    names = pd.Index(pairs["unit"].unique(), name="unit")
    return pd.DataFrame(pairs[column].to_numpy().reshape(len(names), -1), names, names.rename(pairs.columns[1]))
