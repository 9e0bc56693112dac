"""Reading and writing study files."""

import glob
import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mgce_ray.common.errors import UserError, explain_invalid, naming, suggest
from mgce_ray.common.storage import Location, PathLike, locate
from mgce_ray.core.battle_study import BattlesSpec, BattleStudy
from mgce_ray.core.resources import Resources
from mgce_ray.core.study import KEYS, StrategySpec, Study
from mgce_ray.core.training_spec import weights_path

MAX_BYTES, MAX_VALUES, MAX_DIGITS = 4_000_000, 1_000_000, 100
MAX_EXPANDED_BYTES = 10 * MAX_BYTES
_PACKAGE = Path(__file__).parents[1]
# The wheel carries `configs/` inside the package; a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error, `1e-3` is a number, `010` is ten, and a date is text."""

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        if len(node.value) > MAX_DIGITS:
            raise yaml.MarkedYAMLError(None, None, f"a number has more than {MAX_DIGITS} digits", node.start_mark)
        return int(node.value) if node.value.isdigit() else self.construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} appears twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""


for _yaml in (_Loader, _Dumper):
    _yaml.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), None)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def find_study(name: PathLike) -> Location:
    """A path, or else the name of a bundled study."""
    file = locate(name)
    bundled = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    if file.is_file():
        return file
    if str(file) in bundled:
        return locate(bundled[str(file)])
    raise UserError(f"{file}: this is neither a study file nor a bundled study. {suggest(file, bundled)}")


def read_study(file: Location) -> Study:
    if not isinstance(study := read_any_study(file), Study):
        raise UserError(f"{file}: this is a study of battles. Use `mgce run` or `mgce battle simulate`.")
    return study


def read_any_study(file: Location) -> Study | BattleStudy:
    """The study, with `root` as the absolute folder in which its paths and modules resolve."""
    content = _parse(file)
    try:
        study = (BattleStudy if isinstance(content, dict) and "battles" in content else Study).model_validate(content)
    except ValidationError as error:
        raise UserError(
            f"{file}: {explain_invalid(error, [*KEYS, *Resources.model_fields, 'battles', *BattlesSpec.model_fields])}"
        ) from error
    root = os.path.normpath(os.path.join(file.parent.path if file.is_local else os.getcwd(), study.root))
    if isinstance(study, BattleStudy):
        return study.model_copy(update={"root": root})
    strategies: dict[str, StrategySpec] = {}
    for declared, spec in study.strategies.items():
        with naming(f"{file}: strategies.{declared}"):
            if spec.learn:
                paths = {scenario.game: weights_path(declared, scenario.game) for scenario in study.scenarios.values()}
                spec = spec.model_copy(update={"policy": paths})
            for name, one in _expand_glob(declared, spec, root):
                if name in strategies:
                    raise UserError(f"two strategies would be called {name!r}. Rename one.")
                strategies[name] = one
    return study.model_copy(update={"root": root, "strategies": strategies})


def _expand_glob(name: str, spec: StrategySpec, root: str) -> list[tuple[str, StrategySpec]]:
    """One strategy per matching checkpoint, named by its path below the pattern's fixed folders."""
    pattern = os.path.expanduser(spec.policy) if isinstance(spec.policy, str) else ""
    fixed = re.match(r"[^*?[]*", pattern)
    if not fixed or fixed[0] == pattern or os.path.exists(os.path.join(root, pattern)):
        return [(name, spec)]
    # Statistics and external weights belong to a checkpoint.
    matches = [m for m in glob.glob(pattern, root_dir=root, recursive=True) if not m.endswith((".pkl", ".data"))]
    if not matches:
        raise UserError(f"no file in {root} matches {pattern!r}. Check the pattern.")
    matches.sort(key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), match))
    below = [Path(os.path.relpath(match, os.path.dirname(fixed[0]) or ".")) for match in matches]
    labels = [
        path if os.path.isdir(os.path.join(root, m)) else path.with_suffix("")
        for path, m in zip(below, matches, strict=True)
    ]
    return [
        (f"{name}/{label}", spec.model_copy(update={"policy": m})) for label, m in zip(labels, matches, strict=True)
    ]


def dump_study(study: Study | BattleStudy) -> str:
    return yaml.dump(study.model_dump(exclude_none=True), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _parse(file: Location) -> Any:
    if file.size() > MAX_BYTES:
        raise UserError(f"{file}: a study is at most {MAX_BYTES:,} bytes. Use variants and patterns, not long lists.")
    try:
        loader = _Loader(file.read_text())
        document = loader.get_single_node()
        if document is None:
            raise UserError(f"{file}: the file is empty. A study needs scenarios and strategies.")
        _prepare(document, file)
        return loader.construct_document(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{file}, line {line}: {error.problem}. Fix the YAML there.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{file}: this is not YAML ({error}). Check the path.") from error
    except RecursionError as error:
        raise UserError(f"{file}: the YAML is nested too deeply. Flatten it.") from error


def _prepare(document: yaml.Node, file: Location) -> None:
    """Keep names such as `007` and `no` as typed, and refuse aliases that expand without bound."""
    pending, size = [(document, "")], 0
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, parent = pending.pop()
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if parent in ("scenarios", "strategies", "shifts") and key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(None, None, "a key is not a plain name", key.start_mark)
                size += len(key.value)
                pending.append((value, key.value))
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, parent) for item in node.value]
        else:
            size += len(node.value)
            if parent in ("capabilities", "only", "controls") and not node.tag.endswith("null"):
                node.tag = "tag:yaml.org,2002:str"
        if len(pending) > MAX_VALUES or size > MAX_EXPANDED_BYTES:
            break
    raise UserError(
        f"{file}: it expands to more than {MAX_VALUES:,} values or {MAX_EXPANDED_BYTES:,} bytes. Use fewer aliases."
    )
