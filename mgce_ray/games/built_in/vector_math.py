"""3D vectors as tuples, which numba keeps in registers."""

import math

import numpy as np

from mgce_ray.games.rng import kernel, uniform

Vector = tuple[float, float, float]


@kernel
def load(array: np.ndarray, row: int, column: int) -> Vector:
    return np.float64(array[row, column]), np.float64(array[row + 1, column]), np.float64(array[row + 2, column])


@kernel
def store(array: np.ndarray, row: int, column: int, v: Vector) -> None:
    array[row, column], array[row + 1, column], array[row + 2, column] = v


@kernel
def add(a: Vector, b: Vector, times: float) -> Vector:
    """a + b × times"""
    return a[0] + b[0] * times, a[1] + b[1] * times, a[2] + b[2] * times


@kernel
def sub(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def scale(a: Vector, times: float) -> Vector:
    return a[0] * times, a[1] * times, a[2] * times


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def length(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@kernel
def unit(a: Vector) -> Vector:
    return scale(a, 1 / max(length(a), 1e-9))


@kernel
def within(a: Vector, limit: float) -> Vector:
    """The nearest point of the cube [−limit, limit]³."""
    return min(max(a[0], -limit), limit), min(max(a[1], -limit), limit), min(max(a[2], -limit), limit)


@kernel
def random_point(streams: np.ndarray, index: int, limit: float) -> Vector:
    x, y, z = uniform(streams, index), uniform(streams, index), uniform(streams, index)
    return limit * (2 * x - 1), limit * (2 * y - 1), limit * (2 * z - 1)
