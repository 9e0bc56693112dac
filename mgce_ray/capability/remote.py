"""A served capability model, with the methods of a loaded one. It imports neither Ray nor torch."""

from typing import Any

import pandas as pd

from mgce_ray.capability.http_schemas import Score
from mgce_ray.fitting.remote_model import RemoteModel
from mgce_ray.tables.score_tables import score_rows
from mgce_ray.tables.table_files import TableSource
from mgce_ray.tables.training_steps import at_step


class RemoteCapabilityModel(RemoteModel):
    """What `mgce_ray.connect` returns for a capability model. Its docstring has an example of each method."""

    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame:
        """Each strategy's capabilities, with 90% intervals.

        Args:
            scores: a table or file of new strategies' probes, with `strategy`, `scenario` and a score. The profile is
                then of those strategies.

        Returns:
            One row per strategy and capability, as from `mgce_ray.profile`: `strategy`, `capability`, `theta`, `low`,
            `high`, `expected`, `expected_low`, `expected_high`, `rank`, `scenarios`, `tied_with`, `weakest`, `note`.

        Raises:
            UserError: a scenario is unknown, the model gives no profiles, or the pinned version is no longer served.
            ServiceError: the server cannot be reached.

        Example:
            See `mgce_ray.connect`.
        """
        return pd.DataFrame(self._post("profile", scores=self._records(scores, "scores"))["profile"])

    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame:
        """Every cell's score, whether it was played or not.

        Args:
            trials: a table or file of scores in a new environment. The cells are then that environment's.
            scores: a table or file of new strategies' probes. The cells are then those strategies'.

        Returns:
            One row per cell: `strategy`, `scenario`, `environment`, `score`, its 90% interval `low` to `high`, and
            `source`, which is `measured` or `predicted`.

        Raises:
            UserError: a strategy or scenario is unknown, or the request is over one of the server's limits.
            ServiceError: the server cannot be reached, or stays overloaded.

        Example:
            See `mgce_ray.connect`.
        """
        answer = self._post(
            "performance", trials=self._records(trials, "trials"), scores=self._records(scores, "scores")
        )
        return pd.DataFrame(answer["predictions"]).astype({"low": float, "high": float})

    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame:
        """Which cells to try in a new environment, or which scenarios to probe a new strategy in.

        Args:
            budget: the number of episodes to spend.
            trials: a table or file of the trials so far, to plan further ones.
            environment: the shift to plan for, if the model knows it or the trials are in several.
            probes: choose this many scenarios for a new strategy, in place of cells.

        Returns:
            One row per cell: `strategy`, `scenario`, `episodes` and `first_episode`. A plan of probes has only
            `scenario` and `episodes`.

        Raises:
            UserError: there is neither `budget` nor `probes`, or the model cannot plan.
            ServiceError: the server cannot be reached, or stays overloaded.

        Example:
            See `mgce_ray.connect`.
        """
        records = self._records(trials, "trials")
        answer = self._post("plan", budget=budget, trials=records, environment=environment, probes=probes)
        return pd.DataFrame(answer["plan"])

    def _records(self, source: TableSource | None, field: str) -> list[dict[str, Any]] | None:
        """A score table as the rows of a request's `field`, with only the columns and values that the user gave."""
        if source is None:
            return None
        table, rows = score_rows(source, self._listing["score_column"], kind=field)
        rows = at_step(rows)[[key for key in Score.__annotations__ if key in table or key == "score"]]
        if "episodes" in table:
            rows = rows.astype({"episodes": int})
        return [{key: value for key, value in row.items() if value != ""} for row in rows.to_dict("records")]
