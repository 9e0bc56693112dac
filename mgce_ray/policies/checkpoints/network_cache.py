"""Keeping loaded networks between shards, for as long as their files hold the same bytes."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import TypeVar

from mgce_ray.common.hashing import hash_file

Loaded = TypeVar("Loaded")
CACHE_SIZE = 32  # networks per format and process


def cached_by_content(load: Callable[[Path], Loaded]) -> Callable[[Path], Loaded]:
    """Decorates a function that loads a file or a folder, so that it loads again only when the content changes."""

    @lru_cache(maxsize=CACHE_SIZE)
    def load_version(path: Path, hashes: tuple[str, ...]) -> Loaded:
        return load(path)

    @wraps(load)
    def cached(path: Path) -> Loaded:
        files = sorted(path.rglob("*")) if path.is_dir() else [path, external_weights(path)]
        return load_version(path, tuple(hash_file(file) for file in files if file.is_file()))

    return cached


def external_weights(path: Path) -> Path:
    """Where ONNX keeps large weights."""
    return Path(f"{path}.data")
