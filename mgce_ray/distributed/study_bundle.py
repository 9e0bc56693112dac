"""A study's own files, for workers that do not share the driver's disk."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest, hash_file
from mgce_ray.common.live_objects import LiveObject, known_objects
from mgce_ray.common.storage import locate
from mgce_ray.common.user_code import enter_root, relative_layout
from mgce_ray.distributed.ray_internals import session_folder
from mgce_ray.distributed.runtime import is_embedded
from mgce_ray.rollouts.checkpoint_snapshots import Snapshot

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Bundle:
    root: str
    files: dict[str, tuple[str, Any]]  # by path from the root: its hash, and its content in Ray's store
    elsewhere: dict[str, str]  # the hashes of files named by an absolute path, which stay where they are
    code: str
    snapshot_folder: str = ""
    snapshot_places: dict[str, str] = field(default_factory=dict)
    snapshot_files: dict[str, Any] = field(default_factory=dict)  # by path from that folder: its content
    live_objects: list[LiveObject] = field(default_factory=known_objects)  # each is known wherever it is unpickled

    @classmethod
    def of(cls, root: str, files: Iterable[Path], snapshot: Snapshot | None = None) -> "Bundle":
        """For the study in `root`: its `files`, and the `snapshot` that stands in for its checkpoints."""
        copied = snapshot.originals if snapshot else set()
        hashes = {} if is_embedded() else {file: hash_file(file) for file in files if file not in copied}
        shipped = {
            os.path.relpath(f, root): (h, ray.put(f.read_bytes())) for f, h in hashes.items() if f.is_relative_to(root)
        }
        elsewhere = {str(f): h for f, h in hashes.items() if not f.is_relative_to(root)}
        if not snapshot:
            return cls(root, shipped, elsewhere, _source_hash())
        copies = [] if is_embedded() else filter(Path.is_file, snapshot.folder.rglob("*"))
        contents = {os.path.relpath(file, snapshot.folder): ray.put(file.read_bytes()) for file in copies}
        return cls(root, shipped, elsewhere, _source_hash(), str(snapshot.folder), snapshot.places, contents)

    def snapshots(self) -> dict[str, str]:
        """In a worker: where each checkpoint's snapshot is on this node, by its path in the study."""
        folder = self.snapshot_folder
        if self.snapshot_files and not os.path.isdir(folder):
            folder = _on_this_node(os.path.basename(folder))
            _unpack(self.snapshot_files, folder)
        return {written: os.path.join(folder, place) for written, place in self.snapshot_places.items()}

    def enter(self) -> str:
        """In a worker: change to a folder that has exactly these files, and return it. Another copy could be stale."""
        root, node = self.root, f"the node {ray.util.get_node_ip_address()}"
        if _source_hash() != self.code:
            raise UserError(f"{node} has another version of mgce-ray. Install the same one, or use `mgce submit`.")
        for path, content_hash in self.elsewhere.items():
            if os.path.isfile(path) and hash_file(Path(path)) != content_hash:
                raise UserError(f"{node} has another {path}. Update it, or name it by a path from the study.")
        if not self._is_in(root):
            name = digest({path: content_hash for path, (content_hash, _) in self.files.items()})
            root = _on_this_node(name, relative_layout(self.root, self.files))
            _unpack({path: content for path, (_, content) in self.files.items()}, root)
        enter_root(root)
        return root

    def _is_in(self, root: str) -> bool:
        found = ((Path(root, path), content_hash) for path, (content_hash, _) in self.files.items())
        return all(file.is_file() and hash_file(file) == content_hash for file, content_hash in found)


def _on_this_node(*names: str) -> str:
    return os.path.join(session_folder(), "mgce-studies", *names)


def _unpack(contents: dict[str, Any], folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    for path, content in contents.items():
        if not (file := locate(os.path.join(folder, path))).is_file():
            file.write(ray.get(content))


@cache
def _source_hash() -> str:
    """Of the part of this package that workers play with."""
    files = (file for part in ("games", "policies", "rollouts") for file in (_PACKAGE / part).rglob("*.py"))
    return digest(sorted((file.name, hash_file(file)) for file in files))
