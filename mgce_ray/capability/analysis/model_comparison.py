"""Held-out comparison of capability models: the MGCE paper's two tables."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from mgce_ray.capability.ability_protocols import methods_for
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.intervals import Z
from mgce_ray.common.mean_std import mean_and_std
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.core.embedding_spec import PRETRAINED
from mgce_ray.fitting.fit_loop import fit_here
from mgce_ray.tables.score_tables import CELL

HIDDEN_SHARE = 0.2  # of the cells of a table without shifts
MAX_ANCHORS = 16  # with more strategies than this, only an evenly spaced sample serve as anchors
FIGURES = ["mae", "rmse", "r2", "coverage"]
_LETTERS = dict(zip(PRETRAINED, "TRS", strict=True))  # the paper's terrain, rules and situation
# By the name of its row in the paper's table, the modalities that are left out.
ABLATIONS = {
    f"mgce w/o {''.join(map(_LETTERS.__getitem__, left_out))}" if left_out else "mgce": left_out
    for count in (1, 2, 3, 0)
    for left_out in combinations(PRETRAINED, count)
}


@dataclass(frozen=True)
class Comparison:
    """`cells` is the whole table, and `to_dataset` builds a dataset from any part of it."""

    cells: pd.DataFrame
    to_dataset: Callable[[pd.DataFrame], ScoreDataset]
    k: float | None  # the weight of the tags in MGCE's equation 2

    def held_out_predictions(self, name: str, seed: int, chosen: str | None) -> Iterator[pd.DataFrame]:
        """One model's predictions, beside the `truth` that it did not see, by `anchor`."""
        whole = self.to_dataset(self.cells)
        base, shifts = self.cells[self.cells["environment"] == whole.base], whole.cells["environment"].unique()[1:]
        with one_blas_thread():
            if len(shifts):
                model = self._fit(name, base, seed)
                parts = [part for shift in shifts for part in _by_anchor(model, self.cells, shift, chosen)]
            else:
                order = base.sort_values(CELL).sample(frac=1, random_state=seed)
                # Every strategy and every scenario keeps at least one cell.
                spare = order[order.duplicated("strategy") & order.duplicated("scenario")]
                hidden = spare[: round(HIDDEN_SHARE * len(base))]
                parts = [
                    _predict_hidden(self._fit(name, base.drop(hidden.index), seed), hidden, None).assign(anchor="")
                ]
        yield pd.concat(parts).assign(model=name, seed=seed)

    def chosen_anchor(self, seed: int) -> Iterator[tuple[int, str]]:
        """The anchor that the paper's rule picks with this seed."""
        yield seed, methods_for(self._fit(Mgce.name, self.cells, seed), Ability.TRIAL_PLANS).anchor()

    def _fit(self, name: str, cells: pd.DataFrame, seed: int) -> CapabilityModel:
        dataset, fitter = self.to_dataset(cells), partial(fit_here, threads=1)
        if name in ABLATIONS:
            kept = [n for n, modality in enumerate(dataset.modalities) if modality not in ABLATIONS[name]]
            features = {environment: values[:, kept] for environment, values in dataset.features.items()}
            return Mgce.fit(replace(dataset, features=features), fitter, seed, self.k)
        return CAPABILITY_MODELS[name].fit(dataset, fitter, seed)


def _by_anchor(model: CapabilityModel, cells: pd.DataFrame, shift: str, chosen: str | None) -> Iterator[pd.DataFrame]:
    cells = cells[cells["environment"] == shift]
    names = sorted(cells["strategy"].unique())
    sampled = names[:: math.ceil(len(names) / MAX_ANCHORS)]
    for anchor in [name for name in names if name in sampled or name == chosen]:
        tried = cells["strategy"] == anchor
        yield _predict_hidden(model.with_shifts(cells[tried]), cells[~tried], shift).assign(anchor=anchor)


def _predict_hidden(model: CapabilityModel, hidden: pd.DataFrame, shift: str | None) -> pd.DataFrame:
    dataset = model.dataset
    hidden = dataset.numbered(hidden)
    cells = Cells(hidden["i"].to_numpy(), hidden["j"].to_numpy())
    mean, variance = model.estimate(cells, None if shift is None else dataset.cells_in(shift))
    score, half_width = dataset.in_units(dataset.clipped(mean, cells.j), cells.j), Z * np.sqrt(variance)
    return hidden[CELL].assign(
        score=score, half_width=half_width * np.abs(dataset.span(cells.j)), truth=hidden["score"]
    )


def summarise(predictions: pd.DataFrame, chosen: dict[int, str]) -> pd.DataFrame:
    """A row per environment, model and choice of anchor: the mean over seeds, and as `NAME_std` the spread."""
    keys = ["environment", "model", "seed", "anchor"]
    by_anchor = predictions.groupby(keys).apply(lambda group: pd.Series(accuracy(group))).reset_index()
    picked = by_anchor[by_anchor["anchor"] == by_anchor["seed"].map(chosen)].assign(anchor="chosen")
    both = pd.concat([by_anchor.assign(anchor="each" if chosen else ""), picked]).groupby(keys).mean()
    return mean_and_std(both, ["environment", "anchor", "model"]).sort_values(
        ["environment", "anchor", "mae"], ignore_index=True
    )


def accuracy(predictions: pd.DataFrame) -> dict[str, float]:
    error, spread = predictions["score"] - predictions["truth"], predictions["truth"].var(ddof=0)
    inside = (error.abs() <= predictions["half_width"]).where(predictions["half_width"].notna()).astype(float)
    figures = error.abs().mean(), np.sqrt((error**2).mean()), 1 - (error**2).mean() / (spread or np.nan), inside.mean()
    return dict(zip(FIGURES, figures, strict=True))
