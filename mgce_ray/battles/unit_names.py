"""Matching the names that people write to the names that a model knows."""

import re
import weakref

import pandas as pd

from mgce_ray.battles.battle_arrays import ANY_TERRAIN, Vocabulary

_FLOAT_ID = r"^(-?\d+)\.0+$"
_MAX_WORDS = 256  # in a run of names; splitting takes their square in time


def plain_names(cells: pd.Series) -> pd.Series:
    """`157.0` as `157`, since ids are often saved as floats; and a no-break space as a space."""
    codes, distinct = pd.factorize(cells)
    distinct = distinct.str.replace(_FLOAT_ID, r"\1", regex=True).str.replace("\N{NO-BREAK SPACE}", " ")
    return pd.Series(distinct.take(codes), cells.index)


def name_key(name: str) -> str:
    """Equal for the spellings of one name: `Siege Tank` and `Siege_Tank`, or `157` and `157.0`."""
    return re.sub(r"\s+", "_", re.sub(_FLOAT_ID, r"\1", name))


class NameIndex:
    """A vocabulary's positions by name."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.units = {name: n for n, name in enumerate(vocabulary.units)}
        self.terrains = {"": ANY_TERRAIN} | {name: n for n, name in enumerate(vocabulary.terrains)}
        self._by_key = {name_key(name): name for name in vocabulary.units}

    def find(self, name: str) -> str | None:
        """The known unit that `name` spells, if any."""
        return name if name in self.units else self._by_key.get(name_key(name))

    def split(self, text: str) -> list[str] | None:
        """The known units that `text` lists, such as `Team Liquid TSM`. Of two readings, the longer name wins."""
        words = re.split(r"[\s,]+", text)
        if len(words) > _MAX_WORDS:
            return None
        readings: dict[int, list[str]] = {len(words): []}  # of the words from each position on
        for start in reversed(range(len(words))):
            for end in list(readings):  # furthest first
                if unit := self.find(" ".join(words[start:end])):
                    readings[start] = [unit, *readings[end]]
                    break
        return readings.get(0)


_indexes: dict[int, NameIndex] = {}


def name_index(vocabulary: Vocabulary) -> NameIndex:
    """Built once for each vocabulary: a server would otherwise index thousands of names for every request."""
    if id(vocabulary) not in _indexes:
        _indexes[id(vocabulary)] = NameIndex(vocabulary)
        weakref.finalize(vocabulary, _indexes.pop, id(vocabulary), None)
    return _indexes[id(vocabulary)]
