"""Keeping linear algebra on one thread."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401 - its BLAS must be loaded to be found
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """numpy's and scipy's pools otherwise spin against each other, and sums would depend on the number of cores."""
    return _controller().limit(limits=1, user_api="blas")
