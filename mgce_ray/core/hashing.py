"""Stable hashes: the names of shards and models, and the seeds of random draws."""

import hashlib
import json
from pathlib import Path

from mgce_ray.core.errors import UserError


def digest(*parts: object) -> str:
    """32 hexadecimal digits that are equal on every machine for equal JSON values or bytes."""
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hasher.update(len(data).to_bytes(8) + data)
    return hasher.hexdigest()


def hash_file(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}. Check its permissions.") from error


def derive_seed(*parts: object) -> int:
    """A 31-bit seed, which every game's generator accepts."""
    return int(digest(*parts), 16) % 2**31
