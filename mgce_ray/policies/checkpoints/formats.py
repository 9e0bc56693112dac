"""Telling which framework wrote a checkpoint, and which other files belong to it, without importing any."""

import importlib.util
import json
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from gymnasium import Wrapper

from mgce_ray.common.errors import UserError
from mgce_ray.common.user_code import add_to_path
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.network_cache import external_weights
from mgce_ray.policies.checkpoints.rl_zoo import STATISTICS, ZooRun, find_run
from mgce_ray.policies.frame_stack import with_frame_stack
from mgce_ray.policies.policy import Policy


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
LEARNT = Format("mgce learn", "..learnt.team_policy:load_learned")
STATE_DICT = Format("torch", "state_dicts:load_state_dict")
_NAME_IT = "Name its class beside `policy`, as in {policy: FILE, network: my_module:MyNetwork}."
RECORD_KEY, WEIGHTS_FORMAT = "mgce_ray", 1


def training_record(path: Path) -> dict[str, Any]:
    """What `mgce learn` stored with a policy: its game, seed, steps, settings and team."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {})[RECORD_KEY])
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"{path.name} was not written by `mgce learn`, or is damaged. {_NAME_IT}") from error
    if record["format_version"] > WEIGHTS_FORMAT:
        raise UserError(f"{path.name} is in a newer format than this release reads. Upgrade mgce-ray.")
    return record


def learnt_identity(path: Path) -> str | None:
    """None for weights that are missing or unreadable."""
    try:
        return training_record(path)["identity"] if path.is_file() else None
    except UserError:
        return None


def format_of(path: Path, spec: StrategySpec) -> Format:
    if path.is_dir():
        return SB3 if not rllib_algorithm(path) and find_run(path) else RLLIB
    if path.suffix == ".onnx":
        return ONNX
    if path.suffix == ".safetensors" and not (spec.network and learnt_identity(path) is None):
        training_record(path)
        return LEARNT
    entries = set()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            entries = {entry.rpartition("/")[2] for entry in archive.namelist()}
    for marker, found in (("policy.pth", SB3), ("archive_format", EXPORT), ("constants.pkl", TORCHSCRIPT)):
        if marker in entries:
            return found
    if spec.network:
        return STATE_DICT
    if "data.pkl" in entries:
        raise UserError(f"{path.name} was written by torch.save, so it holds weights but not the network. {_NAME_IT}")
    raise UserError(
        f"{path.name} is not a torch.export, TorchScript, ONNX or Stable-Baselines3 file. Is it whole? "
        "If it holds only weights, name their class with `network: my_module:MyNetwork`."
    )


def checkpoint_files(path: Path, spec: StrategySpec) -> set[Path]:
    """Every file that loading reads. A copy of only these, in the same layout, loads as the original does.

    Also refuses a checkpoint whose framework is not installed.

    Args:
        path: the checkpoint's file or folder.
        spec: the strategy that names it. The files of its `statistics` and `network` are not included.
    """
    kind = format_of(path, spec)
    if not all(map(importlib.util.find_spec, kind.needs)):
        raise UserError(
            f"{path.name} needs {kind.name}, which is not installed. In a clone of mgce-ray, run: "
            f'pip install ".[{kind.extra}]"'
        )
    if kind is RLLIB:
        return {file for file in (rllib_algorithm(path) or path).rglob("*") if file.is_file()}
    if kind is not SB3:
        return {path, external_weights(path)} if external_weights(path).is_file() else {path}
    run = find_run(path)
    model = run.model if run else path
    found = statistics_beside(model, run)
    return {model, *(run.files if run else ()), *([found.file] if found else ())}


def checkpoint_wrappers(path: Path, spec: StrategySpec, root: str) -> list[tuple[type[Wrapper], dict[str, Any]]]:
    """The Gymnasium wrappers that the checkpoint's RL Zoo run names, each with its arguments, innermost first.

    Args:
        path: the checkpoint's file or folder.
        spec: the strategy that names it.
        root: the study's folder, where the user's own wrappers are found.
    """
    run = find_run(path) if format_of(path, spec) is SB3 else None
    add_to_path(root)
    try:
        return run.wrappers() if run else []
    except UserError as error:
        raise UserError(f"{path.name}: {error}") from error


def applies_statistics(path: Path, spec: StrategySpec) -> bool:
    """Whether `load_checkpoint` itself applies `spec.statistics` to the checkpoint at `path`."""
    return format_of(path, spec) is SB3


def load_checkpoint(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    """The policy that a checkpoint holds.

    Args:
        path: the checkpoint's file or folder.
        spec: the strategy that names it, with `statistics` as an absolute path.
        seat: the agents to play, with the spaces that they have inside `checkpoint_wrappers`.
        root: the study's folder, where the user's own classes are found.
    """
    kind = format_of(path, spec)
    module, function = kind.loader.split(":")
    add_to_path(root)
    try:
        load = partial(
            getattr(importlib.import_module(module if module[0] == "." else f".{module}", __package__), function),
            path,
            spec,
        )
        if kind is SB3:  # it stacks frames itself, on the same side of its statistics as training did
            return load(seat)
        return with_frame_stack(partial(load, root=root) if kind is STATE_DICT else load, spec.frame_stack, seat)
    except Exception as error:
        cause = (
            f"{error}"
            if isinstance(error, UserError)
            else f"{kind.name} cannot load it ({type(error).__name__}: {error})."
        )
        if kind in (EXPORT, TORCHSCRIPT) and re.search("cuda|cudnn|nvidia", cause, re.IGNORECASE):
            cause += " It works only on a GPU. Export it again after network.cpu(), with example inputs on the CPU."
        raise UserError(f"{path.name}: {cause}") from error


class FoundStatistics(NamedTuple):
    file: Path
    is_its_own: bool  # whether its name or a run's settings tie it to the checkpoint, and not only its folder


def statistics_beside(checkpoint: Path, run: ZooRun | None) -> FoundStatistics | None:
    """Where Stable-Baselines3's callback, RL Zoo and the documentation put VecNormalize's file for a `checkpoint`."""
    folder, stem = checkpoint.parent, checkpoint.stem
    names = [re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem) + ".pkl"] * stem.endswith("_steps")
    own = [folder / name for name in (*names, f"{stem}_vecnormalize.pkl", f"{stem}/vecnormalize.pkl")]
    own += [run.settings / name for name in STATISTICS] if run else []
    # Beside several checkpoints, these could be any one's.
    loose = [folder / name for name in STATISTICS] if len(list(folder.glob("*.zip"))) == 1 else []
    return next((FoundStatistics(file, file in own) for file in own + loose if file.is_file()), None)


def rllib_algorithm(path: Path) -> Path | None:
    """The algorithm's checkpoint that `path` is, or lies in."""
    return next((folder for folder in (path, *path.parents[:4]) if (folder / "rllib_checkpoint.json").is_file()), None)
