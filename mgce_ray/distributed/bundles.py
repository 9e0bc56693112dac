"""A study's own files, for workers that do not share the driver's disk."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from mgce_ray.core.errors import UserError
from mgce_ray.core.hashing import digest, hash_file
from mgce_ray.core.storage import locate
from mgce_ray.core.user_code import enter_root, relative_layout
from mgce_ray.distributed.runtime import is_embedded
from mgce_ray.rollouts.shards import playing_code


@dataclass(frozen=True)
class Bundle:
    root: str
    files: dict[str, tuple[str, Any]]  # by path from the root: its hash, and its content in Ray's store
    elsewhere: dict[str, str]  # the hashes of files named by an absolute path, which stay where they are
    code: str

    @classmethod
    def of(cls, root: str, files: Iterable[Path]) -> "Bundle":
        hashes = {} if is_embedded() else {file: hash_file(file) for file in files}
        own = {
            os.path.relpath(f, root): (h, ray.put(f.read_bytes())) for f, h in hashes.items() if f.is_relative_to(root)
        }
        return cls(root, own, {str(f): h for f, h in hashes.items() if not f.is_relative_to(root)}, playing_code())

    def enter(self) -> str:
        """In a worker: change to a folder that has exactly these files, and return it. Another copy could be stale."""
        root, node = self.root, f"the node {ray.util.get_node_ip_address()}"
        if playing_code() != self.code:
            raise UserError(f"{node} has another version of mgce-ray. Install the same one, or use `mgce submit`.")
        for path, own in self.elsewhere.items():
            if os.path.isfile(path) and hash_file(Path(path)) != own:
                raise UserError(f"{node} has another {path}. Update it, or name it by a path from the study.")
        if not self._is_in(root):
            name = digest({path: own for path, (own, _) in self.files.items()})
            session = ray._private.worker.global_worker.node.get_session_dir_path()
            root = os.path.join(session, "mgce-studies", name, relative_layout(self.root, self.files))
            os.makedirs(root, exist_ok=True)
            for path, (_, content) in self.files.items():
                if not (file := locate(os.path.join(root, path))).is_file():
                    file.write(ray.get(content))
        enter_root(root)
        return root

    def _is_in(self, root: str) -> bool:
        found = ((Path(root, path), own) for path, (own, _) in self.files.items())
        return all(file.is_file() and hash_file(file) == own for file, own in found)
