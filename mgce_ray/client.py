"""`connect`: the client of a server of models. It imports neither Ray nor torch."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import orjson
import urllib3

from mgce_ray.common.errors import UserError, suggest
from mgce_ray.fitting.model_kinds import MODEL_KINDS, require_kind
from mgce_ray.fitting.remote_model import RemoteModel

if TYPE_CHECKING:
    from mgce_ray.battles.remote import RemoteBattleModel
    from mgce_ray.capability.remote import RemoteCapabilityModel
    from mgce_ray.model_types import ConnectedModel

TOKEN_VARIABLE = "MGCE_TOKEN"
RETRIED_STATUSES = (502, 503, 504)  # the server is overloaded, or is replacing a replica
BACKOFF_SECONDS = 0.25  # doubled at each retry, so that six of them outlast a replica's restart
KEPT_CONNECTIONS = 8  # for threads that share one model


class ServiceError(ConnectionError):
    """The server could not be reached, or stayed overloaded, through all retries."""


# fmt: off
@overload
def connect(
    url: str, name: str, *, kind: None = None,
    token: str | None = None, pin: bool | str = False, timeout: float = 60, retries: int = 6,
) -> "ConnectedModel": ...
@overload
def connect(
    url: str, name: str, *, kind: Literal["capability"],
    token: str | None = None, pin: bool | str = False, timeout: float = 60, retries: int = 6,
) -> "RemoteCapabilityModel": ...
@overload
def connect(
    url: str, name: str, *, kind: Literal["battle"],
    token: str | None = None, pin: bool | str = False, timeout: float = 60, retries: int = 6,
) -> "RemoteBattleModel": ...
@overload
def connect(
    url: str, name: str, *, kind: str,
    token: str | None = None, pin: bool | str = False, timeout: float = 60, retries: int = 6,
) -> RemoteModel: ...
# fmt: on
def connect(
    url: str,
    name: str,
    *,
    kind: str | None = None,
    token: str | None = None,
    pin: bool | str = False,
    timeout: float = 60,
    retries: int = 6,
) -> RemoteModel:
    """A served model, with the methods of a loaded one. It can be pickled, and so passed to other processes.

    Args:
        url: of the server, such as `http://127.0.0.1:8000`.
        name: under which the model is served.
        kind: `capability` or `battle`, to refuse a model of another kind. Type checkers then know the exact class.
        token: the server's bearer token. By default it is the variable MGCE_TOKEN.
        pin: True to be answered only by the version that is served now, or a version to be answered only by that.
        timeout: seconds to wait for each attempt at a request.
        retries: how often to repeat a request, with growing pauses, while the server is unreachable or overloaded.

    Returns:
        The model. A capability model has `profile`, `predict` and `plan`. A battle model has `predict`, `counter`,
        `balance`, `explain` and `plan`.
        Its `version` is the one that gave the latest answer.

    Raises:
        UserError: the token is wrong, or the server has no such model.
        ServiceError: the server cannot be reached.

    Example:
        >>> import mgce_ray
        >>> from mgce_ray.datasets import UNITS, make_battles, make_scores
        >>> scores, tags, _ = make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> _ = mgce_ray.fit(scores, "skills", tags=tags)
        >>> _ = mgce_ray.battle.fit(make_battles(count=300), "war", model="logistic")
        >>> with mgce_ray.serve("skills", "war", port=0) as url:
        ...     skills, war = mgce_ray.connect(url, "skills"), mgce_ray.connect(url, "war")
        ...     profile = skills.profile(scores=scores.head(3).assign(strategy="new"))
        ...     cells = skills.predict()
        ...     plan = skills.plan(probes=3)
        ...     battle = war.predict(a="pike=30", b="pike=5")
        ...     armies = war.counter("knight=10", costs=dict.fromkeys(UNITS, 10), top=2)
        >>> len(profile), len(cells), len(plan), len(armies)
        (2, 24, 3, 2)
        >>> battle["p_a"].item() > 0.5
        True
    """
    connection = _HttpConnection(url, token or os.environ.get(TOKEN_VARIABLE), timeout, retries)
    listings = {listing["name"]: listing for listing in connection.request("GET", "models")["models"]}
    if name not in listings:
        raise UserError(f"{url} has no model {name!r}. {suggest(name, listings)}")
    listing = listings[name]
    if listing["kind"] not in MODEL_KINDS:
        raise UserError(f"{name!r} at {url}: this release does not know {listing['kind']} models. Upgrade mgce-ray.")
    if kind is not None:
        require_kind(f"{name!r} at {url}", listing["kind"], kind)
    pinned_version = listing["version"] if pin is True else pin or None
    return MODEL_KINDS[listing["kind"]].load_remote_class()(connection, listing, pinned_version)


class _HttpConnection:
    def __init__(self, url: str, token: str | None, timeout: float, retries: int) -> None:
        self._arguments, self._url = (url, token, timeout, retries), url.rstrip("/")
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token.strip()}"
        # No request changes anything, so all methods may be repeated.
        retry = urllib3.Retry(
            retries, allowed_methods=None, status_forcelist=RETRIED_STATUSES, backoff_factor=BACKOFF_SECONDS
        )
        self._pool = urllib3.PoolManager(headers=headers, timeout=timeout, retries=retry, maxsize=KEPT_CONNECTIONS)

    def __reduce__(self) -> tuple[object, ...]:
        """Open sockets cannot be pickled, so a copy makes its own."""
        return _HttpConnection, self._arguments

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        encoded = None if body is None else orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        try:
            response = self._pool.request(method, f"{self._url}/v1/{path}", body=encoded, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise ServiceError(f"{self._url}: {getattr(error, 'reason', None) or error}") from error
        if not response.headers.get("content-type", "").startswith("application/json") or response.status >= 500:
            raise ServiceError(f"{self._url} answered {response.status}: {response.data[:200]!r}")
        content = orjson.loads(response.data)
        if response.status != 200:
            raise UserError(content.get("detail", content))
        return content
