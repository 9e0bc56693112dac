import pytest

import mgce_ray
from mgce_ray.datasets import make_scores


@pytest.fixture(scope="session")
def full_size_model():
    """The default model, fitted to all of `make_scores()`."""
    scores, tags, _ = make_scores()
    return mgce_ray.fit(scores, tags=tags)
