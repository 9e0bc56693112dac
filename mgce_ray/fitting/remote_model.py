"""The base class of served models, as the client sees them."""

from collections.abc import Mapping
from typing import Any, Protocol
from urllib.parse import quote


class Connection(Protocol):
    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The server's answer at `/v1/PATH`."""


class RemoteModel:
    """A model on a server. `name` is the model's, such as `ensemble`, and `version` that of the latest answer."""

    def __init__(self, connection: Connection, listing: dict[str, Any], pinned_version: str | None) -> None:
        self._connection = connection
        self._listing = listing  # its entry in /v1/models
        self._pinned_version = pinned_version
        self.name: str = listing["model"]
        self.version: str = pinned_version or listing["version"]

    def __repr__(self) -> str:
        return f"<served {self.name} model {self.version}>"

    def _post(self, route: str, **fields: Any) -> dict[str, Any]:
        path = f"{route}/{quote(self._listing['name'], safe='')}"
        answer = self._connection.request("POST", path, {"version": self._pinned_version} | fields)
        self.version = answer.pop("version")
        return answer
