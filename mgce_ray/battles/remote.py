"""A served battle model, with the methods of a loaded one. It imports neither Ray nor torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import Army, Match, army_counts, listed_armies, match_table
from mgce_ray.battles.battle_arrays import Vocabulary
from mgce_ray.battles.logs import read_matches
from mgce_ray.common.errors import UserError, split_names
from mgce_ray.fitting.remote_model import RemoteModel
from mgce_ray.tables.table_files import TableSource

BATTLES_PER_REQUEST = 20_000  # well within the server's limits of 100,000 battles and 16 MiB


class RemoteBattleModel(RemoteModel):
    """What `mgce_ray.connect` returns for a battle model. Its docstring has an example of each method."""

    def predict(
        self,
        battles: TableSource | None = None,
        *,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
    ) -> pd.DataFrame:
        """The chance that side A wins: for each row of `battles`, or for `a` against `b`.

        Args:
            battles: a table or file with `army_a`, `army_b` and optionally `terrain`. A long one is sent in parts.
            a: side A's army, as `"pike=20 mage=2"` or as counts by unit.
            b: side B's army.
            terrain: of all the battles. Without one, the chance is the mean over the model's terrains.

        Returns:
            The battles' own columns; `p_a`; its 90% interval, `p_a_low` to `p_a_high`, which is NaN from a model
            without one; and `outside_data`, which marks battles unlike those that the model was fitted to.

        Raises:
            UserError: a unit or terrain is unknown, or the pinned version is no longer served.
            ServiceError: the server cannot be reached.

        Example:
            See `mgce_ray.connect`.
        """
        if battles is not None and a is None and b is None:
            vocabulary = Vocabulary(self._listing["units"], self._listing["terrains"])
            table, matches, _ = read_matches(battles, vocabulary, terrain)
            rows = table.as_written()
        elif battles is None and a is not None and b is not None:
            rows, matches = match_table([(a, b, terrain)]), [(army_counts(a, "a"), army_counts(b, "b"), terrain)]
        else:
            raise UserError("give either a table of battles, or both a and b.")
        columns = self._outcomes(matches[:BATTLES_PER_REQUEST], self._pinned_version)
        for start in range(BATTLES_PER_REQUEST, len(matches), BATTLES_PER_REQUEST):
            # The version that answered the first part must answer the rest.
            for name, values in self._outcomes(matches[start : start + BATTLES_PER_REQUEST], self.version).items():
                columns[name] += values
        arrays = {name: np.array(values, bool if name == "outside_data" else float) for name, values in columns.items()}
        return rows.assign(**arrays)

    def counter(
        self,
        enemy: Army | Sequence[Army],
        *,
        budget: float | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Sequence[str] | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        terrain: str | None = None,
        top: int = 5,
    ) -> pd.DataFrame:
        """The best armies against one enemy or several, for a budget.

        Args:
            enemy: an army, as `"pike=20 mage=2"` or as counts by unit; or a list of up to 50.
            budget: to spend on new units. By default it brings the cost of `own` up to the enemies' mean cost.
            costs: of every unit. By default they are those of the units table that the model was fitted with.
            allow: the units that may be bought. By default all.
            max_squads: the most unit types in an army.
            own: units that are already owned, and are part of every army.
            terrain: of the battles. Without one, win rates are means over the model's terrains.
            top: how many armies to return, up to 100.

        Returns:
            One row per army, best first: `army`, `cost`, `win_rate`, its 90% interval `low` to `high`, and
            `outside_data`.

        Raises:
            UserError: a unit is unknown, costs are missing, or the budget buys nothing.
            ServiceError: the server cannot be reached, or stays overloaded.

        Example:
            See `mgce_ray.connect`.
        """
        answer = self._post(
            "counter",
            enemies=[army_counts(army, "enemy") for army in listed_armies(enemy)],
            budget=budget,
            costs=costs and dict(costs),
            allow=allow and split_names(allow),
            max_squads=max_squads,
            own=army_counts(own or {}, "own"),
            terrain=terrain,
            top=top,
        )
        return pd.DataFrame(answer["armies"]).astype({"low": float, "high": float})

    def _outcomes(self, matches: Sequence[Match], version: str | None) -> dict[str, Any]:
        battles = [{"a": a, "b": b, "terrain": terrain or None} for a, b, terrain in matches]
        return self._post("battles", battles=battles, version=version)
