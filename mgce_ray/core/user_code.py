"""Users' `module:name` references: importing them, and knowing when what they do may have changed."""

import ast
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from mgce_ray.core.errors import UserError, suggest

REFERENCE = re.compile(r"[\w.]+:[\w.]+")
# Weights and settings. Other files that code names are as likely its logs, which change with every run.
INPUT_SUFFIXES = (
    *(".bin", ".ckpt", ".h5", ".joblib", ".npy", ".npz", ".onnx", ".pickle", ".pkl", ".pt", ".pt2", ".pth"),
    *(".safetensors", ".zip", ".json", ".toml", ".yaml", ".yml"),
)


def import_reference(reference: str, root: str) -> Any:
    module_name, _, attribute = reference.partition(":")
    module = import_module(module_name, root)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        remedy = suggest(attribute, (name for name in vars(module) if not name.startswith("_")))
        raise UserError(f"the module {module_name!r} has no {attribute!r}. {remedy}") from error


def enter_root(root: str) -> None:
    """In a worker: relative paths in users' code and parameters resolve beside the study."""
    with suppress(OSError):  # a bundled study needs no folder on other nodes
        os.chdir(root)
    # Python trusts bytecode whose source has the same size and second, which a quick edit can have.
    sys.dont_write_bytecode = True


def relative_layout(root: str, paths: Iterable[str]) -> str:
    """The end of `root` that a copy needs, for those of the `paths` that start with `..` to stay inside it."""
    return os.path.relpath(root, os.path.commonpath([root, *(os.path.normpath(Path(root, path)) for path in paths)]))


def add_to_path(root: str) -> None:
    if root not in sys.path:
        sys.path.insert(0, root)


def import_module(name: str, root: str) -> Any:
    add_to_path(root)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise UserError(
            f"importing {name!r} raised {type(error).__name__}: {error}. "
            "Fix that; a script's own work belongs under `if __name__ == '__main__'`."
        ) from error


def module_files(module: str, root: str) -> set[Path]:
    """The files that decide what a module does, found without running it.

    They are its package's sources, the modules beside the study that it imports, directly or not, and the
    files there that it names in a string, such as a checkpoint that it loads.
    """
    package = module.partition(".")[0]
    files = _sources(package, root)
    if files:
        return _with_dependencies(files, root)
    if files := _sources(package, None):
        return files
    raise UserError(f"there is no module {package!r}. Install it, or put {package}.py in {root}.")


def named_files(values: Iterable[Any], root: str, any_suffix: bool = False) -> set[Path]:
    """The weights and settings files that any of the strings among `values` name, at any depth.

    With `any_suffix`, also every other file that one names by a relative path, logs apart.
    """
    files = set()
    for value in values:
        if isinstance(value, dict | list):
            files |= named_files(value.values() if isinstance(value, dict) else value, root, any_suffix)
        elif isinstance(value, str):
            beside = any_suffix and not (os.path.isabs(value) or value.endswith(".log"))
            if beside or value.endswith(INPUT_SUFFIXES):
                files.add(Path(root, value))
            files.add(Path(root, f"{value}.zip"))  # Stable-Baselines3 adds the suffix itself
    return set(filter(os.path.isfile, files))


def _sources(package: str, root: str | None) -> set[Path]:
    if not package.isidentifier():
        return set()
    spec = PathFinder.find_spec(package, [root]) if root else importlib.util.find_spec(package)
    if spec is None:
        return set()
    if spec.submodule_search_locations:
        return {file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py")}
    return {Path(spec.origin)} if spec.origin and spec.has_location else set()


def _with_dependencies(sources: set[Path], root: str) -> set[Path]:
    found, pending = set(sources), list(sources)
    while pending:
        source = pending.pop()
        try:
            nodes = list(ast.walk(ast.parse(source.read_bytes()))) if source.suffix == ".py" else []
        except SyntaxError:
            continue  # importing it reports the error, with its place
        imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
        strings = [node.value for node in nodes if isinstance(node, ast.Constant)]
        imported += [text.partition(":")[0] for text in strings if isinstance(text, str) and REFERENCE.fullmatch(text)]
        new = {file for name in imported for file in _sources(name.partition(".")[0], root)}
        new |= named_files(strings, root) | named_files(strings, str(source.parent))
        pending += new - found
        found |= new
    return found
