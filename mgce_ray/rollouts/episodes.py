"""A run's episodes: one Parquet file per task, with its shards' summaries in the footer."""

import json
import uuid
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mgce_ray.core.progress import log
from mgce_ray.core.scores import CELL
from mgce_ray.core.storage import Location
from mgce_ray.games.arena import Outcomes
from mgce_ray.rollouts.shards import Shard

# Parquet readers skip folders that start with an underscore.
SUPERSEDED = "_superseded"
_FOOTER_KEY = b"mgce_ray.shards"
_LABELS = [*CELL, "shard"]


class Summary(NamedTuple):
    """All that the driver keeps of a shard."""

    episodes: int
    mean: float
    squares: float  # the sum of squared deviations from the mean
    steps: int
    success_reported: bool


class Played(NamedTuple):
    shard: Shard
    seeds: np.ndarray
    outcomes: Outcomes
    scores: np.ndarray

    def summary(self) -> Summary:
        mean = float(self.scores.mean())
        squares, steps = float(np.square(self.scores - mean).sum()), int(self.outcomes.steps.sum())
        return Summary(len(self.scores), mean, squares, steps, not np.isnan(self.outcomes.success).all())


def encode(played: list[Played], summaries: dict[str, Summary]) -> bytes:
    owner = np.repeat(np.arange(len(played), dtype=np.int32), [len(p.seeds) for p in played])
    labels = pd.DataFrame([(*p.shard.cell.key, p.shard.name) for p in played], columns=_LABELS)
    success = np.concatenate([p.outcomes.success for p in played])
    columns = {name: pa.array(labels[name].tolist()).dictionary_encode().take(owner) for name in _LABELS} | {
        "episode": np.concatenate([np.arange(p.shard.episodes.start, p.shard.episodes.stop) for p in played]),
        "seed": np.concatenate([p.seeds for p in played]),
        "score": np.concatenate([p.scores for p in played]),
        "return": np.concatenate([p.outcomes.returns for p in played]),
        "steps": np.concatenate([p.outcomes.steps for p in played]),
        "success": pa.array(success == 1, mask=np.isnan(success)),
    }
    return to_parquet(pa.table(columns), summaries)


def to_parquet(table: pa.Table, summaries: dict[str, Summary]) -> bytes:
    sink = pa.BufferOutputStream()
    deltas = dict.fromkeys({"episode", "seed", "steps", "battle"} & set(table.column_names), "DELTA_BINARY_PACKED")
    options = {"use_dictionary": _LABELS, "column_encoding": deltas, "write_statistics": False}
    with pq.ParquetWriter(sink, table.schema.remove_metadata(), store_schema=False, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(summaries)})
    return sink.getvalue().to_pybytes()


class EpisodeStore:
    """`folder` holds each shard of the current study at most once. Other shards are set aside, never deleted."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._footers: dict[str, dict[str, Summary]] = {}  # a file never changes

    def __reduce__(self) -> tuple[object, ...]:
        return EpisodeStore, (self.folder,)

    def add(self, parquet: bytes) -> None:
        (self.folder / f"{uuid.uuid4().hex}.parquet").write(parquet)

    def held(self) -> dict[str, Summary]:
        """Every shard that need not be played again. Changes nothing."""
        files = [*_files(self.folder / SUPERSEDED), *_files(self.folder)]
        return {name: summary for file in files for name, summary in self._footer(file).items()}

    def keep_only(self, wanted: Collection[str]) -> None:
        """Each step is atomic, and running it again finishes an interrupted one."""
        missing, aside = set(wanted), self.folder / SUPERSEDED
        for file in _files(self.folder):
            names = set(self._footer(file))
            if names and names <= missing:
                missing -= names
            else:
                if not names:
                    log.warning("%s is damaged. It is set aside, and its episodes are played again.", file)
                file.move_into(aside)
        for file in _files(aside) if missing else ():
            if found := {name: summary for name, summary in self._footer(file).items() if name in missing}:
                table = _read(file)
                self.add(to_parquet(table.filter(pc.is_in(table["shard"], pa.array(list(found)))), found))
                missing -= set(found)

    def current(self) -> set[str]:
        return {name for file in _files(self.folder) for name in self._footer(file)}

    def totals(self, wanted: pd.DataFrame) -> pd.Series:
        """For each row of `wanted`, the summed score of its cell's episodes from `start` and before `stop`."""
        totals, numbered = np.zeros(len(wanted)), wanted.assign(row=np.arange(len(wanted)))
        for file in _files(self.folder):  # one at a time, so that memory does not grow with the campaign
            both = _read(file).select([*CELL, "episode", "score"]).to_pandas().merge(numbered, on=CELL)
            both = both.query("start <= episode < stop")
            totals += np.bincount(both["row"], both["score"], len(totals))
        return pd.Series(totals, wanted.index)

    def has_episodes(self) -> bool:
        return bool(_files(self.folder))

    def read(self, order: list[str]) -> pd.DataFrame:
        episodes = pa.concat_tables(_read(file) for file in _files(self.folder)).to_pandas()
        return episodes.sort_values(order, ignore_index=True)

    def _footer(self, file: Location) -> dict[str, Summary]:
        if file.name not in self._footers:
            self._footers[file.name] = _footer(file)
        return self._footers[file.name]


def _files(folder: Location) -> list[Location]:
    return [file for file in folder.children() if file.name.endswith(".parquet")]


def _read(file: Location) -> pa.Table:
    with file.open() as stream:
        return pq.ParquetFile(stream).read()


def _footer(file: Location) -> dict[str, Summary]:
    """Empty for a damaged file."""
    with file.open() as stream:
        try:
            summaries = json.loads((pq.read_metadata(stream).metadata or {})[_FOOTER_KEY])
        except (pa.ArrowException, OSError, KeyError, ValueError):
            return {}
    return {name: Summary(*values) for name, values in summaries.items()}
