"""Cross-validating battle models on the same folds."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.fit_model import fit_battles
from mgce_ray.battles.models.folds import has_rematches, matchups, random_folds
from mgce_ray.battles.models.metrics import evaluate
from mgce_ray.common.mean_std import mean_and_std
from mgce_ray.fitting.fit_loop import fit_here


@dataclass(frozen=True)
class CrossValidation:
    """A log and how to split it. Each Ray task receives one, and evaluates one model on one fold."""

    battles: Battles
    units: pd.DataFrame | None
    folds: int
    seed: int

    def evaluate_fold(self, name: str, fold: int) -> Iterator[dict[str, object]]:
        """Fit one model on the other folds, as `battle fit` would, and evaluate it on this one."""
        matchup = matchups(self.battles)
        kept_together = np.arange(len(matchup)) if has_rematches(matchup) else matchup
        held_out = random_folds(kept_together.max() + 1, self.folds, self.seed)[kept_together] == fold
        start = time.perf_counter()
        model = fit_battles(self.battles[~held_out], name, self.units, partial(fit_here, threads=1), self.seed)
        seconds, test = time.perf_counter() - start, self.battles[held_out]
        yield {"model": name, **evaluate(model.odds.logits(test), test), "seconds": seconds}


def summarise(results: list[dict[str, object]]) -> pd.DataFrame:
    """One row per model, best first: each metric's mean over the folds, and its standard deviation as `NAME_std`."""
    table = mean_and_std(pd.DataFrame(results).drop(columns="battles"), ["model"])
    return table.sort_values("log_loss", ignore_index=True)
