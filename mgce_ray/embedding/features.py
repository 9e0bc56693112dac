"""Each modality of each scenario as a short vector on one scale."""

from collections.abc import Sequence

import numpy as np

from mgce_ray.common.svd import main_axes
from mgce_ray.embedding.parameters import embed_parameters
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

PARAMETERS = "parameters"
WIDTH = 16


def scenario_features(portraits: Sequence[ScenarioDescription], base: int, modalities: Sequence[str]) -> np.ndarray:
    """[portrait, modality, WIDTH]: the principal components of the first `base` portraits, of mean square length 1."""
    features = np.zeros((len(portraits), len(modalities), WIDTH), np.float32)
    for number, modality in enumerate(modalities):
        if modality == PARAMETERS:
            vectors = embed_parameters([portrait.parameters for portrait in portraits], base).astype(float)
        else:
            vectors = np.stack([portrait.vectors[modality] for portrait in portraits]).astype(float)
        vectors -= vectors[:base].mean(0)
        if vectors[:base].std(0).sum() > 1e-6:
            axes = main_axes(vectors[:base], min(WIDTH, base - 1))[2]
            parts = vectors @ axes.T
            features[:, number, : len(axes)] = parts / np.sqrt(np.square(parts[:base]).sum(1).mean())
    return features
