import numpy as np

from mgce_ray.embedding.parameters import embed_parameters


def test_numbers_are_standardised_labels_one_hot_and_constants_dropped():
    features = embed_parameters([{"game": "g", "kind": "a", "speed": 1}, {"game": "g", "kind": "b", "speed": 3}])
    np.testing.assert_allclose(features, [[1, 0, -1], [0, 1, 1]])
