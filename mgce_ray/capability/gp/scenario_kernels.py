"""Kernels between scenarios, by family, game, name, tags and embedding."""

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.kernels import Factor, typical_distance
from mgce_ray.capability.score_dataset import ScoreDataset


def scenario_kernels(dataset: ScoreDataset) -> list[Factor]:
    """Family, game, name, tags and embedding: those that group some scenarios and not all, without repeats."""
    factors, groupings = [], [np.arange(len(dataset.scenarios)), np.zeros(len(dataset.scenarios), int)]
    for names in dataset.scenario_info["family"], dataset.scenario_info["game"], _stems(dataset):
        labels = pd.factorize(names)[0]
        if not any(np.array_equal(labels, earlier) for earlier in groupings):
            groupings.append(labels)
            factors.append(Factor("same", "j", labels))
    tags = dataset.tags / np.sqrt(np.maximum(dataset.tags.sum(1, keepdims=True), 1))
    labels = pd.factorize(np.unique(tags, axis=0, return_inverse=True)[1])[0]
    if dataset.tags.sum(1).max() > 1 or not any(np.array_equal(labels, earlier) for earlier in groupings):
        factors.append(Factor("dot", "j", tags))
    features = dataset.features[dataset.base].reshape(len(tags), -1).astype(float)
    if len(np.unique(features.round(4), axis=0)) > dataset.scenario_info["game"].nunique():
        factors.append(Factor("near", "j", 2 * features / typical_distance(features)))
    return factors


def scenario_order(dataset: ScoreDataset) -> np.ndarray:
    """Each scenario's place in a line on which like ones are neighbours."""
    tags = np.unique(dataset.tags, axis=0, return_inverse=True)[1]
    family = pd.factorize(_stems(dataset))[0]
    family_tags = pd.Series(tags).groupby(family).transform("first")
    return np.argsort(np.lexsort((tags, family, family_tags, pd.factorize(dataset.scenario_info["game"])[0])))


def _stems(dataset: ScoreDataset) -> pd.Series:
    """The families' names without a closing number. `maze_0` and `maze_1` may be alike; the scores say how much."""
    return dataset.scenario_info["family"].str.replace(r"[\W_]*\d+$", "", regex=True)
