"""`submit`: any other command as a Ray job, with the files that it needs."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.common.storage import locate
from mgce_ray.common.user_code import relative_layout
from mgce_ray.core.study_file import CONFIGS, dump_study, read_any_study
from mgce_ray.distributed.jobs import Jobs

FLAGS = {"--json", "--verify", "--pairs", "--ablation", "--lower-is-better", "--help"}
FILE_OPTIONS = {"--tags", "--scenarios", "--trials", "--scores", "--units", "--enemies"}
_PACKAGE = Path(__file__).parents[1]
_UNSHIPPED = shutil.ignore_patterns("__pycache__", "episodes", "verification", "previous")


@dataclass(frozen=True)
class Submission:
    job: str
    status: int | None  # the job's exit status, or None if it was not followed


def submit(
    command: Sequence[object],
    address: str,
    *,
    detach: bool = False,
    env: Sequence[str] | None = None,
    installed: bool = False,
    pip: bool = False,
) -> Submission:
    """Run `mgce COMMAND` on the cluster whose dashboard is at `address`.

    Local inputs are shipped, and so is this package unless it is `installed` there. `pip` has Ray install its
    libraries too. `env` names variables to pass on.
    """
    env = env or ()
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address {address}: give the URL of Ray's dashboard, such as http://127.0.0.1:8265.")
    for name in [name for name in env if name not in os.environ][:1]:
        raise UserError(f"--env {name}: there is no such variable here. Export it, and give only its name.")
    words = [part for word in map(str, command) for part in (word.split("=", 1) if word.startswith("--") else [word])]
    with tempfile.TemporaryDirectory(prefix="mgce-submit-") as staging:
        work = Path(staging, "work")
        work.mkdir()
        words = _staged(words[1:] if words[:1] == ["mgce"] else words, work)
        runtime_env: dict[str, Any] = {"env_vars": {name: os.environ[name] for name in env} | {"PYTHONUNBUFFERED": "1"}}
        if not installed:
            shutil.copytree(_PACKAGE, work / "mgce_ray", ignore=shutil.ignore_patterns("__pycache__"))
            shutil.copytree(CONFIGS, work / "mgce_ray" / "configs", dirs_exist_ok=True)
        if pip:
            runtime_env["pip"] = [
                r for r in requires("mgce-ray") or () if "extra ==" not in r and not r.startswith("ray")
            ]
        jobs = Jobs(address)
        shipped = {"working_dir": str(work)} if any(work.iterdir()) else {}
        job = jobs.submit(shlex.join(["python", "-m", "mgce_ray", *words]), runtime_env | shipped)
    known = shlex.join(["--address", address, job])
    log.warning("Submitted %s. It goes on if you leave.", job)
    for action in ("status", "logs", "stop"):
        log.warning("  ray job %s %s", action, known)
    return Submission(job, None if detach else jobs.follow(job))


def _staged(words: list[str], work: Path) -> list[str]:
    """The command, with its inputs copied into `work` and named there."""
    if not words or words[0].startswith("-") or words[0] == "submit":
        raise UserError(
            "give the command after --, as in: mgce submit --address URL -- run study.yaml --out s3://b/run"
        )
    # These write beside their input, which must therefore stay where it is.
    in_place = words[0] == "learn" or (words[0] == "report" and "--out" not in words)
    staged = words[: 1 + (words[0] == "battle")]
    for before, word in zip(words[len(staged) - 1 :], words[len(staged) :], strict=False):
        positional = not word.startswith("--") and (not before.startswith("--") or before in FLAGS)
        if before == "--out" or (positional and in_place):
            if not (os.path.isabs(word) or "://" in word):
                raise UserError(
                    f"{word}: results there would vanish with the job. Give a URI such as s3://bucket/run, or an "
                    "absolute path on the cluster's head."
                )
        elif positional or before in FILE_OPTIONS:
            name, sign, path = word.rpartition("=") if words[0] == "serve" else ("", "", word)
            if os.path.exists(path):
                copy = _ship(Path(os.path.abspath(path)), work / "inputs" / str(len(staged)))
                word = name + sign + os.path.relpath(copy, work)
        staged.append(word)
    return staged


def _ship(source: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    if source.is_dir():
        return shutil.copytree(source, folder / source.name, ignore=_UNSHIPPED)
    if source.suffix.lower() not in (".yaml", ".yml"):
        return Path(shutil.copy(source, folder / source.name))
    from mgce_ray.rollouts.files_to_ship import needed_files

    study = read_any_study(locate(source))
    paths = [os.path.relpath(file, study.root) for file in needed_files(study) if file.is_relative_to(study.root)]
    root = Path(folder, "files", relative_layout(study.root, paths))
    root.mkdir(parents=True)
    for path in paths:
        os.makedirs(os.path.dirname(copy := os.path.normpath(root / path)), exist_ok=True)
        shutil.copy(Path(study.root, path), copy)
    (folder / source.name).write_text(dump_study(study.model_copy(update={"root": os.path.relpath(root, folder)})))
    return folder / source.name
