"""Armies written as text, such as `Siege Tank=3 Marine=20` or `Ahri, Lee Sin`, and their conversion to arrays."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mgce_ray.battles.battle_arrays import MAX_COUNT, SIDES, Battles, Vocabulary
from mgce_ray.battles.context_columns import Context, context_of_mappings
from mgce_ray.battles.squads import Reject, counts_by_name, pad_squads, respelt, squad_table, to_battles
from mgce_ray.battles.unit_names import name_index, plain_names
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
# A squad ends at a separator, or after its count. A comma before a digit stays in the count, which is then refused.
_SQUAD = rf"[\s,;|]*(?:{_QUOTED}|[^=,;|]*)\s*(?:=\s*(?:[^\s,;|]|,\d)*)?"
_SQUAD_PARTS = rf"(?s)^(?P<unit>{_QUOTED}|[^={{][^=]*?)\s*(?:=\s*(?P<count>\d{{1,10}})(?:\.00?)?)?$"
_END_OF_SQUAD = "\x1f"
_NEEDS_QUOTES = re.compile(r"""^$|^[\s"'\[{]|\s$|[=,;|\x00-\x1f]""")
_HOW_TO_WRITE = "Write each squad as unit=count, with a whole count from 0."

Army = str | Mapping[str, int]
Match = tuple[Army, Army, str | None]  # the two sides, and the terrain


def army_text(army: Army) -> str:
    """The army as text that parses back to it. A name that would be misread is quoted, as in JSON."""
    return army if isinstance(army, str) else " ".join(f"{_written(unit)}={count}" for unit, count in army.items())


def army_texts(units: np.ndarray, counts: np.ndarray, vocabulary: Vocabulary) -> list[str]:
    """Each army as text, from [army, squad] arrays."""
    names = [_written(name) for name in vocabulary.units]
    return [
        " ".join(sorted(f"{names[unit]}={count:.0f}" for unit, count in zip(*army, strict=True) if count))
        for army in zip(units.tolist(), counts.tolist(), strict=True)
    ]


def _written(name: object) -> str:
    return json.dumps(name, ensure_ascii=False) if _NEEDS_QUOTES.search(str(name)) else str(name)


def listed_armies(armies: Army | Sequence[Army]) -> list[Army]:
    if isinstance(armies, pd.DataFrame):
        raise UserError(
            f"{argument('enemy')}: give an army or a list of them, such as a table's column, and not the whole table."
        )
    return [armies] if isinstance(armies, str | Mapping) else list(armies)


def army_counts(army: Army, place: str, vocabulary: Vocabulary | None = None) -> dict[str, int]:
    """Counts by unit name. `place` is what messages call the army. Names outside the `vocabulary` are kept."""

    def reject(position: int, column: str, problem: str) -> NoReturn:
        raise UserError(f"{place}: {army!r:.80} {problem}")

    if isinstance(army, Mapping):
        return dict(army)
    return counts_by_name(parse_squads(pd.Series([army], dtype="str"), 0, reject, vocabulary), 1)[0][0]


def parse_squads(armies: pd.Series, side: int, reject: Reject, vocabulary: Vocabulary | None = None) -> pd.DataFrame:
    """The table of squads of one `side`'s `armies`. A `vocabulary` settles where names begin and end."""
    text = pa.array(armies.astype("str").fillna(""), pa.large_string())
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    if vocabulary is not None:  # a known name needs no quotes when it stands alone, as in `Carlsen, Magnus`
        known = name_index(vocabulary).units
        texts = text.dictionary_encode()
        quoted = [_written(army) if army in known else army for army in texts.dictionary.to_pylist()]
        text = pa.array(quoted, pa.large_string()).take(texts.indices)
    text = pc.replace_substring_regex(text, r"^\s*\[([^\[\]]*)\]\s*$", r"\1")  # a list, as Python or JSON writes it
    lists = pc.split_pattern(pc.replace_substring_regex(text, _SQUAD, rf"\0{_END_OF_SQUAD}"), _END_OF_SQUAD)
    words = pc.utf8_trim(lists.flatten(), " \t\r\n\xa0,;|")
    filled = pc.not_equal(words, "")
    words, battle = words.filter(filled).dictionary_encode(), pc.list_parent_indices(lists).filter(filled).to_numpy()
    # Squads repeat, so only the distinct ones are taken apart.
    codes, parts = words.indices.to_numpy(), pc.extract_regex(words.dictionary, _SQUAD_PARTS)
    unit, count = (pd.Series(parts.field(name), dtype="str").fillna("") for name in ("unit", "count"))
    bare = count == ""
    # `medivac:2` has lost its equals sign, and so has `medivac 2` among squads with counts. A vocabulary tells better.
    lost_sign = np.zeros(len(codes), bool)
    if vocabulary is None and (numbered := bare & unit.str.contains(r"[\s:]\d+$")).any():
        among_counts = np.isin(battle, battle[~bare.to_numpy()[codes]])
        lost_sign = numbered.to_numpy()[codes] & (among_counts | unit.str.contains(r": ?\d+$").to_numpy()[codes])
    if len(malformed := np.flatnonzero(parts.is_null().to_numpy(zero_copy_only=False)[codes] | lost_sign)):
        reject(battle[malformed[0]], SIDES[side], f"has {words[malformed[0]].as_py()!r:.40}. {_HOW_TO_WRITE}")
    counts = count.mask(bare, "1").astype(np.int64).to_numpy()[codes]
    if len(too_many := np.flatnonzero(counts > MAX_COUNT)):
        reject(battle[too_many[0]], SIDES[side], f"has a count over the limit of {MAX_COUNT:,}.")
    unit = unit.mask(bare, plain_names(unit))
    if (in_quotes := unit.str.fullmatch(f"(?:{_QUOTED})")).any():
        unit[in_quotes] = unit[in_quotes].map(_unquoted)
    squads = squad_table(battle, side, unit.array.take(codes), counts)
    return squads if vocabulary is None else respelt(squads, vocabulary)


def _unquoted(name: str) -> str:
    try:
        return str(json.loads(name))
    except ValueError:  # single quotes, or a backslash that escapes nothing
        return name[1:-1]


def parse_battles(cells: pd.DataFrame, reject: Reject, vocabulary: Vocabulary | None = None) -> Battles:
    """Parse the columns `army_a`, `army_b` and perhaps `terrain`. Without a vocabulary, they define one.

    With one, a battle that names no terrain gets `ANY_TERRAIN`.
    """
    squads = pd.concat(parse_squads(cells[side], n, reject, vocabulary) for n, side in enumerate(SIDES))
    return to_battles(squads, cells.get("terrain", pd.Series("", index=cells.index)), reject, vocabulary)


def parse_matches(
    matches: Sequence[Match],
    vocabulary: Vocabulary,
    place: str | None = None,
    contexts: Sequence[Context | None] | None = None,
) -> Battles:
    """Battles from pairs of armies.

    Args:
        matches: each battle's two armies and its terrain.
        vocabulary: the model's.
        place: what messages call a value, with `{n}` for the match's position and `{field}` for `a`, `b`, `terrain`
            or `context`. By default they name the argument.
        contexts: one mapping, or None, for each match, such as `{"skill": 3}`. What it leaves out is not known.
    """

    def where(position: int, field: str) -> str:
        return argument(field) if place is None else place.format(n=position, field=field)

    def reject(position: int, column: str, problem: str) -> NoReturn:
        value = match_table([matches[position]])[column].item()
        raise UserError(f"{where(position, column.removeprefix('army_'))}: {value!r:.80} {problem}")

    battles = _parse_valid_mappings(matches, vocabulary, reject)
    if battles is None:
        _check_keys(matches, vocabulary, reject)
        battles = parse_battles(match_table(matches), reject, vocabulary)
    if contexts is None or not any(contexts):
        return battles
    if len(contexts) != len(matches):
        raise ValueError("there must be one context for each match")
    return replace(battles, context=context_of_mappings(contexts, vocabulary, lambda n: where(n, "context")))


def _check_keys(matches: Sequence[Match], vocabulary: Vocabulary, reject: Reject) -> None:
    """A mapping's key is one unit, though as text it might be read as several."""
    index = name_index(vocabulary)
    for position, match in enumerate(matches):
        for side, army in zip(SIDES, match, strict=False):
            for name in map(str, army if isinstance(army, Mapping) else ()):
                if index.find(name) is None:
                    reject(position, side, f"has the unknown unit {name!r:.80}. {suggest(name, vocabulary.units)}")


def _parse_valid_mappings(matches: Sequence[Match], vocabulary: Vocabulary, reject: Reject) -> Battles | None:
    """A fast path that skips text, which costs milliseconds. None unless all armies map known names to valid counts."""
    index = name_index(vocabulary)
    armies: list[Any] = [army for match in matches for army in match[:2]]
    try:
        count = [n for army in armies for n in army.values()]
        unit = np.array([index.units[name] for army in armies for name in army], np.int64)
        terrain = np.array([index.terrains[match[2] or ""] for match in matches], np.int64)
    except (AttributeError, KeyError):  # an army as text, or an unknown name
        return None
    if not all(type(n) is int and 0 <= n <= MAX_COUNT for n in count):
        return None
    army_of_squad = np.arange(len(armies)).repeat([len(army) for army in armies])
    units, counts = pad_squads(army_of_squad, unit, np.array(count), len(matches), reject)
    return Battles.of(vocabulary, units, counts, terrain)


def match_table(matches: Sequence[Match]) -> pd.DataFrame:
    rows = [(army_text(a), army_text(b), terrain or "") for a, b, terrain in matches]
    return pd.DataFrame(rows, columns=[*SIDES, "terrain"], dtype="str")
