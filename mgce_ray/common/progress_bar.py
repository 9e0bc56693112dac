"""A progress bar on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from mgce_ray.common.log import log
from mgce_ray.common.tracking_events import emit

DRAW_SECONDS, LINE_SECONDS = 0.25, 15


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. A log, which cannot show one, gets a line now and then."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    done, drawn, written = 0, 0.0, time.monotonic()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=total)

        def advance(amount: int) -> None:
            nonlocal done, drawn, written
            done, now = done + amount, time.monotonic()
            if now - drawn > DRAW_SECONDS or done >= total:
                drawn = now
                bar.update(task, completed=done)
                emit({f"progress/{label}": done / max(total, 1)})
                if now - written > LINE_SECONDS and not (bar.console.is_terminal or bar.console.is_jupyter):
                    written = now
                    log.info("%s: %s of %s", label, f"{done:,}", f"{total:,}")

        yield advance
        bar.update(task, completed=done)
