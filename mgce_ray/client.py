"""A served model, with the methods of a loaded one. It imports neither Ray nor torch."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson
import pandas as pd
import urllib3

from mgce_ray.battles.battle_arrays import Army, Match, army_counts, listed_armies, match_table
from mgce_ray.battles.logs import read_matches
from mgce_ray.common.errors import UserError, split_names, suggest
from mgce_ray.fitting.http_schemas import Score
from mgce_ray.tables.score_tables import score_rows
from mgce_ray.tables.table_files import TableSource

TOKEN_VARIABLE = "MGCE_TOKEN"
BATTLES_A_REQUEST = 20_000


class ServiceError(ConnectionError):
    """The server could not be reached, or stayed overloaded, through all retries."""


def connect(
    url: str, name: str, *, token: str | None = None, pin: bool | str = False, timeout: float = 60, retries: int = 6
) -> Any:
    """The model `name` of the server at `url`. `pin` holds it to its present version, or to the one given."""
    connection = _Connection(url, token or os.environ.get(TOKEN_VARIABLE), timeout, retries)
    served = {model["name"]: model for model in connection.ask("GET", "models")["models"]}
    if name not in served:
        raise UserError(f"{url} has no model {name!r}. {suggest(name, served)}")
    kind = RemoteBattleModel if served[name]["kind"] == "battle" else RemoteCapabilityModel
    return kind(connection, served[name], served[name]["version"] if pin is True else pin or None)


class _Connection:
    def __init__(self, url: str, token: str | None, timeout: float, retries: int) -> None:
        self._setup, self._url = (url, token, timeout, retries), url.rstrip("/")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token.strip()}"} if token else {})
        # No request changes anything, so all may be repeated.
        retry = urllib3.Retry(retries, allowed_methods=None, status_forcelist=(502, 503, 504), backoff_factor=0.25)
        self._pool = urllib3.PoolManager(headers=headers, timeout=timeout, retries=retry, maxsize=8)

    def __reduce__(self) -> tuple[object, ...]:
        return _Connection, self._setup

    def ask(self, method: str, path: str, request: Mapping[str, Any] | None = None) -> dict[str, Any]:
        body = None if request is None else orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
        try:
            answer = self._pool.request(method, f"{self._url}/v1/{path}", body=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise ServiceError(f"{self._url}: {getattr(error, 'reason', None) or error}") from error
        if not answer.headers.get("content-type", "").startswith("application/json") or answer.status >= 500:
            raise ServiceError(f"{self._url} answered {answer.status}: {answer.data[:200]!r}")
        content = orjson.loads(answer.data)
        if answer.status != 200:
            raise UserError(content.get("detail", content))
        return content


class RemoteModel:
    """`version` is the one that gave the latest answer."""

    def __init__(self, connection: _Connection, served: dict[str, Any], pinned: str | None) -> None:
        self._connection, self._served, self._pinned = connection, served, pinned
        self.name, self.version = served["model"], pinned or served["version"]

    def __repr__(self) -> str:
        return f"<served {self.name} model {self.version}>"

    def _ask(self, route: str, **request: Any) -> dict[str, Any]:
        path = f"{route}/{quote(self._served['name'], safe='')}"
        answer = self._connection.ask("POST", path, {"version": self._pinned} | request)
        self.version = answer.pop("version")
        return answer


class RemoteBattleModel(RemoteModel):
    def predict(
        self,
        battles: TableSource | None = None,
        *,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
    ) -> pd.DataFrame:
        if battles is not None and a is None and b is None:
            table, matches = read_matches(battles, self._served["terrains"], terrain)
            rows = table.as_written()
        elif battles is None and a is not None and b is not None:
            rows, matches = match_table([(a, b, terrain)]), [(army_counts(a, "a"), army_counts(b, "b"), terrain)]
        else:
            raise UserError("give either a table of battles, or both a and b.")
        columns = self._outcomes(matches[:BATTLES_A_REQUEST])
        for start in range(BATTLES_A_REQUEST, len(matches), BATTLES_A_REQUEST):
            for name, more in self._outcomes(matches[start : start + BATTLES_A_REQUEST], version=self.version).items():
                columns[name] += more
        return rows.assign(
            **{name: np.array(own, bool if name == "outside_data" else float) for name, own in columns.items()}
        )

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
        enemies = [army_counts(army, "enemy") for army in listed_armies(enemy)]
        answer = self._ask(
            "counter", enemies=enemies, budget=budget, costs=costs and dict(costs), allow=allow and split_names(allow),
            max_squads=max_squads, own=army_counts(own or {}, "own"), terrain=terrain, top=top,
        )  # fmt: skip
        return pd.DataFrame(answer["armies"]).astype({"low": float, "high": float})

    def _outcomes(self, matches: Sequence[Match], **pin: str) -> dict[str, Any]:
        return self._ask(
            "battles", battles=[{"a": a, "b": b, "terrain": terrain or None} for a, b, terrain in matches], **pin
        )


class RemoteCapabilityModel(RemoteModel):
    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame:
        return pd.DataFrame(self._ask("profile", scores=self._rows(scores, "scores"))["profile"])

    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame:
        answer = self._ask("performance", trials=self._rows(trials, "trials"), scores=self._rows(scores, "scores"))
        return pd.DataFrame(answer["predictions"]).astype({"low": float, "high": float})

    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame:
        trials = self._rows(trials, "trials")
        return pd.DataFrame(
            self._ask("plan", budget=budget, trials=trials, environment=environment, probes=probes)["plan"]
        )

    def _rows(self, source: TableSource | None, kind: str) -> Any:
        if source is None:
            return None
        table, rows = score_rows(source, self._served["score_column"], kind=kind)
        rows = rows[[key for key in Score.__annotations__ if key in table or key == "score"]].astype(
            {"episodes": int} if "episodes" in table else {}
        )
        return [{key: value for key, value in row.items() if value != ""} for row in rows.to_dict("records")]
