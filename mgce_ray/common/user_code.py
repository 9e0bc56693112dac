"""Users' `module:name` references: importing them, and finding their files without running them."""

import ast
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.live_objects import PREFIX, is_live, live_value
from mgce_ray.common.opened_files import is_library, reading_for

REFERENCE = re.compile(rf"([\w.]+:|{PREFIX})[\w.]+")
# Weights and settings. Other files that code names are as likely its logs, which change with every run.
INPUT_SUFFIXES = (
    *(".bin", ".ckpt", ".h5", ".joblib", ".npy", ".npz", ".onnx", ".pickle", ".pkl", ".pt", ".pt2", ".pth"),
    *(".safetensors", ".zip", ".json", ".toml", ".yaml", ".yml"),
)
_visit = threading.RLock()  # the working folder and sys.modules belong to the whole process


def import_reference(reference: str, root: str) -> Any:
    """The object that `reference` names, with the study's folder `root` searched first."""
    if is_live(reference):
        add_to_path(root)
        with reading_for(reference):
            return live_value(reference)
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


@contextmanager
def visiting(root: str) -> Iterator[None]:
    """In the caller's process: run a study's code in its folder `root`, and leave none of its modules behind.

    Modules of the same names from elsewhere are hidden meanwhile. Those that the caller imported from `root` are used.
    """
    with _visit, chdir(root) if os.path.isdir(root) else nullcontext():
        path, writes_none = list(sys.path), sys.dont_write_bytecode
        importlib.invalidate_caches()
        namesakes = {
            name: sys.modules.pop(name) for name, is_from_root in _named_as_in(root).items() if not is_from_root
        }
        before = set(sys.modules)
        sys.path.insert(0, root)
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            for name in _named_as_in(root).keys() - before:
                del sys.modules[name]
            sys.modules.update(namesakes)
            sys.path[:], sys.dont_write_bytecode = path, writes_none


def _named_as_in(root: str) -> dict[str, bool]:
    """The imported Python modules that have a file of their name in `root`, and whether they came from it."""
    entries = {entry.removesuffix(".py") for entry in os.listdir(root)} if os.path.isdir(root) else set()
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in entries and name != "__main__":
            expected = Path(root, *name.split("."))
            source = getattr(module, "__file__", None)
            if source is None and expected.is_dir() and hasattr(module, "__path__"):  # a package without __init__.py
                if not any(is_library(Path(folder)) for folder in module.__path__):
                    found[name] = any(Path(folder).resolve() == expected.resolve() for folder in module.__path__)
            elif source and source.endswith(".py") and not is_library(Path(source)):
                files = [
                    file.resolve() for file in (expected.with_suffix(".py"), expected / "__init__.py") if file.is_file()
                ]
                if files:
                    found[name] = Path(source).resolve() in files
    return found


def relative_layout(root: str, paths: Iterable[str]) -> str:
    """The end of `root` that a copy needs, for those of the `paths` that start with `..` to stay inside it."""
    return os.path.relpath(root, os.path.commonpath([root, *(os.path.normpath(Path(root, path)) for path in paths)]))


def add_to_path(root: str) -> None:
    if root not in sys.path:
        sys.path.insert(0, root)


def import_module(name: str, root: str) -> Any:
    add_to_path(root)
    try:
        with reading_for(package_of(name)):  # it is imported once, for all who use it
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise UserError(
            f"importing {name!r} raised {type(error).__name__}: {error}. "
            "Fix that; a script's own work belongs under `if __name__ == '__main__'`."
        ) from error


def package_of(reference: str) -> str:
    """The top-level name in a `reference` such as `package.module:name`. A live object counts as its own package."""
    return reference if is_live(reference) else re.split("[.:]", reference)[0]


def module_files(module: str, root: str, mentioned: bool = False) -> set[Path]:
    """The sources of a module's package, and of the modules beside the study that it imports, directly or not.

    Args:
        module: its name, or a reference into it.
        root: the study's folder.
        mentioned: whether to add the weights, settings and modules there that those sources name in a string.
    """
    if is_live(package := package_of(module)):
        return set()
    files = _sources(package, root)
    if files:
        return _with_dependencies(files, root, mentioned)
    if files := _sources(package, None):
        return files
    raise UserError(f"there is no module {package!r}. Install it, or put {package}.py in {root}.")


def named_files(values: Iterable[Any], root: str, any_suffix: bool = False) -> set[Path]:
    """The weights and settings files that any of the strings among `values` name, at any depth.

    With `any_suffix`, also every other file that one names by a relative path, logs apart.
    """
    files = set()
    for text in strings_in(values):
        beside = any_suffix and not (os.path.isabs(text) or text.endswith(".log"))
        if beside or text.endswith(INPUT_SUFFIXES):
            files.add(Path(root, text))
        files.add(Path(root, f"{text}.zip"))  # Stable-Baselines3 adds the suffix itself
    return set(filter(os.path.isfile, files))


def strings_in(values: Iterable[Any]) -> Iterator[str]:
    """The strings among `values`, at any depth."""
    for value in values:
        if isinstance(value, dict | list):
            yield from strings_in(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str):
            yield value


def _sources(package: str, root: str | None) -> set[Path]:
    if not package.isidentifier():
        return set()
    spec = PathFinder.find_spec(package, [root]) if root else importlib.util.find_spec(package)
    if spec is None:
        return set()
    if spec.submodule_search_locations:
        return {file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py")}
    return {Path(spec.origin)} if spec.origin and spec.has_location else set()


def _with_dependencies(sources: set[Path], root: str, mentioned: bool) -> set[Path]:
    found, pending = set(sources), list(sources)
    while pending:
        source = pending.pop()
        try:
            nodes = list(ast.walk(ast.parse(source.read_bytes()))) if source.suffix == ".py" else []
        except SyntaxError:
            continue  # importing it reports the error, with its place
        imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
        strings = [node.value for node in nodes if isinstance(node, ast.Constant)] if mentioned else []
        imported += [text for text in strings if isinstance(text, str) and REFERENCE.fullmatch(text)]
        new = {file for name in imported for file in _sources(package_of(name), root)}
        new |= named_files(strings, root) | named_files(strings, str(source.parent))
        pending += new - found
        found |= new
    return found
