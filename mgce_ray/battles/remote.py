"""A served battle model, with the methods of a loaded one. It imports neither Ray nor torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import Army, army_counts, listed_armies, match_table
from mgce_ray.battles.battle_arrays import Vocabulary
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.explanation import Explanation
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_matches
from mgce_ray.battles.units import read_units
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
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
        context: Context | None = None,
        units: TableSource | None = None,
    ) -> pd.DataFrame:
        """The chance that side A wins: for each row of `battles`, or for `a` against `b`.

        Args:
            battles: a table or file, laid out as the model's log or with `army_a` and `army_b`, of any length.
            a: side A's army, as `"pike=20 mage=2"` or as counts by unit.
            b: side B's army.
            terrain: of all the battles. Without one, the chance is the mean over the model's terrains.
            context: values such as `{"skill": 3}`, for battles that have none.
            units: a table of new units, or of changed statistics.

        Returns:
            As `mgce_ray.battle.predict` does.

        Raises:
            UserError: a unit or terrain is unknown, or the pinned version is no longer served.
            ServiceError: the server cannot be reached.

        Example:
            See `mgce_ray.connect`.
        """
        unit_rows, vocabulary = self._unit_rows(units), self._vocabulary
        if unit_rows:
            names = dict.fromkeys([*vocabulary.units, *(row["unit"] for row in unit_rows)])
            vocabulary = replace(vocabulary, units=list(names))
        if battles is not None and a is None and b is None:
            table, matches, contexts = read_matches(battles, vocabulary, terrain, LogFormat(**self._listing["layout"]))
            rows = table.as_written()
        elif battles is None and a is not None and b is not None:
            rows, contexts = match_table([(a, b, terrain)]), [{}]
            matches = [(army_counts(a, "a", vocabulary), army_counts(b, "b", vocabulary), terrain)]
        else:
            raise UserError("give either a table of battles, or both a and b.")
        asked = [
            {"a": a, "b": b, "terrain": terrain or None, "context": {**(context or {}), **own} or None}
            for (a, b, terrain), own in zip(matches, contexts, strict=True)
        ]
        route, fields = ("what-if", {"units": unit_rows}) if unit_rows else ("battles", {})
        columns = self._post(route, battles=asked[:BATTLES_PER_REQUEST], **fields)
        for start in range(BATTLES_PER_REQUEST, len(asked), BATTLES_PER_REQUEST):
            # The version that answered the first part must answer the rest.
            part = self._post(route, battles=asked[start : start + BATTLES_PER_REQUEST], version=self.version, **fields)
            for name, values in part.items():
                columns[name] += values
        arrays = {name: np.array(values, bool if name == "outside_data" else float) for name, values in columns.items()}
        return rows.assign(**arrays)

    def counter(
        self,
        enemy: Army | Sequence[Army] | None = None,
        *,
        budget: float | None = None,
        units: TableSource | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Sequence[str] | str | None = None,
        ban: Sequence[str] | str | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        next_pick: bool = False,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
        top: int = 5,
    ) -> pd.DataFrame:
        """The best armies against one enemy or several, for a budget; in a draft, the best teams or next picks.

        Args:
            enemy: an army, as `"pike=20 mage=2"` or as counts by unit; or a list of up to 50.
            budget: to spend on new units. By default it brings the cost of `own` up to the enemies' mean cost.
            units: a table of costs, changed statistics or new units.
            costs: of every unit. By default they are those of the units table that the model was fitted with.
            allow: the units that may be bought or picked. By default all that fought.
            ban: those that may not.
            max_squads: the most unit types in an army.
            own: units that are already owned or picked, and are part of every army.
            next_pick: in a draft, list the best next picks in place of the best teams.
            terrain: of the battles. Without one, win rates are means over the model's terrains.
            side: `a` or `b`, the log's side that the army plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.
            top: how many armies to return, up to 100.

        Returns:
            As `mgce_ray.battle.counter` does.

        Raises:
            UserError: a unit is unknown, costs are missing, or the budget buys nothing.
            ServiceError: the server cannot be reached, or stays overloaded.

        Example:
            See `mgce_ray.connect`.
        """
        answer = self._post(
            "counter",
            enemies=[self._army(army, "enemy") for army in listed_armies([] if enemy is None else enemy)],
            budget=budget,
            units=self._unit_rows(units),
            costs=costs and dict(costs),
            allow=self._names(allow, "allow"),
            ban=self._names(ban, "ban"),
            max_squads=max_squads,
            own=self._army(own, "own"),
            next_pick=next_pick,
            terrain=terrain,
            side=side,
            context=context,
            top=top,
        )
        return _table(answer["armies"])

    def balance(
        self,
        *,
        units: TableSource | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> pd.DataFrame:
        """Which units win more or less than they should.

        Args:
            units: a table of costs or changed statistics.
            terrain: where the battles are fought. By default, each army's terrain in the log.
            side: `a` or `b`, the log's side that the unit plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.

        Returns:
            As `mgce_ray.battle.balance` does.

        Example:
            See `mgce_ray.connect`.
        """
        answer = self._post("balance", units=self._unit_rows(units), terrain=terrain, side=side, context=context)
        for message in answer["caveats"]:
            log.warning("%s", message)
        return _table(answer["units"])

    def explain(
        self,
        *,
        size: int | None = None,
        only: Sequence[str] | str | None = None,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> Explanation:
        """What counters what, and what works well together.

        Args:
            size: the units in each squad. By default, a squad has half a typical army's value.
            only: the units to show. By default, the log's 60 most common.
            a: with `b`, one battle to break down by squad.
            b: its enemy.
            terrain: where the battles are fought. By default, the mean over all terrains.
            side: `a` or `b`, the log's side that the first army plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.

        Returns:
            As `mgce_ray.battle.explain` does.

        Example:
            See `mgce_ray.connect`.
        """
        armies = {"a": self._army(a, "a"), "b": self._army(b, "b"), "only": self._names(only, "only")}
        answer = self._post("explain", size=size, terrain=terrain, side=side, context=context, **armies)
        return Explanation.from_tables(
            {name: _table(rows) for name, rows in answer["tables"].items()}, answer["caveats"]
        )

    def plan(
        self,
        *,
        units: TableSource | None = None,
        changed: Sequence[str] | str | None = None,
        count: int = 300,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Which battles to fight in order to learn a patch.

        Args:
            units: the units table after the patch.
            changed: the units that the patch changes, besides those whose statistics differ in `units`.
            count: how many battles, up to 10,000.
            seed: of the random draws.

        Returns:
            As `mgce_ray.battle.plan` does.

        Example:
            See `mgce_ray.connect`.
        """
        patch = {"units": self._unit_rows(units), "changed": self._names(changed, "changed")}
        return _table(self._post("patch-plan", count=count, seed=seed, **patch)["battles"])

    @property
    def changes(self) -> list[dict[str, Any]] | None:
        """After a patch, who gained and who lost, as of when this connected."""
        return self._listing.get("changes")

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._listing["units"], self._listing["terrains"], self._listing["context"])

    def _army(self, army: Army | None, place: str) -> dict[str, int] | None:
        return None if army is None else army_counts(army, place, self._vocabulary)

    def _names(self, names: Sequence[str] | str | None, place: str) -> list[str] | None:
        return list(army_counts(names, place, self._vocabulary) if isinstance(names, str) else names or ()) or None

    def _unit_rows(self, units: TableSource | None) -> list[dict[str, Any]] | None:
        if units is None:
            return None
        table = read_units(units, None, self._vocabulary.units, self._listing.get("unit_column"), as_changes=True)
        table = table[table.attrs["columns"]].reset_index()
        return table.astype(object).where(table.notna(), None).to_dict("records")


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """JSON has null for NaN, so a column with nothing else must be told that it holds numbers."""
    table = pd.DataFrame(rows)
    return table.astype({column: float for column in table if table[column].isna().all()})
