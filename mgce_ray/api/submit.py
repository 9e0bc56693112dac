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

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.common.storage import locate
from mgce_ray.common.user_code import relative_layout
from mgce_ray.core.study_file import CONFIGS, dump_study, load_study
from mgce_ray.distributed.jobs import JobClient

# To find a command's input files, `submit` must know which options take no value, and which take a file.
# A test compares the flags with those of the command line.
FLAGS = {"--json", "--verify", "--pairs", "--ablation", "--lower-is-better", "--next-pick", "--raw", "--help"}
FILE_OPTIONS = {"--tags", "--scenarios", "--trials", "--scores", "--units", "--enemies", "--from", "--from-model"}
_PACKAGE = Path(__file__).parents[1]
# The bulky parts of a run folder, which commands that take it as an input do not need.
_NOT_SHIPPED = shutil.ignore_patterns("__pycache__", "episodes", "verification", "previous")


@dataclass(frozen=True)
class Submission:
    job: str  # its id, for `ray job status`, `logs` and `stop`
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
    """Run `mgce COMMAND` as a job on a Ray cluster, and print its log. Its local input files are shipped with it.

    Args:
        command: the words of the command, such as `["run", "study.yaml", "--out", "s3://bucket/run"]`. Results must go
            to a URI, or to an absolute path on the cluster's head.
        address: the URL of the cluster's dashboard, such as `http://127.0.0.1:8265`.
        detach: return as soon as the job is submitted, without following its log.
        env: the names of environment variables to pass on to the job.
        installed: use the cluster's own mgce-ray, and do not ship this one.
        pip: have Ray install the libraries that mgce-ray needs.

    Returns:
        `job`, the job's id; and `status`, its exit status, which is None with `detach`.

    Raises:
        UserError: the cluster cannot be reached or refuses the job, or the results would vanish with the job's folder.

    Example:
        With the URL of a cluster's dashboard in the variable RAY_API_SERVER_ADDRESS:

        >>> import os
        >>> import mgce_ray
        >>> mgce_ray.submit(["check", "pursuit"], os.environ["RAY_API_SERVER_ADDRESS"], detach=True)
        Submission(job='raysubmit_...', status=None)
    """
    if not address.startswith(("http://", "https://")):
        raise UserError(
            f"{argument('address', address)}: give the URL of Ray's dashboard, such as http://127.0.0.1:8265."
        )
    runtime_env: dict[str, Any] = {"env_vars": _variables(env or ()) | {"PYTHONUNBUFFERED": "1"}}
    with tempfile.TemporaryDirectory(prefix="mgce-submit-") as staging:
        working_dir = Path(staging, "work")
        working_dir.mkdir()
        words = _stage_inputs(_words(command), working_dir)
        if not installed:
            shutil.copytree(_PACKAGE, working_dir / "mgce_ray", ignore=shutil.ignore_patterns("__pycache__"))
            shutil.copytree(CONFIGS, working_dir / "mgce_ray" / "configs", dirs_exist_ok=True)
        if pip:
            runtime_env["pip"] = _libraries()
        if any(working_dir.iterdir()):
            runtime_env["working_dir"] = str(working_dir)
        client = JobClient(address)
        job = client.submit(shlex.join(["python", "-m", "mgce_ray", *words]), runtime_env)
    log.warning("Submitted %s. It goes on if you leave.", job)
    for action in ("status", "logs", "stop"):
        log.warning("  ray job %s %s", action, shlex.join(["--address", address, job]))
    return Submission(job, None if detach else client.follow(job))


def _variables(names: Sequence[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        raise UserError(
            f"{argument('env', missing[0])}: there is no such variable here. Export it, and give only its name."
        )
    return {name: os.environ[name] for name in names}


def _libraries() -> list[str]:
    """What this package requires, without its extras and without Ray, which must stay the cluster's own."""
    return [line for line in requires("mgce-ray") or () if "extra ==" not in line and not line.startswith("ray")]


def _words(command: Sequence[object]) -> list[str]:
    """The command without a leading `mgce`, and with each `--option=value` as two words."""
    words = []
    for word in map(str, command):
        words += word.split("=", 1) if word.startswith("--") else [word]
    return words[1:] if words[:1] == ["mgce"] else words


def _stage_inputs(words: list[str], working_dir: Path) -> list[str]:
    """Copy the command's inputs into the job's `working_dir`, and return the command that names the copies."""
    if not words or words[0].startswith("-") or words[0] == "submit":
        raise UserError(
            "give the command after --, as in: mgce submit --address URL -- run study.yaml --out s3://b/run"
        )
    command = words[0]
    writes_beside_input = command == "learn" or (command == "report" and "--out" not in words)
    first_argument = 2 if command == "battle" else 1
    staged = list(words)
    for position in range(first_argument, len(words)):
        previous, word = words[position - 1], words[position]
        is_option_value = previous.startswith("--") and previous not in FLAGS
        is_positional = not word.startswith("--") and not is_option_value
        if previous == "--out" or (is_positional and writes_beside_input):
            _require_lasting(word)
        elif is_positional or previous in FILE_OPTIONS:
            name, equals, path = word.rpartition("=") if command == "serve" else ("", "", word)
            if os.path.exists(path):
                copy = _copy_input(Path(os.path.abspath(path)), working_dir / "inputs" / str(position))
                staged[position] = name + equals + os.path.relpath(copy, working_dir)
    return staged


def _require_lasting(destination: str) -> None:
    """A relative path is in the job's working folder, which Ray deletes."""
    if not (os.path.isabs(destination) or "://" in destination):
        raise UserError(
            f"{destination}: results there would vanish with the job. Give a URI such as s3://bucket/run, or an "
            "absolute path on the cluster's head."
        )


def _copy_input(source: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    if source.is_dir():
        return shutil.copytree(source, folder / source.name, ignore=_NOT_SHIPPED)
    if source.suffix.lower() in (".yaml", ".yml"):
        return _copy_study(source, folder)
    return Path(shutil.copy(source, folder / source.name))


def _copy_study(source: Path, folder: Path) -> Path:
    """Copy the files that the study needs, in their relative places, and write a study whose root is among them."""
    from mgce_ray.rollouts.files_to_ship import needed_files

    study = load_study(locate(source))
    paths = [os.path.relpath(file, study.root) for file in needed_files(study) if file.is_relative_to(study.root)]
    root = Path(folder, "files", relative_layout(study.root, paths))
    root.mkdir(parents=True)
    for path in paths:
        copy = Path(os.path.normpath(root / path))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(study.root, path), copy)
    (folder / source.name).write_text(dump_study(study.model_copy(update={"root": os.path.relpath(root, folder)})))
    return folder / source.name
