"""Telling which framework wrote a checkpoint, and which other files belong to it, without importing any."""

import importlib.util
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from gymnasium import Wrapper

from mgce_ray.core.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.strategies.policy import Policy


class Format(NamedTuple):
    name: str
    loader: str  # module:function, in this package
    needs: tuple[str, ...] = ()  # the modules of its optional extra
    extra: str = ""


EXPORT = Format("torch.export", "torch_networks:load_exported")
TORCHSCRIPT = Format("TorchScript", "torch_networks:load_torchscript")
ONNX = Format("ONNX", "onnx_networks:load_onnx", ("onnxruntime",), "onnx")
SB3 = Format("Stable-Baselines3", "sb3:load_sb3", ("stable_baselines3",), "sb3")
RLLIB = Format("RLlib", "rllib:load_rllib", ("tree", "lz4", "ormsgpack"), "rllib")
LEARNT = Format("mgce learn", "learned:load_learned")
RECORD_KEY, WEIGHTS_FORMAT = "mgce_ray", 1


def training_record(path: Path) -> dict[str, Any]:
    """What `mgce learn` stored with a policy: its game, seed, steps, settings and team."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {})[RECORD_KEY])
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path.name} was not written by `mgce learn`, or is damaged. Name a module:function that loads it."
        ) from error
    if record["format_version"] > WEIGHTS_FORMAT:
        raise UserError(f"{path.name} is in a newer format than this release reads. Upgrade mgce-ray.")
    return record


def learnt_identity(path: Path) -> str | None:
    """None for weights that are missing or unreadable."""
    try:
        return training_record(path)["identity"] if path.is_file() else None
    except UserError:
        return None


def format_of(path: Path) -> Format:
    if path.is_dir():
        return RLLIB
    if path.suffix == ".safetensors":
        training_record(path)
        return LEARNT
    if path.suffix == ".onnx":
        return ONNX
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            entries = {entry.rpartition("/")[2] for entry in archive.namelist()}
        for marker, found in (("policy.pth", SB3), ("archive_format", EXPORT), ("constants.pkl", TORCHSCRIPT)):
            if marker in entries:
                return found
        if "data.pkl" in entries:
            raise UserError(
                f"{path.name} was written by torch.save, so it holds weights but not the network. Save it with "
                "torch.export.save, or name a module:function that loads it."
            )
    raise UserError(f"{path.name} is not a torch.export, TorchScript, ONNX or Stable-Baselines3 file. Is it whole?")


def checkpoint_files(path: Path, spec: StrategySpec) -> set[Path]:
    """Also refuses a checkpoint whose framework is not installed."""
    kind = format_of(path)
    if not all(map(importlib.util.find_spec, kind.needs)):
        raise UserError(
            f"{path.name} needs {kind.name}, which is not installed. In a clone of mgce-ray, run: "
            f'pip install ".[{kind.extra}]"'
        )
    if kind is RLLIB:
        return {file for file in (rllib_algorithm(path) or path).rglob("*") if file.is_file()}
    beside = statistics_beside(path) if kind is SB3 else Path(f"{path}.data")  # where ONNX keeps large weights
    return {path, beside} if beside and beside.is_file() else {path}


def checkpoint_wrappers(path: Path, spec: StrategySpec, root: str) -> list[tuple[type[Wrapper], dict[str, Any]]]:
    return []


def applies_statistics(path: Path, spec: StrategySpec) -> bool:
    return format_of(path) is SB3


def load_checkpoint(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    kind = format_of(path)
    module, function = kind.loader.split(":")
    try:
        return getattr(importlib.import_module(f"{__package__}.{module}"), function)(path, spec, seat)
    except UserError as error:
        raise UserError(f"{path.name}: {error}") from error
    except Exception as error:
        raise UserError(f"{path.name}: {kind.name} cannot load it ({type(error).__name__}: {error}).") from error


def statistics_beside(checkpoint: Path) -> Path | None:
    """Where Stable-Baselines3's callback, its zoo and its documentation put VecNormalize's file."""
    folder, stem = checkpoint.parent, checkpoint.stem
    names = [re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem) + ".pkl"] * stem.endswith("_steps")
    names += [f"{stem}_vecnormalize.pkl", f"{stem}/vecnormalize.pkl"]
    if len(list(folder.glob("*.zip"))) == 1:  # otherwise they could be another checkpoint's
        names += ["vecnormalize.pkl", "vec_normalize.pkl"]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def rllib_algorithm(path: Path) -> Path | None:
    """The algorithm's checkpoint that `path` is, or lies in."""
    return next((folder for folder in (path, *path.parents[:4]) if (folder / "rllib_checkpoint.json").is_file()), None)
