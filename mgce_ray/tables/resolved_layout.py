"""How a score table was read, and the one or two lines that tell the user."""

import logging
from dataclasses import dataclass

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import listing
from mgce_ray.common.log import log
from mgce_ray.tables.column_names import COUNTER, UNDERSTOOD, UNNAMED, named_statistic
from mgce_ray.tables.table_files import Table, column_key
from mgce_ray.tables.wide_tables import WideLayout

_ROLES = {"environment": "the environment", "run": "the training run", "step": "the training step"}


@dataclass(frozen=True)
class ResolvedLayout:
    written: Table  # as it was in the file
    table: Table  # long, with the usual names as its columns, and the user's as its headers
    score: str
    wide: WideLayout | None
    is_marl_eval: bool
    stated: tuple[str, ...]  # the usual names of the columns that the user named

    @property
    def is_plain(self) -> bool:
        """Whether it is a long table in which every column is what it is called."""
        return not self.wide and "seed" not in self.written and list(self.table.cells) == list(self.written.cells)

    @property
    def ignored(self) -> list[str]:
        """The headers of the columns that decide nothing."""
        used = {
            self.table.header(column)
            for column in self.table.cells
            if column in (self.score, "seed", *UNDERSTOOD) or COUNTER.fullmatch(column)
        }
        scores = self.wide.scores if self.wide else []
        return [header for header in self.written.headers if header not in used and column_key(header) not in scores]

    def tell(self, has_final_rows: bool) -> None:
        """Log the layout. A guess that leaves numbers out, or may let a summary in, is a warning."""
        sentences = [self._shape(), *self._roles()]
        if has_final_rows and not self.is_marl_eval:
            sentences.append("A row without a step is its run's final score.")
        doubts = self._doubts()
        ignored = [f"Ignored: {listing(self.ignored)}."] if self.ignored else []
        lines = [f"{self.table.source}: {' '.join(sentences)}", " ".join(ignored + doubts)]
        log.log(logging.WARNING if doubts else logging.INFO, "%s", "\n".join(filter(None, lines)))

    def _shape(self) -> str:
        if self.is_marl_eval:
            return "read as marl-eval's JSON. A run's final score is its absolute_metrics, or else its last step."
        if self.wide:
            names = listing(self.table.cells[self.wide.across].unique())
            return f"each row is read as a {self.wide.rows}, and each of {names} as a {self.wide.across}."
        score, strategy, scenario = map(self.table.header, (self.score, "strategy", "scenario"))
        return f"a row per score. {strategy!r} is the strategy, {scenario!r} the scenario and {score!r} the score."

    def _roles(self) -> list[str]:
        if self.is_marl_eval:
            return []
        sentences = []
        for usual, role in _ROLES.items():
            if usual not in self.table or not (self.table.cells[usual] != "").any():
                continue
            header = self.table.header(usual)
            is_guess = header and column_key(header) != usual and usual not in self.stated
            undo = f" (if not, add {argument('run' if usual == 'run' else 'step_column', 'none')})" if is_guess else ""
            sentences.append(f"{header!r} is {role}{undo}." if header else "Each row is a training run.")
        if "seed" in self.table and self.table.cells.groupby(["strategy", "scenario"])["seed"].nunique().max() > 1:
            undo = "" if "run" in self.stated else f" (if it is the training run, add {argument('run', 'seed')})"
            sentences.append(f"{self.table.header('seed')!r} is the episode's seed{undo}.")
        return sentences

    def _doubts(self) -> list[str]:
        if not self.wide:
            return []
        doubts = []
        if any(
            not UNNAMED.fullmatch(column) or column != self.written.cells.columns[0] for column in self.wide.skipped
        ):
            doubts.append(f"To choose the columns of scores, use {argument('columns')}.")
        names = [name for axis in ("strategy", "scenario") for name in self.table.cells[axis].unique()]
        if doubtful := list(filter(named_statistic, names)):
            doubts.append(f"Read as scores, not as summaries: {listing(doubtful)}.")
        return doubts
