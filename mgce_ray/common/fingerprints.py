"""A hash of a Python object's code and data that is the same in every process.

A pickle will not do: it holds memory addresses, file names and line numbers, which differ between two runs of one
notebook.
"""

import dis
import hashlib
import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

import cloudpickle
import numpy as np

# Entries that Python adds to a class or module, and that say nothing of what it does.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__spec__", "__path__", "__annotations__"),
}


def fingerprint(value: object, by_value: Collection[str]) -> str:
    """Hash `value` with all that it refers to. Only the modules named in `by_value` count by their content."""
    hasher = hashlib.blake2b(digest_size=16)
    seen: dict[int, tuple[int, object]] = {}  # holds each object too, so that no id is used twice
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, bytes):
            hasher.update(len(item).to_bytes(8) + item)
        elif item is None or type(item) in (bool, int, float, complex, str):
            hasher.update(f"{item!r};".encode())
        elif id(item) in seen:
            hasher.update(f"@{seen[id(item)][0]};".encode())
        else:
            if not isinstance(item, tuple | frozenset):  # whether equal ones are shared is up to the interpreter
                seen[id(item)] = len(seen), item
            parts = list(_parts(item, by_value))
            pending += [*reversed(parts), len(parts), type(item).__name__]
    return hasher.hexdigest()


def _parts(item: Any, by_value: Collection[str]) -> Iterator[Any]:
    torch = sys.modules.get("torch")
    if type(item) in (list, tuple):
        yield from item
    elif type(item) in (dict, types.MappingProxyType):
        yield from item.items()
    elif type(item) in (set, frozenset):
        yield from sorted(fingerprint(member, by_value) for member in item)
    elif isinstance(item, np.ndarray):
        yield from (str(item.dtype), item.shape, item.tolist() if item.dtype.hasobject else item.tobytes())
    elif torch and isinstance(item, torch.Tensor):
        values = item.detach().cpu().to_dense().flatten().contiguous()
        yield from (str(item.dtype), tuple(item.shape), values.view(torch.uint8).numpy().tobytes())
    elif isinstance(item, types.CodeType):
        yield from (item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_exceptiontable)
    elif isinstance(item, types.ModuleType):
        yield item.__name__
        yield from _contents(item) if item.__name__ in by_value else ()
    elif isinstance(item, type | types.FunctionType) and _is_importable(item, by_value):
        yield from (item.__module__, item.__qualname__)
    elif isinstance(item, type):
        yield from (item.__name__, item.__bases__, *_contents(item))
    elif isinstance(item, types.FunctionType):
        used = sorted(set(_global_names(item.__code__)) & item.__globals__.keys() - _BOOKKEEPING)
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__, item.__closure__, vars(item))
        yield from ((name, item.__globals__[name]) for name in used)
    elif isinstance(wrapped := getattr(item, "__dict__", {}).get("__wrapped__"), types.FunctionType):
        yield wrapped  # a cached or compiled function, whose own state is only a cache
    else:
        reducer = cloudpickle.Pickler.dispatch_table.get(type(item))
        reduced = reducer(item) if reducer else item.__reduce_ex__(4)
        if isinstance(reduced, str):
            yield reduced
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _is_importable(item: Any, by_value: Collection[str]) -> bool:
    is_local = "<" in item.__qualname__ and isinstance(item, types.FunctionType)  # its closure is part of it
    return item.__module__ in sys.modules and item.__module__ not in by_value and not is_local


def _contents(holder: object) -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in vars(holder).items() if name not in _BOOKKEEPING)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME")))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
