"""The YAML dialect of study files, and its limits."""

import re
from typing import Any

import yaml

from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import Location

MAX_BYTES, MAX_VALUES, MAX_DIGITS = 4_000_000, 1_000_000, 100


MAX_EXPANDED_BYTES = 10 * MAX_BYTES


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


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(file: Location) -> Any:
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
