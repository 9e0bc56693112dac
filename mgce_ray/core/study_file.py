"""Reading and writing study files."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mgce_ray.core.errors import UserError, explain_invalid, suggest
from mgce_ray.core.storage import Location, PathLike, locate
from mgce_ray.core.study import KEYS, Study

MAX_VALUES = 1_000_000
_PACKAGE = Path(__file__).parents[1]
# The wheel carries `configs/` inside the package; a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error, and `1e-3` is a number."""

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
    """The study, with `root` as the absolute folder in which its paths and modules resolve."""
    content = _parse(file)
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{file}: {explain_invalid(error, KEYS)}") from error
    return study.model_copy(update={"root": os.path.normpath(os.path.join(file.parent.path, study.root))})


def dump_study(study: Study) -> str:
    return yaml.dump(study.model_dump(exclude_none=True), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _parse(file: Location) -> Any:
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
    pending = [(document, "")]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, parent = pending.pop()
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if parent in ("scenarios", "strategies", "shifts") and key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                pending.append((value, str(key.value)))
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, parent) for item in node.value]
        elif parent in ("capabilities", "only", "controls") and not node.tag.endswith("null"):
            node.tag = "tag:yaml.org,2002:str"
        if len(pending) > MAX_VALUES:
            break
    raise UserError(f"{file}: it expands to more than {MAX_VALUES:,} values. Use fewer aliases.")
