"""How messages name an argument: as Python spells it, unless the command line or the server has said otherwise."""

from collections.abc import Callable

Spelling = Callable[[str, object], str]


def as_keyword(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


def as_flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    return flag if value is None else f"{flag} {value}"


_spelling: Spelling = as_keyword


def spell_arguments(spelling: Spelling) -> None:
    """From now on, this process's messages name arguments by `spelling`."""
    global _spelling
    _spelling = spelling


def argument(name: str, value: object = None) -> str:
    """The public argument `name`, with its `value` if there is one, as the user would write it."""
    return _spelling(name, value)
