"""Serving models over HTTP."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mgce_ray.core.errors import UserError
from mgce_ray.core.model_folder import find_model
from mgce_ray.core.run_folder import RunFolder
from mgce_ray.core.storage import PathLike, locate
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.models.catalog import load_model
from mgce_ray.models.model import Model
from mgce_ray.serving.deployment import deployed, free_port


@contextmanager
def serve(*models: PathLike, port: int = 8000, address: str | None = None) -> Iterator[str]:
    """Serve model or run folders on 127.0.0.1 while the `with` block lasts, and yield the URL.

    A model takes its folder's name, or its run's; `NAME=PATH` gives it another. Port 0 picks a free one.
    """
    named: dict[str, Model] = {}
    for name, path in map(_name_and_path, models):
        if name in named:
            raise UserError(f"{path}: two models would be called {name!r}. Name one with NAME=PATH.")
        named[name] = load_model(path)
    if not named:
        raise UserError("there is nothing to serve. Give one or more model folders.")
    port = free_port(port)
    with ray_session(address), deployed(named, port) as url:
        yield url


def _name_and_path(model: PathLike) -> tuple[str, PathLike]:
    if not locate(model).is_folder() and (explicit := re.fullmatch(r"([^=/]+)=(.+)", str(model))):
        return explicit[1], explicit[2]
    folder = find_model(model)
    return (folder.parent if folder.name == "model" and RunFolder(folder.parent).exists() else folder).name, model
