"""Every file that the product reads or writes goes through here. Writes are atomic."""

import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import charset_normalizer
import pyarrow as pa
from pyarrow import fs

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError


@dataclass(frozen=True)
class Location:
    """A file or folder. It prints as the user wrote it."""

    filesystem: fs.FileSystem
    path: str
    label: str = field(compare=False)

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name), label=posixpath.join(self.label, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path), label=posixpath.dirname(self.label) or ".")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound

    def is_file(self) -> bool:
        return self._type() == fs.FileType.File

    def is_folder(self) -> bool:
        return self._type() == fs.FileType.Directory

    def size(self) -> int:
        with self.explained("reach"):
            return self.filesystem.get_file_info(self.path).size or 0

    def children(self) -> list["Location"]:
        """The visible entries of this folder, by name; none if it does not exist."""
        with self.explained("list"):
            entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries) if name[0] != "."]

    def open(self) -> pa.NativeFile:
        if not self.is_file():
            cause = "this is a folder, not a file" if self.is_folder() else "no such file"
            raise UserError(f"{self}: {cause}. Check the path.")
        with self.explained("read"):
            return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file, self.explained("read"):
            return file.read()

    def read_text(self) -> str:
        text = charset_normalizer.from_bytes(self.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        if not text:
            raise UserError(f"{self}: this is not readable text. Save it as plain text in UTF-8.")
        # Text in another encoding is hardly ever valid UTF-8 by chance, so that reading wins.
        return str(min(text, key=lambda match: "utf_8" not in match.could_be_from_charset))

    def write(self, content: bytes | str) -> None:
        """Readers see the old file or the whole new one, whenever the writer dies."""
        # In an object store, a write is atomic as it is.
        draft = self if self._in_object_store else self.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with self.explained("write"):
                if draft is not self:
                    self.filesystem.create_dir(self.parent.path)
                with self.filesystem.open_output_stream(draft.path, compression=None) as stream:
                    stream.write(content.encode() if isinstance(content, str) else content)
                if draft is not self:
                    self.filesystem.move(draft.path, self.path)
        except BaseException:
            if draft is not self:
                with suppress(OSError):
                    self.filesystem.delete_file(draft.path)
            raise

    def move_into(self, folder: "Location") -> None:
        with self.explained("move"):
            if not self._in_object_store:
                self.filesystem.create_dir(folder.path)
            elif self.is_folder():  # there, a folder is only a common start of names
                for child in self.children():
                    child.move_into(folder / self.name)
                if self.exists():
                    self.filesystem.delete_dir(self.path)
                return
            self.filesystem.move(self.path, (folder / self.name).path)

    def delete(self) -> None:
        if self.is_file():
            with self.explained("delete"):
                self.filesystem.delete_file(self.path)

    @property
    def _in_object_store(self) -> bool:
        return self.filesystem.type_name in ("s3", "gcs", "abfs")

    def _type(self) -> fs.FileType:
        with self.explained("reach"):
            return self.filesystem.get_file_info(self.path).type

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UserError(
                f"{self}: cannot {action} it: {cause}. Check the path, and its disk or credentials."
            ) from error


PathLike = str | os.PathLike[str] | Location
# The files that no result may replace, by the file that marks their folder.
_KEPT = {
    "manifest.json": (".json", ".safetensors"),
    "run.json": (".json", ".yaml", "scores.csv", "tags.csv", "scenarios.csv"),
}


def locate(path: PathLike) -> Location:
    if isinstance(path, Location):
        return path
    text = os.fspath(path)
    if "://" in text:
        return _remote(text)
    return Location(fs.LocalFileSystem(), os.path.realpath(os.path.expanduser(text)), text)


def without_secrets(path: str) -> str:
    """A URI's password and options are never shown."""
    return re.sub(r"(?<=://)[^/@]*:[^@]*@|\?.*", "", path) if "://" in path else path


@lru_cache(maxsize=64)
def _remote(uri: str) -> Location:
    label = without_secrets(uri).rstrip("/")
    try:
        filesystem, path = fs.FileSystem.from_uri(uri.replace(" ", "%20"))
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        raise UserError(f"{label}: cannot open this URI: {str(error).replace(uri, label)}") from error
    return Location(filesystem, path.rstrip("/"), label)


def output_file(path: PathLike, *inputs: object) -> Location:
    """Where a result goes, checked before the work: not a folder, and none of the inputs."""
    target = locate(path)
    if target.exists() and not target.is_file():
        raise UserError(f"{target}: this is not a plain file. {argument('out')} must name a file.")
    if any(isinstance(source, str | os.PathLike) and locate(source) == target for source in inputs):
        raise UserError(f"{target}: the output would overwrite an input. Choose another {argument('out')}.")
    for marker, kept in _KEPT.items():
        if target.name.endswith(kept) and target.exists() and (target.parent / marker).is_file():
            raise UserError(
                f"{target}: the output would overwrite part of a model or a run. Choose another {argument('out')}."
            )
    _require_writable(target.parent)
    return target


def output_folder(path: PathLike, marker: str, kind: str) -> Location:
    """A folder that is new, empty, or already ours, as its `marker` file shows."""
    folder = locate(path)
    if folder.is_file():
        raise UserError(f"{folder}: this is a file. {argument('out')} must name a folder.")
    if folder.children() and not (folder / marker).is_file():
        raise UserError(f"{folder}: it holds other files and is not a {kind} folder. Choose a new {argument('out')}.")
    _require_writable(folder)
    return folder


def _require_writable(folder: Location) -> None:
    """Only a real write tells: permission bits say nothing of a read-only disk or bucket."""
    nearest = folder
    while nearest.is_local and not nearest.exists():
        nearest = nearest.parent
    trial = replace(nearest / f".{uuid.uuid4().hex}.tmp", label=folder.label)
    trial.write(b"")
    trial.delete()
