"""MGCE's input features: each modality of each scenario as a short vector, on one scale."""

from collections.abc import Sequence

import numpy as np

from mgce_ray.common.svd import main_axes
from mgce_ray.embedding.parameters import embed_parameters
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

PARAMETERS = "parameters"
WIDTH = 16  # principal components kept of each modality; stored models have this shape


def scenario_features(
    descriptions: Sequence[ScenarioDescription], base_count: int, modalities: Sequence[str]
) -> np.ndarray:
    """[description, modality, WIDTH]: each modality on its principal axes.

    The first `base_count` descriptions are the unshifted ones. They set the axes, and get a mean square length of 1.
    """
    features = np.zeros((len(descriptions), len(modalities), WIDTH), np.float32)
    for number, modality in enumerate(modalities):
        if modality == PARAMETERS:
            vectors = embed_parameters([description.parameters for description in descriptions], base_count).astype(
                float
            )
        else:
            vectors = np.stack([description.vectors[modality] for description in descriptions]).astype(float)
        vectors -= vectors[:base_count].mean(0)
        if vectors[:base_count].std(0).sum() > 1e-6:
            axes = main_axes(vectors[:base_count], min(WIDTH, base_count - 1))[2]
            parts = vectors @ axes.T
            features[:, number, : len(axes)] = parts / np.sqrt(np.square(parts[:base_count]).sum(1).mean())
    return features
