"""A hash of a Python object's code and data that is the same in every process.

A pickle will not do: it holds memory addresses, file names and line numbers, which differ between two runs of one
notebook.
"""

import dis
import functools
import hashlib
import io
import sys
import types
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import cloudpickle
import numpy as np

_HEAP_TYPE = 1 << 9  # the flag of a class that was made by running code, as opposed to one written in C
# Entries that Python adds to a class or module, and that say nothing of what it does.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__spec__", "__path__", "__annotations__"),
}


class UnhashableError(Exception):
    """Its cause is an object that cannot be pickled, which was reached through the user's module `module`, if any."""

    def __init__(self, module: str | None) -> None:
        self.module = module


def fingerprint(value: object, by_value: Collection[str]) -> str:
    """Hash `value` with all that it refers to. Only the modules named in `by_value` count by their content."""
    hasher = hashlib.blake2b(digest_size=16)
    seen: dict[int, tuple[int, object]] = {}  # holds each object too, so that no id is used twice
    games = getattr(sys.modules.get("gymnasium"), "registry", {})
    pending: list[tuple[Any, str | None]] = [(value, None)]
    while pending:
        item, module = pending.pop()
        if isinstance(item, bytes):
            hasher.update(len(item).to_bytes(8) + item)
        elif item is None or type(item) in (bool, int, float, complex, str):
            hasher.update(f"{item!r};".encode())
            if item in games:  # a game's id stands for what is registered under it
                pending.append((games[item], module))
        elif id(item) in seen:
            hasher.update(f"@{seen[id(item)][0]};".encode())
        else:
            if not isinstance(item, tuple | frozenset):  # whether equal ones are shared is up to the interpreter
                seen[id(item)] = len(seen), item
            home = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", None)
            is_code = isinstance(item, type | types.FunctionType | types.ModuleType)
            module = home if is_code and home in by_value else module
            try:
                parts = list(_parts(item, by_value))
            except Exception as error:
                raise UnhashableError(module) from error
            pending += [(part, module) for part in (*reversed(parts), len(parts), type(item).__name__)]
    return hasher.hexdigest()


def is_cached_function(item: object) -> bool:
    """Whether `item` is a function under `functools.lru_cache` or `functools.cache`."""
    return type(item) is type(functools.cache(int))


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
    elif is_cached_function(item) or (type(item).__module__.startswith("numba.") and hasattr(item, "py_func")):
        yield item.__wrapped__  # its own state is only a cache
    elif torch and isinstance(item, torch.jit.ScriptModule):
        with zipfile.ZipFile(io.BytesIO(saved_script(item))) as archive:  # all but its source lines and a random id
            names = sorted(name for name in archive.namelist() if not name.endswith(("debug_pkl", "serialization_id")))
            yield from map(archive.read, names)
    else:
        reducer = cloudpickle.Pickler.dispatch_table.get(type(item))
        reduced = reducer(item) if reducer else item.__reduce_ex__(4)
        if isinstance(reduced, str):
            yield reduced
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def saved_script(module: Any) -> bytes:
    """The TorchScript `module` as a file."""
    sys.modules["torch"].jit.save(module, file := io.BytesIO())
    return file.getvalue()


def _is_importable(item: Any, by_value: Collection[str]) -> bool:
    """Whether its names lead back to it. A function or class that was made at run time may only borrow them."""
    if item.__module__ in by_value or item.__module__ not in sys.modules:
        return False
    is_built_in = isinstance(item, type) and not item.__flags__ & _HEAP_TYPE
    with suppress(AttributeError):
        return is_built_in or attrgetter(item.__qualname__)(sys.modules[item.__module__]) is item
    return False


def _contents(holder: object) -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in vars(holder).items() if name not in _BOOKKEEPING)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME")))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
