"""What a row of the table in formats.py says about a checkpoint format, and helpers for writing one."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import Wrapper

from mgce_ray.core.study import StrategySpec
from mgce_ray.policies.checkpoints.network_cache import external_weights

Wrappers = list[tuple[type[Wrapper], dict[str, Any]]]  # each class with its arguments, innermost first


def single_file(path: Path) -> set[Path]:
    """The file, with its external weights if it has any."""
    return {path, external_weights(path)} if external_weights(path).is_file() else {path}


def zip_entries(path: Path) -> set[str]:
    """The names of the files in a zip archive, without their folders. Empty for anything else."""
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        return {entry.rpartition("/")[2] for entry in archive.namelist()}


@dataclass(frozen=True)
class CheckpointFormat:
    """One format. Only its loader may import the framework, because the rest also runs where nothing is played.

    Attributes:
        name: what messages call it.
        recognises: whether a file or folder, named by this strategy, is in the format.
        loader: `module:function`, imported on first use. It takes the path, the strategy, the seat and the study's
            folder, and returns a `Policy`.
        files: every file that the loader reads for a path.
        wrappers: the Gymnasium wrappers that a checkpoint says it was trained with.
        applies_statistics: whether the loader applies the strategy's `statistics`. If not, its caller does.
        stacks_frames: whether the loader applies the strategy's `frame_stack`. If not, its caller does.
        needs: the optional modules that the loader imports.
        extra: the extra of mgce-ray that installs those.
        advice: a remedy to add to the message of a failure to load, or "".
    """

    name: str
    recognises: Callable[[Path, StrategySpec], bool]
    loader: str
    files: Callable[[Path], set[Path]] = single_file
    wrappers: Callable[[Path], Wrappers] = lambda path: []
    applies_statistics: bool = False
    stacks_frames: bool = False
    needs: tuple[str, ...] = ()
    extra: str = ""
    advice: Callable[[str], str] = lambda message: ""
