"""Battles as arrays. An army is a short padded list of squads, not a vector over all units."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mgce_ray.common.errors import UserError, suggest

SIDES = ("army_a", "army_b")
MAX_COUNT = 10**9
MAX_SQUADS = 64
SQUAD = r"^(?P<unit>[^=]+)=(?P<count>\d{1,10})(?:\.00?)?$"

Army = str | Mapping[str, int]
Match = tuple[Army, Army, str | None]  # the two sides, and the terrain


@dataclass(frozen=True)
class Vocabulary:
    """The unit and terrain names that a model knows. A log without terrains has the one terrain ""."""

    units: Sequence[str]
    terrains: Sequence[str]


@dataclass(frozen=True)
class Battles:
    """`units` and `counts` are [battle, side, squad], sorted by unit and padded with count 0."""

    vocabulary: Vocabulary
    units: np.ndarray
    counts: np.ndarray
    terrain: np.ndarray
    outcome: np.ndarray  # 1 if side A won, 0 if B did, 0.5 for a draw, NaN if not known

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, rows: np.ndarray | slice) -> "Battles":
        return Battles(self.vocabulary, self.units[rows], self.counts[rows], self.terrain[rows], self.outcome[rows])

    def swapped(self, where: np.ndarray) -> "Battles":
        """The same battles, with the sides exchanged in those marked."""
        flip = where[:, None, None]
        return replace(
            self,
            units=np.where(flip, self.units[:, ::-1], self.units),
            counts=np.where(flip, self.counts[:, ::-1], self.counts),
            outcome=np.where(where, 1 - self.outcome, self.outcome),
        )

    def contested(self) -> np.ndarray:
        """Whether both sides have units."""
        return (self.counts.sum(axis=2) > 0).sum(axis=1) == 2

    def army_keys(self) -> np.ndarray:
        """[battle, side]: a hash of each army."""
        squads = self.units.astype(np.uint64) << np.uint64(32) | self.counts.astype(np.float32).view(np.uint32)
        return (pd.util.hash_array(squads.ravel()).reshape(squads.shape) * (self.counts > 0)).sum(axis=2)


# Refuses a battle, given its position, the column and the problem.
Reject = Callable[[int, str, str], NoReturn]


def army_text(army: Army) -> str:
    return army if isinstance(army, str) else " ".join(f"{unit}={count}" for unit, count in army.items())


def listed_armies(armies: Army | Sequence[Army]) -> list[Army]:
    if isinstance(armies, pd.DataFrame):
        raise UserError("enemy: give an army or a list of them, such as a table's column, and not the whole table.")
    return [armies] if isinstance(armies, str | Mapping) else list(armies)


def army_counts(army: Army, place: str) -> dict[str, int]:
    def reject(position: int, column: str, problem: str) -> NoReturn:
        raise UserError(f"{place}: {army!r:.80} {problem}")

    return dict(army) if isinstance(army, Mapping) else armies_counts(pd.Series([army]), place, reject)[0]


def armies_counts(texts: pd.Series, column: str, reject: Reject) -> list[dict[str, int]]:
    armies: list[dict[str, int]] = [{} for _ in range(len(texts))]
    squads = _squads(texts, column, reject)
    for battle, unit, count in zip(*(squads[key].tolist() for key in ("battle", "unit", "count")), strict=True):
        armies[battle][unit] = armies[battle].get(unit, 0) + count
    return armies


def army_texts(units: np.ndarray, counts: np.ndarray, vocabulary: Vocabulary) -> list[str]:
    """From [army, squad] arrays."""
    return [
        " ".join(sorted(f"{vocabulary.units[unit]}={count:.0f}" for unit, count in zip(*army, strict=True) if count))
        for army in zip(units.tolist(), counts.tolist(), strict=True)
    ]


def parse_battles(cells: pd.DataFrame, reject: Reject, vocabulary: Vocabulary | None = None) -> Battles:
    """Parse the armies and terrains of a text table. Without a vocabulary, they define one.

    With one, a battle that names no terrain gets terrain −1, for the mean over all of them.
    """
    squads = pd.concat(
        [_squads(cells[side], side, reject).assign(side=n) for n, side in enumerate(SIDES)], ignore_index=True
    )
    terrain = cells.get("terrain", pd.Series("", index=cells.index))
    vocabulary = vocabulary or Vocabulary(sorted(squads["unit"].unique()), sorted(terrain.unique()))
    squads["id"] = pd.Index(vocabulary.units, dtype="str").get_indexer(squads["unit"])
    for squad in squads[squads["id"] < 0].head(1).itertuples():
        remedy = suggest(squad.unit, vocabulary.units)
        reject(squad.battle, SIDES[squad.side], f"has the unknown unit {squad.unit!r}. {remedy}")
    terrain_id = pd.Index(vocabulary.terrains).get_indexer(terrain)
    for row in np.flatnonzero((terrain_id < 0) & (terrain != ""))[:1]:
        remedy = suggest(terrain.iloc[row], filter(None, vocabulary.terrains))
        reject(row, "terrain", f"is not a terrain that the model knows. {remedy}")
    army, unit, count = (
        (squads["battle"] * 2 + squads["side"]).to_numpy(),
        squads["id"].to_numpy(),
        squads["count"].to_numpy(),
    )
    units, counts = _padded(army, unit, count, len(cells), reject)
    return Battles(vocabulary, units, counts, terrain_id, np.full(len(cells), np.nan))


def parse_matches(matches: Sequence[Match], vocabulary: Vocabulary, place: str = "--{field}") -> Battles:
    """`place` names a `{field}` of match `{n}` in messages."""

    def reject(position: int, column: str, problem: str) -> NoReturn:
        field = place.format(n=position, field=column.removeprefix("army_"))
        raise UserError(f"{field}: {match_table(matches[position : position + 1])[column].item()!r:.80} {problem}")

    # Armies that are already known names with plain counts need not go through text, which costs milliseconds.
    with suppress(KeyError, AttributeError):
        ids, terrains = {name: n for n, name in enumerate(vocabulary.units)}, {"": -1}
        terrains |= {name: n for n, name in enumerate(vocabulary.terrains)}
        armies: list[Any] = [army for match in matches for army in match[:2]]
        unit, count = [ids[name] for army in armies for name in army.keys()], [n for a in armies for n in a.values()]  # noqa: SIM118
        terrain = np.array([terrains[match[2] or ""] for match in matches], np.int64)
        if all(type(n) is int and 0 <= n <= MAX_COUNT for n in count):
            army = np.arange(len(armies)).repeat([len(army) for army in armies])
            padded = _padded(army, np.array(unit, np.int64), np.array(count), len(matches), reject)
            return Battles(vocabulary, *padded, terrain, np.full(len(matches), np.nan))
    return parse_battles(match_table(matches), reject, vocabulary)


def match_table(matches: Sequence[Match]) -> pd.DataFrame:
    rows = [(army_text(a), army_text(b), terrain or "") for a, b, terrain in matches]
    return pd.DataFrame(rows, columns=[*SIDES, "terrain"], dtype="str")


def _squads(armies: pd.Series, column: str, reject: Reject) -> pd.DataFrame:
    """One row per `unit=count`."""
    text = pa.array(armies.tolist(), pa.large_string())
    text = pc.replace_substring_regex(text, r"\s+=\s*|=\s+", "=")
    text = pc.replace_substring_regex(text, r"[,;](\s|$|[^\d])", r" \1")
    lists = pc.utf8_split_whitespace(text)
    words, battle = lists.flatten(), pc.list_parent_indices(lists)
    filled = pc.not_equal(words, "")
    words, battle = words.filter(filled), battle.filter(filled).to_numpy()
    parts = pc.extract_regex(words, SQUAD)
    for bad in np.flatnonzero(parts.is_null())[:1]:
        problem = f"has {words[bad].as_py()!r:.40}. Write each squad as unit=count, with a whole count from 0."
        reject(battle[bad], column, problem)
    count = parts.field("count").cast(pa.int64()).to_numpy()
    for bad in np.flatnonzero(count > MAX_COUNT)[:1]:
        reject(battle[bad], column, f"has a count over the limit of {MAX_COUNT:,}.")
    return pd.DataFrame({"battle": battle, "unit": parts.field("unit").to_pandas(), "count": count})


def _padded(
    army: np.ndarray, unit: np.ndarray, count: np.ndarray, battles: int, reject: Reject
) -> tuple[np.ndarray, np.ndarray]:
    """From one entry per squad. Battle n has the armies 2n and 2n + 1."""
    kinds, present = unit.max(initial=0) + 1, count > 0
    keys, repeats = np.unique((army.astype(np.int64) * kinds + unit)[present], return_inverse=True)
    army, unit = np.divmod(keys, kinds)
    place = np.arange(len(army)) - np.searchsorted(army, army)
    for bad in army[place >= MAX_SQUADS][:1]:
        reject(bad // 2, SIDES[bad % 2], f"has more than the limit of {MAX_SQUADS} unit types.")
    shape = (battles * 2, place.max(initial=0) + 1)
    units, counts = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    units[army, place], counts[army, place] = unit, np.bincount(repeats, count[present])
    return units.reshape(battles, 2, shape[1]), counts.reshape(battles, 2, shape[1])
