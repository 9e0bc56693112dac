"""Which files make up an RLlib checkpoint, found without importing RLlib."""

from pathlib import Path

MODULE_DEPTH = 4  # a module lies in ALGORITHM/learner_group/learner/rl_module/NAME


def algorithm_folder(path: Path) -> Path | None:
    """The algorithm's checkpoint that `path` is, or lies in. None for a module that was saved alone."""
    folders = (path, *path.parents[:MODULE_DEPTH])
    return next((folder for folder in folders if (folder / "rllib_checkpoint.json").is_file()), None)


def rllib_files(path: Path) -> set[Path]:
    """The whole algorithm's files, because a module is played with the algorithm's connectors."""
    return {file for file in (algorithm_folder(path) or path).rglob("*") if file.is_file()}
