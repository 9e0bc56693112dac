"""`serve`: models over HTTP."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mgce_ray.api.shared_options import in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.distributed.runtime import is_embedded, ray_session
from mgce_ray.fitting.model_folder import find_model
from mgce_ray.fitting.model_kinds import load_model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.serving import hosting


@contextmanager
def serve(
    *models: PathLike,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    replicas: int = 1,
    max_replicas: int | None = None,
    metrics_port: int | None = None,
    address: str | None = None,
) -> Iterator[str]:
    """Serve models over HTTP while the `with` block lasts. A new model saved to a served folder takes over in seconds.

    Args:
        *models: model folders or run folders. Each is served under its folder's name, or under NAME if it is given as
            `NAME=PATH`.
        host: the address to listen on. Any but 127.0.0.1 needs a `token`.
        port: to listen on; 0 picks a free one.
        token: the bearer token that callers must send, of 16 or more characters. By default it is the variable
            MGCE_TOKEN.
        replicas: how many copies of the service to run.
        max_replicas: add copies under load, up to this many.
        metrics_port: where the embedded Ray exports Prometheus metrics.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.

    Returns:
        A context manager that yields the server's URL, for `connect`.

    Raises:
        UserError: a folder holds no model, the port is taken, the token is missing, or Ray Serve is already running.

    Example:
        >>> import mgce_ray
        >>> from mgce_ray.datasets import make_battles
        >>> model = mgce_ray.battle.fit(make_battles(count=300), "war", model="logistic")
        >>> with mgce_ray.serve("war", port=0) as url:
        ...     print(url, mgce_ray.connect(url, "war").version == model.version)
        http://127.0.0.1:... True
    """
    paths = _paths_by_name(models)
    host = "127.0.0.1" if host == "localhost" else host
    token = hosting.bearer_token(token, required=host != "127.0.0.1")
    in_range(argument("replicas"), replicas, 1, hosting.MAX_REPLICAS)
    in_range(argument("max_replicas"), max_replicas or replicas, replicas, hosting.MAX_REPLICAS)
    for path in paths.values():
        load_model(path)  # to refuse a broken one before Ray starts
    port = hosting.free_port(host, port)
    metrics_port = metrics_port and hosting.free_port("127.0.0.1", metrics_port, "metrics_port")
    with hosting.fast_settings(), ray_session(address, metrics_port=metrics_port):
        from mgce_ray.serving import deployment  # Serve reads its settings when it is imported

        if is_embedded():
            hosting.require_ray_token()
        elif metrics_port:
            raise UserError(f"{argument('metrics_port')} is for the embedded Ray. A cluster has its own.")
        actor_options: dict[str, Any] = {"num_cpus": 0}
        if any(locate(path).is_local for path in paths.values()):
            actor_options |= hosting.on_this_node()
        settings = deployment.Settings(models=paths, replicas=replicas, max_replicas=max_replicas)
        with hosting.hosted(deployment.build(settings, token, actor_options), deployment.QUIET_LOGGING, host, port):
            yield f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"


def _paths_by_name(models: tuple[PathLike, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in map(_name_and_path, models):
        if name in paths:
            raise UserError(f"{locate(path)}: two models would be called {name!r}. Name one with NAME=PATH.")
        # Links are not resolved, so that one can be pointed at another folder later.
        paths[name] = str(path) if "://" in str(path) else os.path.abspath(os.path.expanduser(str(path)))
    if not paths:
        raise UserError("there is nothing to serve. Give one or more model folders.")
    return paths


def _name_and_path(model: PathLike) -> tuple[str, PathLike]:
    named = re.fullmatch(r"([^=/]+)=(.+)", str(model))
    if named and not os.path.isdir(str(model)):
        return named[1], named[2]
    folder = find_model(model)
    in_run_folder = folder.name == "model" and RunFolder(folder.parent).exists()
    return (folder.parent.name if in_run_folder else folder.name), model
