"""A run's episodes: one Parquet file per task, with its shards' summaries in the footer."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mgce_ray.common.errors import UserError
from mgce_ray.common.folder_lock import is_locked_by
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location
from mgce_ray.core.cells import Key
from mgce_ray.rollouts.shard_results import Played, Provenance, Summary
from mgce_ray.tables.score_tables import BASE, CELL

# Parquet readers skip folders that start with an underscore.
SUPERSEDED = "_superseded"
_FOOTER_KEY = b"mgce_ray.shards"
_LABELS = [*CELL, "shard"]


def encode(played: list[Played], summaries: dict[str, Summary], metrics: Iterable[str]) -> bytes:
    """Every file gets all the study's `metrics`, since other readers take a folder's columns from its first file."""
    owner = np.repeat(np.arange(len(played), dtype=np.int32), [len(p.seeds) for p in played])
    labels = pd.DataFrame([(*p.shard.cell.key, p.shard.name) for p in played], columns=_LABELS)
    success = np.concatenate([p.outcomes.success for p in played])
    columns = {name: pa.array(labels[name].tolist()).dictionary_encode().take(owner) for name in _LABELS} | {
        "episode": np.concatenate([p.episodes for p in played]),
        "seed": np.concatenate([p.seeds for p in played]),
        "score": np.concatenate([p.scores for p in played]),
        "return": np.concatenate([p.outcomes.returns for p in played]),
        "steps": np.concatenate([p.outcomes.steps for p in played]),
        "success": pa.array(success == 1, mask=np.isnan(success)),
    }
    for name in metrics:
        values = np.concatenate([p.metrics.get(name, np.full(len(p.seeds), np.nan)) for p in played])
        columns[name] = pa.array(values, mask=np.isnan(values))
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
    """`folder` holds each shard of the current study at most once. Other shards are set aside, never deleted.

    A file is named by a hash of its content, which shows any damage. `lock` is the folder that the campaign locked,
    and its token.
    """

    def __init__(self, folder: Location, lock: tuple[Location, str] | None = None) -> None:
        self.folder, self.lock = folder, lock
        self._shards: dict[str, dict[str, Summary]] = {}  # by path; empty for a damaged file

    def __reduce__(self) -> tuple[object, ...]:
        return EpisodeStore, (self.folder, self.lock)

    def is_reachable(self) -> bool:
        """Whether this machine sees the campaign's own folder, and not just one at the same path."""
        return self.lock is not None and is_locked_by(*self.lock)

    def add(self, parquet: bytes) -> str:
        (file := self.folder / _name(parquet)).write(parquet)
        self._shards.pop(file.path, None)
        return file.name

    def note(self, name: str, summaries: dict[str, Summary]) -> None:
        """What a new file holds, so that it need not be read."""
        self._shards[(self.folder / name).path] = summaries

    def held(self) -> dict[str, Summary]:
        """Every shard that need not be played again. Changes nothing."""
        files = [*self._contents(self.folder / SUPERSEDED), *self._contents(self.folder)]
        return {name: summary for _, shards in files for name, summary in shards.items()}

    def current(self) -> set[str]:
        return {name for _, shards in self._contents(self.folder) for name in shards}

    def keep_only(self, wanted: Collection[str]) -> None:
        """Each step is atomic, and running it again finishes an interrupted one."""
        missing, aside = set(wanted), self.folder / SUPERSEDED
        for file, shards in self._contents(self.folder):
            if shards and shards.keys() <= missing:
                missing.difference_update(shards)
            else:
                if not shards:
                    log.warning("%s is damaged. It is set aside, and its episodes are played again.", file)
                file.move_into(aside if shards else aside / "damaged")
        for file, shards in self._contents(aside) if missing else ():
            if found := {name: summary for name, summary in shards.items() if name in missing}:
                table = _read(file)
                self.add(to_parquet(table.filter(pc.is_in(table["shard"], pa.array(list(found)))), found))
                missing.difference_update(found)

    def with_base_scores(self, episodes: pd.DataFrame) -> pd.DataFrame:
        """The `episodes`, each with its strategy's `base_score` from the same start. It is NaN if not played."""
        start, found = ["strategy", "scenario", "episode"], []
        starts = episodes[start].drop_duplicates()
        is_near = (pc.field("episode") <= starts["episode"].max()) & (pc.field("environment") == BASE)
        for table in self._tables():  # one at a time, so that memory does not grow with the campaign
            found.append(table.filter(is_near).select([*start, "score"]).to_pandas().merge(starts))
        return episodes.merge(pd.concat(found).rename(columns={"score": "base_score"}), how="left")

    def of_shards(self, names: Collection[str]) -> pd.DataFrame:
        """The episodes of the held shards with these `names`."""
        missing, tables = set(names), []
        for file, shards in [*self._contents(self.folder), *self._contents(self.folder / SUPERSEDED)]:
            if found := missing.intersection(shards):
                table = _read(file)
                tables.append(table.filter(pc.is_in(table["shard"], pa.array(list(found)))))
                missing -= found
        return _joined(tables)

    def of_cells(self, cells: Collection[Key]) -> pd.DataFrame:
        """The current episodes of these `cells`."""
        wanted = pd.DataFrame(list(cells), columns=CELL)
        strategy, scenario, environment = (pc.field(column).isin(list(set(wanted[column]))) for column in CELL)
        tables = [table.filter(strategy & scenario & environment) for table in self._tables()]
        return _joined(tables).merge(wanted) if tables else pd.DataFrame(columns=[*_LABELS, "episode", "score"])

    def has_episodes(self) -> bool:
        return bool(self._contents(self.folder))

    def read(self, order: list[str]) -> pd.DataFrame:
        return _joined(self._tables()).sort_values(order, ignore_index=True)

    def _tables(self) -> Iterator[pa.Table]:
        """Each shard once, even in the folder of a campaign that was killed before it could tidy up."""
        seen: set[str] = set()
        for file, shards in self._contents(self.folder):
            if not shards:
                raise UserError(f"{file} is damaged. Run the campaign again, which plays only its episodes.")
            table, repeated = _read(file), list(seen.intersection(shards))
            yield table.filter(pc.invert(pc.is_in(table["shard"], pa.array(repeated)))) if repeated else table
            seen.update(shards)

    def _contents(self, folder: Location) -> list[tuple[Location, dict[str, Summary]]]:
        files = [file for file in folder.children() if file.name.endswith(".parquet")]
        unread = [file for file in files if file.path not in self._shards]
        with ThreadPoolExecutor(8) as pool:
            self._shards |= dict(zip((file.path for file in unread), pool.map(_summaries, unread), strict=True))
        return [(file, self._shards[file.path]) for file in files]


def _joined(tables: Iterable[pa.Table]) -> pd.DataFrame:
    """A column that older files lack is empty in their rows."""
    return pa.concat_tables(tables, promote_options="default").to_pandas()


def _name(parquet: bytes) -> str:
    return f"{hashlib.sha256(parquet).hexdigest()[:32]}.parquet"


def _read(file: Location) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()


def _summaries(file: Location) -> dict[str, Summary]:
    """Empty for a damaged file."""
    if _name(content := file.read_bytes()) != file.name:
        return {}
    footer = pq.read_metadata(pa.BufferReader(content)).metadata[_FOOTER_KEY]
    return {name: _summary(*values) for name, values in json.loads(footer).items()}


def _summary(*values: Any) -> Summary:
    provenance = Provenance(*values[5]) if len(values) > 5 else Provenance()
    reads = tuple((name, version) for name, version in provenance.reads)
    return Summary(*values)._replace(provenance=provenance._replace(reads=reads))
