"""Battle models side by side, on the same folds."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.validation import assess, folds
from mgce_ray.common.mean_std import mean_and_std
from mgce_ray.fitting.fit_loop import fit_here


@dataclass(frozen=True)
class Contest:
    battles: Battles
    units: pd.DataFrame | None
    folds: int
    seed: int

    def judge(self, name: str, fold: int) -> Iterator[dict[str, object]]:
        """Fit one model on the other folds, as `battle fit` would, and assess it on this one."""
        held_out = folds(self.battles, self.folds, salt=1 + self.seed) == fold
        start = time.perf_counter()
        model = BattleModel.fit(self.battles[~held_out], name, self.units, partial(fit_here, threads=1), self.seed)
        seconds, test = time.perf_counter() - start, self.battles[held_out]
        yield {"model": name, **assess(model.logits(test), test), "seconds": seconds}


def summarise(results: list[dict[str, object]]) -> pd.DataFrame:
    """One row per model, best first: each figure's mean over the folds, and as `NAME_std` its spread."""
    return mean_and_std(pd.DataFrame(results).drop(columns="battles"), ["model"]).sort_values(
        "log_loss", ignore_index=True
    )
