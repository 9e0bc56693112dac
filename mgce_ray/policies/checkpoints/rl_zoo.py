"""The folders that RL Baselines3 Zoo writes: which file is the model, and how its training saw the game.

A run's folder holds ENV.zip and ENV/{config.yml,args.yml,vecnormalize.pkl}. On Hugging Face they lie side by side.
"""

import importlib
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from gymnasium import Wrapper

from mgce_ray.common.errors import UserError, listing

CONFIG_FILE, ARGUMENTS_FILE = "config.yml", "args.yml"
STATISTICS_FILES = ("vecnormalize.pkl", "vec_normalize.pkl")
_ORDERED_DICT = "python/object/apply:collections.OrderedDict"
# Where the wrappers of older runs live now.
_MOVED_WRAPPERS = {
    r"^(utils|rl_zoo3?)\.wrappers\.(?=TimeFeatureWrapper$)": "sb3_contrib.common.wrappers.",
    r"^(utils|rl_zoo)\.wrappers\.": "rl_zoo3.wrappers.",
    r"^gym(nasium)?\.wrappers\.(\w+\.)?": "gymnasium.wrappers.",
    r"^gym_minigrid\.": "minigrid.",
    r"\.GrayScaleObservation$": ".GrayscaleObservation",
}
_PASSIVE_VEC_WRAPPERS = ("VecMonitor", "VecCheckNan", "VecVideoRecorder")  # these change nothing that a policy sees


@dataclass(frozen=True)
class ZooRun:
    """One model of an RL Zoo run, with the run's settings."""

    model: Path
    settings_folder: Path  # where config.yml is

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_settings(self.settings_folder / CONFIG_FILE)

    @property
    def settings_files(self) -> set[Path]:
        return {
            file
            for file in (self.settings_folder / CONFIG_FILE, self.settings_folder / ARGUMENTS_FILE)
            if file.is_file()
        }

    @property
    def normalises(self) -> bool:
        """Whether observations were normalised. The setting may be Python source, which is not evaluated."""
        setting = self.config.get("normalize")
        return bool(setting) and not re.search(r"norm_obs['\"]?\s*[=:]\s*False", str(setting))

    @property
    def frame_stack(self) -> int:
        frames = self.config.get("frame_stack") or 1
        if not isinstance(frames, int) or frames < 1:
            raise UserError(f"{CONFIG_FILE}: frame_stack is {frames!r}, not a number of frames.")
        return frames

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The game's parameters in training. Those of the command line win, as in RL Zoo."""
        arguments = (
            _read_settings(self.settings_folder / ARGUMENTS_FILE)
            if (self.settings_folder / ARGUMENTS_FILE).is_file()
            else {}
        )
        return arguments.get("env_kwargs") or self.config.get("env_kwargs") or {}

    def wrappers(self) -> list[tuple[type[Wrapper], dict[str, Any]]]:
        """Each class with its arguments, innermost first."""
        for name, _ in _wrapper_entries(self.config.get("vec_env_wrapper")):
            if not name.endswith(_PASSIVE_VEC_WRAPPERS):
                raise UserError(
                    f"{CONFIG_FILE} names the vec_env_wrapper {name}, which is not supported. "
                    "Wrap the model in a Python policy."
                )
        return [(_wrapper_class(name), options) for name, options in _wrapper_entries(self.config.get("env_wrapper"))]


def find_run(path: Path) -> ZooRun | None:
    """The run that `path` is the folder of, or a model of. None if RL Zoo did not write it."""
    settings_folder = _settings_folder(path if path.is_dir() else path.parent, path.stem)
    if settings_folder is None:
        return None
    return ZooRun(_final_model(path, settings_folder) if path.is_dir() else path, settings_folder)


def _is_model(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return "policy.pth" in archive.namelist()


def _settings_folder(folder: Path, stem: str) -> Path | None:
    """The subfolder of `folder` that is named after a game and holds its settings, or else `folder` if that does."""
    # A subfolder that holds a model is another run.
    subfolders = [file.parent for file in folder.glob(f"*/{CONFIG_FILE}") if not any(file.parent.glob("*.zip"))]
    subfolders = [
        subfolder
        for subfolder in subfolders
        if re.search(r"-v\d+$", subfolder.name) or (subfolder.name == stem and _has_zoo_settings(subfolder))
    ]
    subfolders = [subfolder for subfolder in subfolders if subfolder.name == stem] or subfolders
    if len(subfolders) == 1:
        return subfolders[0]
    return folder if _has_zoo_settings(folder) else None


def _has_zoo_settings(folder: Path) -> bool:
    """Other programs write a config.yml too. RL Zoo's has args.yml beside it, or is a dumped OrderedDict."""
    config = folder / CONFIG_FILE
    return config.is_file() and ((folder / ARGUMENTS_FILE).is_file() or _ORDERED_DICT.encode() in config.read_bytes())


def _final_model(folder: Path, settings_folder: Path) -> Path:
    if (final := folder / f"{settings_folder.name}.zip").is_file():
        return final
    models = sorted(filter(_is_model, folder.glob("*.zip")))
    if len(models) == 1:
        return models[0]
    if models:
        raise UserError(f"{folder} has no final model, but {listing(m.name for m in models)}. Name one, or *.zip.")
    raise UserError(f"{folder} has RL Zoo's settings but no whole model. Did training, or the download, finish?")


@dataclass(frozen=True)
class _PythonObject:
    """A placeholder for a YAML value that could be built only by running Python code."""

    tag: str


class _Loader(yaml.SafeLoader):
    """RL Zoo writes its settings with Python's tags, and reads them with a loader that runs them. This one does not."""


def _construct(loader: yaml.SafeLoader, tag: str, node: Any) -> Any:
    if f"python/{tag}" == _ORDERED_DICT:
        return dict(*loader.construct_sequence(node, deep=True))
    if tag == "tuple":
        return tuple(loader.construct_sequence(node, deep=True))
    return _PythonObject(tag)


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _construct)


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(file.read_bytes(), _Loader))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UserError(f"cannot read {file} as RL Zoo's settings: {error}") from error


def _wrapper_entries(setting: Any) -> list[tuple[str, dict[str, Any]]]:
    """The setting is a name, or {name: arguments}, or a list of those."""
    if not setting:
        return []
    entries = []
    for entry in setting if isinstance(setting, list) else [setting]:
        name, options = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
        if isinstance(name, _PythonObject) and name.tag.startswith("name:"):
            name = name.tag.removeprefix("name:")
        if not (isinstance(name, str) and isinstance(options or {}, dict) and _is_plain_data(options)):
            raise UserError(f"{CONFIG_FILE}: {entry!r} is not a wrapper's name with plain arguments.")
        entries.append((name, options or {}))
    return entries


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain_data, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, _PythonObject)


def _wrapper_class(written: str) -> type[Wrapper]:
    current = written
    for old, new in _MOVED_WRAPPERS.items():
        current = re.sub(old, new, current)
    # `utils` may also be the user's own package, so the name as written comes first.
    for name in (written, current):
        module, _, attribute = name.rpartition(".")
        try:
            wrapper = getattr(importlib.import_module(module), attribute, None) if module else None
            missing = None
        except ImportError as error:
            wrapper, missing = None, error.name or module
        if isinstance(wrapper, type) and issubclass(wrapper, Wrapper):
            return wrapper
    if missing:
        package = missing.partition(".")[0]
        raise UserError(
            f"{CONFIG_FILE} names the wrapper {written}, which needs the module {missing!r}. "
            f"Install {package}, or put it beside the study if it is your own."
        )
    raise UserError(f"{CONFIG_FILE} names the wrapper {written}, but {current} is not a gymnasium.Wrapper.")
