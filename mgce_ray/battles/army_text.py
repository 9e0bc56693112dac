"""Armies written as `unit=count`, and their conversion from and to arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mgce_ray.battles.battle_arrays import ANY_TERRAIN, MAX_COUNT, MAX_SQUADS, SIDES, Battles, Vocabulary
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest

_SQUAD_REGEX = r"^(?P<unit>[^=]+)=(?P<count>\d{1,10})(?:\.00?)?$"

Army = str | Mapping[str, int]
Match = tuple[Army, Army, str | None]  # the two sides, and the terrain
# Raises the error for a bad battle, given its position, the column and the problem.
Reject = Callable[[int, str, str], NoReturn]


def army_text(army: Army) -> str:
    return army if isinstance(army, str) else " ".join(f"{unit}={count}" for unit, count in army.items())


def listed_armies(armies: Army | Sequence[Army]) -> list[Army]:
    if isinstance(armies, pd.DataFrame):
        raise UserError(
            f"{argument('enemy')}: give an army or a list of them, such as a table's column, and not the whole table."
        )
    return [armies] if isinstance(armies, str | Mapping) else list(armies)


def army_counts(army: Army, place: str) -> dict[str, int]:
    """Counts by unit name. `place` is what messages call the army."""

    def reject(position: int, column: str, problem: str) -> NoReturn:
        raise UserError(f"{place}: {army!r:.80} {problem}")

    return dict(army) if isinstance(army, Mapping) else parse_armies(pd.Series([army]), place, reject)[0]


def parse_armies(texts: pd.Series, column: str, reject: Reject) -> list[dict[str, int]]:
    """Each army's counts by unit name."""
    armies: list[dict[str, int]] = [{} for _ in range(len(texts))]
    squads = _parse_squads(texts, column, reject)
    for battle, unit, count in zip(*(squads[key].tolist() for key in ("battle", "unit", "count")), strict=True):
        armies[battle][unit] = armies[battle].get(unit, 0) + count
    return armies


def army_texts(units: np.ndarray, counts: np.ndarray, vocabulary: Vocabulary) -> list[str]:
    """Each army as text, from [army, squad] arrays."""
    return [
        " ".join(sorted(f"{vocabulary.units[unit]}={count:.0f}" for unit, count in zip(*army, strict=True) if count))
        for army in zip(units.tolist(), counts.tolist(), strict=True)
    ]


def parse_battles(cells: pd.DataFrame, reject: Reject, vocabulary: Vocabulary | None = None) -> Battles:
    """Parse the armies and terrains of a text table. Without a vocabulary, they define one.

    With one, a battle that names no terrain gets `ANY_TERRAIN`.
    """
    squads = pd.concat(
        [_parse_squads(cells[side], side, reject).assign(side=n) for n, side in enumerate(SIDES)], ignore_index=True
    )
    terrain = cells.get("terrain", pd.Series("", index=cells.index))
    vocabulary = vocabulary or Vocabulary(sorted(squads["unit"].unique()), sorted(terrain.unique()))
    squads["id"] = pd.Index(vocabulary.units, dtype="str").get_indexer(squads["unit"])
    if len(unknown := squads[squads["id"] < 0]):
        squad = unknown.iloc[0]
        remedy = suggest(squad["unit"], vocabulary.units)
        reject(squad["battle"], SIDES[squad["side"]], f"has the unknown unit {squad['unit']!r}. {remedy}")
    terrain_id = pd.Index(vocabulary.terrains).get_indexer(terrain)
    if len(unknown_rows := np.flatnonzero((terrain_id < 0) & (terrain != ""))):
        remedy = suggest(terrain.iloc[unknown_rows[0]], filter(None, vocabulary.terrains))
        reject(unknown_rows[0], "terrain", f"is not a terrain that the model knows. {remedy}")
    army = (squads["battle"] * 2 + squads["side"]).to_numpy()
    units, counts = _pad_squads(army, squads["id"].to_numpy(), squads["count"].to_numpy(), len(cells), reject)
    return Battles.of(vocabulary, units, counts, terrain_id)


def parse_matches(matches: Sequence[Match], vocabulary: Vocabulary, place: str | None = None) -> Battles:
    """Battles from pairs of armies. Messages name the argument `a`, `b` or `terrain`, or else `place`.

    In `place`, `{n}` stands for the match's position and `{field}` for that argument's name.
    """

    def reject(position: int, column: str, problem: str) -> NoReturn:
        field = column.removeprefix("army_")
        where = argument(field) if place is None else place.format(n=position, field=field)
        raise UserError(f"{where}: {match_table([matches[position]])[column].item()!r:.80} {problem}")

    battles = _parse_valid_mappings(matches, vocabulary, reject)
    return parse_battles(match_table(matches), reject, vocabulary) if battles is None else battles


def _parse_valid_mappings(matches: Sequence[Match], vocabulary: Vocabulary, reject: Reject) -> Battles | None:
    """A fast path that skips text, which costs milliseconds. None unless all armies map known names to valid counts."""
    unit_ids = {name: n for n, name in enumerate(vocabulary.units)}
    terrain_ids = {"": ANY_TERRAIN} | {name: n for n, name in enumerate(vocabulary.terrains)}
    armies: list[Any] = [army for match in matches for army in match[:2]]
    try:
        count = [n for army in armies for n in army.values()]
        unit = np.array([unit_ids[name] for army in armies for name in army], np.int64)
        terrain = np.array([terrain_ids[match[2] or ""] for match in matches], np.int64)
    except (AttributeError, KeyError):  # an army as text, or an unknown name
        return None
    if not all(type(n) is int and 0 <= n <= MAX_COUNT for n in count):
        return None
    army_of_squad = np.arange(len(armies)).repeat([len(army) for army in armies])
    units, counts = _pad_squads(army_of_squad, unit, np.array(count), len(matches), reject)
    return Battles.of(vocabulary, units, counts, terrain)


def match_table(matches: Sequence[Match]) -> pd.DataFrame:
    rows = [(army_text(a), army_text(b), terrain or "") for a, b, terrain in matches]
    return pd.DataFrame(rows, columns=[*SIDES, "terrain"], dtype="str")


def _parse_squads(armies: pd.Series, column: str, reject: Reject) -> pd.DataFrame:
    """One row per `unit=count`, with the columns battle, unit and count."""
    text = pa.array(armies.tolist(), pa.large_string())
    text = pc.replace_substring_regex(text, r"\s+=\s*|=\s+", "=")
    text = pc.replace_substring_regex(text, r"[,;](\s|$|[^\d])", r" \1")  # a separator, unless inside a number
    lists = pc.utf8_split_whitespace(text)
    words, battle = lists.flatten(), pc.list_parent_indices(lists)
    filled = pc.not_equal(words, "")
    words, battle = words.filter(filled), battle.filter(filled).to_numpy()
    parts = pc.extract_regex(words, _SQUAD_REGEX)
    if len(malformed := np.flatnonzero(parts.is_null())):
        bad = malformed[0]
        problem = f"has {words[bad].as_py()!r:.40}. Write each squad as unit=count, with a whole count from 0."
        reject(battle[bad], column, problem)
    count = parts.field("count").cast(pa.int64()).to_numpy()
    if len(too_many := np.flatnonzero(count > MAX_COUNT)):
        reject(battle[too_many[0]], column, f"has a count over the limit of {MAX_COUNT:,}.")
    return pd.DataFrame({"battle": battle, "unit": parts.field("unit").to_pandas(), "count": count})


def _pad_squads(
    army: np.ndarray, unit: np.ndarray, count: np.ndarray, battles: int, reject: Reject
) -> tuple[np.ndarray, np.ndarray]:
    """[battle, side, squad] units and counts, from one entry per squad. Battle n has the armies 2n and 2n + 1."""
    n_units, present = unit.max(initial=0) + 1, count > 0
    keys, repeats = np.unique((army.astype(np.int64) * n_units + unit)[present], return_inverse=True)
    army, unit = np.divmod(keys, n_units)
    slot = np.arange(len(army)) - np.searchsorted(army, army)
    if len(too_wide := army[slot >= MAX_SQUADS]):
        battle, side = divmod(too_wide[0], 2)
        reject(battle, SIDES[side], f"has more than the limit of {MAX_SQUADS} unit types.")
    shape = (battles * 2, slot.max(initial=0) + 1)
    units, counts = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    units[army, slot], counts[army, slot] = unit, np.bincount(repeats, count[present])
    return units.reshape(battles, 2, shape[1]), counts.reshape(battles, 2, shape[1])
