"""The layout of a run folder."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mgce_ray.common.storage import Location, PathLike, locate, output_folder
from mgce_ray.core.study import Study
from mgce_ray.core.study_file import StudySource, load_play_study
from mgce_ray.fitting.model_folder import read_versioned
from mgce_ray.tables.table_files import TableSource

FORMAT_VERSION = 2
RECORD = "run.json"
RESULTS = (
    "study.yaml",
    "scores.csv",
    "tags.csv",
    "scenarios.csv",
    "battles.csv",
    "predictions.csv",
    "verification.csv",
    "replays.json",
    "report.html",
    "model",
    "shifts",
)


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def for_writing(cls, path: PathLike) -> "RunFolder":
        folder = cls(output_folder(path, RECORD, "run"))
        folder.exists()
        return folder

    @classmethod
    def at(cls, path: PathLike) -> "RunFolder":
        return cls(locate(path))

    @classmethod
    def given(cls, source: TableSource) -> "RunFolder | None":
        """The run that stands in for a table, if one does."""
        if isinstance(source, pd.DataFrame | pd.Series):
            return None
        return run if (run := cls.at(source)).exists() else None

    def __truediv__(self, name: str) -> Location:
        return self.root / name

    def exists(self) -> bool:
        """Whether it is a run folder. One in a newer format is refused."""
        return (self.root / RECORD).is_file() and bool(self.read_record())

    def read_record(self) -> dict[str, Any]:
        return read_versioned(self.root / RECORD, FORMAT_VERSION)

    def write_record(self, **record: Any) -> None:
        (self.root / RECORD).write(json.dumps({"format_version": FORMAT_VERSION} | record, indent=1, default=str))

    def begin(self, identity: str, study: str, former_identity: str | None = None, **record: Any) -> None:
        """Make it a study's. What was drawn from another would mislead, so that moves to `previous/N`.

        Args:
            identity: the campaign's.
            study: the study's YAML.
            former_identity: what an earlier format called the same campaign.
            record: more entries for its `RECORD`.
        """
        if self.exists() and self.read_record().get("campaign", "") not in (identity, former_identity):
            self._set_results_aside()
        self.write_record(campaign=identity, note=None, failures=[], **record)
        (self.root / "study.yaml").write(study)

    def _set_results_aside(self) -> None:
        taken = {folder.name for folder in (self.root / "previous").children()}
        aside = self.root / "previous" / next(str(n) for n in itertools.count(1) if str(n) not in taken)
        for entry in self.root.children():
            if entry.name in RESULTS:
                entry.move_into(aside)


def study_and_folder(source: StudySource) -> tuple[Study, RunFolder | None]:
    """The study that `source` is or names, or that it holds if it is a run folder; and that folder."""
    if isinstance(source, Mapping) or not (folder := RunFolder.at(source)).exists():
        return load_play_study(source), None
    return load_play_study(folder / "study.yaml"), folder
