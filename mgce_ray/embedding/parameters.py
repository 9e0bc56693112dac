"""The modality that needs no download: a scenario's own parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd


def embed_parameters(scenarios: Sequence[Mapping[str, Any]], base: int | None = None) -> np.ndarray:
    """[scenario, feature]: numbers standardised, and anything else one-hot.

    A parameter that is the same in the first `base` scenarios, the unshifted ones, is dropped.
    """
    features = [np.zeros((len(scenarios), 0))]
    for name in sorted({name for parameters in scenarios for name in parameters}):
        values = pd.Series([parameters.get(name) for parameters in scenarios], dtype=object)
        numbers = values.map(lambda value: value if isinstance(value, int | float) else np.nan).astype(float)
        numbers = numbers.where(np.isfinite(numbers))
        if (unshifted := numbers[:base]).nunique() > 1:
            features.append(((numbers - unshifted.mean()) / unshifted.std(ddof=0)).fillna(0).to_numpy()[:, None])
        labels = values.map(repr).where(numbers.isna(), "a number")
        if labels[:base].nunique() > 1:
            features.append(pd.get_dummies(labels).to_numpy(float))
    return np.concatenate(features, axis=1).astype(np.float32)
