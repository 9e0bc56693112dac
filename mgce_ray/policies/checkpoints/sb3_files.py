"""Recognising a Stable-Baselines3 checkpoint and finding its files, without importing Stable-Baselines3."""

import re
from pathlib import Path
from typing import NamedTuple

from mgce_ray.core.study import StrategySpec
from mgce_ray.policies.checkpoints.checkpoint_format import Wrappers, zip_entries
from mgce_ray.policies.checkpoints.rl_zoo import STATISTICS_FILES, ZooRun, find_run
from mgce_ray.policies.checkpoints.rllib_files import algorithm_folder


class StatisticsFile(NamedTuple):
    path: Path
    is_certain: bool  # whether its name or a run's settings tie it to the checkpoint, and not only its folder


def is_sb3(path: Path, spec: StrategySpec) -> bool:
    """Whether `path` is a model's zip file, or the folder of an RL Zoo run."""
    if path.is_dir():
        return not algorithm_folder(path) and find_run(path) is not None
    return "policy.pth" in zip_entries(path)


def sb3_files(path: Path) -> set[Path]:
    """The model, with its RL Zoo settings and its statistics where it has them."""
    run = find_run(path)
    model = run.model if run else path
    files = {model, *run.settings_files} if run else {model}
    if statistics := statistics_beside(model, run):
        files.add(statistics.path)
    return files


def sb3_wrappers(path: Path) -> Wrappers:
    """Only an RL Zoo run records its wrappers."""
    run = find_run(path)
    return run.wrappers() if run else []


def statistics_beside(checkpoint: Path, run: ZooRun | None) -> StatisticsFile | None:
    """Where Stable-Baselines3's callback, RL Zoo and the documentation put VecNormalize's file for a `checkpoint`."""
    folder, stem = checkpoint.parent, checkpoint.stem
    certain = [folder / f"{stem}_vecnormalize.pkl", folder / stem / "vecnormalize.pkl"]
    if stem.endswith("_steps"):  # CheckpointCallback's naming
        certain.insert(0, folder / (re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", stem) + ".pkl"))
    if run:
        certain += [run.settings_folder / name for name in STATISTICS_FILES]
    # A file with a generic name could belong to any checkpoint in the folder, so it counts only if there is just one.
    generic = [folder / name for name in STATISTICS_FILES] if len(list(folder.glob("*.zip"))) == 1 else []
    return next((StatisticsFile(file, file in certain) for file in certain + generic if file.is_file()), None)
