"""Serving models over HTTP."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mgce_ray.api.arguments import in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.distributed.runtime import is_embedded, ray_session
from mgce_ray.fitting.model_folder import find_model
from mgce_ray.fitting.model_kinds import load_model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.serving.hosting import bearer_token, fast_settings, free_port, hosted, on_this_node, require_rays_token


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
    """Serve model or run folders while the `with` block lasts, and yield the URL.

    A model takes its folder's name, or its run's; `NAME=PATH` gives it another. Port 0 picks a free one. Any host but
    127.0.0.1 needs a bearer `token`, by default MGCE_TOKEN.
    """
    paths, host = _named(models), "127.0.0.1" if host == "localhost" else host
    token = bearer_token(token, required=host != "127.0.0.1")
    in_range(
        argument("max_replicas"), max_replicas or replicas, in_range(argument("replicas"), replicas, 1, 1000), 1000
    )
    for path in paths.values():
        load_model(path)
    port = free_port(host, port)
    metrics_port = metrics_port and free_port("127.0.0.1", metrics_port, "metrics_port")
    with fast_settings(), ray_session(address, metrics_port=metrics_port):
        from mgce_ray.serving.deployment import QUIET, Settings, build  # Serve reads its settings when it is imported

        if is_embedded():
            require_rays_token()
        if metrics_port and not is_embedded():
            raise UserError(f"{argument('metrics_port')} is for the embedded Ray. A cluster has its own.")
        local = any(locate(path).is_local for path in paths.values())
        settings = Settings(models=paths, replicas=replicas, max_replicas=max_replicas)
        with hosted(build(settings, token, {"num_cpus": 0} | (on_this_node() if local else {})), QUIET, host, port):
            yield f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"


def _named(models: tuple[PathLike, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in map(_name_and_path, models):
        if name in paths:
            raise UserError(f"{locate(path)}: two models would be called {name!r}. Name one with NAME=PATH.")
        # Not resolved, so that a link can be pointed at another folder later.
        paths[name] = str(path) if "://" in str(path) else os.path.abspath(os.path.expanduser(str(path)))
    if not paths:
        raise UserError("there is nothing to serve. Give one or more model folders.")
    return paths


def _name_and_path(model: PathLike) -> tuple[str, PathLike]:
    if (explicit := re.fullmatch(r"([^=/]+)=(.+)", str(model))) and not os.path.isdir(str(model)):
        return explicit[1], explicit[2]
    folder = find_model(model)
    return (folder.parent if folder.name == "model" and RunFolder(folder.parent).exists() else folder).name, model
