"""A matrix's main axes."""

import numpy as np

EXACT_SIDE = 300


def main_axes(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The singular value decomposition, cut to its strongest `count`."""
    if min(matrix.shape) <= EXACT_SIDE:
        left, strength, right = np.linalg.svd(matrix, full_matrices=False)
        return left[:, :count], strength[:count], right[:count]
    from sklearn.utils.extmath import randomized_svd  # importing it takes half a second

    return randomized_svd(matrix, count, random_state=0)
