"""Stable hashes: the names of shards and models, and the seeds of random draws."""

import hashlib
import json
import time
from functools import lru_cache
from pathlib import Path

from mgce_ray.common.errors import UserError

CLOCK_TICK_SECONDS = 2  # the coarsest file times in use, FAT's


def digest(*parts: object) -> str:
    """32 hexadecimal digits that are equal on every machine for equal JSON values or bytes."""
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hasher.update(len(data).to_bytes(8) + data)
    return hasher.hexdigest()


def hash_file(file: Path) -> str:
    """The SHA-256 of what `file` holds now."""
    try:
        status = file.stat()
        # A file that was written just now could be written again within the same tick of the disk's clock.
        settled = time.time() - status.st_ctime > CLOCK_TICK_SECONDS
        hasher = _hash_version if settled else _hash_version.__wrapped__
        return hasher(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}. Check its permissions.") from error


@lru_cache(maxsize=100_000)
def _hash_version(file: Path, version: tuple[int, ...]) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def derive_seed(*parts: object) -> int:
    """A 31-bit seed, which every game's generator accepts."""
    return int(digest(*parts), 16) % 2**31
