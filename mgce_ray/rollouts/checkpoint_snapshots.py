"""A campaign's own copies of its checkpoints, which a training that goes on cannot overwrite."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from mgce_ray.common.errors import UserError
from mgce_ray.common.opened_files import SNAPSHOT_PREFIX
from mgce_ray.core.study import StrategySpec

COPY_ATTEMPTS, RETRY_SECONDS = 5, 0.5


class Snapshot:
    """The copies last as long as this object."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix=SNAPSHOT_PREFIX)
        self.folder = Path(self._folder.name)
        self.places: dict[str, str] = {}  # by a path as the study writes it: its copy, below `folder`
        self.originals: set[Path] = set()
        self._branches: dict[str, Path] = {}

    @property
    def paths(self) -> dict[str, str]:
        """Each copy's absolute path, by the path that the study writes."""
        return {written: str(self.folder / place) for written, place in self.places.items()}

    def take(self, written: str, path: Path, files: set[Path]) -> dict[Path, Path]:
        """Copy a checkpoint, unless that is done already, and return each file's copy.

        Args:
            written: its path, as the study writes it.
            path: where that is.
            files: all that belong to it.
        """
        # Each has a branch to itself, so that no loader finds another checkpoint's files beside its own.
        branch = self._branches.setdefault(written, self.folder / str(len(self._branches)))
        copies = {file: branch / os.path.abspath(file).lstrip("/") for file in files}
        self.places[written] = os.path.relpath(branch / os.path.abspath(path).lstrip("/"), self.folder)
        self.originals |= files
        for file, copy in copies.items():
            if not copy.exists():
                _copy_whole(file, copy)
        return copies


def _copy_whole(file: Path, copy: Path) -> None:
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(COPY_ATTEMPTS):
            before = file.stat()
            shutil.copyfile(file, copy)
            if (copy.stat().st_size, file.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns):
                return
            time.sleep(RETRY_SECONDS)
    except OSError as error:
        raise UserError(
            f"cannot copy {file} for this campaign: {error.strerror}. Check its permissions, and the room in TMPDIR."
        ) from error
    raise UserError(f"{file} keeps changing while it is read. Name a copy of it.")


def redirected(spec: StrategySpec, copies: Mapping[str, str]) -> StrategySpec:
    """The strategy `spec`, with each path that is in `copies` replaced by its copy's."""

    def moved(value: str | dict[str, str] | None) -> str | dict[str, str] | None:
        if isinstance(value, dict):
            return {key: copies.get(path, path) for key, path in value.items()}
        return value and copies.get(value, value)

    return spec.model_copy(update={key: moved(getattr(spec, key)) for key in ("policy", "agents", "statistics")})
