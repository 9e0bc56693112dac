"""The table of checkpoint formats, and loading a checkpoint through it. No framework is imported until then."""

import importlib.util
import pkgutil
import re
from pathlib import Path

from mgce_ray.common.errors import UserError
from mgce_ray.common.user_code import add_to_path
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.checkpoint_format import CheckpointFormat, Wrappers, zip_entries
from mgce_ray.policies.checkpoints.rllib_files import rllib_files
from mgce_ray.policies.checkpoints.sb3_files import is_sb3, sb3_files, sb3_wrappers
from mgce_ray.policies.frame_stack import with_frame_stack
from mgce_ray.policies.learnt.training_record import NAME_THE_NETWORK, training_record
from mgce_ray.policies.policy import Policy


def learnt_identity(path: Path) -> str | None:
    """The identity of the training job that wrote these weights. None if they are missing or unreadable."""
    try:
        return training_record(path)["identity"] if path.is_file() else None
    except UserError:
        return None


def _is_learnt(path: Path, spec: StrategySpec) -> bool:
    """Any other safetensors file needs a `network`, and is refused here if the strategy names none."""
    if path.suffix != ".safetensors" or path.is_dir():
        return False
    if spec.network:
        return learnt_identity(path) is not None
    training_record(path)
    return True


def _advise_cpu_export(message: str) -> str:
    if re.search("cuda|cudnn|nvidia", message, re.IGNORECASE):
        return "It works only on a GPU. Export it again after network.cpu(), with example inputs on the CPU."
    return ""


# The first row that recognises a checkpoint loads it. The last two take whatever is left, so add new rows above them.
FORMATS = [
    CheckpointFormat(
        "ONNX",
        recognises=lambda path, spec: path.suffix == ".onnx" and not path.is_dir(),
        loader="mgce_ray.policies.checkpoints.onnx_networks:load_onnx",
        needs=("onnxruntime",),
        extra="onnx",
    ),
    CheckpointFormat("mgce learn", recognises=_is_learnt, loader="mgce_ray.policies.learnt.learnt_policy:load_learnt"),
    CheckpointFormat(
        "Stable-Baselines3",
        recognises=is_sb3,
        loader="mgce_ray.policies.checkpoints.sb3:load_sb3",
        files=sb3_files,
        wrappers=sb3_wrappers,
        applies_statistics=True,
        stacks_frames=True,  # before or after the statistics, whichever training did
        needs=("stable_baselines3",),
        extra="sb3",
    ),
    CheckpointFormat(
        "torch.export",
        recognises=lambda path, spec: "archive_format" in zip_entries(path),
        loader="mgce_ray.policies.checkpoints.torch_networks:load_exported",
        advice=_advise_cpu_export,
    ),
    CheckpointFormat(
        "TorchScript",
        recognises=lambda path, spec: "constants.pkl" in zip_entries(path),
        loader="mgce_ray.policies.checkpoints.torch_networks:load_torchscript",
        advice=_advise_cpu_export,
    ),
    CheckpointFormat(
        "RLlib",
        recognises=lambda path, spec: path.is_dir(),
        loader="mgce_ray.policies.checkpoints.rllib:load_rllib",
        files=rllib_files,
        needs=("tree", "lz4", "ormsgpack"),
        extra="rllib",
    ),
    CheckpointFormat(
        "torch",
        recognises=lambda path, spec: bool(spec.network),
        loader="mgce_ray.policies.checkpoints.state_dicts:load_state_dict",
    ),
]


def format_of(path: Path, spec: StrategySpec) -> CheckpointFormat:
    """The format of the checkpoint at `path`, which the strategy `spec` names."""
    for checkpoint_format in FORMATS:
        if checkpoint_format.recognises(path, spec):
            return checkpoint_format
    if "data.pkl" in zip_entries(path):
        raise UserError(
            f"{path.name} was written by torch.save, so it holds weights but not the network. {NAME_THE_NETWORK}"
        )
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
    checkpoint_format = format_of(path, spec)
    if not all(map(importlib.util.find_spec, checkpoint_format.needs)):
        raise UserError(
            f"{path.name} needs {checkpoint_format.name}, which is not installed. In a clone of mgce-ray, run: "
            f'pip install ".[{checkpoint_format.extra}]"'
        )
    return checkpoint_format.files(path)


def checkpoint_wrappers(path: Path, spec: StrategySpec, root: str) -> Wrappers:
    """The Gymnasium wrappers that the checkpoint was trained with, each with its arguments, innermost first.

    Args:
        path: the checkpoint's file or folder.
        spec: the strategy that names it.
        root: the study's folder, where the user's own wrappers are found.
    """
    checkpoint_format = format_of(path, spec)
    add_to_path(root)
    try:
        return checkpoint_format.wrappers(path)
    except UserError as error:
        raise UserError(f"{path.name}: {error}") from error


def applies_statistics(path: Path, spec: StrategySpec) -> bool:
    """Whether `load_checkpoint` itself applies `spec.statistics` to the checkpoint at `path`."""
    return format_of(path, spec).applies_statistics


def load_checkpoint(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    """The policy that a checkpoint holds.

    Args:
        path: the checkpoint's file or folder.
        spec: the strategy that names it, with `statistics` as an absolute path.
        seat: the agents to play, with the spaces that they have inside `checkpoint_wrappers`.
        root: the study's folder, where the user's own classes are found.
    """
    checkpoint_format = format_of(path, spec)
    frames = None if checkpoint_format.stacks_frames else spec.frame_stack
    add_to_path(root)
    try:
        load = pkgutil.resolve_name(checkpoint_format.loader)
        return with_frame_stack(lambda stacked: load(path, spec, stacked, root), frames, seat)
    except Exception as error:
        cause = str(error)
        if not isinstance(error, UserError):
            cause = f"{checkpoint_format.name} cannot load it ({type(error).__name__}: {error})."
        raise UserError(f"{path.name}: {cause} {checkpoint_format.advice(cause)}".rstrip()) from error
