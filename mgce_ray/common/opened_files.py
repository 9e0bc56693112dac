"""Which of the user's files a game or a policy really opens, as Python's audit events show.

Native code opens files unseen. For those there is `depends`, and the spot check of stored episodes.
"""

import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest, hash_file

# A file's path, from the study's folder where possible, and its `version_of` when it was opened.
Read = tuple[str, str | None]

SNAPSHOT_PREFIX = "mgce-snapshot-"  # of a folder of checkpoints' copies, whose hashes are known already
LARGE_BYTES = 2**28  # hashing more would take each actor seconds
_LIBRARIES = (str(Path(__file__).parents[1]), *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")))
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/", "/run/", "/usr/lib", "/usr/share/", os.path.expanduser("~/."))


def is_library(file: Path) -> bool:
    """Whether `file` belongs to Python or to an installed package."""
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or any(map(file.is_relative_to, _LIBRARIES))


def version_of(path: Path) -> str | None:
    """A hash of the file at `path`, or of the names in that folder, or of those that `folder/*.suffix` matches.

    None if there is no such file or folder.
    """
    with suppress(OSError, UserError):
        if path.is_dir() or path.name.startswith("*"):
            folder, suffix = (path, "") if path.is_dir() else (path.parent, path.name[1:])
            names = (name for name in os.listdir(folder) if name[0] != "." and name != "__pycache__")
            return digest(sorted(name for name in names if name.endswith(suffix)))
        if path.is_file():
            status = path.stat()
            return hash_file(path) if status.st_size < LARGE_BYTES else digest(status.st_size, status.st_mtime_ns)
    return None


class Recorder:
    """Notes the files that this process reads, each under the `owner` that `reading_for` names.

    Args:
        root: the study's folder.
        untracked: patterns of paths to leave out.
    """

    def __init__(self, root: str, untracked: Iterable[str]) -> None:
        global _recorder
        if _recorder is None:
            sys.addaudithook(_audit)
        _recorder, self._root, self._untracked = self, root, list(untracked)
        self._reads: dict[Hashable, set[Read]] = defaultdict(set)
        self._names: dict[str, str | None] = {}
        self._outputs: set[str] = set()
        self._updatable: set[Read] = set()

    def reads(self, owners: Iterable[Hashable]) -> set[Read]:
        """What these `owners` have read. What play itself writes is its output, even if it reads that too."""
        with reading_for(None):
            self._outputs |= {name for name, version in self._updatable if self._version(name) != version}
            reads = {read for owner in owners for read in self._reads[owner] if not self._is_output(read[0])}
            log_folders = {os.path.dirname(name) for name in self._outputs}
            listed = {name for name, _ in reads} & log_folders
            return {read for read in reads if read[0] not in listed}.union(*map(self._listing_without_outputs, listed))

    def note_updatable(self, path: str, owner: Hashable) -> None:
        """`path` was opened for reading and writing, so it counts as read by `owner` until its content changes."""
        if name := self._name(path):
            self.note_read(path, owner)
            with reading_for(None):
                self._updatable.add((name, self._version(name)))

    def note_read(self, path: str, owner: Hashable) -> None:
        """Count `path` as read by `owner`."""
        if name := self._name(path):
            with reading_for(None):
                self._reads[owner].add((name, self._version(name)))

    def note_output(self, path: str) -> None:
        """Never count `path`, or anything in it, as read."""
        if name := self._name(path):
            self._outputs.add(name)

    def _version(self, name: str) -> str | None:
        return version_of(Path(self._root, name))

    def _is_output(self, name: str) -> bool:
        return not self._outputs.isdisjoint([name, *map(str, Path(name).parents)])

    def _listing_without_outputs(self, folder: str) -> set[Read]:
        written = {Path(name).suffix for name in self._outputs if os.path.dirname(name) == folder}
        suffixes = {file.suffix for file in Path(self._root, folder).glob("*.*")} - written
        return {(pattern, self._version(pattern)) for pattern in (f"{folder}/*{suffix}" for suffix in suffixes)}

    def _name(self, path: str) -> str | None:
        if path not in self._names:
            self._names[path] = self._tracked_name(path)
        return self._names[path]

    def _tracked_name(self, path: str) -> str | None:
        if path.endswith(".pyc") and "__pycache__" in path:
            with suppress(ValueError):
                path = source_from_cache(path)
        file = Path(os.path.abspath(path))
        is_inside = file.is_relative_to(self._root)
        is_derived = any(part == "__pycache__" or part.startswith(SNAPSHOT_PREFIX) for part in file.parts)
        if is_derived or is_library(file) or (not is_inside and str(file).startswith(_SYSTEM)):
            return None
        moves_with_study = is_inside or not os.path.isabs(path) or path.startswith(os.path.join(self._root, ""))
        name = os.path.relpath(file, self._root) if moves_with_study else str(file)
        # The study's own folder also holds its runs and notes.
        is_untracked = name == "." or any(
            fnmatchcase(place, pattern) or fnmatchcase(place, os.path.join(pattern, "*"))
            for pattern in self._untracked
            for place in (name, str(file))
        )
        return None if is_untracked else name


_recorder: Recorder | None = None
_owner: Hashable = None


def current_owner() -> Hashable:
    return _owner


@contextmanager
def reading_for(owner: Hashable) -> Iterator[None]:
    """Files that the body opens count for `owner`; with None, for nobody."""
    global _owner
    outer, _owner = _owner, owner
    try:
        yield
    finally:
        _owner = outer


_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "os.rename", "os.remove", "tempfile.mkdtemp"])


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _owner is None or _recorder is None:
        return
    path = arguments[event == "os.rename"]
    if not isinstance(path, str | bytes | os.PathLike):
        return
    if event in ("os.listdir", "os.scandir"):
        if "importlib" not in sys._getframe(1).f_code.co_filename:  # imports list every folder on sys.path
            _recorder.note_read(os.fsdecode(path), _owner)
    elif event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _recorder.note_read(os.fsdecode(path), _owner)
    elif event == "open" and not arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND):
        _recorder.note_updatable(os.fsdecode(path), _owner)  # as np.memmap does by default
    else:
        _recorder.note_output(os.fsdecode(path))
