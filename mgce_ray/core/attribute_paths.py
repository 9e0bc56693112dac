"""Paths to a game's attributes, such as `model.geom_friction[:, 0]`. They are parsed, and never evaluated."""

import ast
from functools import lru_cache
from typing import Any, NamedTuple

LONGEST_PATH = 200  # characters, so that the parser's nesting stays shallow


class Step(NamedTuple):
    key: Any  # a name, a number, a slice, or a tuple of numbers and slices
    is_index: bool
    text: str  # of the path up to here, always spaced and quoted in the same way


Steps = tuple[Step, ...]


@lru_cache(maxsize=1000)
def parse_path(text: str) -> Steps:
    """Raises `ValueError` unless `text` is made of names, dots and literal indices."""
    try:
        if len(text) > LONGEST_PATH:
            raise ValueError
        return _steps(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"{text!r:.80} is not an attribute path. Use names, dots and indices, as in "
            '"model.geom_friction[:, 0]", and quote a path that has brackets.'
        ) from error


def by_path(values: dict[str, Any]) -> dict[str, Any]:
    """`values` under one spelling of each path, so that a shift's paths meet its scenario's."""
    spelt = {parse_path(path)[-1].text: value for path, value in values.items()}
    if len(spelt) < len(values):
        raise ValueError("one path is written in two ways. Keep one.")
    return spelt


def _steps(node: ast.expr) -> Steps:
    match node:
        case ast.Name(id=name) if not name.startswith("__"):
            return (Step(name, False, name),)
        case ast.Attribute(value=owner, attr=name) if not name.startswith("__"):
            return *_steps(owner), Step(name, False, ast.unparse(node))
        case ast.Subscript(value=owner, slice=index):
            return *_steps(owner), Step(_index(index), True, ast.unparse(node))
    raise ValueError


def _index(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str(key)):
            return key
        case ast.Tuple(elts=parts):
            return tuple(map(_index, parts))
        case ast.Slice():
            return slice(*(end and _whole_number(end) for end in (node.lower, node.upper, node.step)))
    return _whole_number(node)


def _whole_number(node: ast.expr) -> int:
    return int(ast.unparse(node))
